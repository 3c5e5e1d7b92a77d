import { DuckDBInstance } from '@duckdb/node-api';
import { queryRows, quoteText } from '@millrace/columnar';
import { toRowsPage } from '@millrace/core';
import { mkdirSync, readFileSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { gunzipSync } from 'node:zlib';
import { afterAll, describe, expect, it } from 'vitest';
import { filesystem } from '../filesystem.js';
import { collect, contextOf, folderOf, pagesOf, rowsIn } from '../test-support.js';
import { readParquet } from './index.js';

const instance = await DuckDBInstance.create();
const connection = await instance.connect();
afterAll(() => instance.closeSync());

/** A folder with a Parquet file for each query. */
async function written(queries: Record<string, string>) {
  const root = folderOf();
  for (const [name, sql] of Object.entries(queries)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    await connection.run(`COPY (${sql}) TO ${quoteText(join(root, name))} (FORMAT parquet, COMPRESSION uncompressed)`);
  }
  return root;
}

const read = (root, options) =>
  filesystem({ bucketUrl: root, fileGlob: '**', filesPerPage: 1 }).pipe(readParquet(options));
const scansOf = (root, options) => pagesOf(read(root, options), contextOf({ direct: true }));
const edit = (path, change) => writeFileSync(path, change(readFileSync(path, 'latin1')), 'latin1');
const type = (name, more) => ({ type: name, ...more });

describe('types', () => {
  it.each([
    ['(-7)::TINYINT', type('bigint'), -7],
    ['4294967295::UINTEGER', type('bigint'), 4294967295],
    ['9223372036854775807', type('bigint'), 2n ** 63n - 1n],
    ['18446744073709551615::UBIGINT', type('decimal', { precision: 20, scale: 0 }), '18446744073709551615'],
    ['0.1::FLOAT', type('double'), Math.fround(0.1)],
    [
      '12345678901234567890.1234::DECIMAL(30,4)',
      type('decimal', { precision: 30, scale: 4 }),
      '12345678901234567890.1234',
    ],
    ["'00112233-4455-6677-8899-aabbccddeeff'::UUID", type('text'), '00112233-4455-6677-8899-aabbccddeeff'],
    ["'b'::ENUM('a', 'b')", type('text'), 'b'],
    ["INTERVAL '14 months 3 days 1 hour'", type('text'), '1 year 2 months 3 days 01:00:00'],
    ["'2024-02-29'", type('text'), '2024-02-29'],
    [`'{"a":[1]}'::JSON`, type('json'), { a: [1] }],
    ["{a: [1], b: 'x'}::VARIANT", type('json'), { a: [1], b: 'x' }],
    ["'POINT(0 0)'::GEOMETRY", type('binary'), new Uint8Array([1, 1, ...Array(19).fill(0)])],
    ["'ab'::BLOB", type('binary'), new Uint8Array([97, 98])],
    ["'0001-01-01'::DATE", type('date'), '0001-01-01'],
    ["'08:15:00+00'::TIMETZ", type('time'), '08:15:00'],
    ["'9999-12-31 23:59:59.999999+00'::TIMESTAMPTZ", type('timestamp'), '9999-12-31T23:59:59.999999Z'],
    ["'1955-07-01 00:00:00.000001'::TIMESTAMP_NS", type('datetime'), '1955-07-01T00:00:00.000001'],
    ["'1955-07-01 00:00:00.000001+00'::TIMESTAMPTZ_NS", type('timestamp'), '1955-07-01T00:00:00.000001Z'],
    ["'08:15:00.000001'::TIME_NS", type('time'), '08:15:00.000001'],
    ["'1955-07-01 00:00:00.0000001'::TIMESTAMP_NS", type('text'), '1955-07-01T00:00:00.000000100'],
    ["'1955-07-01 02:00:00.000000001+02'::TIMESTAMPTZ_NS", type('text'), '1955-07-01T00:00:00.000000001Z'],
    ["'08:15:00.00000001'::TIME_NS", type('text'), '08:15:00.000000010'],
    [
      "['08:15:00.5'::TIME_NS, NULL, '08:15:00', '08:15:00.000000001']",
      type('list', { item: type('text') }),
      ['08:15:00.500', null, '08:15:00', '08:15:00.000000001'],
    ],
    [
      '[[{a: 1::UBIGINT}, NULL], NULL, []]',
      type('list', {
        item: type('list', {
          item: type('struct', { fields: [{ key: 'a', type: type('decimal', { precision: 20, scale: 0 }) }] }),
        }),
      }),
      [[{ a: '1' }, null], null, []],
    ],
    [
      `MAP {'it''s "a"': MAP {1: true}, 'b': MAP {}, 'c': NULL}`,
      type('json'),
      { 'it\'s "a"': { 1: true }, b: {}, c: null },
    ],
    [
      "MAP {'k': {d: 1.10, b: 'ab'::BLOB, n: ['nan'::DOUBLE, 0.5, NULL], t: '2020-01-01 01:00:00.12+01'::TIMESTAMPTZ, i: 18446744073709551615::UBIGINT}}",
      type('json'),
      { k: { d: '1.10', b: 'YWI=', n: ['NaN', 0.5, null], t: '2020-01-01T00:00:00.120Z', i: 2n ** 64n - 1n } },
    ],
  ])('reads %s', async (expression, expectedType, value) => {
    const root = await written({ 'a.parquet': `SELECT if(i = 0, ${expression}, NULL) AS v FROM range(2) t(i)` });
    const [scan] = await scansOf(root);
    const expected = [{ v: value }, { v: null }];
    expect(scan.fields).toEqual([{ key: 'v', type: expectedType }]);
    expect(await rowsIn(read(root))).toEqual(expected);
    expect((await pagesOf(read(root, { arrow: true }))).flatMap((page) => toRowsPage(page).rows)).toEqual(expected);
  });

  it('makes times text in all files when one is finer than a microsecond, with a warning', async () => {
    const root = await written({
      a: "SELECT '2020-01-01'::TIMESTAMP_NS AS t",
      b: "SELECT '2020-01-01 00:00:00.000000001'::TIMESTAMP_NS AS t",
    });
    const warnings = [];
    const pages = await pagesOf(read(root), contextOf({ warn: (message) => warnings.push(message) }));
    expect(pages).toMatchObject([
      {
        fields: [{ type: type('text') }],
        rows: [{ t: '2020-01-01T00:00:00' }, { t: '2020-01-01T00:00:00.000000001' }],
      },
    ]);
    expect(warnings).toEqual([expect.stringMatching(/^b: "t"/)]);
  });
});

describe('what DuckDB cannot write', () => {
  // Two rows written by pyarrow, the second all null. `whole`, `fine` (a list) and `far` (the year 290000) are INT96,
  // `wide` is a decimal(50,5), and `split` is a fixed-length binary under BYTE_STREAM_SPLIT.
  const gzipped = [
    'H4sIAAAAAAAC/32Su04CQRSGD8OwIiaGkJwJk1BQwETNSpAEYoGFjYloCFJZbOGqY1yzXFxQCnsbbTRqbW3vexhfwcYHsAbPLnhBxcncNuf7z/lnZ2qr9SUEzGDGRE4bA40UADAa4dDr',
    'y/z18zSA2d8CihWwYBIwDrGwP8/AYFC9uqkCXKxkYWJC2LnbqW4A3J4d+XlKWPoL+tVC5/cExTHu04lx2t5FLi+LkDQ6e4e6YWOM0mVZMtI7bLkaiizJD5ymRobGZpkURZ7krtPpIhty',
    'U9rVDd3sDr/CB7YHOIsLSLqes6+zMYzhvmn5M6kpxCkU6bRdpwuCy5S0FKTQkFkD5KgoUkBUREVF11Po/wwG5XlDKuY7/qKXA2OBmQ8TpDTEtthW9W9KxZlcY/BDHVj9rPQQmlBqdggH',
    'ZwloS1jq7T86IUfHC/CSKKknFuCJMVz0meAqSgvMpdu2d3yiu4t77fai7XmtXvpUex2n1UwXirl8Li8turDvHR7pmmv09t4B2uS13oACAAA=',
  ].join('');
  const columns = (...names) =>
    read(folderOf({ 'old.parquet': gunzipSync(Buffer.from(gzipped, 'base64')) }), { columns: names });

  it('refuses a time of day in nanoseconds that is marked as UTC', async () => {
    const root = await written({ a: "SELECT '08:15:00.000000001'::TIME_NS AS t" });
    // In the footer, the flag `isAdjustedToUTC` comes just before the unit.
    edit(join(root, 'a'), (bytes) => bytes.replace('\x12\x1c\x3c', '\x11\x1c\x3c'));
    await expect(pagesOf(read(root))).rejects.toThrow(/"t" is a time of day in nanoseconds/);
  });

  it('reads INT96 with its range and its nanoseconds', async () => {
    expect(await pagesOf(columns('whole', 'fine'))).toMatchObject([
      {
        fields: [{ type: type('datetime') }, { type: type('list', { item: type('text') }) }],
        rows: [
          { whole: '9999-12-31T03:00:00.000001', fine: ['1969-12-31T23:59:59.999999999', null] },
          { whole: null, fine: null },
        ],
      },
    ]);
  });

  it.each([
    ['far', 'years 1 to 9999'],
    ['wide', '38 digits'],
    ['split', 'BYTE_STREAM_SPLIT'],
  ])('refuses the column %s by name', async (name, cause) => {
    const message = expect.stringMatching(new RegExp(`^old.parquet: the column "${name}".*${cause}`));
    await expect(pagesOf(columns('whole', name), contextOf({ direct: true }))).rejects.toMatchObject({
      code: 'FILE_UNREADABLE',
      message,
    });
  });
});

describe('scans', () => {
  it('join consecutive files of one schema, and number their rows without a window', async () => {
    const ids = (from, to) => `FROM range(${from}, ${to}) t(id)`;
    const scans = await scansOf(
      await written({ a: ids(0, 3000), b: ids(0, 0), c: ids(3000, 3005), d: "SELECT 'x' AS id", e: ids(0, 1) }),
    );
    expect(scans.map(({ files, rowCount }) => [files.length, rowCount])).toEqual([
      [3, 3005],
      [1, 1],
      [1, 1],
    ]);
    expect(await queryRows(connection, `SELECT count(*) FILTER (n = c0) AS fit FROM (${scans[0].sql})`)).toEqual([
      { fit: 3005 },
    ]);
    expect(JSON.stringify(await queryRows(connection, `EXPLAIN ${scans[0].sql}`))).not.toMatch(/window/i);
    expect((await collect(scans[0].rows()))[0].locate(3001)).toBe('c, row 2');
  });

  it("are not misled by columns named like DuckDB's own, nor by the names of files", async () => {
    const sql = 'SELECT 7 AS file_index, 8 AS file_row_number, 9 AS filename, 6 AS n FROM range(2)';
    const names = ['day=1/*.parquet', "day=1/it's [1] é%20#?.parquet"];
    const root = await written(Object.fromEntries(names.map((name) => [name, sql])));
    const [scan] = await scansOf(root);
    expect(await queryRows(connection, `SELECT list(n ORDER BY n) AS places FROM (${scan.sql})`)).toEqual([
      { places: [0, 1, 2, 3] },
    ]);
    const rowOf = (name) => ({
      file_index: 7,
      file_row_number: 8,
      filename: 9,
      n: 6,
      from: pathToFileURL(join(root, name)).href,
    });
    expect(await rowsIn(read(root, { fileColumn: 'from' }))).toEqual(
      names.flatMap((name) => [rowOf(name), rowOf(name)]),
    );
    await expect(scansOf(root, { fileColumn: 'n' })).rejects.toThrow('Give "fileColumn" another name');
  });

  it('keep keys that differ only in case', async () => {
    const root = await written({
      a: "SELECT 1 AS Code, 2 AS Twin, [{Code: 3, Twin: 4}] AS l, MAP {'k': {Code: 5, Twin: 6}} AS m",
    });
    edit(join(root, 'a'), (bytes) => bytes.replaceAll('Twin', 'code'));
    expect(await rowsIn(read(root))).toEqual([
      { Code: 1, code: 2, l: [{ Code: 3, code: 4 }], m: { k: { Code: 5, code: 6 } } },
    ]);
    expect(await rowsIn(read(root, { columns: ['code'] }))).toEqual([{ code: 2 }]);
    edit(join(root, 'a'), (bytes) => bytes.replaceAll('code', 'Code'));
    await expect(scansOf(root)).rejects.toThrow('two fields of the same name');
  });

  it('read only the columns asked for, from the files that have them', async () => {
    const root = await written({ a: 'SELECT 1 AS id, 2 AS other', b: 'SELECT 3 AS amount, 4 AS id' });
    expect(await rowsIn(read(root, { columns: ['id', 'amount'] }))).toEqual([{ id: 1 }, { id: 4, amount: 3 }]);
    await expect(scansOf(root, { columns: ['id', 'amont'] })).rejects.toThrow('no file has. Did you mean "amount"?');
    await expect(scansOf(root, { columns: ['ID'] })).rejects.toThrow('a has none of the "columns"');
    expect(() => readParquet({ columns: [] })).toThrow('one or more');
  });
});

describe('faults', () => {
  const three = () =>
    written({ 'a.parquet': 'FROM range(100)', 'b.parquet': 'FROM range(100)', 'c.parquet': 'FROM range(100)' });
  const unreadable = {
    code: 'FILE_UNREADABLE',
    message: expect.stringMatching(/^b\.parquet cannot be read as Parquet/),
  };

  it.each([0, 300])('names a file that is cut to %i bytes', async (size) => {
    const root = await three();
    truncateSync(join(root, 'b.parquet'), size);
    await expect(scansOf(root)).rejects.toMatchObject(unreadable);
  });

  it('reads only footers for the engine, and names the file whose data is damaged', async () => {
    const root = await three();
    edit(join(root, 'b.parquet'), (bytes) => `PAR1${'\xff'.repeat(40)}${bytes.slice(44)}`);
    expect(await scansOf(root)).toMatchObject([{ rowCount: 300 }]);
    await expect(rowsIn(read(root))).rejects.toMatchObject(unreadable);
  });

  it('names a file that changed after it was listed', async () => {
    const root = await three();
    const [scan] = await scansOf(root);
    utimesSync(join(root, 'b.parquet'), 1, 1);
    await expect(collect(scan.rows())).rejects.toMatchObject({
      code: 'FILE_CHANGED',
      message: expect.stringContaining('b.parquet'),
    });
  });
});
