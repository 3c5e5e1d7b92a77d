// One resource's rows in a root table and its nested tables, as entries for a comparison.
import { quoteName } from '@millrace/columnar';
import { DELETED_AT_COLUMN, type ColumnSchema, type ResourceId, type StoredTable } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { hasWriterColumn, isSameWriter, WRITER_COLUMN } from '../ownership/writers.js';
import {
  findDeclaredField,
  flattenFields,
  seedItem,
  type ComparedField,
  type ComparedTable,
} from './compared-schema.js';
import type { CursorBoundary } from './cursor-boundary.js';
import { ENTRY, type EntryBlock } from './entry-file.js';
import { askDestination, type DestinationDependencies } from './reread.js';
import { RowSums } from './row-sums.js';
import { queryDestination, StoredQuery, type SelectedColumn, type StoredPage } from './stored-pages.js';
import { hashKeys, type KeyPart } from './table-key.js';

/** What to read of the stored rows. */
export interface StoredReading {
  readonly keyParts: readonly KeyPart[];
  /** The top-level fields whose values count. */
  readonly fields: readonly ComparedField[];
  /** Whether rows with one key are to be told apart. */
  readonly hasVersions: boolean;
  /** Set if the table has the cursor's column. */
  readonly boundary: CursorBoundary | undefined;
  /** About what a row takes in memory. */
  readonly rowBytes: number;
  /** Narrows the root rows, when no nested table is read. */
  readonly condition?: string;
  /** Narrows the root rows, and the nested rows with them. `prefix` goes before a column of the root table. */
  readonly rootCondition?: (prefix: string) => string | undefined;
}

type TakeEntries = (block: EntryBlock) => void;

const ROOT = 't0.';
const KEY_PART_BYTES = 64;
/** What a row that is marked as deleted adds to its digest, where it should not be marked. */
const MARKED_SEED = 1;

/** Counts a root row in its digest, so that one without values still differs from none. */
export function countRootRows({ words }: RowSums): Int32Array {
  for (let at = 0; at < words.length; at++) words[at]!++;
  return words;
}

const findFilled = (page: StoredPage, column: SelectedColumn | undefined): number[] =>
  (column ? page.readValues(column) : []).flatMap((value, row) => (value === null ? [] : row));

export class StoredRows {
  /** Whether rows were read that do not show on which side of `initialValue` they lie. */
  hidesCursor = false;
  private readonly nestedRowsRead = new Map<string, number>();

  private constructor(
    private readonly root: ComparedTable,
    private readonly plan: TablePlan,
    /** By table, the columns that the destination has. All names are in lower case. */
    private readonly present: ReadonlyMap<string, ReadonlySet<string>>,
    /** The resource's `_mr_writer`, if the table has several. */
    private readonly mark: number | undefined,
    /** Another resource, whose rows nothing tells from this one's. */
    readonly lookalike: ResourceId | undefined,
    private readonly services: DestinationDependencies,
  ) {}

  /** Gives `undefined` if the resource has no rows there. */
  static async open(
    root: ComparedTable,
    plan: TablePlan,
    id: ResourceId,
    catalog: Catalog,
    services: DestinationDependencies,
  ): Promise<StoredRows | undefined> {
    const schema = catalog.findSchema(root.name);
    const own = catalog.findWriter(root.name, id);
    if (!schema || !own) return undefined;
    const names = schema.tables.map(({ name }) => name);
    const described = await askDestination(services, () => services.client.describe(names));
    const listColumns = ({ columns }: StoredTable): Set<string> =>
      new Set(columns.map(({ name }) => name.toLowerCase()));
    const present = new Map(described.map((table) => [table.name.toLowerCase(), listColumns(table)]));
    if (!present.has(root.name.toLowerCase())) return undefined;
    const lookalike = catalog
      .listWriters(root.name)
      .find((other) => other.mark === own.mark && !isSameWriter(other, own));
    return new StoredRows(root, plan, present, hasWriterColumn(schema) ? own.mark : undefined, lookalike, services);
  }

  /** Whether the table may have rows that are marked as deleted. */
  get hasMarks(): boolean {
    return this.has(this.root, DELETED_AT_COLUMN);
  }

  /** Under `deletes: 'remove'`, a row that an earlier `'mark'` has kept counts as stored, and as wrong. */
  get countsMarkedRows(): boolean {
    return this.hasMarks && this.plan.spec.options.deletes === 'remove';
  }

  has({ name }: ComparedTable, column: string): boolean {
    return this.present.get(name.toLowerCase())?.has(column.toLowerCase()) ?? false;
  }

