// A dictionary may hold nearly all of a file's bytes. So it stays in the file, and only its values' places are kept.
import type { ByteStream, StreamBuffers } from './byte-streams.js';
import { DICTIONARY_PAGE_HEADER, PAGE_HEADER, PAGE_TYPE } from './format.js';
import { SeekablePage, type PageInFile } from './seekable-page.js';
import { LENGTH_BYTES, type StoredPage } from './stored-page.js';
import { readInteger, readStruct } from './thrift.js';

/** To read through this much of a page without compression is as quick as to start anew. */
const MAX_SKIPPED_BYTES = 16 << 10;

/** Values of a dictionary, each with the place in a buffer where it is wanted. */
export interface WantedValues {
  readonly indexes: number[];
  readonly starts: number[];
}

function countValues({ fields }: StoredPage): number {
  return readInteger(readStruct(fields[PAGE_HEADER.dictionaryPage])[DICTIONARY_PAGE_HEADER.valueCount]);
}

/** The memory that a page takes as a `StoredDictionary`. Any other page takes none. */
export const measureDictionaryIndex = (page: StoredPage): number =>
  page.type === PAGE_TYPE.dictionary ? countValues(page) * Uint32Array.BYTES_PER_ELEMENT : 0;

/** Its values are as the plain encoding has them, with their lengths. It throws a RangeError for damaged bytes. */
export class StoredDictionary {
  /** Where each value starts in the unpacked page, and where the last ends. */
  private readonly offsets: Uint32Array;
  private readonly page: SeekablePage;

  /** It reads the page through once. A `width` of 0 means that each value has its own length. */
  constructor(page: PageInFile, width: number, buffers: StreamBuffers) {
    const { unpackedBytes } = page;
    const count = countValues(page);
    if (count * (width || LENGTH_BYTES) > unpackedBytes) throw new RangeError('a dictionary is longer than its page');
    this.page = new SeekablePage(page, buffers);
    const stream = this.page.openFirst();
    this.offsets = new Uint32Array(count + 1);
    for (let index = 0, end = 0; index < count; index++) {
      const length = width || stream.readNumber(LENGTH_BYTES);
      end += width || LENGTH_BYTES + length;
      if (end > unpackedBytes) throw new RangeError('a value is longer than its page');
      stream.skip(length);
      this.offsets[index + 1] = end;
    }
  }

  measureValue(index: number): number {
    const end = this.offsets[index + 1];
    if (end === undefined) throw new RangeError('a value is not in its dictionary');
    return end - this.offsets[index]!;
  }

  /** Copies the values into `target`. It takes them in the page's order, so that no part is unpacked twice. */
  fetch({ indexes, starts }: WantedValues, target: Buffer): void {
    const firstStarts = new Map<number, number>();
    for (const [at, index] of indexes.entries()) if (!firstStarts.has(index)) firstStarts.set(index, starts[at]!);

    let stream: ByteStream | undefined;
    let streamOffset = 0;
    for (const index of Uint32Array.from(firstStarts.keys()).sort()) {
      const offset = this.offsets[index]!;
      const point = this.page.findRestartPoint(offset);
      if (!stream || point.unpackedOffset > streamOffset + MAX_SKIPPED_BYTES) {
        stream = this.page.openAt(point);
        streamOffset = point.unpackedOffset;
      }
      stream.skip(offset - streamOffset);
      stream.readInto(target, firstStarts.get(index)!, this.measureValue(index));
      streamOffset = this.offsets[index + 1]!;
    }

    for (const [at, index] of indexes.entries()) {
      const first = firstStarts.get(index)!;
      if (starts[at] !== first) target.copyWithin(starts[at]!, first, first + this.measureValue(index));
    }
  }
}
