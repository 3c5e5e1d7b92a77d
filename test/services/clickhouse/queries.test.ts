import { clickhouse } from 'millrace';
import { inspect } from 'node:util';
import { expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { address, dataset, failureOf, rowsOf } from './support.js';

test('every type reads as in DuckDB, as rows and as Arrow, whatever the defaults of the profile', async () => {
  const rows = [
    {
      text: 'é\u2028\0🌍',
      big: 2n ** 63n - 1n,
      x: 5e-324,
      d: '-99999999999999999999999999999.999999999',
      flag: true,
      at: '1900-01-01T00:00:00.000001Z',
      local: '2024-03-10T02:30:00.120',
      day: '2299-12-31',
      time: '23:59:59.999999',
      bytes: new Uint8Array([0, 255, 0xe2, 0x80, 0xa8, 34, 10]),
      json: { b: 2n ** 70n, a: ['é'] },
    },
    { text: '', x: -Infinity, d: '1', at: '2025-01-01T00:00:00Z', time: '00:00:00', bytes: new Uint8Array() },
    { x: NaN },
  ];
  const columns = { d: { type: 'decimal' }, time: { type: 'time' }, json: { type: 'json' } } as const;
  const sql = `SELECT ${Object.keys(rows[0]!)
    .map((name) => `"${name}" AS "the ${name}"`)
    .join(', ')} FROM t ORDER BY _mr_id; -- all`;
  const [ours, theirs] = await Promise.all(
    [dataset({ username: 'odd' }).pipe, memoryProject().pipe].map(async (pipe) => {
      await pipe.run(rows, { table: 't', columns });
      const arrow = await pipe.queryArrow(sql);
      // Loading a result again shows its exact values.
      const again = memoryProject().pipe;
      await again.run(arrow, { table: 't' });
      const fields = [
        ...arrow.schema.fields,
        ...(await pipe.queryArrow('SELECT _mr_id, json FROM t WHERE false')).schema.fields,
      ];
      return [
        await pipe.query(sql),
        fields.map(({ name, type, metadata }) => [name, String(type), metadata]),
        await again.query('SELECT * EXCLUDE (_mr_id, _mr_load_id) FROM t ORDER BY _mr_id'),
      ];
    }),
  );
  expect(ours).toEqual(theirs);
});

test("parameters stay values, and ClickHouse's own types read plainly", async () => {
  const { pipe } = dataset({ username: 'odd' });
  const text = "'; DROP TABLE t; -- \\ $2";
  expect(
    await pipe.query(`SELECT $1 AS a, '$1' AS "$2", 1 -$2 AS b, $3 AS c, $4 AS d, $5 AS e /* $9 */ LIMIT $6`, [
      text,
      -1,
      2n ** 63n - 1n,
      true,
      null,
      1,
    ]),
  ).toEqual([{ a: text, $2: '$1', b: 2, c: 2n ** 63n - 1n, d: true, e: null }]);
  const nested =
    "SELECT [toInt64(1)] AS list, map('é', toDateTime(0)) AS map, CAST((1.5, 'é') AS Tuple(`a b` Float64, c String)) AS named, (1, nan) AS pair, toLowCardinality('x') AS low";
  expect(await pipe.query(nested)).toEqual([
    { list: [1], map: { é: '1970-01-01T00:00:00Z' }, named: { 'a b': 1.5, c: 'é' }, pair: [1, NaN], low: 'x' },
  ]);
  expect((await failureOf(pipe.query('SELECT $2', [1]))).message).toContain('has $2, but no value');
});

test('a query that fails after many rows gives none, and a query cannot write', async () => {
  const { pipe, ids } = dataset();
  await pipe.run(rowsOf(1), { table: 't', incremental: { cursor: 'id' } });
  const late =
    "SELECT number, throwIf(number = 900000, 'late failure') FROM numbers(1000000) SETTINGS max_block_size = 1000";
  for (const read of [() => pipe.query(late), () => pipe.queryArrow(late)])
    expect(await failureOf(read())).toMatchObject({
      code: 'QUERY_FAILED',
      message: expect.stringContaining('late failure'),
    });
  expect([(await failureOf(pipe.query('TRUNCATE TABLE t'))).code, await ids()]).toEqual(['QUERY_FAILED', [1]]);
  const own =
    'WITH recent AS (SELECT * FROM _mr_loads WHERE committed_at > $1) SELECT resource, version FROM t JOIN recent ON load_id = t._mr_load_id CROSS JOIN _mr_format';
  expect(await pipe.query(own, ['2020-01-01T00:00:00Z'])).toEqual([{ resource: 't', version: 2 }]);
  expect((await pipe.queryArrow("SELECT hash FROM _mr_seen WHERE scope <> 'undo'")).numRows).toBe(1);
});

test('a wrong password and a missing grant are ACCESS_DENIED, and the grants in the docs are enough', async () => {
  const { name, pipe: refused } = dataset({
    url: address.url.replace('//', '//millrace:not-the-p%40ssword@'),
    username: undefined,
    password: undefined,
  });
  const error = await failureOf(refused.run(rowsOf(1), { table: 't' }));
  expect([error.code, error.message]).toEqual([
    'ACCESS_DENIED',
    expect.stringContaining('refused the sign-in of "millrace"'),
  ]);
  expect(inspect(error, { depth: 9 })).not.toContain('not-the-p');
  expect((await failureOf(dataset({ username: 'loader' }, name).pipe.run(rowsOf(1), { table: 't' }))).code).toBe(
    'ACCESS_DENIED',
  );

  const { pipe, sql } = dataset({ username: 'loader', soleWriter: true }, 'granted');
  await sql('CREATE DATABASE granted');
  for (const [n, writeDisposition] of (['replace', 'replace', 'append', 'merge', 'scd2'] as const).entries()) {
    await pipe.run([{ id: 1, meta: { n } }], {
      table: 't',
      writeDisposition,
      primaryKey: 'id',
      columns: { meta: { type: 'json' } },
    });
  }
  const merge = (username: string) =>
    dataset({ username }, 'granted').pipe.run([{ id: 1 }], { table: 't', writeDisposition: 'merge', primaryKey: 'id' });
  const [, grants] = /"GRANT (.*?)"/.exec((await failureOf(merge('loader'))).message) ?? [];
  expect(grants).toBe('SELECT ON system.processes, SELECT ON system.mutations, SELECT ON system.parts');
  const reader = dataset({ username: 'reader' }, 'granted').pipe;
  expect(await reader.query('SELECT count(*) AS versions, (SELECT count(*) FROM _mr_loads) AS loads FROM t')).toEqual([
    { versions: 2, loads: 5 },
  ]);
  expect((await failureOf(reader.run(rowsOf(1), { table: 't' }))).code).toBe('ACCESS_DENIED');
  expect((await merge('watcher')).tables).toMatchObject({ t: { rows: 1 } });
});

test('a database that is not Atomic, a later format and bad options are refused', async () => {
  const { pipe, sql, name } = dataset();
  await sql(`CREATE DATABASE ${name} ENGINE = Memory`);
  expect((await failureOf(pipe.run(rowsOf(1), { table: 't' }))).message).toContain('has the engine Memory');
  await sql('CREATE TABLE DB._mr_journal_head (v2_1_later UInt8) ENGINE = Null');
  expect((await failureOf(pipe.query('SELECT 1'))).code).toBe('FORMAT_TOO_NEW');
  expect(
    (await failureOf(dataset({ settings: { cloud_mode: 1 } }).pipe.run(rowsOf(1), { table: 't' }))).message,
  ).toContain('ClickHouse Cloud');
  expect(() => clickhouse({ url: 'clickhouse://host:9000' })).toThrow('an http:// or https:// URL');
  expect(() => clickhouse({ url: 'http://host?password=x' })).toThrow('nothing after a "?"');
  expect(() => clickhouse({ url: 'http://host', user: 'x' } as any)).toThrow('unknown option "user"');
  expect(clickhouse({ url: 'https://me:hidden-word@host:8443/shop' }).id).toBe('clickhouse:https://host:8443/shop');
});
