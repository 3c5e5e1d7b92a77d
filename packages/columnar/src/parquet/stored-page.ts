import { readSync } from 'node:fs';
import type { ColumnChunk } from './footer.js';
import { PAGE_HEADER } from './format.js';
import { decodeLeadingStruct, readInteger, type ThriftFields } from './thrift.js';

/** A header is short, unless it has the statistics of long values. */
const FIRST_HEADER_BYTES = 1024;
/** The length that precedes a value of variable width, and a page's levels. */
export const LENGTH_BYTES = 4;

export interface StoredPage {
  readonly type: number;
  readonly fields: ThriftFields;
  readonly unpackedBytes: number;
  /** Where its body lies. */
  readonly start: number;
  readonly end: number;
}

export function readPageHeader(descriptor: number, position: number, { end: chunkEnd }: ColumnChunk): StoredPage {
  for (let length = FIRST_HEADER_BYTES; ; length *= 16) {
    const bytes = Buffer.alloc(Math.max(0, Math.min(length, chunkEnd - position)));
    readSync(descriptor, bytes, 0, bytes.length, position);
    try {
      const { fields, length: headerBytes } = decodeLeadingStruct(bytes);
      const start = position + headerBytes;
      const end = start + readInteger(fields[PAGE_HEADER.compressedBytes]);
      if (end < start) throw new RangeError('a page has a negative length');
      const unpackedBytes = readInteger(fields[PAGE_HEADER.uncompressedBytes]);
      return { type: readInteger(fields[PAGE_HEADER.type]), fields, unpackedBytes, start, end };
    } catch (error) {
      if (bytes.length < length) throw error;
    }
  }
}
