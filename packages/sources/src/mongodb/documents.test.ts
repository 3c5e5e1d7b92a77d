import { parseDecimal } from '@millrace/connector';
import fc from 'fast-check';
import { BSON } from 'mongodb';
import { expect, test } from 'vitest';
import { findKey, toRow } from './documents.js';

const serialize = (document: object) => Buffer.from(BSON.serialize(document));
/** Makes bytes that the driver would not write, by changing some of those that it did. */
const patched = (document: object, from: string, to: string) =>
  Buffer.from(serialize(document).toString('latin1').replace(from, to), 'latin1');

test('a Decimal128 has the digits that it was made from', () => {
  const digits = fc.bigInt({ min: 1n - 10n ** 34n, max: 10n ** 34n - 1n });
  const exponent = fc.oneof(fc.integer({ min: -76, max: 76 }), fc.integer({ min: -6176, max: 6111 }));
  fc.assert(
    fc.property(digits, exponent, (coefficient, power) => {
      const text = String(toRow(serialize({ value: new BSON.Decimal128(`${coefficient}e${power}`) }))['value']);
      if (Math.abs(power) <= 76) expect(parseDecimal(text, 200, -power)).toBe(coefficient);
      else expect(text).toBe(coefficient === 0n ? '0' : `${coefficient}e${power}`);
    }),
    { seed: 1, numRuns: 500 },
  );
  const special = ['NaN', 'Infinity', '-Infinity'];
  expect(toRow(serialize({ all: special.map((text) => new BSON.Decimal128(text)) }))['all']).toEqual(
    special.map(Number),
  );
});

test('JSON comes back as it was', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => {
      const json = JSON.stringify({ value });
      fc.pre(!/_bsontype|toBSON|\\u0000/.test(json));
      expect(JSON.stringify(toRow(serialize(JSON.parse(json))))).toBe(json);
    }),
    { seed: 1, numRuns: 300 },
  );
});

test('text that is not UTF-8 keeps its bytes, and a replacement character stays text', () => {
  expect(toRow(patched({ bad: 'aX', good: '\uFFFD' }, 'aX', 'a\xff'))).toEqual({
    bad: new Uint8Array([97, 255]),
    good: '\uFFFD',
  });
  expect(findKey(patched({ _id: 'X' }, 'X', '\xff'))).not.toEqual(findKey(patched({ _id: 'X' }, 'X', '\xfe')));
});

test('a repeated key, or one that is not UTF-8, is refused and not dropped', () => {
  expect(() => toRow(patched({ inner: { one: 1, two: 2 } }, 'two', 'one'))).toThrow(/same key twice/);
  expect(() => toRow(patched({ two: 2 }, 'two', 'tw\xff'))).toThrow(/not UTF-8/);
});

test('the types that the driver no longer writes are read', () => {
  expect(toRow(patched({ gone: null }, '\x0agone', '\x06gone'))).toEqual({ gone: null });
  const pointer = Buffer.from(`1a0000000c7000020000006300${'ab'.repeat(12)}00`, 'hex');
  expect(toRow(pointer)).toEqual({ p: { $ref: 'c', $id: 'ab'.repeat(12) } });
});
