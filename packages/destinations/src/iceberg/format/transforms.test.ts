import { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc, queryRows } from '@millrace/columnar';
import { afterAll, expect, test } from 'vitest';
import { hashSql, getResultType, transformSql } from './transforms.js';
import { toDuckDBType } from './types.js';
import { encodeValue, literalSql, parseValue, rawValueSql, decodeValue } from './values.js';

const connection = await connectInUtc(await DuckDBInstance.create());
afterAll(() => connection.closeSync());

async function textOf(sql: string, type: string, value: string | null) {
  const [row] = await queryRows<{ text: string | null }>(
    connection,
    `SELECT CAST(${sql} AS VARCHAR) AS text FROM (SELECT CAST($1 AS ${toDuckDBType(type)}) AS v)`,
    [value],
  );
  return row!.text;
}

async function apply(transform: string, type: string, value: string | null) {
  const text = await textOf(transformSql(transform, type, 'v')!, type, value);
  return text === null ? null : parseValue(getResultType(transform, type), text);
}

test.each([
  ['int', '34', 2017239379],
  ['long', '34', 2017239379],
  ['decimal(4,2)', '14.20', -500754589],
  ['date', '2017-11-16', -653330422],
  ['time', '22:31:08', -662762989],
  ['timestamp', '2017-11-16T22:31:08', -2047944441],
  ['timestamp', '2017-11-16T22:31:08.000001', -1207196810],
  ['timestamptz', '2017-11-16T14:31:08-08:00', -2047944441],
  ['timestamptz', '2017-11-16T14:31:08.000001-08:00', -1207196810],
  ['string', 'iceberg', 1210000089],
  ['uuid', 'f79c3e09-677c-4bbd-a479-3f349cb785e7', 1488055340],
  ['binary', String.raw`\x00\x01\x02\x03`, -188683207],
])("the hash of the %s %s is the spec's", async (type, value, hash) => {
  expect(Number(await textOf(hashSql(type, 'v'), type, value)) | 0).toBe(hash);
  expect(await apply('bucket[1000]', type, value)).toBe((hash & 0x7fffffff) % 1000);
});

test('a negative decimal is hashed in its fewest bytes', async () => {
  expect(await apply('bucket[1000]', 'decimal(5,2)', '-1.28')).toBe(
    await apply('bucket[1000]', 'binary', String.raw`\x80`),
  );
});

test.each([
  ['1970-01-01T00:00:00Z', [0, 0, 0, 0]],
  ['1969-12-31T23:59:59.999999Z', [-1, -1, -1, -1]],
  ['1969-12-31T00:00:00Z', [-1, -1, -1, -24]],
  ['1968-02-29T05:00:00+06:00', [-2, -23, -673, -16129]],
  ['2024-03-01T00:30:00+01:00', [54, 649, 19782, 474791]],
  [null, [null, null, null, null]],
])('%s has its year, month, day and hour counted from 1970', async (moment, expected) => {
  const found = [];
  for (const transform of ['year', 'month', 'day', 'hour']) found.push(await apply(transform, 'timestamptz', moment));
  expect(found).toEqual(expected);
});

test.each([
  ['truncate[10]', 'int', '-1', -10],
  ['truncate[10]', 'long', '19', 10n],
  ['truncate[50]', 'decimal(9,2)', '10.65', 1050n],
  ['truncate[50]', 'decimal(38,2)', '-0.05', -50n],
  ['truncate[2]', 'string', '🌍é́x', '🌍é'],
  ['truncate[2]', 'binary', String.raw`\x01\x02\x03`, Buffer.of(1, 2)],
  ['day', 'date', '1969-12-30', -2],
  ['void', 'long', '1', null],
  ['bucket[4]', 'string', null, null],
  ['bucket[4]', 'string', '', 0],
])('%s of the %s %s', async (transform, type, value, expected) => {
  expect(await apply(transform, type, value)).toEqual(expected);
});

test.each([
  ['boolean', 'true'],
  ['long', '-9223372036854775808'],
  ['double', '-inf'],
  ['double', '1e-320'],
  ['decimal(38,9)', '-0.000000128'],
  ['decimal(2,2)', '-0.5'],
  ['date', '0001-01-01'],
  ['time', '23:59:59.999999'],
  ['timestamp', '9999-12-31 23:59:59.999999'],
  ['timestamptz', '1955-07-01 00:00:00.000001+00'],
  ['string', "it's\0🌍"],
  ['uuid', 'f79c3e09-677c-4bbd-a479-3f349cb785e7'],
  ['binary', String.raw`\xFF\x00`],
])('the %s %j comes back from a bound as it went in', async (type, text) => {
  const value = decodeValue(
    type,
    encodeValue(type, parseValue(type, (await textOf(rawValueSql(type, 'v'), type, text))!)),
  );
  expect(await textOf(`CAST(${literalSql(type, value)} AS ${toDuckDBType(type)}) = v`, type, text)).toBe('true');
});
