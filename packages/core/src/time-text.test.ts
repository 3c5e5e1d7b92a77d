import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatDate, formatMoment } from './time-text.js';

const DAY = 86_400_000_000n;

test('dates are those of Date, in all its range', () => {
  fc.assert(
    fc.property(fc.oneof(fc.integer({ min: -1e8, max: 1e8 }), fc.integer({ min: -720_000, max: 3e6 })), (days) => {
      expect(formatDate(days)).toBe(new Date(days * 86_400_000).toISOString().split('T')[0]);
    }),
    { seed: 21, numRuns: 3000 },
  );
});

test('times are those of Date, with the microseconds that they need', () => {
  const inDay = fc.oneof(
    fc.constantFrom(0n, 1n, 1000n, 1_000_000n, DAY - 1n, DAY - 1000n),
    fc.bigInt({ min: 0n, max: DAY - 1n }),
  );
  fc.assert(
    fc.property(fc.bigInt({ min: -110_000n, max: 110_000n }), inDay, (days, micros) => {
      const iso = new Date(Number((days * DAY) / 1000n + micros / 1000n)).toISOString();
      const digits = iso.slice(19, 23) + String(micros % 1000n).padStart(3, '0');
      const expected = iso.slice(0, 19) + digits.replace(/000$/, '').replace(/\.000$/, '');
      expect(formatMoment(days * DAY + micros, 'datetime')).toBe(expected);
      expect(formatMoment(days * DAY + micros, 'timestamp')).toBe(`${expected}Z`);
    }),
    { seed: 21, numRuns: 3000 },
  );
});
