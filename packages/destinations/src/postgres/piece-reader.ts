import { DuckDBInstance, type DuckDBConnection, type DuckDBDataChunk } from '@duckdb/node-api';
import { connectInUtc, DUCKDB_OPTIONS, duckDBSize, spillFolder } from '@millrace/columnar';
import { splitBudget, type Settings } from '@millrace/core';

/**
 * Runs a load's queries. One transaction is one server process, which a single thread outpaces, and further threads
 * would only spin. So it has a DuckDB of its own, since threads are set for a whole one.
 */
export class PieceReader {
  private opened: Promise<[DuckDBInstance, DuckDBConnection]> | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly spillBytes: number,
    private readonly signal: AbortSignal,
  ) {}

  /** With a second worker, it reads the next chunk while the caller encodes this one. */
  async *chunksOf(query: string): AsyncGenerator<DuckDBDataChunk> {
    const [, connection] = await (this.opened ??= this.open());
    this.signal.throwIfAborted();
    const result = await connection.stream(query);
    let ahead: Promise<DuckDBDataChunk | null> | undefined;
    try {
      for (let chunk; (chunk = await (ahead ?? result.fetchChunk())) && chunk.rowCount > 0;) {
        ahead = this.settings.loadWorkers > 1 ? result.fetchChunk() : undefined;
        // Its failure is met in the next turn.
        ahead?.catch(() => {});
        yield chunk;
      }
    } finally {
      await ahead?.catch(() => {});
      result.closeSync();
    }
  }

  async close(): Promise<void> {
    const [instance, connection] = (await this.opened?.catch(() => undefined)) ?? [];
    connection?.closeSync();
    instance?.closeSync();
  }

  private async open(): Promise<[DuckDBInstance, DuckDBConnection]> {
    const { settings, spillBytes } = this;
    const instance = await DuckDBInstance.create(':memory:', {
      ...DUCKDB_OPTIONS,
      threads: '1',
      memory_limit: duckDBSize(splitBudget(settings).duckDB),
      temp_directory: spillFolder(settings.scratchDir),
      ...(spillBytes < Infinity && { max_temp_directory_size: duckDBSize(spillBytes) }),
    });
    return [instance, await connectInUtc(instance)];
  }
}
