import { tableFromArrays } from 'apache-arrow';
import fc from 'fast-check';
import { filesystem, readCsv, readParquet } from 'millrace';
import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { memoryProject } from '../support/project.js';
import { loadByStages } from '../support/stages.js';
import { quickOrFull } from '../support/sweeps.js';
import { rowsIn } from '../support/tables.js';
import { key } from './arbitraries.js';

/** SQL for values of each type, from a whole number `h`. */
const LEAVES = [
  'h::INTEGER',
  '(h % 100)::TINYINT',
  'h * 9007199254740993 // 1000',
  '(18446744073709551615 - abs(h))::UBIGINT',
  'h / 7',
  '(h / 8)::FLOAT',
  'h::DOUBLE',
  'h % 3 = 0',
  '(h * 0.05)::DECIMAL(9,2)',
  `(h::DECIMAL(30,4) * 12345678901234567.1)::DECIMAL(30,4)`,
  `repeat('é' || h, abs(h) % 30)`,
  `'2025-03-0' || (1 + abs(h) % 9)`,
  'encode(h::VARCHAR)',
  `DATE '1970-01-01' + (h * 300)::INTEGER`,
  'make_timestamp(h * 10000000000001)',
  'make_timestamptz(h * 10000000000001)',
  `TIME '00:00' + to_microseconds(abs(h) * 1000001)`,
  'make_timestamp(h * 1000)::TIMESTAMP_NS',
  `json_object('k', h)`,
  `MAP {'k' || h: h}`,
  'md5(h::VARCHAR)::UUID',
  'NULL::BIGINT',
];

type Expression = (seed: string, depth: number) => string;
const quoted = (name: string) => `"${name.replaceAll('"', '""')}"`;
const orNull = (seed: string, sql: string) => `CASE WHEN hash(${seed}, 'null') % 5 > 0 THEN ${sql} END`;
const members = (inner: fc.Arbitrary<Expression>) =>
  fc.uniqueArray(fc.tuple(key.filter(Boolean), inner), {
    minLength: 1,
    maxLength: 4,
    selector: ([name]) => name.toLowerCase(),
  });

function expression(depth: number): fc.Arbitrary<Expression> {
  const leaf = fc.constantFrom(...LEAVES).map(
    (sql): Expression =>
      (seed) =>
        orNull(seed, sql.replace(/\bh\b/g, `((hash(${seed}) % 2001)::BIGINT - 1000)`)),
  );
  if (depth === 0) return leaf;
  const struct = members(expression(depth - 1)).map(
    (fields): Expression =>
      (seed, level) =>
        orNull(
          seed,
          `struct_pack(${fields.map(([name, sql], index) => `${quoted(name)} := ${sql(`${seed}, ${index}`, level)}`).join(', ')})`,
        ),
  );
  const list = expression(depth - 1).map(
    (item): Expression =>
      (seed, level) =>
        orNull(
          seed,
          `list_transform(range((hash(${seed}) % 4)::BIGINT), lambda i${level}: ${item(`${seed}, i${level}`, level + 1)})`,
        ),
  );
  return fc.oneof(leaf, leaf, struct, list);
}

async function parquetOf(...queries: string[]) {
  const { write, data } = memoryProject();
  for (const [index, sql] of queries.entries()) await runByHand(`COPY (${sql}) TO '${write(`${index}.parquet`, '')}'`);
  return filesystem({ bucketUrl: data, fileGlob: '*.parquet' });
}

async function* unchanged<Page>(pages: AsyncIterable<Page>) {
  yield* pages;
}

