import { DuckDBInstance } from '@duckdb/node-api';
import { flow, type FileItem } from 'millrace';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { setTimeout } from 'node:timers/promises';
import { tempFolder } from '../support/project.js';

export const lines = (count: number, lineOf: (index: number) => string) =>
  Array.from({ length: count }, (_, index) => `${lineOf(index)}\n`).join('');

interface Behaviour {
  /** Milliseconds before a file's first byte. */
  delay?: (index: number) => number;
  chunkBytes?: number;
  onChunk?: () => void;
}

/** Stands in for a bucket, and counts what is asked of it. The services suite reads from a real one. */
export function bucketOf(
  files: Record<string, string | Uint8Array>,
  { delay, chunkBytes = 1 << 16, onChunk }: Behaviour = {},
) {
  const traffic = { bytes: 0, open: 0, mostOpen: 0 };
  const items = Object.entries(files).map(([name, content], index): FileItem => {
    const bytes = Buffer.from(content);
    async function* send({ start = 0, end = Infinity } = {}) {
      traffic.mostOpen = Math.max(traffic.mostOpen, ++traffic.open);
      try {
        if (delay) await setTimeout(delay(index));
        for (let at = start; at < Math.min(end, bytes.length); at += chunkBytes) {
          const chunk = bytes.subarray(at, Math.min(at + chunkBytes, end));
          traffic.bytes += chunk.length;
          onChunk?.();
          yield chunk;
        }
      } finally {
        traffic.open--;
      }
    }
    const open: FileItem['open'] = (range) => Readable.from(send(range));
    return {
      url: `s3://bucket/${name}`,
      name,
      size: bytes.length,
      modifiedAt: new Date(0),
      open,
      readBytes: async () => Buffer.concat(await open().toArray()),
    };
  });
  return { files: () => flow([items]), traffic, size: items.reduce((sum, { size }) => sum + size, 0) };
}

export function bytesUnder(folder: string): number {
  const sizes = readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) =>
    statSync(join(folder, name), { throwIfNoEntry: false }),
  );
  return sizes.reduce((sum, stats) => sum + (stats?.isFile() ? stats.size : 0), 0);
}

export async function parquetOf(query: string, options = '') {
  const path = join(tempFolder(), 'made.parquet');
  const instance = await DuckDBInstance.create(':memory:', { threads: '1' });
  const connection = await instance.connect();
  await connection.run(`COPY (${query}) TO '${path}' (FORMAT parquet ${options})`);
  connection.closeSync();
  instance.closeSync();
  return readFileSync(path);
}