  /** Gives aggregates over the rows, after the value that they are grouped by. */
  async aggregate(groupBy: string, aggregates: readonly string[]): Promise<unknown[][]> {
    const values = [groupBy, ...aggregates].map((sql, index) => `${sql} AS _mr_${index}`);
    const where = ['1 = 1', ...this.listConditions('')].join(' AND ');
    const sql = `SELECT ${values.join(', ')} FROM ${quoteName(this.root.name)} WHERE ${where} GROUP BY ${groupBy}`;
    return (await queryDestination(this.services, sql)).map((row) => Object.values(row));
  }

  async read(reading: StoredReading, take: TakeEntries): Promise<void> {
    await this.readRoot(reading, take);
    for (const path of this.listNested(reading.fields)) await this.readNested(path, reading, take);
  }

  /** Hands over the keys of the rows that the source is not asked for: marked ones, and those outside the cursor's range. */
  async readUnaskedKeys(
    parts: readonly KeyPart[],
    boundary: CursorBoundary | undefined,
    take: (keys: unknown[][]) => void,
  ): Promise<void> {
    const keepsMarks = this.hasMarks && !this.countsMarkedRows;
    if (!keepsMarks && !boundary?.hasRange) return;
    const conditions = boundary?.hasRange ? [] : [`${DELETED_AT_COLUMN} IS NOT NULL`];
    const query = new StoredQuery(quoteName(this.root.name), conditions, '_mr_id');
    const readKeys = this.selectKey(query, '', parts);
    const findOutside = this.selectOutside(query, boundary);
    const marks = keepsMarks ? query.select(DELETED_AT_COLUMN) : undefined;
    await query.read(this.services, KEY_PART_BYTES * parts.length, (page) => {
      const rows = new Set([...findOutside(page), ...findFilled(page, marks)]);
      const values = readKeys(page);
      take([...rows].map((row) => values.map((part) => part[row])));
    });
  }

  /** Hands over the keys of the rows that count: those that are current, and not marked as deleted. */
  async readKeys(parts: readonly KeyPart[], take: (keys: unknown[][]) => Promise<void>): Promise<void> {
    const query = new StoredQuery(quoteName(this.root.name), this.listConditions(''), '_mr_id');
    const readKeys = this.selectKey(query, '', parts);
    await query.read(this.services, KEY_PART_BYTES * parts.length, (page) => {
      const values = readKeys(page);
      return take(Array.from({ length: page.length }, (_, row) => values.map((part) => part[row])));
    });
  }

  /** Counts the nested rows whose root row is gone. They have no key. Call it after `read`. */
  async countOrphans(fields: readonly ComparedField[]): Promise<number> {
    const count = async (from: string): Promise<number> => {
      const [row] = await queryDestination(this.services, `SELECT count(*) AS total FROM ${from}`);
      return Number(row?.total);
    };
    let orphans = 0;
    for (const path of this.listNested(fields)) {
      const { name } = path.at(-1) ?? this.root;
      const all = await count(quoteName(name));
      // The others may belong to root rows that are not compared, such as old versions.
      if (all !== this.nestedRowsRead.get(name)) orphans += Math.max(0, all - (await count(this.joinToRoot(path))));
    }
    return orphans;
  }

  /** Gives a function that finds the rows whose cursor lies where the source is not read. */
  private selectOutside(query: StoredQuery, boundary: CursorBoundary | undefined): (page: StoredPage) => number[] {
    const field = boundary?.hasRange ? findDeclaredField(this.root, boundary.order.path) : undefined;
    const cursors = this.selectIfPresent(query, '', field?.columns.at(-1));
    if (boundary?.hasRange && !cursors) this.hidesCursor = true;
    return (page) =>
      (cursors ? page.readValues(cursors) : []).flatMap((value, row) => {
        const isOutside = boundary?.isOutside(value);
        this.hidesCursor ||= isOutside === undefined;
        return isOutside ? row : [];
      });
  }

  private listConditions(prefix: string, reading?: StoredReading): string[] {
    const rootCondition = reading?.rootCondition?.(prefix);
    const conditions = rootCondition ? [rootCondition] : [];
    // The mark 0 is stored as null.
    if (this.mark !== undefined)
      conditions.push(`${prefix}${WRITER_COLUMN} ${this.mark ? `= ${this.mark}` : 'IS NULL'}`);
    if (this.plan.disposition === 'scd2' && this.has(this.root, '_mr_valid_to'))
      conditions.push(`${prefix}_mr_valid_to IS NULL`);
    if (this.hasMarks && !this.countsMarkedRows) conditions.push(`${prefix}${DELETED_AT_COLUMN} IS NULL`);
    return conditions;
  }

  /** Gives each nested table below some fields, after the nested tables that it is in. */
  private listNested(fields: readonly ComparedField[], above: readonly ComparedTable[] = []): ComparedTable[][] {
    return flattenFields(fields).flatMap(({ items }) => {
      if (!items || !this.has(items, '_mr_id')) return [];
      const path = [...above, items];
      return [path, ...this.listNested(items.object.fields, path)];
    });
  }

