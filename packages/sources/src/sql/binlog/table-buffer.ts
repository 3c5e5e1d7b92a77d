// Gathers one table's changes into pages, in their order.
import type { BatchedChange, ChangeBatch, SourceField, Truncation } from '@millrace/connector';
import type { MysqlSession } from '../mysql/session.js';
import type { BinlogPlan } from './binlog-plan.js';
import type { CapturedColumn } from './captured-tables.js';
import type { GoneColumns } from './former-columns.js';
import { NULL, type RowImage, type RowsFormat } from './row-events.js';
import type { TableMap } from './table-map.js';
import { createValueReader, printOnServer, Unprinted, type ReadValue } from './values.js';

type Row = Record<string, unknown>;

interface OpenBatch extends ChangeBatch {
  readonly changes: BatchedChange[];
}

/** How one column is read from a row's image. */
interface Cell {
  readonly name: string;
  readonly index: number;
  readonly read: ReadValue;
  /** Whether a deleted row or a version would need its values, and they cannot be read. */
  readonly isUnreadable?: boolean;
}

/** How the rows of one table map are read. */
export interface RowLayout {
  readonly cells: readonly Cell[];
  readonly keyCells: readonly Cell[];
}

export class TableBuffer {
  private pages: (OpenBatch | Truncation)[] = [];
  private unprinted: { readonly row: Row; readonly name: string; readonly value: Unprinted }[] = [];
  private readonly fields: readonly SourceField[];
  /** Each row starts as a copy of this, so that every key is its own, even `__proto__`. */
  private readonly blankRow: Row;
  private readonly gone: GoneColumns;

  constructor(readonly plan: BinlogPlan) {
    const { columns, skippedColumns } = plan;
    this.gone = plan.former?.sortGone(plan.droppedColumns) ?? { plain: [], masked: [] };
    this.fields = [...columns, ...this.gone.plain].map(({ name, type }) => ({
      key: name,
      type: skippedColumns.has(name) ? { type: 'empty' } : type,
    }));
    this.blankRow = Object.fromEntries(columns.map(({ name }) => [name, undefined]));
  }

  /** The map has the columns of its own time, and the plan has those of now. */
  layOut(map: TableMap): RowLayout {
    const { plan } = this;
    const { key } = plan.table;
    if (key.length > 0 && (map.key.length !== key.length || !key.every((name) => map.key.includes(name))))
      plan.reload('it had another key for a time');
    const cells = plan.columns.flatMap((column) => {
      const { name } = column;
      const found = this.findCell(map, name, plan.skippedColumns.has(name) ? [] : plan.listForms(column));
      if (!found || found.isUnreadable) plan.noteChangedColumn(name);
      return found ?? [];
    });
    cells.push(...this.gone.plain.flatMap((column) => this.findCell(map, column.name, [column]) ?? []));
    cells.push(...this.gone.masked.flatMap((name) => this.findCell(map, name, []) ?? []));
    const keyCells = cells.filter(({ name, isUnreadable }) => key.includes(name) && !isUnreadable);
    if (keyCells.length < key.length && !plan.skipsLog) plan.replace('the log has its key in another type');
    return { cells, keyCells };
  }

  add(operation: RowsFormat['operation'], { cells, keyCells }: RowLayout, image: RowImage, before?: RowImage): void {
    const { plan } = this;
    if (plan.skipsLog) return;
    const hasKey = keyCells.length > 0;
    if (operation !== 'insert' && !hasKey) return plan.replace('a row has changed');

    if (operation === 'delete' && plan.keepsDeletedRows && (plan.hasUnloggedValues || plan.gaps.hasAny))
      this.addOldRow(cells, image);
    if (before && plan.hasHistory && plan.hasUnloggedChanges) this.addOldRow(cells, before);

    const row = this.toRow(operation === 'delete' ? keyCells : cells, image, before);
    if (plan.skipsLog) return;
    const gap = plan.keepsDeletedRows && operation !== 'delete' ? this.findGap(cells, row, image, before) : undefined;
    if (!before) return this.addChange({ operation, row }, gap);
    const hasNewKey = keyCells.some(({ index }) => image.differsFrom(before, index));
    // A snapshot mends only the rows that still exist, so a version or a deleted row must not lose its other values.
    const isPatch = plan.keepsDeletedRows && !plan.hasGaps && Object.values(row).includes(undefined);
    const previousKey = hasNewKey ? this.toRow(keyCells, before) : undefined;
    this.addChange({ operation: isPatch ? 'patch' : 'update', row, previousKey }, gap);
  }

