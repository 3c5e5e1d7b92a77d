import type { KeySet, TableData, Write } from '@millrace/core';
import { loadedColumns, rootIdColumn } from './columns.js';
import type { SqlDialect } from './dialect.js';
import { INCOMING_ROW, lookUpValue } from './key-comparison.js';
import type { WriteRows } from './matching.js';
import type { ScratchTables } from './scratch.js';
import type { SqlDataset } from './session.js';

/** The new rows of a write, on their way into a dataset's tables. */
export interface IncomingRows extends Pick<WriteRows, 'incoming'> {
  /** As in `WriteRows`. `uuidColumns` are those of the write. */
  keySet(keySet: KeySet, uuidColumns?: readonly string[]): Promise<string>;
  /**
   * Adds the rows to their table, bar those whose root's id is in the table `skipped`. `constants` are further
   * columns, with their values as SQL.
   */
  insert(table: TableData, skipped?: string, constants?: Readonly<Record<string, string>>): Promise<void>;
}

export type OpenIncoming = (scratch: ScratchTables, write: Write) => IncomingRows;

/** Adds a table's new rows to `target`, which is a table's name and then its `loadedColumns` in brackets. */
export type Uploader = (table: TableData, target: string) => Promise<void>;

function loadedNamesSql(dialect: SqlDialect, table: TableData): string {
  return loadedColumns(table)
    .map(([name]) => dialect.quoteName(name))
    .join(', ');
}

/** What follows FROM for those of `rows` whose root's id is not in the table `skipped`. */
export function unskippedRows(dialect: SqlDialect, table: TableData, rows: string, skipped?: string): string {
  if (!skipped) return `${rows} AS ${INCOMING_ROW}`;
  const lookup = lookUpValue(`${INCOMING_ROW}.${rootIdColumn(table)}`, skipped, '_mr_id');
  return `${rows} AS ${INCOMING_ROW} WHERE ${dialect.hasNoMatch(lookup)}`;
}

/** The statement for `IncomingRows.insert`, given the rows for a FROM clause. */
export function insertSql(
  dataset: Pick<SqlDataset, 'dialect' | 'table'>,
  table: TableData,
  rows: string,
  skipped?: string,
  constants: Readonly<Record<string, string>> = {},
): string {
  const { dialect } = dataset;
  const columns = [loadedNamesSql(dialect, table), ...Object.keys(constants).map((name) => dialect.quoteName(name))];
  const values = ['*', ...Object.values(constants)];
  return `INSERT INTO ${dataset.table(table.name)} (${columns.join(', ')})
    SELECT ${values.join(', ')} FROM ${unskippedRows(dialect, table, rows, skipped)}`;
}

/**
 * The incoming rows of a database that cannot read a load's files itself. They are uploaded straight to their table,
 * or to a scratch table if they must first be compared or filtered.
 */
export class UploadedRows implements IncomingRows {
  private readonly scratchTables = new Map<TableData, string>();

  constructor(
    private readonly dataset: SqlDataset,
    private readonly scratch: ScratchTables,
    private readonly upload: Uploader,
  ) {}

  async incoming(table: TableData): Promise<string> {
    const { dataset } = this;
    const uploaded = this.scratchTables.get(table);
    if (uploaded) return uploaded;
    const columns = loadedNamesSql(dataset.dialect, table);
    const name = await this.uploadToScratch(table, `SELECT ${columns} FROM ${dataset.table(table.name)} LIMIT 0`);
    await this.analyze(`${name} (${rootIdColumn(table)})`);
    this.scratchTables.set(table, name);
    return name;
  }

  async keySet({ table }: KeySet, uuidColumns: readonly string[] = []): Promise<string> {
    const { dialect } = this.dataset;
    const columns = loadedColumns(table).map(([name, type]) => {
      const typeName = dialect.typeName(uuidColumns.includes(name) ? 'uuid' : type);
      return `CAST(NULL AS ${typeName}) AS ${dialect.quoteName(name)}`;
    });
    const name = await this.uploadToScratch(table, `SELECT ${columns.join(', ')} LIMIT 0`);
    await this.analyze(name);
    return name;
  }

  async insert(table: TableData, skipped?: string, constants: Readonly<Record<string, string>> = {}): Promise<void> {
    const { dataset } = this;
    if (table.rowCount === 0) return;
    const goesStraightIn = !skipped && !this.scratchTables.has(table) && Object.keys(constants).length === 0;
    if (goesStraightIn) return this.uploadTo(table, dataset.table(table.name));
    await dataset.run(insertSql(dataset, table, await this.incoming(table), skipped, constants));
  }

  /** `emptyQuery` has the table's columns and no rows. */
  private async uploadToScratch(table: TableData, emptyQuery: string): Promise<string> {
    const name = await this.scratch.keep(emptyQuery);
    await this.scratch.readyForInserts(name);
    await this.uploadTo(table, name);
    return name;
  }

  private uploadTo(table: TableData, name: string): Promise<void> {
    return this.upload(table, `${name} (${loadedNamesSql(this.dataset.dialect, table)})`);
  }

  private async analyze(target: string): Promise<void> {
    const statement = this.dataset.dialect.analyze?.(target);
    if (statement) await this.dataset.run(statement);
  }
}
