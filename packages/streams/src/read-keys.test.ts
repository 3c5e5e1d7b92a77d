import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { findReadKeys } from './read-keys.js';

const keysOf = (text: string) => findReadKeys(runInNewContext(text));

test.each([
  [`(row) => row.status !== 'returned'`, ['status']],
  ['r=>r.a>=1&&r.b<=2||r.a!=null', ['a', 'b']],
  [`(row) => wanted.has(row["Order ID"]) && row?.größe == row['x']`, ['Order ID', 'größe', 'x']],
  ['($) => { const city = $.city.trim(); return names.some((name) => name === city); }', ['city']],
  ['(row) => `${row.a}` > rows.length', ['a']],
  ['({ id, total: sum }) => { count++; return id < sum; }', ['id', 'total']],
])('%s reads %j', (text, keys) => {
  expect(keysOf(text)).toEqual(keys);
});

test.each([
  '() => true',
  '(row) => true',
  '(row) => check(row)',
  '(row) => row.a && row[key]',
  `(row) => row['a' + 'b']`,
  `(row) => 'a' in row`,
  '(row) => ({ ...row }).a',
  `(row) => row.hasOwnProperty('a')`,
  '(row) => row.valueOf().a',
  '(row) => (row.a = 1)',
  '(row) => (row.a ||= 1)',
  '(row) => (row.a >>= 1)',
  '(row) => ([row.a] = [1])',
  '(row) => row.a++',
  '(row) => delete row.a',
  '(row) => { for (row.a of [1]); return true; }',
  `(row) => row.a && eval('ro' + 'w')`,
  String.raw`(row) => row.a && check(\u0072ow)`,
  String.raw`(row) => row.a\u0062`,
  '(row, other = row) => row.a && other',
  '({ a, ...rest }) => a && rest',
  '({ a = 1 }) => a',
  '({ a: { b } }) => b',
  '({ [key]: a }) => a',
  '({ 0x10: a }) => a',
  '(function (row) { return row.a && arguments[0].b; })',
  '((row) => row.a).bind(null)',
  'async (row) => row.a',
])('%s gets whole rows', (text) => {
  expect(keysOf(text)).toBeUndefined();
});
