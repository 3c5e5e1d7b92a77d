// Reads a resource's stored rows in one table, each with its cursor's value.
import { quoteName } from '@millrace/columnar';
import { formatDate, MICROS_PER_DAY, type ColumnSchema, type ResourceId } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { findDeclaredField, openComparedTable } from '../compare/compared-schema.js';
import type { ComparedField, ComparedTable } from '../compare/compared-schema.js';
import type { EntryBlock } from '../compare/entry-file.js';
import type { DestinationDependencies } from '../compare/reread.js';
import { StoredRows } from '../compare/stored-table.js';
import { hashKeys, listKeyParts, toLabel, type KeyPart } from '../compare/table-key.js';
import { valueReader } from '../extract/page-rows.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import type { CursorOrder } from '../incremental/cursor-order.js';
import { toOrderedValue, type OrderedValue } from '../incremental/ordered-value.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { CELL_BYTES } from '../normalize/row-walk.js';
import { MICROS_PER_UNIT } from '../normalize/values/convert.js';

/** Two values of the cursor, in its direction. One that is absent is no limit. */
export interface Bounds {
  readonly from?: OrderedValue;
  readonly to?: OrderedValue;
}

/** A stored row. A null cursor has no `value`. */
export interface StoredEntry {
  readonly key: string;
  readonly hasWholeKey: boolean;
  readonly value: OrderedValue | undefined;
}

const TIME_TYPES: readonly string[] = ['date', 'datetime', 'timestamp'];
/** A date in SQL may be read in any time zone. */
const SLACK_DAYS = 2;
/** Every destination can compare a time with a date in this span, from 1971 to 2099. */
const [FIRST_DAY, LAST_DAY] = [365, 47_400];
const ROW_BYTES = 256;

/** Gives the two words of a hash as one text. */
export const printHash = (words: Int32Array, row: number): string => `${words[2 * row]} ${words[2 * row + 1]}`;

export const toKeyPart = (column: ColumnSchema): KeyPart => ({ seed: 0, type: column, declared: undefined, column });

export class StoredCursors {
  /** Whether a stored value was read that cannot be compared with the range. */
  hasForeignValues = false;

  private constructor(
    readonly table: ComparedTable,
    private readonly rows: StoredRows,
    private readonly field: ComparedField | undefined,
    readonly order: CursorOrder,
  ) {}

  /** Gives `undefined` if the resource has no rows in the table. */
  static async open(
    name: string,
    { id, plan, order }: { readonly id: ResourceId; readonly plan: TablePlan; readonly order: CursorOrder },
    catalog: Catalog,
    services: DestinationDependencies,
  ): Promise<StoredCursors | undefined> {
    const { options } = plan.spec;
    // Only a declared path is looked up in the schema.
    const columns = { [order.path]: {}, ...options.columns };
    const table = openComparedTable(name, catalog.findSchema(name), { ...options, columns });
    const rows = await StoredRows.open(table, plan, id, catalog, services);
    return rows && new StoredCursors(table, rows, findDeclaredField(table, order.path), order);
  }

  /** Says why the table does not show which rows of a range the resource has loaded, if it does not. */
  findObstacle(): string | undefined {
    const { lookalike } = this.rows;
    if (lookalike) return `nothing tells its rows from those of "${lookalike.source}.${lookalike.resource}"`;
    if (!this.field || this.hasForeignValues)
      return `its table does not hold "${this.order.path}" as the source gives it`;
    return undefined;
  }

  listKeyParts(paths: readonly string[]): KeyPart[] {
    return listKeyParts({ keeps: 'any', paths }, this.table);
  }

  /** Hashes a key of the rows at some indices of a screened page, as `readKeys` does for the stored rows. */
  hashIncomingKeys(paths: readonly string[], screening: PageScreening, indices: readonly number[]): string[] {
    const values = paths.map((path) => indices.map(valueReader(screening.rows.page, path)).map(toLabel));
    const words = hashKeys(this.listKeyParts(paths), values);
    return indices.map((_, row) => printHash(words, row));
  }