  truncate(): void {
    const { plan } = this;
    if (plan.skipsLog) return;
    plan.gaps.noteTruncation();
    plan.cascadeGaps?.noteLostRows();
    this.pages.push({ operation: 'truncate', table: plan.table.definition });
  }

  async take(control: MysqlSession): Promise<(ChangeBatch | Truncation)[]> {
    const { pages, unprinted } = this;
    this.pages = [];
    this.unprinted = [];
    const values = await printOnServer(
      control,
      unprinted.map(({ value }) => value),
    );
    for (const [index, { row, name }] of unprinted.entries()) row[name] = values[index];
    return pages;
  }

  /** The row that a delete or an update found has its values of that time, also those that no logged change gave it. */
  private addOldRow(cells: readonly Cell[], image: RowImage): void {
    const { plan } = this;
    const lacking = cells.find(({ index, isUnreadable }) => !image.has(index) || isUnreadable);
    if (lacking) {
      if (plan.hasUnloggedChanges)
        plan.gaps.report(`the log lacks the value that "${lacking.name}" had before a change`);
      return;
    }
    const row = this.toRow(cells, image);
    // A whole row would be null in the columns that only the destination still has.
    const isPatch = !plan.hasGaps && !plan.gaps.hasAny && plan.hasRetiredColumns;
    this.addChange({ operation: isPatch ? 'patch' : 'update', row }, this.findGap(cells, row, image));
  }

  /** `forms` are tried in turn. Gives `undefined` for a column that the map lacks, or whose values only a snapshot needs. */
  private findCell(map: TableMap, name: string, forms: readonly CapturedColumn[]): Cell | undefined {
    const index = map.names.indexOf(name);
    const logged = map.columns[index];
    if (!logged) return undefined;
    for (const form of forms) {
      const read = createValueReader(form, logged, map.labels.get(index) ?? [], this.plan.context);
      if (read) return { name, index, read };
    }
    return this.plan.keepsDeletedRows ? { name, index, read: () => undefined, isUnreadable: true } : undefined;
  }

  /** Says why a new row lacks a value, if it does. What an update leaves out is unchanged, so a stored row may have it. */
  private findGap(cells: readonly Cell[], row: Row, image: RowImage, before?: RowImage): string | undefined {
    const isCompleted = before !== undefined && !this.plan.hasGaps;
    for (const { name, index } of cells) {
      if (row[name] !== undefined) continue;
      if (image.has(index)) return `a migration has left a value of "${name}" in the log unreadable`;
      if (!isCompleted || image.edited.includes(index)) return `a session did not log the whole value of "${name}"`;
    }
    return undefined;
  }

  /** A session may log only some columns, or only the edits to a JSON value. Those then come from a snapshot. */
  private toRow(cells: readonly Cell[], image: RowImage, before?: RowImage): Row {
    const row = { ...this.blankRow };
    for (const { name, index, read } of cells) {
      // A key that an update does not give is unchanged.
      const from = image.has(index) || !before || !this.plan.table.key.includes(name) ? image : before;
      if (!from.has(index)) {
        this.plan.noteChangedColumn(name);
        continue;
      }
      const start = from.starts[index]!;
      const value = start === NULL ? null : read(from.bytes, start, from.ends[index]!);
      if (value instanceof Unprinted) this.unprinted.push({ row, name, value });
      row[name] = value;
    }
    return row;
  }

  private addChange(change: BatchedChange, gap?: string): void {
    this.plan.gaps.follow(change, gap);
    const last = this.pages.at(-1);
    if (last?.operation === 'batch') last.changes.push(change);
    else
      this.pages.push({
        operation: 'batch',
        table: this.plan.table.definition,
        fields: this.fields,
        changes: [change],
      });
  }
}
