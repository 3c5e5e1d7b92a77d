import { DuckDBInstance } from '@duckdb/node-api';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { readFooter } from './footer.js';
import { Recutter } from './recut.js';

const folder = mkdtempSync(join(tmpdir(), 'millrace-recut-'));
const instance = await DuckDBInstance.create(':memory:', { threads: '1' });
const connection = await instance.connect();
afterAll(() => {
  connection.closeSync();
  instance.closeSync();
  rmSync(folder, { recursive: true });
});

const ROWS = `SELECT i AS id, if(i % 7 = 0, NULL, i % 3 = 0) AS flag, (i / 7)::FLOAT AS ratio, i::DECIMAL(30, 2) AS wide,
  'kind ' || i % 5 AS kind, NULL::VARCHAR AS nothing,
  if(i % 11 = 0, NULL, repeat(md5(i::VARCHAR), if(i % 999 = 1, 4000, i % 9))) AS body,
  if(i % 13 = 0, NULL, [{tags: range(j), note: if(j = 1, NULL, sha256((i + j)::VARCHAR))} FOR j IN range(i % 4)]) AS items
  FROM range(5000) AS numbers(i)`;

async function write(name: string, options: string) {
  const path = join(folder, name);
  await connection.run(`COPY (${ROWS}) TO '${path}' (FORMAT parquet, ROW_GROUP_SIZE 4096, ${options})`);
  return path;
}

async function withRecutter<Result>(
  path: string,
  use: (recutter: Recutter) => Result,
  leftOut?: string,
  streamsBytes?: number,
) {
  const bytes = readFileSync(path);
  const file = { size: bytes.length, open: ({ start, end }: any) => [bytes.subarray(start, end)] };
  const footer = await readFooter(file, { tailBytes: 1024, unreadable: (reason) => new Error(reason) });
  const descriptor = openSync(path, 'r');
  try {
    return use(new Recutter(descriptor, footer, ({ name }) => name !== leftOut, streamsBytes));
  } finally {
    closeSync(descriptor);
  }
}

const readAll = async (paths: string[], columns: string) =>
  (await connection.runAndReadAll(`SELECT ${columns} FROM read_parquet(['${paths.join("', '")}'])`)).getRowsJson();

test.each([
  ['snappy', Infinity, undefined],
  ['snappy', 50_000, undefined],
  ['uncompressed', Infinity, 'body'],
  ['uncompressed', 50_000, 'body'],
])(
  'the pieces of a %s file have its rows in order, with %d bytes for its pages',
  async (codec, streamsBytes, leftOut) => {
    const path = await write(codec, `COMPRESSION ${codec}`);
    const cut = (recutter: Recutter) =>
      Array.from(recutter.cut(100_000), ({ firstRow, content }) => {
        writeFileSync(`${path}-${firstRow}`, Buffer.concat(content));
        return `${path}-${firstRow}`;
      });
    const pieces = await withRecutter(path, cut, leftOut, streamsBytes);
    expect(pieces.length).toBeGreaterThan(10);
    const columns = leftOut ? `* EXCLUDE (${leftOut})` : '*';
    expect(await readAll(pieces, columns)).toEqual(await readAll([path], columns));
  },
);

test.each(['snappy', 'uncompressed'])('a large dictionary in %s is read where it lies, in any order', async (codec) => {
  const path = join(folder, `dictionary-${codec}`);
  const value = `if(k % 2 = 0, repeat(md5(k::VARCHAR), k % 700), list_aggr([md5(k || '-' || j) FOR j IN range(k % 90)], 'string_agg'))`;
  await connection.run(`
    COPY (SELECT i, k, ${value} AS body FROM (SELECT i, (hash(i) % 900)::BIGINT AS k FROM range(3000) AS numbers(i)))
    TO '${path}' (FORMAT parquet, COMPRESSION ${codec})`);
  const { cost, pieces } = await withRecutter(path, (recutter) => ({
    cost: recutter.measure(),
    pieces: Array.from(recutter.cut(300_000), ({ firstRow, content }) => {
      writeFileSync(`${path}-${firstRow}`, Buffer.concat(content));
      return `${path}-${firstRow}`;
    }),
  }));
  expect(cost.inDuckDB).toBeGreaterThan(4_000_000);
  expect(cost.whenRecut).toBeLessThan(200_000);
  expect(await readAll(pieces, 'i, k, md5(body)')).toEqual(await readAll([path], 'i, k, md5(body)'));
});

test.each(['COMPRESSION gzip', 'PARQUET_VERSION v2'])('a file with %s is not to be cut', async (options) => {
  const cost = await withRecutter(await write('other', options), (recutter) => recutter.measure());
  expect(cost.whenRecut).toBe(Infinity);
});

test('damaged pages are refused', async () => {
  const path = await write('damaged', 'COMPRESSION snappy');
  writeFileSync(path, readFileSync(path).fill(0xff, 5000, 6000));
  await expect(withRecutter(path, (recutter) => [...recutter.cut(100_000)])).rejects.toThrow(RangeError);
});
