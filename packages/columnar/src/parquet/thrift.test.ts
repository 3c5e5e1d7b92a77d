import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeStruct, encodeStruct, readBinary, readInteger, readList, readStruct } from './thrift.js';

const hex = (text: string) => Buffer.from(text.replaceAll(' ', ''), 'hex');

test('values are written as the compact protocol spells them', () => {
  const { bytes } = encodeStruct({ 1: -1, 2: 300n, 3: 'é', 4: true, 5: undefined, 6: [1, 2], 7: { 1: false }, 40: [] });
  expect(bytes).toEqual(hex('15 01  16 d804  18 02c3a9  11  29 25 0204  1c 12 00  09 50 0c  00'));
});

test('what is written is read back', () => {
  const integer = fc.integer({ min: -(2 ** 51), max: 2 ** 51 });
  const texts = fc.array(fc.string({ unit: 'grapheme' }), { minLength: 1, maxLength: 40, size: 'max' });
  fc.assert(
    fc.property(integer, texts, fc.integer({ min: 2, max: 32_767 }), (number, strings, id) => {
      const fields = decodeStruct(encodeStruct({ 1: { 3: BigInt(number) }, [id]: strings }).bytes);
      expect(readInteger(readStruct(fields[1])[3])).toBe(number);
      expect(Array.from(readList(fields[id]), (item) => readBinary(item).toString())).toEqual(strings);
    }),
    { seed: 1 },
  );
});

test('fields of every type are written back unchanged, beside one that is changed', () => {
  const unknown = [
    '13 7f', // byte
    '14 03', // i16
    '16 ffffffffffffffffff01', // the smallest i64, which no number holds
    '17 000000000000f03f', // double
    '19 21 0102', // list of booleans
    '19 00', // empty list without an item type
    '1a 15 02', // set
    '1b 01 81 0161 01', // map from text to boolean
    '1b 00', // empty map
    `1d ${'ab'.repeat(16)}`, // uuid
    '08 ffff01 0178', // a negative id
  ].join('');
  const fields = decodeStruct(hex(`15 02 ${unknown} 00`));
  expect(encodeStruct({ ...fields, 1: 64 }).bytes).toEqual(hex(`15 8001 ${unknown} 00`));
});

test.each([
  ['structs in structs', '1c'.repeat(100_000), 'nest too deep'],
  ['lists in lists', '19'.repeat(100_000), 'nest too deep'],
  ['maps in maps', `1b${'01bb'.repeat(50_000)}`, 'nest too deep'],
  ['a list that is longer than its bytes', '19 fc 64 00', 'too long'],
  ['a map that is longer than its bytes', '1b ffffffff0f 11 00', 'too long'],
  ['a list of two million empty structs', `19 fc 80897a ${'00'.repeat(2_000_001)}`, 'too long'],
  ['text that is longer than its bytes', '18 ffffffff0f 00', 'cut short'],
  ['an endless integer', `16 ${'ff'.repeat(1000)}`, 'integer is too long'],
  ['endless fields', '11'.repeat(100_000), 'field id is too large'],
  ['an unknown type', '1e 00', 'unknown type 14'],
  ['a struct without an end', '15 02', 'cut short'],
])('refuses %s', (_, bytes, reason) => {
  expect(() => decodeStruct(hex(bytes))).toThrow(
    expect.objectContaining({ name: 'RangeError', message: expect.stringContaining(reason) }),
  );
});

test('a field that is missing or has another type is refused', () => {
  const fields = decodeStruct(encodeStruct({ 1: 'text' }).bytes);
  expect(() => readInteger(fields[1])).toThrow('wrong type');
  expect(() => readInteger(fields[2])).toThrow('missing');
});
