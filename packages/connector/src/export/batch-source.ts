import { DuckDBInstance, type DuckDBConnection, type DuckDBDataChunk } from '@duckdb/node-api';
import {
  collectBeforeCopying,
  connectInUtc,
  LOADING_OPTIONS,
  duckDBSize,
  RawVector,
  spillFolder,
} from '@millrace/columnar';
import { measureSpareMemory, splitBudget, untouchedBytes, type RowQuery, type TableData } from '@millrace/core';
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
  async *stream(table: TableData, { query, heavyBytes }: RowQuery): AsyncGenerator<ColumnBatch> {
    const { settings } = this.limits;
    const types = loadedColumns(table).map(([, type]) => type);
    const selected = types.map((type, index) => selectColumnSql(`#${index + 1}`, type));
    const limitBytes = this.spareBytes + untouchedBytes(types.length);
    await this.connection.run(`SET memory_limit = '${duckDBSize(limitBytes)}'`);
    try {
      const fetchesAhead = settings.loadWorkers > 1 && !heavyBytes;
      for await (const chunk of this.fetchChunks(`SELECT ${selected.join(', ')} FROM (${query})`, fetchesAhead)) {
        // Only a collection frees the chunks that have been read.
        if (heavyBytes) await collectBeforeCopying(splitBudget(settings).piece, settings.memoryLimit);
        const columns = types.map((type, index) => new DuckDBColumn(RawVector.of(chunk, index), type));
        yield { rowCount: chunk.rowCount, columns };
      }
    } catch (error) {
      throw isOutOfMemory(error) ? explainShortage(`load the table "${table.name}"`, error, settings) : error;
    }
  }

  close(): void {
    this.connection.closeSync();
    this.instance.closeSync();
  }

  /** If it `fetchesAhead`, it fetches the next chunk while the caller works on this one. */
  private async *fetchChunks(sql: string, fetchesAhead: boolean): AsyncGenerator<DuckDBDataChunk> {
    const { signal } = this.limits;
    const result = await this.connection.stream(sql);
    let prefetched: Promise<DuckDBDataChunk | null> | undefined;
    try {
      for (;;) {
        signal.throwIfAborted();
        const chunk = await (prefetched ?? result.fetchChunk());
        if (!chunk || chunk.rowCount === 0) return;
        prefetched = fetchesAhead ? result.fetchChunk() : undefined;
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
