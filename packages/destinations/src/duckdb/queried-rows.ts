import { quoteName, quoteText } from '@millrace/columnar';
import type { KeySet, TableData, Write } from '@millrace/connector';
import { isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { insertSql, unskippedRows, type IncomingRows } from '@millrace/connector/sql/incoming';
import { matchedColumns } from '@millrace/connector/sql/key-sets';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import type { DuckDBDataset } from './dataset.js';

/** Fewer rows would need no less memory, since each column takes a block. */
const MIN_SLICE_ROWS = 256;
const SHRINK_FACTOR = 4;

export interface QueriedRowsOptions {
  /** The most that may be copied to a scratch table in full. More would spill. */
  readonly maxCopyBytes: number;
  /** Whether each insert is a transaction of its own, as it is for a draft. */
  readonly commitsPieces?: boolean;
}

/** The incoming rows of a database that runs a load's queries itself, and so needs no upload. */
export class QueriedRows implements IncomingRows {
  private readonly scratchTables = new Map<TableData, string>();
  private sliceRows = Infinity;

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
      const insert = (rows: string): Promise<void> =>
        this.dataset.run(insertSql(this.dataset, table, rows, skipped, constants));
      await (commitsPieces ? this.commitInSlices(table, source, insert) : insert(source));
      hasInserted = true;
    }
  }

  /**
   * Commits as many of the rows at a time as DuckDB has room for. Until a commit, it holds a block for each column of
   * each row group that does not fill one.
   */
  private async commitInSlices(
    table: TableData,
    source: string,
    insert: (rows: string) => Promise<void>,
  ): Promise<void> {
    const { dataset } = this;
    for (let rest: string | undefined = source; rest;) {
      const end = await this.findSliceEnd(rest);
      const rowsBefore = await this.countRows(dataset.table(table.name));
      try {
        await insert(end ? `(FROM ${rest} WHERE _mr_id < ${end})` : rest);
      } catch (error) {
        if (!isOutOfMemory(error)) throw error;
        // A statement may also fail after its commit, in the checkpoint that follows.
        const hasCommitted = (await this.countRows(dataset.table(table.name))) !== rowsBefore;
        if (hasCommitted || !(await this.shrinkSlices(rest))) throw error;
        continue;
      }
      await dataset.checkpoint();
      rest = end && `(FROM ${source} WHERE _mr_id >= ${end})`;
    }
  }

  /** Gives SQL for the first id after the next slice, if there is one. */
  private async findSliceEnd(rows: string): Promise<string | undefined> {
    if (this.sliceRows === Infinity) return undefined;
    const [next] = await this.dataset.select<{ id: string }>(
      `SELECT CAST(_mr_id AS VARCHAR) AS id FROM ${rows} ORDER BY _mr_id LIMIT 1 OFFSET ${this.sliceRows}`,
    );
    return next && `CAST(${quoteText(next.id)} AS UUID)`;
  }

  /** Gives false if smaller slices would not help. */
  private async shrinkSlices(rows: string): Promise<boolean> {
    const triedRows = Math.min(this.sliceRows, await this.countRows(rows));
    if (triedRows <= MIN_SLICE_ROWS) return false;
    this.sliceRows = Math.max(MIN_SLICE_ROWS, Math.ceil(triedRows / SHRINK_FACTOR));
    return true;
  }

  private async countRows(rows: string): Promise<number> {
    const [counted] = await this.dataset.select<{ rows: number }>(`SELECT count(*) AS rows FROM ${rows}`);
    return Number(counted?.rows);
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
