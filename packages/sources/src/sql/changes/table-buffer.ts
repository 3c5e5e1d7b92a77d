// Gathers one table's changes into pages, in their order.
import type { BatchedChange, ChangeBatch, SourceField, Truncation } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import type { CapturedColumn } from './captured-tables.js';
import type { FormerCatalog } from './former-catalog.js';
import { findSpans, readTuple, TupleSpans, type RelationMessage, type RowMessage, type Tuple } from './pgoutput.js';
import { pairColumns, pairDroppedColumns, type Cell } from './sent-columns.js';
import type { TablePlan } from './table-plan.js';
import { convertInBulk } from './text-values.js';
import { fitsColumns, TupleColumns } from './tuple-columns.js';

type Row = Record<string, unknown>;

interface OpenBatch {
  readonly operation: 'batch';
  /** The whole rows that keep their keys. Most changes are such. */
  columns?: TupleColumns;
  readonly changes: BatchedChange[];
}

/** How the tuples of one relation message become rows. */
interface TupleLayout {
  readonly cells: readonly Cell[];
  readonly keyCells: readonly Cell[];
  /** Whether the log has the old key of each row that is updated or deleted. */
  readonly hasOldKeys: boolean;
  /** Each column's place in the tuples, if they can go into Arrow's columns. */
  readonly indices: readonly number[] | undefined;
}

const [rowSpans, oldSpans] = [new TupleSpans(), new TupleSpans()];

/** Compares the old key with the one in `rowSpans`, byte by byte. */
function keepsKey({ bytes, oldAt }: RowMessage, keyCells: readonly Cell[]): boolean {
  if (oldAt === undefined) return true;
  findSpans(bytes, oldAt, oldSpans);
  return keyCells.every(({ index }) => {
    const [start, oldStart] = [rowSpans.starts[index]!, oldSpans.starts[index]!];
    if (start < 0 || oldStart < 0) return false;
    return bytes.compare(bytes, oldStart, oldSpans.ends[index], start, rowSpans.ends[index]) === 0;
  });
}

/** One table's changes since the buffer was last emptied. */
export class TableBuffer {
  private readonly pages: (OpenBatch | Truncation)[] = [];
  /** A guess at the size of its next batch. */
  lastBatchRows = 0;
  /** By column, the rows that still hold its text. */
  private readonly unconverted = new Map<CapturedColumn, Row[]>();
  private readonly layouts = new WeakMap<RelationMessage, TupleLayout>();
  private readonly fields: readonly SourceField[];
  /** Each row starts as a copy of this, so that every key is its own, even `__proto__`. */
  private readonly blankRow: Row;

  constructor(
    readonly plan: TablePlan,
    private readonly former: FormerCatalog,
  ) {
    const { columns, skippedColumns } = plan;
    this.fields = [...columns, ...plan.droppedFields].map(({ name, type }) => ({
      key: name,
      type: skippedColumns.has(name) ? { type: 'empty' } : type,
    }));
    this.blankRow = Object.fromEntries(columns.map(({ name }) => [name, undefined]));
  }

  add(message: RowMessage, relation: RelationMessage): void {
    const { plan } = this;
    const layout = this.layouts.get(relation) ?? this.layOut(relation);
    if (message.kind !== 'insert' && layout.keyCells.length === 0) plan.replace('a row has changed');
    if (message.kind !== 'insert' && !layout.hasOldKeys) plan.replace('its replica identity lacked its key for a time');
    if (plan.readsLog && !this.addToColumns(message, layout)) this.addAsObject(message, layout);
  }

  /** Gives false for a change that is no whole row under its old key, or has a value that needs a variant. */
  private addToColumns(message: RowMessage, { indices, keyCells }: TupleLayout): boolean {
    if (message.kind === 'delete' || !indices || this.plan.gaps.hasAny) return false;
    findSpans(message.bytes, message.rowAt, rowSpans);
    if (!keepsKey(message, keyCells)) return false;
    const batch = this.openBatch();
    batch.columns ??= new TupleColumns(this.plan.columns, this.lastBatchRows);
    return batch.columns.add(message.bytes, rowSpans, indices);
  }

