import type { KeySet, TableData } from '@millrace/core';
import { insertSql, unskippedRows, type IncomingRows } from '@millrace/connector/sql/incoming';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import type { SqlDataset } from '@millrace/connector';
import type { Host } from './host.js';

/** For a database that runs the queries of a load itself. */
export class PieceIncoming implements IncomingRows {
  private readonly kept = new Map<TableData, string>();

  constructor(
    private readonly dataset: SqlDataset,
    private readonly scratch: ScratchTables,
    private readonly host: Pick<Host, 'dropCache'>,
  ) {}

  async incoming(table: TableData): Promise<string> {
    const [first, ...rest] = await this.batchesOf(table);
    if (first === undefined) return `(FROM ${this.dataset.table(table.name)} LIMIT 0)`;
    if (rest.length === 0) return first;
    const name = await this.scratch.keep(`FROM ${first}`);
    for (const batch of rest) await this.scratch.add(name, `FROM ${batch}`);
    this.kept.set(table, name);
    return name;
  }

  keySet({ table }: KeySet): Promise<string> {
    return this.incoming(table);
  }

  async insert(table: TableData, skipped?: string, constants?: Readonly<Record<string, string>>): Promise<void> {
    const batches = await this.batchesOf(table);
    // If a transaction's first insert into a table is empty, DuckDB 2.0 hides the rows of a later one that fills a row group.
    while (
      batches.length > 1 &&
      !(await this.hasRows(unskippedRows(this.dataset.dialect, table, batches[0]!, skipped)))
    )
      batches.shift();
    for (const [index, rows] of batches.entries()) {
      if (index > 0) await this.host.dropCache();
      await this.dataset.run(insertSql(this.dataset, table, rows, skipped, constants));
    }
  }

  private async hasRows(rows: string): Promise<boolean> {
    return (await this.dataset.select(`SELECT 1 FROM ${rows} LIMIT 1`)).length > 0;
  }

  /** Staged rows are in this database, so every piece lasts. */
  private async batchesOf(table: TableData): Promise<string[]> {
    if (this.kept.has(table)) return [this.kept.get(table)!];
    const batches: string[] = [];
    for await (const { query } of table.queries()) batches.push(`(${query})`);
    return batches;
  }
}