  /** The root table has the alias `t0`, and the tables of the path `t1`, `t2` and so on. */
  private joinToRoot(path: readonly ComparedTable[]): string {
    const joins = path.map(
      ({ name }, index) => `JOIN ${quoteName(name)} AS t${index + 1} ON t${index + 1}._mr_parent_id = t${index}._mr_id`,
    );
    return `${quoteName(this.root.name)} AS t0 ${joins.join(' ')}`;
  }

  private selectKey(query: StoredQuery, prefix: string, parts: readonly KeyPart[]): (page: StoredPage) => unknown[][] {
    const selected = parts.map(({ column }) => this.selectIfPresent(query, prefix, column));
    if (selected.every((column) => !column)) query.select(`${prefix}_mr_load_id`);
    return (page) => selected.map((column) => (column ? page.readValues(column) : new Array(page.length).fill(null)));
  }

  private selectIfPresent(query: StoredQuery, prefix: string, column?: ColumnSchema): SelectedColumn | undefined {
    return column && this.has(this.root, column.name) ? query.selectColumn(prefix, column) : undefined;
  }

  private selectFields(
    query: StoredQuery,
    prefix: string,
    table: ComparedTable,
    fields: readonly ComparedField[],
  ): (page: StoredPage) => RowSums {
    const selected = flattenFields(fields).map((field) => {
      const present = field.columns.filter(({ name }) => this.has(table, name));
      return { field, columns: present.map((column) => query.selectColumn(prefix, column)) };
    });
    return (page) => {
      const sums = new RowSums(page.length);
      for (const { field, columns } of selected) page.addField(sums, field, columns);
      return sums;
    };
  }

  /** A version is a root row, and is known by a hash of its id. */
  private selectVersions(query: StoredQuery, prefix: string): (page: StoredPage) => Int32Array {
    const ids = query.select(`${prefix}_mr_id`);
    return (page) => {
      const sums = new RowSums(page.length);
      page.readValues(ids).forEach((id, row) => sums.addText(row, 0, String(id)));
      return new Int32Array(page.length).map((_, row) => sums.low(row));
    };
  }

  private async readRoot(reading: StoredReading, take: TakeEntries): Promise<void> {
    const { root } = this;
    const { keyParts, boundary, condition } = reading;
    const conditions = [...this.listConditions('', reading), ...(condition ? [condition] : [])];
    const query = new StoredQuery(quoteName(root.name), conditions, '_mr_id');
    const readKeys = this.selectKey(query, '', keyParts);
    const digest = this.selectFields(query, '', root, reading.fields);
    const readVersions = reading.hasVersions ? this.selectVersions(query, '') : undefined;
    const findOutside = this.selectOutside(query, boundary);
    const marks = this.countsMarkedRows ? query.select(DELETED_AT_COLUMN) : undefined;
    await query.read(this.services, reading.rowBytes, (page) => {
      const key = readKeys(page);
      const sums = digest(page);
      const kinds = new Uint8Array(page.length).fill(ENTRY.stored);
      for (const row of findOutside(page)) kinds[row] = ENTRY.outside;
      for (const row of findFilled(page, marks)) sums.addInteger(row, MARKED_SEED, 0);
      const versions = readVersions?.(page);
      take({ kinds, keys: hashKeys(keyParts, key), contents: countRootRows(sums), versions, labels: { key } });
    });
  }

  private async readNested(path: readonly ComparedTable[], reading: StoredReading, take: TakeEntries): Promise<void> {
    const table = path.at(-1) ?? this.root;
    const prefix = `t${path.length}.`;
    const query = new StoredQuery(this.joinToRoot(path), this.listConditions(ROOT, reading), `${prefix}_mr_id`);
    const readKeys = this.selectKey(query, ROOT, reading.keyParts);
    const digest = this.selectFields(query, prefix, table, table.object.fields);
    const readVersions = reading.hasVersions ? this.selectVersions(query, ROOT) : undefined;
    const levels = path.map((level, index) => ({ level, places: query.select(`t${index + 1}._mr_list_idx`) }));
    let rowsRead = 0;
    await query.read(this.services, reading.rowBytes, (page) => {
      rowsRead += page.length;
      const own = digest(page);
      const seeds = new Int32Array(page.length);
      for (const { level, places } of levels)
        page.readValues(places).forEach((place, row) => (seeds[row] = seedItem(seeds[row]!, level, Number(place))));
      const sums = new RowSums(page.length);
      seeds.forEach((seed, row) => sums.addWords(row, seed, own.low(row), own.high(row)));
      const kinds = new Uint8Array(page.length).fill(ENTRY.nested);
      const keys = hashKeys(reading.keyParts, readKeys(page));
      take({ kinds, keys, contents: sums.words, versions: readVersions?.(page), labels: {} });
    });
    this.nestedRowsRead.set(table.name, rowsRead);
  }
}
