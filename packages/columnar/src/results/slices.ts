import type { DuckDBDataChunk, DuckDBResult, DuckDBType } from '@duckdb/node-api';
import { measureRows } from './row-sizes.js';

/** The name to give a column of a result, and its type, whose struct members may have been renamed. */
export interface ResultColumn {
  readonly name: string;
  readonly type: DuckDBType;
}

/** The rows of a chunk from `start` up to `end`. */
export interface ChunkSlice {
  readonly chunk: DuckDBDataChunk;
  readonly start: number;
  readonly end: number;
}

/** Gives the last of the expected rows only once the query has ended, since a query of many columns holds much memory. */
async function* fetchChunks(result: DuckDBResult, expectedRows: number): AsyncGenerator<DuckDBDataChunk> {
  let rowsLeft = expectedRows;
  let held: DuckDBDataChunk | undefined;
  for await (const chunk of result) {
    if (held) yield held;
    rowsLeft -= chunk.rowCount;
    held = rowsLeft <= 0 ? chunk : undefined;
    if (!held) yield chunk;
  }
  if (held) yield held;
}

/**
 * Cuts a result into pages of `size` rows, or fewer if those would have more than `maxBytes`. It fetches a page when it
 * is asked for, and always closes the result.
 */
export async function* sliceResult(
  result: DuckDBResult,
  size: number,
  maxBytes: number = Infinity,
  expectedRows: number = Infinity,
): AsyncGenerator<ChunkSlice[]> {
  try {
    const types = maxBytes < Infinity ? result.columnTypes() : [];
    let page: ChunkSlice[] = [];
    let room = { rows: size, bytes: maxBytes };
    for await (const chunk of fetchChunks(result, expectedRows)) {
      const { rowCount } = chunk;
      const rowBytes = measureRows(chunk, types);
      for (let start = 0, end = 0; start < rowCount; start = end) {
        for (; end < rowCount && room.rows > 0 && room.bytes > 0; room.rows--) room.bytes -= rowBytes[end++]!;
        page.push({ chunk, start, end });
        if (room.rows > 0 && room.bytes > 0) continue;
        yield page;
        page = [];
        room = { rows: size, bytes: maxBytes };
      }
    }
    if (page.length > 0) yield page;
  } finally {
    result.closeSync();
  }
}
