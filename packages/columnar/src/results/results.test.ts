import { DuckDBInstance } from '@duckdb/node-api';
import { tableFromIPC, tableToIPC } from 'apache-arrow';
import { afterAll, describe, expect, it } from 'vitest';
import { queryArrow, queryRows, chunkToRows, sliceResult } from './index.js';

const instance = await DuckDBInstance.create();
const connection = await instance.connect();
afterAll(() => instance.closeSync());

const evaluate = async (expression, params = []) =>
  (await queryRows(connection, `SELECT ${expression} AS v`, params))[0].v;

describe('rows', () => {
  it.each([
    ['9007199254740991::BIGINT', 9007199254740991],
    ['9007199254740992::BIGINT', 9007199254740992n],
    ['(-9007199254740993)::BIGINT', -9007199254740993n],
    ['2147483648::BIGINT', 2 ** 31],
    ['(-2147483649)::BIGINT', -(2 ** 31) - 1],
    ['7::HUGEINT', 7],
    ["'-1180591620717411303424'::HUGEINT", -(2n ** 70n)],
    ['18446744073709551615::UBIGINT', 2n ** 64n - 1n],
    ['(-0.05)::DECIMAL(30,4)', '-0.0500'],
    ['(-1.5)::DECIMAL(4,1)', '-1.5'],
    ["'0001-01-01'::DATE", '0001-01-01'],
    ["'infinity'::DATE", 'infinity'],
    ["'-infinity'::TIMESTAMP", '-infinity'],
    ["'1955-07-01 02:00:00.000001+02'::TIMESTAMPTZ", '1955-07-01T00:00:00.000001Z'],
    ["'1969-12-31 23:59:59.999999999'::TIMESTAMP_NS", '1969-12-31T23:59:59.999999999'],
    ["'2024-03-10 02:30:00'::TIMESTAMP_S", '2024-03-10T02:30:00'],
    ["'08:15:00.25'::TIME", '08:15:00.250'],
    ["'08:15:00-05:30'::TIMETZ", '08:15:00-05:30'],
    ["'00112233-4455-6677-8899-aabbccddeeff'::UUID", '00112233-4455-6677-8899-aabbccddeeff'],
    [`'{"id":12345678901234567890}'::JSON`, { id: 12345678901234567890n }],
    [String.raw`'\x00\xFFa'::BLOB`, new Uint8Array([0, 255, 97])],
    ["chr(65279) || 'starts with a mark'", '\uFEFFstarts with a mark'],
    ['[[1, NULL], NULL, []]', [[1, null], null, []]],
    [
      '[[1, 2], [3, 4]]::INTEGER[2][2]',
      [
        [1, 2],
        [3, 4],
      ],
    ],
    ["{a: ['1'::JSON], b: NULL::STRUCT(c INTEGER)}", { a: [1], b: null }],
    ["MAP {1: 'a', 2: NULL}", { 1: 'a', 2: null }],
    ["(1, 'a')", [1, 'a']],
    ['union_value(n := 2)::UNION(s VARCHAR, n INTEGER)', 2],
    ['{a: [1.5::DOUBLE]}::VARIANT', { a: [1.5] }],
    ['NULL', null],
  ])('reads %s', async (expression, expected) => {
    expect(await evaluate(expression)).toStrictEqual(expected);
  });

  it('keeps __proto__ as a column, a member and a map key', async () => {
    const [row] = await queryRows(
      connection,
      `SELECT {'__proto__': MAP {'__proto__': 1}} AS __proto__, 2 AS constructor`,
    );
    expect(JSON.stringify(row)).toBe('{"__proto__":{"__proto__":{"__proto__":1}},"constructor":2}');
  });

  it('keeps any name as text', async () => {
    const name = '"}); throw 1; // `${a}` \\ \u2028';
    expect(await queryRows(connection, `SELECT 1 AS "${name.replaceAll('"', '""')}"`)).toStrictEqual([{ [name]: 1 }]);
  });

  it('tells apart many texts that repeat, in ASCII or not', async () => {
    const rows = await queryRows(
      connection,
      `SELECT n, ['é', 'e', 'a longer text é '][n % 3 + 1] || n AS v
       FROM (SELECT (hash(range) % 200)::INTEGER AS n FROM range(5000))`,
    );
    expect(rows.map(({ v }) => v)).toEqual(rows.map(({ n }) => ['é', 'e', 'a longer text é '][n % 3] + n));
  });

  it('reads long, short and repeated strings in any order', async () => {
    const rows = await queryRows(
      connection,
      `SELECT i, if(i % 7 = 0, NULL, repeat('é', i % 300) || i) AS s, ['a long text that repeats', 'and another long text'][i % 2 + 1] AS r
      FROM range(5000) t(i) ORDER BY i % 3, i DESC`,
    );
    expect(rows).toHaveLength(5000);
    expect(rows).toEqual(
      rows.map(({ i }) => ({
        i,
        s: i % 7 === 0 ? null : 'é'.repeat(i % 300) + i,
        r: i % 2 ? 'and another long text' : 'a long text that repeats',
      })),
    );
  });

  it('keeps columns that share a name', async () => {
    expect(await queryRows(connection, 'SELECT 1 AS a, 2 AS a')).toEqual([{ a: 1, 'a:1': 2 }]);
  });

  it.each([["it's"], [1e30], [0.5], [2n ** 70n], [new Uint8Array([1])], [['a', 'b']], [null]])(
    'binds %s',
    async (value) => {
      expect(await evaluate('?', [value])).toEqual(value);
    },
  );

  it('binds a Date as an instant', async () => {
    expect(await evaluate('$1', [new Date(1500)])).toBe('1970-01-01T00:00:01.500Z');
  });

  it('reads a chunk under the names given', async () => {
    const result = await connection.run(`SELECT '[1]'::JSON, 'unnamed'`);
    expect(chunkToRows(await result.fetchChunk(), ['tags'])).toEqual([{ tags: [1] }]);
  });

  it('fails when the query fails after its first rows', async () => {
    await expect(
      queryRows(connection, "SELECT if(i < 50000, i, error('late')) FROM range(60000) t(i)"),
    ).rejects.toThrow('late');
  });
});