test('random typed data gives the same tables from Parquet, as Arrow batches and as rows', async () => {
  let throughDuckDB = 0;
  const runs = Number(process.env.ROUTE_RUNS ?? quickOrFull(4, 30));
  await fc.assert(
    fc.asyncProperty(
      members(expression(3)),
      fc.integer({ min: 1, max: 25 }),
      fc.constantFrom(undefined, undefined, 0, 1),
      async (columns, chunkSize, maxTableNesting) => {
        const select = columns.map(([name, sql], index) => `${sql(`r, ${index}`, 0)} AS ${quoted(name)}`).join(', ');
        const files = await parquetOf(
          `SELECT ${select} FROM range(0, 30) AS t(r)`,
          `SELECT ${select} FROM range(30, 50) AS t(r)`,
        );
        const direct = await loadByStages(files.pipe(readParquet()), { maxTableNesting });
        throughDuckDB += Number(direct.rowsInDuckDB === 50);
        expect(
          (
            await loadByStages(
              files.pipe(readParquet({ chunkSize })).map((row) => row),
              { maxTableNesting },
            )
          ).tables,
        ).toEqual(direct.tables);
        expect(
          (await loadByStages(files.pipe(readParquet({ chunkSize, arrow: true }), unchanged), { maxTableNesting }))
            .tables,
        ).toEqual(direct.tables);
      },
    ),
    { seed: Number(process.env.ROUTE_SEED ?? 11), numRuns: runs, endOnFailure: true },
  );
  expect(throughDuckDB).toBeGreaterThan(runs / 2);
}, 3_000_000);

test('a filter gives the same tables inside DuckDB as with whole rows', async () => {
  let throughDuckDB = 0;
  const runs = Number(process.env.ROUTE_RUNS ?? quickOrFull(4, 20));
  await fc.assert(
    fc.asyncProperty(
      members(expression(2)),
      expression(0),
      fc.subarray(fc.sample(fc.nat(49), { seed: 3, numRuns: 30 })),
      async (columns, probe, ids) => {
        const select = columns.map(([name, sql], index) => `${sql(`r, ${index}`, 0)} AS ${quoted(name)}`).join(', ');
        const query = (range: string) => `SELECT ${select}, r AS rank, ${probe('r', 0)} AS probe FROM ${range} AS t(r)`;
        const rows = (await parquetOf(query('range(0, 30)'), query('range(30, 50)'))).pipe(readParquet<any>());
        const filtered = rows
          .filter((row) => ids.includes(row.rank))
          .filter(({ probe }) => String(probe).length % 3 > 0);
        const inDuckDB = await loadByStages(filtered);
        throughDuckDB += Number(inDuckDB.rowsInDuckDB > 0);
        expect(inDuckDB.tables).toEqual((await loadByStages(filtered.map((row) => row))).tables);
      },
    ),
    { seed: Number(process.env.ROUTE_SEED ?? 11), numRuns: runs, endOnFailure: true },
  );
  expect(throughDuckDB).toBeGreaterThan(runs / 2);
}, 3_000_000);

test('a filtered scan works with a cursor, a misfit, a failure and a function that changes its row', async () => {
  const { pipe, write, data } = memoryProject();
  const rows = filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readCsv<any>());
  const paid = rows.filter((row) => row['Pay State'] === 'paid');
  const options = { table: 't', incremental: { cursor: 'id' } };
  write('a.csv', 'id,Pay State,code\n1,paid,1\n2,open,2\n3,paid,3\n9,open,9\n');
  expect((await loadByStages(paid)).rowsInDuckDB).toBe(2);
  await pipe.run(paid, options);
  write('b.csv', 'id,Pay State,code\n4,open,4\n5,paid,5\n');
  await pipe.run(paid, options);
  write('c.csv', 'id,Pay State,code\n6,paid,x\n7,open,y\n');
  await pipe.run(paid, options);
  expect(await pipe.query('SELECT id, code, code__v_text AS other FROM t ORDER BY id')).toEqual([
    { id: 1, code: 1, other: null },
    { id: 3, code: 3, other: null },
    { id: 5, code: 5, other: null },
    { id: 6, code: null, other: 'x' },
  ]);

  const failing = rows.filter((row) => row.id < 4 || row.missing.length);
  await expect(pipe.run(failing, { table: 'u' })).rejects.toThrow(/\.filter\(\) failed at .*a\.csv, line 5/);
  await pipe.run(
    rows.filter((row) => row.id === 1 && (row.code = 'changed')),
    { table: 'u' },
  );
  expect(await pipe.query('SELECT code FROM u')).toEqual([{ code: 'changed' }]);

  const none = rows.filter((row) => row.id < 0);
  expect((await loadByStages(none)).tables).toEqual((await loadByStages(none.map((row) => row))).tables);
});

