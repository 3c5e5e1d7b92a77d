import { quoteName } from '@millrace/columnar';
import type { KeySet, TableData, Write } from '@millrace/connector';
import { insertSql, unskippedRows, type IncomingRows } from '@millrace/connector/sql/incoming';
import { matchedColumns } from '@millrace/connector/sql/key-sets';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import type { DuckDBDataset } from './dataset.js';

export interface QueriedRowsOptions {
  /** The most that may be copied to a scratch table in full. More would spill. */
  readonly maxCopyBytes: number;
  /** Whether each insert is a transaction of its own, as it is for a draft. */
  readonly commitsPieces?: boolean;
}

/** The incoming rows of a database that runs a load's queries itself, and so needs no upload. */
export class QueriedRows implements IncomingRows {
  private readonly scratchTables = new Map<TableData, string>();

  constructor(
    private readonly dataset: DuckDBDataset,
    private readonly scratch: ScratchTables,
    private readonly write: Write,
    private readonly options: QueriedRowsOptions,
  ) {}

  /** Rows too many to copy are read twice instead: once to be matched, and once to be inserted. */
  async incoming(table: TableData): Promise<string> {
    const { write } = this;
    const sources = await this.listSources(table);
    const fitsCopy = table.rowCount * table.rowBytes <= this.options.maxCopyBytes && !table.heavyBytes;
    if (fitsCopy || sources.length <= 1) return this.gather(table, sources);
    // History compares every column.
    if (write.disposition === 'scd2') return `(${sources.join(' UNION ALL ')})`;
    const columns = new Set(['_mr_id', ...matchedColumns(write), ...write.hardDelete]);
    return this.copy(sources, [...columns].map(quoteName).join(', '));
  }

  async keySet({ table }: KeySet): Promise<string> {
    return this.gather(table, await this.listSources(table));
  }

  async insert(table: TableData, skipped?: string, constants?: Readonly<Record<string, string>>): Promise<void> {
    const { commitsPieces } = this.options;
    const sources = await this.listSources(table, commitsPieces);
    let hasInserted = false;
    for (const [index, source] of sources.entries()) {
      // If a transaction's first insert into a table is empty, DuckDB 2.0 hides the rows of a later one that fills a
      // row group. So empty sources at the start are passed over.
      const isLast = index === sources.length - 1;
      if (!hasInserted && !isLast && !(await this.hasRows(table, source, skipped))) continue;
      if (hasInserted) await this.dataset.database.dropCache('insert');
      await this.dataset.run(insertSql(this.dataset, table, source, skipped, constants));
      if (commitsPieces) await this.dataset.checkpoint();
      hasInserted = true;
    }
  }

  /** A single query is read in place. Several are first copied to one scratch table. */
  private async gather(table: TableData, sources: readonly string[]): Promise<string> {
    if (sources.length <= 1) return sources[0] ?? `(FROM ${this.dataset.table(table.name)} LIMIT 0)`;
    const name = await this.copy(sources, '*');
    this.scratchTables.set(table, name);
    return name;
  }

  private async copy([first, ...rest]: readonly string[], columns: string): Promise<string> {
    const name = await this.scratch.keep(`SELECT ${columns} FROM ${first}`);
    for (const source of rest) await this.scratch.add(name, `SELECT ${columns} FROM ${source}`);
    return name;
  }

  private async hasRows(table: TableData, source: string, skipped: string | undefined): Promise<boolean> {
    const from = unskippedRows(this.dataset.dialect, table, source, skipped);
    const found = await this.dataset.select(`SELECT 1 FROM ${from} LIMIT 1`);
    return found.length > 0;
  }

  /** Gives the table's rows for FROM clauses. Staged rows are in this database, so every query stays valid. */
  private async listSources(table: TableData, inPieces: boolean = false): Promise<string[]> {
    const scratchTable = this.scratchTables.get(table);
    if (scratchTable) return [scratchTable];
    const sources: string[] = [];
    const queries = inPieces && table.pieces ? table.pieces() : table.queries();
    for await (const { query } of queries) sources.push(`(${query})`);
    return sources;
  }
}
