import { expect, test } from 'vitest';
import { ColumnBuffer } from './column-buffer.js';

test('short text is stored as Node encodes it, for every character, and half a surrogate pair is refused', () => {
  const buffer = new ColumnBuffer({ type: 'text' });
  const texts = [...Array.from({ length: 0x10000 }, (_, code) => `é${String.fromCharCode(code)}a`), 'é🌍a'];
  const lengths = texts.map((text, row) => buffer.setText(row, text));
  expect(lengths).toEqual(texts.map((text) => (text.isWellFormed() ? Buffer.byteLength(text) : -1)));
  expect(
    Buffer.compare(
      buffer.bytes.subarray(0, buffer.byteLength),
      Buffer.from(texts.filter((text) => text.isWellFormed()).join('')),
    ),
  ).toBe(0);
});
