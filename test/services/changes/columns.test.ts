// The log's text goes straight into columns, and each value must be the one that a plain load gives.
import { sqlDatabase } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { capture } from './support.js';

const SIGN = `(CASE WHEN random() < 0.5 THEN -1 ELSE 1 END)`;
const numberUpTo = (digits: number) =>
  `${SIGN} * random()::numeric * 10::numeric ^ floor(random() * ${digits + 1})::int`;
const MOMENT = `timestamp '0001-01-01' + floor(random() * 3652000) * interval '1 day' + round((random() * 86399)::numeric, n % 7) * interval '1 second'`;

/** By type, an expression for random values over its whole range. */
const VALUES = {
  boolean: 'random() < 0.5',
  bigint: `CASE n WHEN 1 THEN -9223372036854775808 WHEN 2 THEN 9007199254740993 ELSE ${numberUpTo(18)} END`,
  real: numberUpTo(20),
  float8: `CASE n WHEN 1 THEN '-0' WHEN 2 THEN 'NaN' ELSE ${SIGN} * random() * 10 ^ (n % 600 - 300) END`,
  'numeric(12, 2)': numberUpTo(9),
  'numeric(5, 5)': `${SIGN} * random() * 0.9`,
  'numeric(38, 0)': numberUpTo(37),
  'numeric(38, 20)': `${numberUpTo(17)} / 7`,
  date: `(${MOMENT})::date`,
  time: `(${MOMENT})::time`,
  timestamp: MOMENT,
  timestamptz: `CASE WHEN n % 2 = 0 THEN ${MOMENT} ELSE timestamp '1970-01-01' + ${SIGN} * n * interval '0.37 second' END`,
  text: `repeat('é🙂x', n % 20)`,
  bytea: `decode(left(md5(n::text), n % 17 * 2), 'hex')`,
  uuid: 'md5(n::text)::uuid',
  'int[]': 'ARRAY[n, NULL]',
  jsonb: `jsonb_build_object('n', n, 'é', jsonb_build_array(n / 4.0, 'a "b" c', NULL, true), '1', 12345678901234567890)`,
};

test('random values of each type are those of a plain load, and are spelt the same by rows and by columns', async () => {
  const columns = Object.keys(VALUES).map((type, index) => `c${index} ${type}`);
  const values = Object.values(VALUES).map((sql) => `CASE WHEN n < 3 OR random() < 0.9 THEN ${sql} END`);
  const { at, run, pipe, load } = await capture(`CREATE TABLE t (id int PRIMARY KEY, ${columns.join(', ')})`);
  await load();
  await run(`SELECT setseed(0.17); INSERT INTO t SELECT n, ${values.join(', ')} FROM generate_series(1, 2000) n`);
  await load();
  const plain = memoryProject().pipe;
  await plain.run(sqlDatabase(at));
  const asValues = `SELECT COLUMNS('^c[0-9]+$') FROM t ORDER BY abs(id)`;
  expect(await pipe.query(asValues)).toEqual(await plain.query(asValues));

  const asText = `SELECT CAST(COLUMNS('^c[0-9]+$') AS VARCHAR) FROM t ORDER BY abs(id)`;
  const byColumns = await pipe.query(asText);
  // A change of key goes by rows.
  await run('UPDATE t SET id = -id');
  await load();
  expect(await pipe.query(asText)).toEqual(byColumns);
  await pipe.run(sqlDatabase({ ...at, changes: true }), { refresh: true });
  expect(await pipe.query(asText)).toEqual(byColumns);
});
