import { DuckDBInstance, type DuckDBConnection, type DuckDBDataChunk } from '@duckdb/node-api';
import { connectInUtc, LOADING_OPTIONS, duckDBSize, RawVector, spillFolder } from '@millrace/columnar';
import { measureSpareMemory, untouchedBytes, type TableData } from '@millrace/core';
import { explainShortage, isOutOfMemory } from '../duckdb/shortage.js';
import { loadedColumns } from '../sql/columns.js';
import type { ColumnBatch } from './column-batch.js';
import { DuckDBColumn, selectColumnSql } from './duckdb-column.js';
import type { ExportLimits } from './types.js';

/**
 * The DuckDB that runs a load's queries for a `ColumnReader`. One thread outpaces a consumer, and further threads
 * would only spin. Threads are set for a whole instance, so it has an instance of its own.
 */
export class BatchSource {
  private constructor(
    private readonly instance: DuckDBInstance,
    private readonly connection: DuckDBConnection,
    private readonly limits: ExportLimits,
    /** Nothing is cached, so DuckDB takes only what it needs of this. */
    private readonly spareBytes: number,
  ) {}

  static async open(limits: ExportLimits): Promise<BatchSource> {
    const { settings, spillBytes } = limits;
    const instance = await DuckDBInstance.create(':memory:', {
      ...LOADING_OPTIONS,
      threads: '1',
      temp_directory: spillFolder(settings.scratchDir),
      ...(spillBytes < Infinity && { max_temp_directory_size: duckDBSize(spillBytes) }),
    });
    return new BatchSource(instance, await connectInUtc(instance), limits, measureSpareMemory(settings));
  }

  /** Runs one of the table's queries. */
  async *stream(table: TableData, query: string): AsyncGenerator<ColumnBatch> {
    const types = loadedColumns(table).map(([, type]) => type);
    const selected = types.map((type, index) => selectColumnSql(`#${index + 1}`, type));
    const limitBytes = this.spareBytes + untouchedBytes(types.length);
    await this.connection.run(`SET memory_limit = '${duckDBSize(limitBytes)}'`);
    try {
      for await (const chunk of this.fetchChunks(`SELECT ${selected.join(', ')} FROM (${query})`)) {
        const columns = types.map((type, index) => new DuckDBColumn(RawVector.of(chunk, index), type));
        yield { rowCount: chunk.rowCount, columns };
      }
    } catch (error) {
      throw isOutOfMemory(error)
        ? explainShortage(`load the table "${table.name}"`, error, this.limits.settings)
        : error;
    }
  }

  close(): void {
    this.connection.closeSync();
    this.instance.closeSync();
  }

  /** With a second load worker, it fetches the next chunk while the caller works on this one. */
  private async *fetchChunks(sql: string): AsyncGenerator<DuckDBDataChunk> {
    const { settings, signal } = this.limits;
    const result = await this.connection.stream(sql);
    let prefetched: Promise<DuckDBDataChunk | null> | undefined;
    try {
      for (;;) {
        signal.throwIfAborted();
        const chunk = await (prefetched ?? result.fetchChunk());
        if (!chunk || chunk.rowCount === 0) return;
        prefetched = settings.loadWorkers > 1 ? result.fetchChunk() : undefined;
        // A failed prefetch throws in the next round, and must not count as unhandled until then.
        prefetched?.catch(() => {});
        yield chunk;
      }
    } finally {
      await prefetched?.catch(() => {});
      result.closeSync();
    }
  }
}
