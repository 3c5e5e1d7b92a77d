import { DuckDBInstance } from '@duckdb/node-api';
import { makeData, makeVector, Table, TimestampNanosecond } from 'apache-arrow';
import { filesystem, readCsv, readJsonl, readParquet } from 'millrace';
import { describe, expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

describe.each([
  ['timestamp', 'Z'],
  ['datetime', ''],
] as const)('a time with nanoseconds in a %s column', (type, zone) => {
  const micros = `2025-03-09T08:15:00.123456${zone}`;
  const nanos = `2025-03-09T08:15:00.123456789${zone}`;
  const both = [
    { at: micros, at__v_text: null },
    { at: micros, at__v_text: nanos },
  ];

  test('fills the column and its variant, from rows', async () => {
    const { pipe } = memoryProject();
    const before1970 = `1969-12-31T23:59:59.9999999${zone}`;
    const otherKind = zone ? nanos.slice(0, -1) : `${nanos}Z`;
    const rows = [micros, nanos, before1970, otherKind].map((at) => ({ at }));
    await pipe.run(rows, { table: 't' });
    expect(await rowsIn(pipe, 't')).toEqual([
      ...both,
      { at: `1969-12-31T23:59:59.999999${zone}`, at__v_text: before1970 },
      { at: null, at__v_text: otherKind },
    ]);
  });

  test('from Arrow', async () => {
    const { pipe } = memoryProject();
    const data = BigInt64Array.of(1741508100123456000n, 1741508100123456789n);
    const at = makeVector(makeData({ type: new TimestampNanosecond(zone ? 'UTC' : null), data }));
    await pipe.run(new Table({ at }), { table: 't' });
    expect(await rowsIn(pipe, 't')).toEqual(both);
  });

  test('from JSONL that is large enough for DuckDB, before and after the variant exists', async () => {
    const { pipe, write, data } = memoryProject();
    write('a.jsonl', `{"at":"${micros}"}\n`.repeat(20_000) + `{"at":"${nanos}"}\n`);
    for (const runs of [1, 2]) {
      await pipe.run(filesystem({ bucketUrl: data }).pipe(readJsonl()), { table: 't' });
      expect(await pipe.query('SELECT "at", at__v_text, count(*) AS n FROM t GROUP BY ALL ORDER BY n DESC')).toEqual([
        { ...both[0], n: 20_000 * runs },
        { ...both[1], n: runs },
      ]);
    }
  });

  test('from CSV and Parquet', async () => {
    const { pipe, write, data } = memoryProject();
    write('a.csv', `at\n${micros}\n${nanos}\n`);
    const instance = await DuckDBInstance.create();
    const connection = await instance.connect();
    const values = `unnest(['${micros}', '${nanos}'])::${zone ? 'TIMESTAMPTZ_NS' : 'TIMESTAMP_NS'}`;
    await connection.run(`COPY (SELECT ${values} AS "at") TO '${data}/a.parquet'`);
    connection.closeSync();
    instance.closeSync();
    await pipe.run([{ at: micros }], { table: 't' });
    await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*.csv' }).pipe(readCsv()), { table: 't' });
    await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*.parquet' }).pipe(readParquet()), { table: 't' });
    expect(await rowsIn(pipe, 't')).toEqual([both[0], ...both, ...both]);
  });

  test('is a bad row in a key or under a declared type', async () => {
    for (const options of [{ primaryKey: 'at' }, { columns: { at: { type } } }]) {
      const run = memoryProject().pipe.run([{ at: micros }, { at: nanos }], { table: 't', ...options });
      await expect(run).rejects.toThrow('does not fit');
    }
  });

  test('makes a text column when it comes first', async () => {
    const { pipe } = memoryProject();
    await pipe.run([{ at: nanos }, { at: micros }], { table: 't' });
    expect(await rowsIn(pipe, 't')).toEqual([{ at: nanos }, { at: micros }]);
  });
});
