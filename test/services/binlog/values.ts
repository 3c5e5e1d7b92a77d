import { sqlDatabase } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { MARIADB_TYPES } from '../sql/type-cases.js';
import { capture, type Flavour } from './support.js';

/** A declared type, and values as SQL. */
type Case = [declared: string, ...values: string[]];

const texts = (declared: string, ...values: string[]): Case => [declared, ...values.map((value) => `'${value}'`)];
const labels = (count: number) => Array.from({ length: count }, (_, index) => `'l${index}'`).join(', ');
const everyScale = (type: string, ...values: string[]) =>
  [0, 1, 2, 3, 4, 5, 6].map((scale) => texts(`${type}(${scale}) NULL`, ...values));

const INTEGERS = Object.entries({ tinyint: 8n, smallint: 16n, mediumint: 24n, int: 32n, bigint: 64n }).flatMap(
  ([type, bits]): Case[] => [
    [type, `${-(2n ** (bits - 1n))}`, `${2n ** (bits - 1n) - 1n}`, '-1', '0'],
    [`${type} unsigned`, `${2n ** bits - 1n}`, `${2n ** (bits - 1n)}`, '0'],
  ],
);
const DECIMALS = [1, 9, 10, 18, 19, 38, 65].flatMap((precision) =>
  [...new Set([0, 1, 9, 10, 30].map((scale) => Math.min(scale, precision)))].map((scale): Case => {
    const spell = (digits: string) => `0${digits.slice(0, precision - scale)}.${digits.slice(0, scale)}0`;
    const smallest = scale === 0 ? '1' : `0.${'1'.padStart(scale, '0')}`;
    const values = [spell('9'.repeat(65)), `-${spell('1020304056'.repeat(7))}`, `-${smallest}`, '0'];
    return texts(`decimal(${precision},${scale})`, ...values);
  }),
);

const COMMON: Case[] = [
  ...INTEGERS,
  ...DECIMALS,
  ...everyScale('time', '-838:59:59', '838:59:59', '-00:00:00.123456', '-00:00:01.000001', '-12:34:56.909090'),
  ...everyScale('time', '00:00:00', '12:34:56.789012', '23:59:59.1'),
  ...everyScale(
    'datetime',
    '0000-00-00',
    '9999-12-31 23:59:59.4',
    '2024-02-31 01:02:03.040506',
    '0001-01-01',
    '2020-00-00',
  ),
  ...everyScale('timestamp', '0000-00-00', '1970-01-01 00:00:01', '2038-01-19 03:14:07.123456'),
  texts('date', '0000-00-00', '9999-12-31', '2023-02-30', '0000-01-01', '2020-05-00'),
  ['year', '0', '1901', '2155'],
  ['tinyint(1) unsigned', '200', '1'],
  ['bit(9)', '511', '256', '0'],
  ['bit(63)', '9223372036854775807'],
  ['float', '3.4e38', '1.4e-45', '-0e0', '-1.5'],
  ['float(7,2)', '12345.67'],
  ['double', '5e-324', '-0e0', '1e21', '1e-7'],
  ['double(10,3)', '1.005'],
  texts('decimal(65,1) zerofill', '9'.repeat(50), '1.5'),
  texts('char(5)', 'a  ', '', ' é🌍'),
  ['char(255)', `repeat('🌍', 255)`, `'a'`],
  ['char(70)', `repeat('€', 70)`],
  ['varchar(300)', `repeat('🌍', 300)`, `'a  '`, `x'efbbbf6100'`],
  ['tinytext', `repeat('x', 255)`],
  ['mediumtext', `repeat('xy', 40000)`],
  ['longblob', `repeat(x'00ff', 40000)`],
  ['binary(4)', `x'01'`, `''`, `x'00000020'`, `x'20200000'`],
  texts(`enum('a,b', 'it''s', '', 'é€')`, 'a,b', `it''s`, '', 'é€', 'none of them'),
  texts(`enum(${labels(300)})`, 'l299', 'l0'),
  texts(`set(${labels(64)})`, 'l63,l0', '', 'l8,l31,l32'),
  texts(`set('', 'a')`, ',a', 'a'),
  texts(`enum('é', 'ø') CHARACTER SET latin1`, 'ø'),
  texts(`enum('a', 'b') CHARACTER SET binary`, 'b'),
  ...['ucs2', 'utf16', 'utf16le', 'utf32'].map((charset) => texts(`set('é', 'b') CHARACTER SET ${charset}`, 'é,b')),
  ['geometry', `ST_GeomFromText('POLYGON((0 0, 1 0, 1 1, 0 0))')`],
  texts(
    'json',
    'null',
    '{"__proto__": {"a": 1.0}, "": [], "é": {}}',
    '"text"',
    '-0.0',
    '[true, false, null, "\\u0000\\n"]',
  ),
  texts('json', '[32767, -32768, 65535, 2147483648, -2147483649, 9223372036854775807, 18446744073709551615]'),
  texts(
    'json',
    '[1e14, 1e15, 1e16, 1.5e300, 123456789012345678e0, 9007199254740993.0, 1e-7, 1e-20, 0.1, 1234567890123456.7]',
  ),
  ['json', `JSON_OBJECT('long', repeat('x', 70000), 'n', 70000, 'list', JSON_ARRAY(-70000, repeat('y', 70000), 1))`],
];

