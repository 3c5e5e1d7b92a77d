import type { DuckDBDataChunk, DuckDBResult, DuckDBType } from '@duckdb/node-api';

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

/** Cuts a result into pages of `size` rows. It fetches a page when it is asked for, and always closes the result. */
export async function* sliceResult(result: DuckDBResult, size: number): AsyncGenerator<ChunkSlice[]> {
  try {
    let page: ChunkSlice[] = [];
    let room = size;
    for await (const chunk of result) {
      for (let start = 0; start < chunk.rowCount;) {
        const end = Math.min(chunk.rowCount, start + room);
        page.push({ chunk, start, end });
        room -= end - start;
        start = end;
        if (room > 0) continue;
        yield page;
        page = [];
        room = size;
      }
    }
    if (page.length > 0) yield page;
  } finally {
    result.closeSync();
  }
}