test('a CSV file gives the same table directly as through user code, and is not copied', async () => {
  const { write, data } = memoryProject();
  write(
    'a.csv',
    'id,price,code,at,long,blank\n1,2,007,2025-03-09T08:15:00Z,12345678901234567890123,\n2,2.5,2025-01-01,,5,\n',
  );
  const rows = filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readCsv({ chunkSize: 1 }));
  const direct = await loadByStages(rows);
  expect(direct.rowsInDuckDB).toBe(2);
  expect(direct.tables.t!.columns).toEqual({
    id: 'bigint',
    price: 'double',
    code: 'text',
    at: 'timestamp',
    long: 'decimal',
    blank: 'text',
  });
  expect((await loadByStages(rows.filter(() => true))).tables).toEqual(direct.tables);
  const { pipe, workDir } = memoryProject();
  await pipe.extract(rows, { table: 't' });
  expect(
    readdirSync(workDir, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.parquet')),
  ).toEqual([]);
});

test('a column that user code drops or changes does not keep its stated type', async () => {
  const files = await parquetOf(
    `SELECT 1.50::DECIMAL(9,2) AS price, 'x' AS secret, {'a': 1, 'b': 2} AS inner, 5::DOUBLE AS kept`,
  );
  const mapped = files
    .pipe(readParquet<any>())
    .map(({ price, inner, kept }) => ({ price: Number(price), inner: { a: inner.a }, kept }));
  expect((await loadByStages(mapped)).tables.t!.columns).toEqual({
    price: 'double',
    inner__a: 'bigint',
    kept: 'double',
  });
});

test.each(['a file', 'Arrow'])('%s that does not fit the stored table follows the rules for values', async (route) => {
  const { pipe } = memoryProject();
  await pipe.run([{ count: 1, code: 5, big: 2n ** 60n, share: 0.5 }], { table: 't' });
  const files = await parquetOf(
    `FROM (VALUES (2.5::DOUBLE, '6', 1.5::DOUBLE, 9007199254740993), (3, 'n/a', 2, 4)) AS t(count, code, big, share)`,
  );
  await pipe.run(route === 'Arrow' ? files.pipe(readParquet({ arrow: true }), unchanged) : files.pipe(readParquet()), {
    table: 't',
  });
  const none = { code__v_text: null, big__v_double: null, share__v_bigint: null };
  expect(await rowsIn(pipe, 't')).toEqual([
    { ...none, count: 1, code: 5, big: 2n ** 60n, share: 0.5 },
    { ...none, count: 2.5, code: 6, big: null, big__v_double: 1.5, share: null, share__v_bigint: 9007199254740993n },
    { ...none, count: 3, code: null, code__v_text: 'n/a', big: 2, share: 4 },
  ]);
});

test.each(['a file', 'Arrow'])('a large integer from %s keeps its column from widening later', async (route) => {
  const { pipe } = memoryProject();
  await pipe.run(
    route === 'Arrow'
      ? tableFromArrays({ n: BigInt64Array.of(9007199254740993n) })
      : (await parquetOf('SELECT 9007199254740993 AS n')).pipe(readParquet()),
    { table: 't' },
  );
  await pipe.run([{ n: 0.5 }], { table: 't' });
  expect(await rowsIn(pipe, 't')).toEqual([
    { n: 9007199254740993n, n__v_double: null },
    { n: null, n__v_double: 0.5 },
  ]);
});

test('a column that a file left empty takes the type of its first value', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.csv', 'id,later\n1,\n');
  await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readCsv()), { table: 't' });
  await pipe.run([{ id: 2, later: 2.5 }], { table: 't' });
  expect(await rowsIn(pipe, 't')).toEqual([
    { id: 1, later: null },
    { id: 2, later: 2.5 },
  ]);
});