  private addAsObject({ kind, bytes, rowAt, oldAt }: RowMessage, { cells, keyCells }: TupleLayout): void {
    const tuple = readTuple(bytes, rowAt);
    const old = oldAt === undefined ? undefined : readTuple(bytes, oldAt);
    if (kind === 'delete') return this.addRow('delete', this.toRow(keyCells, tuple));
    // An unchanged value is in the old row if it is part of the replica identity.
    const filled = old ? tuple.map((text, index) => (text === undefined ? (old[index] ?? undefined) : text)) : tuple;
    const row = this.toRow(cells, filled);
    if (keyCells.length === 0) return this.addRow('insert', row);
    const isPartial = kind === 'update' && cells.some(({ column }) => row[column.name] === undefined);
    const lost = cells.find(
      ({ index, isUnreadable }) => isUnreadable && (index < 0 || typeof filled[index] === 'string'),
    );
    const gap = lost && `a migration has left a value of "${lost.column.name}" in the log unreadable`;
    this.addRow(isPartial ? 'patch' : 'update', row, old && this.toRow(keyCells, old), gap);
  }

  truncate(oids: readonly number[]): void {
    const { plan } = this;
    const leaves = [...plan.formerLeaves, ...plan.table.catalog.leaves.map(({ oid }) => oid)];
    const isWhole = leaves.every((oid) => oids.includes(oid));
    if (!isWhole) plan.noteLostRows('it or one of its partitions was truncated');
    else this.pages.push({ operation: 'truncate', table: plan.table.definition });
    plan.gaps.noteTruncation();
    this.lastBatchRows = 0;
  }

  async take(control: PgConnection): Promise<(ChangeBatch | Truncation)[]> {
    for (const [column, rows] of this.unconverted) {
      const texts = rows.map((row) => row[column.name] as string);
      const loadsAsJson = this.fields.some(({ key, type }) => key === column.name && type.type === 'json');
      const values = await convertInBulk(control, this.plan.table.relation, column, texts, loadsAsJson);
      for (const [index, row] of rows.entries()) row[column.name] = values[index];
    }
    this.unconverted.clear();
    const pages: (ChangeBatch | Truncation)[] = [];
    for (const page of this.pages.splice(0))
      pages.push(page.operation === 'batch' ? await this.finishBatch(page, control) : page);
    return pages;
  }

  private async finishBatch({ columns, changes }: OpenBatch, control: PgConnection): Promise<ChangeBatch> {
    const { definition: table, relation } = this.plan.table;
    this.lastBatchRows = columns?.rows ?? 0;
    const rows = columns?.rows ? await columns.finish(control, relation) : undefined;
    return { operation: 'batch', table, rows, changes, fields: this.fields };
  }

  private layOut(relation: RelationMessage): TupleLayout {
    const { plan } = this;
    const cells = [...pairColumns(plan, relation, this.former), ...pairDroppedColumns(plan, relation, this.former)];
    const keyCells = cells.filter(({ column }) => plan.table.key.includes(column.name));
    const hasOldKeys = keyCells.every(({ index }) => relation.columns[index]?.isIdentity);
    const isColumnar =
      cells.length > 0 &&
      cells.every(({ column, index, hasFormerType }) => index >= 0 && !hasFormerType && fitsColumns(column));
    const layout = { cells, keyCells, hasOldKeys, indices: isColumnar ? cells.map(({ index }) => index) : undefined };
    this.layouts.set(relation, layout);
    return layout;
  }

  private toRow(cells: readonly Cell[], tuple: Tuple): Row {
    const row = { ...this.blankRow };
    for (const { column, index, parse } of cells) {
      const text = tuple[index];
      row[column.name] = typeof text === 'string' && parse ? parse(text) : text;
      if (typeof text !== 'string' || parse) continue;
      const waiting = this.unconverted.get(column);
      if (waiting) waiting.push(row);
      else this.unconverted.set(column, [row]);
    }
    return row;
  }

  private addRow(operation: BatchedChange['operation'], row: Row, previousKey?: Row, gap?: string): void {
    const { changes, columns } = this.openBatch();
    const change = { operation, row, previousKey, after: columns?.rows ?? 0 };
    this.plan.gaps.follow(change, gap);
    changes.push(change);
  }

  private openBatch(): OpenBatch {
    const last = this.pages.at(-1);
    if (last?.operation === 'batch') return last;
    const batch: OpenBatch = { operation: 'batch', changes: [] };
    this.pages.push(batch);
    return batch;
  }
}
