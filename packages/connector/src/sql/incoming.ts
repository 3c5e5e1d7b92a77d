import { quoteName } from '@millrace/columnar';
import type { KeySet, TableData } from '@millrace/core';
import { loadedColumns, rootIdOf } from './columns.js';
import type { Sides } from './matching.js';
import type { Scratch } from './scratch.js';
import type { SqlDataset } from './session.js';

/** The new rows of a write, on their way into a dataset's tables. */
export interface Incoming extends Pick<Sides, 'incoming' | 'keySet'> {
  /** Adds the rows to their table, bar those whose root's id is in the table `skipped`. `constants` are further columns, as SQL. */
  insert(table: TableData, skipped?: string, constants?: Readonly<Record<string, string>>): Promise<void>;
}

export type OpenIncoming = (scratch: Scratch) => Incoming;

const loadedNames = (table: TableData): string =>
  loadedColumns(table)
    .map(([name]) => quoteName(name))
    .join(', ');

/** What follows FROM for those of `rows` whose root's id is not in the table `skipped`. */
export function unskippedRows(table: TableData, rows: string, skipped?: string): string {
  if (!skipped) return `${rows} AS fresh`;
  return `${rows} AS fresh WHERE NOT EXISTS (SELECT 1 FROM ${skipped} AS skipped WHERE skipped._mr_id = fresh.${rootIdOf(table)})`;
}

/** The statement for `Incoming.insert`, given the rows for a FROM clause. */
export function insertSql(
  dataset: SqlDataset,
  table: TableData,
  rows: string,
  skipped?: string,
  constants: Readonly<Record<string, string>> = {},
): string {
  const columns = [loadedNames(table), ...Object.keys(constants).map(quoteName)].join(', ');
  return `INSERT INTO ${dataset.table(table.name)} (${columns}) SELECT ${['*', ...Object.values(constants)].join(', ')} FROM ${unskippedRows(table, rows, skipped)}`;
}

/** Adds a table's new rows to `target`, which is a table's name and then the columns in brackets. */
export type Send = (table: TableData, target: string) => Promise<void>;

/** For a database that cannot run the queries of a load. Rows are sent straight to their table, unless they must be compared or sifted first. */
export class SentIncoming implements Incoming {
  private readonly kept = new Map<TableData, string>();

  constructor(
    private readonly dataset: SqlDataset,
    private readonly scratch: Scratch,
    private readonly send: Send,
  ) {}

  async incoming(table: TableData): Promise<string> {
    const { dataset } = this;
    if (this.kept.has(table)) return this.kept.get(table)!;
    const name = await this.scratch.keep(`SELECT ${loadedNames(table)} FROM ${dataset.table(table.name)} LIMIT 0`);
    await this.scratch.readyForInserts(name);
    await this.send(table, `${name} (${loadedNames(table)})`);
    if (dataset.dialect.analyze) await dataset.run(dataset.dialect.analyze(`${name} (${rootIdOf(table)})`));
    this.kept.set(table, name);
    return name;
  }

  async keySet({ table }: KeySet): Promise<string> {
    const { dataset } = this;
    const columns = loadedColumns(table).map(
      ([name, type]) => `CAST(NULL AS ${dataset.dialect.typeOf(type)}) AS ${quoteName(name)}`,
    );
    const name = await this.scratch.keep(`SELECT ${columns.join(', ')} LIMIT 0`);
    await this.scratch.readyForInserts(name);
    await this.send(table, `${name} (${loadedNames(table)})`);
    if (dataset.dialect.analyze) await dataset.run(dataset.dialect.analyze(name));
    return name;
  }

  async insert(table: TableData, skipped?: string, constants: Readonly<Record<string, string>> = {}): Promise<void> {
    if (table.rowCount === 0) return;
    if (!skipped && !this.kept.has(table) && Object.keys(constants).length === 0)
      return this.send(table, `${this.dataset.table(table.name)} (${loadedNames(table)})`);
    await this.dataset.run(insertSql(this.dataset, table, await this.incoming(table), skipped, constants));
  }
}
