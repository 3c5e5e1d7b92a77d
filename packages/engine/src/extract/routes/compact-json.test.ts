import { keepFraction, parseJson } from '@millrace/core';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { toJsonText } from '../../normalize/values/json-text.js';
import { compactJson } from './compact-json.js';

function compact(text: string, maxDepth = 100) {
  // Digits lie around it, as its neighbours in a column would.
  const bytes = Buffer.from(`1${text}0`);
  const target = Buffer.alloc(bytes.length);
  const length = compactJson(bytes, 1, bytes.length - 1, target, maxDepth);
  return length < 0 ? undefined : target.toString('utf8', 0, length);
}

const number = fc.stringMatching(/^-?(0|[1-9][0-9]{0,16})(\.0{0,8}[0-9]{1,9})?([eE]-?[0-9])?$/);
const piece = fc.constantFrom('a', '7', ' ', ':', '[', 'é', '🙂', '\\"', '\\\\', '\\n', '\\/', '\\u00e9', 'u');
const text = fc.array(piece, { maxLength: 3 }).map((pieces) => `"${pieces.join('')}"`);
const { json } = fc.letrec<{ json: string }>((tie) => ({
  json: fc.oneof(
    { maxDepth: 3 },
    number,
    text,
    fc.constantFrom('null', 'true', 'false'),
    fc.array(tie('json'), { maxLength: 3 }).map((items) => `[ ${items.join(',\n\t')}]`),
    fc
      .uniqueArray(fc.tuple(text, tie('json')), { maxLength: 3, selector: ([key]) => JSON.parse(key) })
      .map((members) => `{${members.map((member) => member.join(' : ')).join(', ')}}`),
  ),
}));

test('what it takes is spelt as the row path spells it', () => {
  const samples = fc.sample(json, { seed: 17, numRuns: 5000 }).filter((each) => compact(each) !== undefined);
  expect(samples.length).toBeGreaterThan(1500);
  const byRows = (each: string) => toJsonText(parseJson(each, keepFraction), 100, () => expect.fail());
  expect(samples.map((each) => compact(each))).toEqual(samples.map(byRows));
});

test('it leaves JSON that may nest too deeply to the row path', () => {
  expect([compact('[[1], [2]]', 3), compact('[[[1]]]', 3)]).toEqual(['[[1],[2]]', undefined]);
});
