import type { KeySet, SqlDataset, TableData } from '@millrace/connector';
import { insertSql, unskippedRows, type IncomingRows } from '@millrace/connector/sql/incoming';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import type { DuckDBDatabase } from './database.js';

/** The incoming rows of a database that runs a load's queries itself, and so needs no upload. */
export class QueriedRows implements IncomingRows {
  private readonly scratchTables = new Map<TableData, string>();

  constructor(
    private readonly dataset: SqlDataset,
    private readonly scratch: ScratchTables,
    private readonly database: Pick<DuckDBDatabase, 'dropCache'>,
  ) {}

  /** A single query is read in place. Several are first copied to one scratch table. */
  async incoming(table: TableData): Promise<string> {
    const [first, ...rest] = await this.listSources(table);
    if (first === undefined) return `(FROM ${this.dataset.table(table.name)} LIMIT 0)`;
    if (rest.length === 0) return first;
    const name = await this.scratch.keep(`FROM ${first}`);
    for (const source of rest) await this.scratch.add(name, `FROM ${source}`);
    this.scratchTables.set(table, name);
    return name;
  }

  keySet({ table }: KeySet): Promise<string> {
    return this.incoming(table);
  }

  async insert(table: TableData, skipped?: string, constants?: Readonly<Record<string, string>>): Promise<void> {
    const sources = await this.listSources(table);
    let hasInserted = false;
    for (const [index, source] of sources.entries()) {
      // If a transaction's first insert into a table is empty, DuckDB 2.0 hides the rows of a later one that fills a
      // row group. So empty sources at the start are passed over.
      const isLast = index === sources.length - 1;
      if (!hasInserted && !isLast && !(await this.hasRows(table, source, skipped))) continue;
      if (hasInserted) await this.database.dropCache();
      await this.dataset.run(insertSql(this.dataset, table, source, skipped, constants));
      hasInserted = true;
    }
  }

  private async hasRows(table: TableData, source: string, skipped: string | undefined): Promise<boolean> {
    const from = unskippedRows(this.dataset.dialect, table, source, skipped);
    const found = await this.dataset.select(`SELECT 1 FROM ${from} LIMIT 1`);
    return found.length > 0;
  }

  /** Gives the table's rows for FROM clauses. Staged rows are in this database, so every query stays valid. */
  private async listSources(table: TableData): Promise<string[]> {
    const scratchTable = this.scratchTables.get(table);
    if (scratchTable) return [scratchTable];
    const sources: string[] = [];
    for await (const { query } of table.queries()) sources.push(`(${query})`);
    return sources;
  }
}
