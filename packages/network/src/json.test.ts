import { fractionForUserCode, keepFraction, parseJson } from '@millrace/core';
import { expect, test } from 'vitest';
import { stringifyExactJson } from './json.js';

test.each([keepFraction, fractionForUserCode])('numbers keep every digit, and text stays text (%#)', (onFraction) => {
  const text = '{"id":-9223372036854775807,"all":[0.12345678901234567890123,1e999],"text":"9223372036854775807"}';
  expect(stringifyExactJson(parseJson(text, onFraction))).toBe(text);
});