  /** Hands over at least the rows within some bounds, and those with a null cursor. */
  async readKeys(paths: readonly string[], bounds: Bounds, take: (entry: StoredEntry) => void): Promise<void> {
    const parts = this.listKeyParts(paths);
    await this.readBlocks(parts, [], bounds, ({ labels }, values) => {
      const keyValues = labels.key?.slice(0, parts.length) ?? [];
      const words = hashKeys(parts, keyValues);
      values?.forEach((value, row) => {
        const hasWholeKey = keyValues.every((part) => part[row] !== null);
        take({ key: printHash(words, row), hasWholeKey, value });
      });
    });
  }

  /** Hands over the entries of the same rows, and then those of their nested rows, which have no `values`. */
  async readBlocks(
    parts: readonly KeyPart[],
    fields: readonly ComparedField[],
    bounds: Bounds,
    take: (block: EntryBlock, values: (OrderedValue | undefined)[] | undefined) => void,
  ): Promise<void> {
    const cursorParts = this.field?.columns.map(toKeyPart) ?? [];
    const reading = {
      keyParts: [...parts, ...cursorParts],
      fields,
      hasVersions: false,
      boundary: undefined,
      rowBytes: ROW_BYTES + fields.length * CELL_BYTES,
      rootCondition: (prefix: string) => this.boundsSql(prefix, bounds),
    };
    await this.rows.read(reading, (block) => {
      // The value is in a variant, or else in the main column.
      const candidates = block.labels.key?.slice(parts.length);
      const readValue = (row: number): unknown => candidates?.find((column) => column[row] !== null)?.[row];
      take(block, candidates && Array.from(block.kinds, (_, row) => this.toCursorValue(readValue(row))));
    });
  }

  private toCursorValue(stored: unknown): OrderedValue | undefined {
    const { end } = this.order;
    const unit = this.field?.declared?.unit;
    let value = toOrderedValue(stored);
    if (unit && value?.kind === 'time' && end?.kind === 'number')
      value = toOrderedValue(Number(value.key) / MICROS_PER_UNIT[unit]);
    this.hasForeignValues ||= value !== undefined && end !== undefined && Number.isNaN(this.order.compare(value, end));
    return value;
  }

  /** A condition that lets the destination skip most rows outside the bounds. */
  private boundsSql(prefix: string, { from, to }: Bounds): string | undefined {
    const column = this.field?.columns.at(-1);
    // A row whose value is in a variant may have any value in the main column.
    if (!column || this.field?.columns.length !== 1) return undefined;
    const name = prefix + quoteName(column.name);
    const [low, high] = this.order.sign > 0 ? [from, to] : [to, from];
    const [lowSql, highSql] = [this.literalSql(column, low, -1), this.literalSql(column, high, 1)];
    const limits = [...(lowSql ? [`${name} >= ${lowSql}`] : []), ...(highSql ? [`${name} <= ${highSql}`] : [])];
    return limits.length > 0 ? `(${name} IS NULL OR (${limits.join(' AND ')}))` : undefined;
  }

  /** SQL for a value at a bound or a little to one `side` of it. It holds only digits and dashes. */
  private literalSql({ type }: ColumnSchema, bound: OrderedValue | undefined, side: 1 | -1): string | undefined {
    if (!bound || bound.kind === 'text') return undefined;
    const number = Number(bound.key);
    if (type === 'bigint') return bound.kind === 'number' && Number.isSafeInteger(number) ? String(number) : undefined;
    const unit = this.field?.declared?.unit;
    const microsPerUnit = bound.kind === 'time' ? 1 : unit && MICROS_PER_UNIT[unit];
    if (!microsPerUnit || !TIME_TYPES.includes(type)) return undefined;
    const day = Math.floor((number * microsPerUnit) / MICROS_PER_DAY) + side * SLACK_DAYS;
    return day >= FIRST_DAY && day <= LAST_DAY ? `'${formatDate(day)}'` : undefined;
  }
}
