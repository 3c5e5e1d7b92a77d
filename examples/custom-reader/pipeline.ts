// A reader of your own is an async generator over pages of file items. This one reads lines of key=value pairs.
import { duckdb, filesystem, pipeline, type FileItem } from 'millrace';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const PAIR = /(\w+)=(?:"([^"]*)"|(\S*))/g;

async function* readPairs(pages: AsyncIterable<FileItem[]>): AsyncGenerator<Record<string, string | undefined>> {
  for await (const files of pages) {
    for (const file of files) {
      // A stream keeps memory flat, however large the file.
      const input = file.open();
      try {
        for await (const line of createInterface({ input, crlfDelay: Infinity })) {
          const pairs = [...line.matchAll(PAIR)].map(([, key, quoted, bare]) => [key, quoted ?? bare] as const);
          if (pairs.length > 0) yield { ...Object.fromEntries(pairs), file: file.name };
        }
      } finally {
        input.destroy();
      }
    }
  }
}

// With a bucket's URL here, .parallelize() fetches several files at once. The rows keep their order.
const bucketUrl = fileURLToPath(new URL('data', import.meta.url));
const entries = filesystem({ bucketUrl, fileGlob: '*.log' }).pipe(readPairs).parallelize();

const logs = pipeline({ name: 'logs', destination: duckdb('logs.duckdb') });
await logs.run(entries, { table: 'entries', writeDisposition: 'replace', columns: { ms: { type: 'bigint' } } });

console.table(
  await logs.query(`
    SELECT file, count(*) AS entries, max(time) AS latest, max(ms) AS slowest_ms
    FROM entries GROUP BY file ORDER BY file`),
);
