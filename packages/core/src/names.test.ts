import fc from 'fast-check';
import { expect, test } from 'vitest';
import { areSpellings, normalizeName } from './names.js';

test('normalizing a step twice changes nothing, and never gives the path separator', () => {
  const unit = fc.oneof(
    fc.constantFrom(...'aB_ -.1İßǅℂΣé́'.split('')),
    fc.string({ unit: 'binary', minLength: 1, maxLength: 1 }),
  );
  fc.assert(
    fc.property(fc.string({ unit, maxLength: 8 }), (key) => {
      const name = normalizeName(key, 'snake_case');
      expect(normalizeName(name, 'snake_case')).toBe(name);
      expect(name).not.toMatch(/__|_$/);
    }),
    { seed: 1, numRuns: 5000 },
  );
});

test.each([
  ['homePort', ' Home  Port ', true],
  ['home.port', 'HOME-PORT', true],
  ['customerId', 'CUSTOMERID', true],
  ['+1', '-1', false],
  ['_id', 'id', false],
  ['price$', 'price%', false],
  ['1.5', '15', false],
])('%s and %s are spellings of one key: %s', (a, b, expected) => {
  expect(areSpellings(a, b)).toBe(expected);
});
