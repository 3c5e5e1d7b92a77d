import type { DuckDBConnection } from '@duckdb/node-api';
import { quotePath } from '@millrace/columnar';
import { createReadStream } from 'node:fs';
import type { ExportedFile, ExportFormat } from './types.js';

const NEWLINE = 10;
const QUOTE = 34;

type Measures = Pick<ExportedFile, 'rowCount' | 'longestRecord'>;

/** JSON text holds no line break, but a quoted cell of CSV may. */
async function measureText(path: string, isCsv: boolean): Promise<Measures> {
  let [records, longestRecord, start, offset] = [0, 0, 0, 0];
  let isQuoted = false;
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 }) as AsyncIterable<Buffer>) {
    let quote = isCsv ? chunk.indexOf(QUOTE) : -1;
    for (let end = chunk.indexOf(NEWLINE); ; end = chunk.indexOf(NEWLINE, end + 1)) {
      for (; quote >= 0 && (quote < end || end < 0); quote = chunk.indexOf(QUOTE, quote + 1)) isQuoted = !isQuoted;
      if (end < 0) break;
      if (isQuoted) continue;
      records++;
      longestRecord = Math.max(longestRecord, offset + end - start);
      start = offset + end;
    }
    offset += chunk.length;
  }
  return { rowCount: isCsv ? records - 1 : records, longestRecord };
}

export async function measureFile(connection: DuckDBConnection, path: string, format: ExportFormat): Promise<Measures> {
  if (format !== 'parquet') return measureText(path, format === 'csv');
  const [footer] = (
    await connection.runAndReadAll(`SELECT num_rows FROM parquet_file_metadata(${quotePath(path)})`)
  ).getRows();
  return { rowCount: Number(footer![0]) };
}
