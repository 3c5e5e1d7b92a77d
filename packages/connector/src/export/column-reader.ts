import type { TableData } from '@millrace/core';
import type { BatchSource } from './batch-source.js';
import type { ColumnBatch } from './column-batch.js';
import type { ExportLimits } from './types.js';

/**
 * Streams a load's new rows column by column, with no object for each row or value. One reader serves all the tables
 * of a commit, one at a time. Close it afterwards.
 */
export class ColumnReader {
  private source: Promise<BatchSource> | undefined;

  constructor(private readonly limits: ExportLimits) {}

  /**
   * Calls `consume` with some of the table's rows, and again until it has had them all, in order. Between two calls,
   * the client's `staging` may be asked for a file, so a connection must be free by the end of each.
   */
  async read(table: TableData, consume: (batches: AsyncIterable<ColumnBatch>) => Promise<void>): Promise<void> {
    if (table.rowCount === 0) return;
    this.source ??= import('./batch-source.js').then(({ BatchSource }) => BatchSource.open(this.limits));
    const source = await this.source;
    for await (const query of table.queries()) {
      const batches = source.stream(table, query);
      // A consumer that fails may not wait for its rows, and DuckDB must not be closed under a running query.
      await consume(batches).finally(() => batches.return(undefined));
    }
  }

  async close(): Promise<void> {
    // `read` has reported any failure to open.
    const source = await this.source?.catch(() => undefined);
    source?.close();
  }
}
