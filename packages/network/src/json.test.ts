import { keepFraction, parseJson } from '@millrace/core';
import { expect, test } from 'vitest';
import { stringifyExactJson } from './json.js';

test('numbers keep every digit, and text that looks like one stays text', () => {
  const text = '{"id":-9223372036854775807,"all":[0.12345678901234567890123,1e999],"text":"9223372036854775807"}';
  expect(stringifyExactJson(parseJson(text, keepFraction))).toBe(text);
});