describe('slices', () => {
  it('cuts pages across chunks, and frees the connection when left early', async () => {
    const sizes = [];
    for await (const page of sliceResult(await connection.stream('FROM range(1000000000)'), 3000)) {
      if (sizes.push(page.map(({ start, end }) => end - start)) === 2) break;
    }
    expect(sizes).toEqual([
      [2048, 952],
      [1096, 1904],
    ]);
    expect(await evaluate('1')).toBe(1);
  });
});

describe('Arrow', () => {
  it('holds nested values and nulls across chunks', async () => {
    const sql = `SELECT if(i % 3 = 0, NULL, repeat('é', i % 40)) AS s, i % 2 = 0 AS b, (i % 100)::TINYINT AS t,
      if(i % 5 = 0, NULL, [{k: j::INTEGER, m: MAP {'x': j::DOUBLE}} FOR j IN range(i % 4)]) AS l FROM range(5000) r(i)`;
    const table = tableFromIPC(tableToIPC(await queryArrow(connection, sql)));
    expect(JSON.parse(JSON.stringify(table.toArray()))).toEqual(await queryRows(connection, sql));
  });

  it('keeps every digit of decimals and times', async () => {
    const table = await queryArrow(
      connection,
      `SELECT (-1.5)::DECIMAL(4,1) a, (-1.5)::DECIMAL(9,1) b, (-1.5)::DECIMAL(18,1) c, (-1.5)::DECIMAL(38,1) d,
      '1969-12-31 23:59:59.999999+00'::TIMESTAMPTZ t`,
    );
    for (const name of 'abcd')
      expect([...table.getChild(name).data[0].values]).toEqual([2 ** 32 - 15, 2 ** 32 - 1, 2 ** 32 - 1, 2 ** 32 - 1]);
    expect([...table.getChild('t').data[0].values]).toEqual([-1n]);
    expect(table.schema.fields[0].type).toMatchObject({ precision: 4, scale: 1 });
    expect(table.schema.fields[4].type.timezone).toBe('UTC');
  });

  it('marks JSON, at any depth, also when there are no rows', async () => {
    const { schema, numRows } = await queryArrow(connection, `SELECT '1'::JSON AS j, ['1'::JSON] AS l WHERE false`);
    expect(numRows).toBe(0);
    for (const field of [schema.fields[0], schema.fields[1].type.children[0]])
      expect(field.metadata.get('ARROW:extension:name')).toBe('arrow.json');
  });

  it("takes every one of DuckDB's types", async () => {
    const rows = await queryRows(connection, 'FROM test_all_types()');
    const table = tableFromIPC(tableToIPC(await queryArrow(connection, 'FROM test_all_types()')));
    expect(Object.values(rows[2]).filter((value) => value !== null)).toEqual([]);
    expect(table.schema.fields.map(({ name }) => name)).toEqual(Object.keys(rows[0]));
    for (const name of ['uuid', 'interval', 'small_enum', 'varchar', 'usmallint', 'float'])
      expect([...table.getChild(name)]).toEqual(rows.map((row) => row[name]));
  });
});
