import fc from 'fast-check';
import { expect, test } from 'vitest';
import { splitTidyRecords } from './long-rows.js';
import { isBlank, RecordReader } from './records.js';

test('long rows are split as the parser splits them, or left to it', () => {
  const pieces = fc.constantFrom('a', 'é', ' ', ',', ';', '"', '""', '"x,y"', '"x""y"', '"x\r\ny"', '\n', '\r\n', '\r');
  const dialects = fc.record({
    delimiter: fc.constantFrom(',', ';', ',;'),
    quote: fc.constantFrom('"', '"', ''),
    isSpaced: fc.constant(false),
  });
  const filled = (records) => records.filter((record) => !isBlank(record, 1));
  let quotedCount = 0;
  fc.assert(
    fc.property(fc.array(pieces, { minLength: 1, maxLength: 10 }), dialects, (parts, dialect) => {
      const text = parts.join('');
      const split = splitTidyRecords({ text, firstLine: 3 }, dialect);
      if (!split) return;
      if (dialect.quote && text.includes('"')) quotedCount++;
      const reader = new RecordReader(dialect, 3, 2);
      expect(filled(split)).toEqual(filled([...reader.read(text), ...reader.end().records]));
    }),
    { seed: 20, numRuns: 3000 },
  );
  expect(quotedCount).toBeGreaterThan(100);
});
