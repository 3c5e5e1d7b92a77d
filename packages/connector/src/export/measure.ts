import type { DuckDBConnection } from '@duckdb/node-api';
import { quotePath, quoteText } from '@millrace/columnar';
import { createReadStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import type { ExportedFile, ExportFormat } from './types.js';

const NEWLINE = 10;
const QUOTE = 34;

export type FileMeasures = Pick<ExportedFile, 'rowCount' | 'longestRecord'>;

/** Counts the lines. JSON text holds no line break, but a quoted cell of CSV may. */
async function measureText(path: string, isCsv: boolean): Promise<FileMeasures> {
  let records = 0;
  let longestRecord = 0;
  // Both are positions in the file.
  let recordStart = 0;
  let chunkStart = 0;
  let isQuoted = false;
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 }) as AsyncIterable<Buffer>) {
    let nextQuote = isCsv ? chunk.indexOf(QUOTE) : -1;
    for (let newline = chunk.indexOf(NEWLINE); ; newline = chunk.indexOf(NEWLINE, newline + 1)) {
      const lineEnd = newline < 0 ? chunk.length : newline;
      while (nextQuote >= 0 && nextQuote < lineEnd) {
        isQuoted = !isQuoted;
        nextQuote = chunk.indexOf(QUOTE, nextQuote + 1);
      }
      if (newline < 0) break;
      if (isQuoted) continue;
      records++;
      longestRecord = Math.max(longestRecord, chunkStart + newline - recordStart);
      recordStart = chunkStart + newline;
    }
    chunkStart += chunk.length;
  }
  // A CSV file's first record is its header.
  return { rowCount: isCsv ? records - 1 : records, longestRecord };
}

export async function measureFile(
  connection: DuckDBConnection,
  path: string,
  format: ExportFormat,
): Promise<FileMeasures> {
  if (format !== 'parquet') return measureText(path, format === 'csv');
  const result = await connection.runAndReadAll(`SELECT num_rows FROM parquet_file_metadata(${quotePath(path)})`);
  return { rowCount: Number(result.value(0, 0)) };
}

/** Writes a query's rows to `path` as Parquet, and gives the bytes that each takes there, apart from the footer. */
export async function sampleBytesPerRow(connection: DuckDBConnection, query: string, path: string): Promise<number> {
  try {
    await connection.run(`COPY (${query}) TO ${quoteText(path)} (FORMAT parquet, WRITE_BLOOM_FILTER false)`);
    const result = await connection.runAndReadAll(
      `SELECT (file_size_bytes - footer_size) / greatest(num_rows, 1) FROM parquet_file_metadata(${quotePath(path)})`,
    );
    return Number(result.value(0, 0));
  } finally {
    await rm(path, { force: true });
  }
}
