import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatDecimal, parseDecimal } from './decimal.js';
import { LongFraction, parseJson } from './json.js';
import { formatMoment } from './time-text.js';
import { MAX_EXACT_DAYS, readEpochMicros, readTemporal, temporalMicros } from './time.js';

test('times read as Date reads them, and print back', () => {
  fc.assert(
    fc.property(
      fc.date({ min: new Date('0001-01-02'), max: new Date('9999-12-30'), noInvalidDate: true }),
      fc.constantFrom('Z', '+05:45', '-11:00'),
      (date, zone) => {
        const text = date.toISOString().replace('Z', zone);
        const time = readTemporal(text)!;
        expect(time.type).toBe('timestamp');
        expect(temporalMicros(time)).toBe(BigInt(Date.parse(text)) * 1000n);
        const isExact = Math.abs(time.days) < MAX_EXACT_DAYS;
        expect(readEpochMicros(text, 'timestamp')).toBe(isExact ? Date.parse(text) * 1000 : undefined);
        expect(readEpochMicros(text, 'datetime')).toBeUndefined();
        expect(Date.parse(formatMoment(temporalMicros(time), 'timestamp'))).toBe(Date.parse(text));
      },
    ),
    { seed: 1, numRuns: 2000 },
  );
});

test.each([
  '1900-02-29',
  '0000-01-01',
  '2025-13-01',
  '2025-1-01',
  '2025-01-01T',
  '2025-01-01T24:00',
  '2025-01-01T10:00:60',
  '2025-01-01T10:00:00.',
  '2025-01-01T10:00:00.1234567',
  '2025-01-01T10:00+1',
  '2025-01-01Z',
])('%s is not a time', (text) => expect(readTemporal(text)).toBeUndefined());

test('decimals print back, and are never rounded', () => {
  fc.assert(
    fc.property(fc.bigInt({ min: 1n - 10n ** 38n, max: 10n ** 38n - 1n }), fc.nat(38), (unscaled, scale) => {
      expect(parseDecimal(formatDecimal(unscaled, scale), 38, scale)).toBe(unscaled);
    }),
    { seed: 1 },
  );
  expect(['1.005', '1000', '1e-3', '', '-'].map((text) => parseDecimal(text, 5, 2))).toEqual([
    undefined,
    undefined,
    undefined,
    undefined,
    undefined,
  ]);
  expect(['1.500', '1.5e2', '-0.05'].map((text) => parseDecimal(text, 5, 2))).toEqual([150n, 15000n, -5n]);
});

test('JSON keeps whole numbers exact, and leaves strings alone', () => {
  expect(
    parseJson(
      '{"a\\"9007199254740993":"9007199254740993\\\\","b":[9007199254740993,-9007199254740991,0.30000000000000004]}',
    ),
  ).toEqual({
    'a"9007199254740993': '9007199254740993\\',
    b: [9007199254740993n, -9007199254740991, 0.30000000000000004],
  });
});

test.each([
  ['0.10000000000000001', true],
  ['0.1000000000000000055511', true],
  ['0.1000000000000000099', false],
  ['1e400', false],
  ['1e-400', false],
])('a double holds %s: %s', (text, fits) => expect(new LongFraction(text).fitsDouble).toBe(fits));