const OWN: Record<Flavour, Case[]> = {
  mysql: [
    [
      'json',
      `JSON_ARRAY(1.50, -12345678901234567890.123456789, CAST(3 AS DECIMAL), CAST(70000 AS UNSIGNED), CAST(7 AS UNSIGNED))`,
      `JSON_ARRAY(DATE '2024-02-29', TIME '-838:59:58.5', TIME '01:02:03', TIMESTAMP '2024-02-29 01:02:03.04')`,
      `JSON_ARRAY(x'00ff', b'101', CAST('a' AS BINARY))`,
    ],
    ['vector(3)', `STRING_TO_VECTOR('[1, 2.5, -3]')`],
  ],
  mariadb: [
    texts(
      'uuid',
      '123e4567-e89b-12d3-a456-426655440000',
      '00000000-0000-0000-0000-000000000000',
      '018f6f1e-7b2a-7c3d-9e4f-0123456789ab',
    ),
    texts('inet6', '::', '::ffff:1.2.3.4', '2001:db8::', '1:0:0:2:0:0:0:3'),
    texts('inet4', '10.0.0.0', '0.0.0.0', '255.1.2.3'),
    ['text COMPRESSED', `repeat('é', 5000)`, `'short'`, `''`],
    ['varchar(500) COMPRESSED', `repeat('a', 500)`, `'b'`],
    texts('varchar(9) COLLATE utf8mb4_uca1400_ai_ci', 'é🌍'),
    texts('text UNIQUE', 'has a hidden hash'),
  ],
};

/** A row has room for only so many columns. */
const COLUMNS_PER_TABLE = 40;

function createTables(cases: Case[]) {
  const names: string[] = [];
  const statements: string[] = [];
  for (let start = 0; start < cases.length; start += COLUMNS_PER_TABLE) {
    const own = cases.slice(start, start + COLUMNS_PER_TABLE);
    const columns = own.map(([declared], index) => `c${start + index} ${declared}`);
    const rows = [0, 1, 2, 3, 4, 5].map((row) => `(${row}, ${own.map((each) => each[row + 1] ?? 'NULL').join(', ')})`);
    names.push(`t${start}`);
    statements.push(`CREATE TABLE t${start} (id int PRIMARY KEY, ${columns.join(', ')})`);
    statements.push(`INSERT INTO t${start} VALUES ${rows.join(', ')}`);
  }
  return { names, sql: statements.join('; ') };
}

export function testValues(flavour: Flavour) {
  test('the log and the snapshot give the values and types of a plain load, in every character set', async () => {
    const { at, run, pipe, load } = await capture(flavour, 'DO 0');
    const charsets = (await run('SHOW CHARACTER SET')).map(({ Charset }) => Charset);
    const usual = MARIADB_TYPES.filter(([declared]) => flavour === 'mariadb' || !['uuid', 'inet6'].includes(declared));
    const { names, sql } = createTables([
      ...usual.map(([declared, , ...values]): Case => [declared, ...values.map(([value]) => value)]),
      ...COMMON,
      ...OWN[flavour],
      ...charsets.flatMap((charset) =>
        ['char', 'varchar'].map((type) =>
          texts(`${type}(20) CHARACTER SET ${charset}`, 'a\\~[ é€Яאก表한🌍 ', 'a\\~[{@', ''),
        ),
      ),
    ]);
    await run(sql);

    const read = async (from: typeof pipe) => {
      const found: Record<string, unknown> = {};
      for (const name of names) {
        const columns = await from.query(
          `SELECT column_name, data_type FROM information_schema.columns WHERE table_name = '${name}'`,
        );
        const rows = await from.query(`SELECT COLUMNS('^(id|c[0-9].*)$')::VARCHAR FROM ${name} ORDER BY id`);
        for (const { column_name: column, data_type: type } of columns)
          found[`${name}.${String(column)}`] = [type, ...rows.map((row) => row[column as string])];
      }
      return found;
    };
    const plain = memoryProject().pipe;
    await plain.run(sqlDatabase(at));
    const expected = await read(plain);
    await load();
    expect(await read(pipe)).toEqual(expected);

    // The last row stays, so a second snapshot would show in the counts.
    for (const name of names)
      await run(`UPDATE ${name} SET id = id + 10 WHERE id < 5; UPDATE ${name} SET id = id - 10 WHERE id > 5`);
    const { tables } = await load();
    expect(await read(pipe)).toEqual(expected);
    expect(names.map((name) => tables[name].rows)).toEqual(names.map(() => 10));
  });

  test('generated and invisible columns, an index on an expression, a key in another character set, and a long row', async () => {
    const indexes = flavour === 'mysql' ? ', INDEX ((n + 1)), INDEX ((CAST(list AS UNSIGNED ARRAY)))' : '';
    const { follow, run, pipe, load } = await capture(
      flavour,
      `CREATE TABLE t (id varchar(9) CHARACTER SET latin1, n int, twice int AS (n * 2) VIRTUAL, thrice int AS (n * 3) STORED,
         unseen int INVISIBLE DEFAULT 7, list json, large longtext, "__proto__" int, PRIMARY KEY (id(5))${indexes});
       INSERT INTO t (id, n) VALUES ('é', 1), ('a', 2), ('stays', 3)`,
    );
    const rows = 'SELECT id, n, twice, thrice, unseen, length(large) AS size FROM t ORDER BY n';
    await load();
    expect(
      await follow(`INSERT INTO t (id, n, list) VALUES ('ø', 4, '[1]'); UPDATE t SET id = 'É' WHERE n = 1`, rows),
    ).toBe(2);
    expect(await follow(`UPDATE t SET large = repeat('x', 17000000) WHERE n = 2`, rows)).toBe(1);
    await run(`DELETE FROM t WHERE n IN (1, 4)`);
    await load();
    expect(await pipe.query('SELECT id FROM t ORDER BY n')).toEqual([{ id: 'a' }, { id: 'stays' }]);
  });
}
