import { PipelineError } from '@millrace/core';
import { buffer } from 'node:stream/consumers';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { CompressionError } from './compression-error.js';
import { decompress } from './text-content.js';

const TEXT = Array.from({ length: 12 }, (_, id) => `{"id":${id},"name":"row ${id * id}"}\n`).join('');
/** `TEXT` as the `zstd` command packs it, with its size and a checksum. */
const ZSTD = Buffer.from(
  'KLUv/WQsAF0DAIQDeyJpZCI6MCwibmFtZSI6InJvdyAwIn0KMTEyNDM5NDE2NTI1NjM2NzQ5ODY0OTgxMTEwMjEifQoWAH3rgG8G6o1kQGvgCFAgOAwUDRwBCgSH8SwaHEGGAsFhoBBwDhQMHAHFgcPYYeIB3jMwQA==',
  'base64',
);

async function unpack(compression, ...chunks: Buffer[]) {
  return String(await buffer(decompress('a', Readable.from(chunks), compression, 1024)));
}
const isRefusal = (error) => error instanceof CompressionError || error instanceof PipelineError;

describe.each([
  ['zstd', ZSTD],
  ['gzip', gzipSync(TEXT)],
])('%s', (compression, packed) => {
  const twice = Buffer.concat([packed, packed]);

  test('unpacks joined files, however the bytes arrive', async () => {
    expect(await unpack(compression, ...[...twice].map((byte) => Buffer.of(byte)))).toBe(TEXT + TEXT);
  });

  test('is refused wherever it is cut short', async () => {
    for (let length = 1; length < twice.length; length++) {
      if (length === packed.length) continue;
      await expect(unpack(compression, twice.subarray(0, length)), `${length}`).rejects.toSatisfy(isRefusal);
    }
  });

  test('gives no other text, whichever byte is damaged', async () => {
    for (let at = 0; at < twice.length; at++) {
      const damaged = Buffer.from(twice);
      damaged[at] ^= 1 << (at % 8);
      const text = await unpack(compression, damaged).catch((error) => (isRefusal(error) ? TEXT + TEXT : error));
      expect(text, `${at}`).toBe(TEXT + TEXT);
    }
  });
});

test("zstd's skippable frames are skipped, and a window too large for memory is refused", async () => {
  expect(await unpack('zstd', Buffer.from('502a4d1802000000abcd', 'hex'), ZSTD)).toBe(TEXT);
  await expect(unpack('zstd', Buffer.from('28b52ffd00a0', 'hex'))).rejects.toThrow(/a takes 1 GiB/);
});
