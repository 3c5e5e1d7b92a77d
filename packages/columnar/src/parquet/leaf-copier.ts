// Copies the values of one leaf, row by row, from a chunk's pages into a new page in the plain encoding.
import { packBits } from '@millrace/core';
import {
  allocateStreamBuffers,
  checkSnappyLength,
  FileStream,
  RunDecoder,
  SnappyStream,
  STREAM_BYTES,
  type ByteStream,
  type StreamBuffers,
} from './byte-streams.js';
import type { ColumnChunk } from './footer.js';
import { CHUNK_METADATA, CODEC, DATA_PAGE_HEADER, ENCODING, PAGE_HEADER, PAGE_TYPE, PHYSICAL_TYPE } from './format.js';
import { WindowStream } from './seekable-page.js';
import { StoredDictionary, type WantedValues } from './stored-dictionary.js';
import { LENGTH_BYTES, readPageHeader, type StoredPage } from './stored-page.js';
import { encodeStruct, readInteger, readStruct } from './thrift.js';
import { MAX_VARINT_BYTES, writeVarint } from './varint.js';

/** What an entry takes in the lists of the new page, beside its value. */
const ENTRY_BYTES = 32;

export interface LeafLayout {
  readonly maxRepetition: number;
  readonly maxDefinition: number;
  /** The bytes in a value, or 0 where each has its own length. A boolean counts as one. */
  readonly width: number;
}

/** Encodes levels as repeated runs, behind their length. A leaf whose highest level is 0 stores none. */
function encodeLevels(levels: readonly number[], maxLevel: number): Buffer {
  if (maxLevel === 0) return Buffer.alloc(0);
  const out = Buffer.allocUnsafe(LENGTH_BYTES + 2 * levels.length + MAX_VARINT_BYTES);
  let offset = LENGTH_BYTES;
  for (let start = 0, end = 0; start < levels.length; start = end) {
    while (levels[end] === levels[start]) end++;
    offset = writeVarint(out, offset, 2 * (end - start));
    out[offset++] = levels[start]!;
  }
  out.writeUInt32LE(offset - LENGTH_BYTES);
  return out.subarray(0, offset);
}

/** The data page that is being read. */
interface OpenPage {
  readonly values: ByteStream;
  readonly repetitions: RunDecoder;
  readonly definitions: RunDecoder;
  /** Only a page that refers to the dictionary has these. */
  readonly indexes: RunDecoder | undefined;
  readonly unpackedBytes: number;
  /** How many booleans have been read, and the byte that holds the latest. */
  bitCount: number;
  bits: number;
}

/** An **entry** is a value, a null or an empty list, with its two levels. A repetition level of 0 starts a row. */
export class LeafCopier {
  private position: number;
  private chunkEntriesLeft: number;
  private pageEntriesLeft = 0;
  private page: OpenPage | undefined;
  private dictionary: StoredDictionary | undefined;
  /** The repetition level of the next entry, once it has been read. */
  private nextRepetition: number | undefined;
  // The new page.
  private repetitions: number[] = [];
  private definitions: number[] = [];
  private values: Buffer = Buffer.alloc(0);
  private valueBytes = 0;
  /** The dictionary's values have room in `values`, and are fetched together when the page is taken. */
  private wanted: WantedValues = { indexes: [], starts: [] };

  constructor(
    private readonly descriptor: number,
    private readonly chunk: ColumnChunk,
    private readonly layout: LeafLayout,
    /** All leaves share these, since one dictionary or window is read at a time. */
    private readonly sharedBuffers: StreamBuffers,
    /** The most that it may hold of its page. */
    private readonly maxStreamBytes: number,
  ) {
    this.position = chunk.start;
    this.chunkEntriesLeft = readInteger(chunk.metadata[CHUNK_METADATA.valueCount]);
  }

  get hasEnded(): boolean {
    return this.peekRepetition() === undefined;
  }

  /** Copies one row, and gives about the memory that this took. */
  copyRow(): number {
    const bytesBefore = this.valueBytes + ENTRY_BYTES * this.definitions.length;
    let repetition = this.peekRepetition();
    if (repetition !== 0) throw new RangeError('a column has fewer rows than its row group');
    do {
      const page = this.page!;
      const definition = page.definitions.next();
      this.nextRepetition = undefined;
      this.repetitions.push(repetition);
      this.definitions.push(definition);
      if (definition === this.layout.maxDefinition) this.copyValue(page);
      repetition = this.peekRepetition();
    } while (repetition);
    return this.valueBytes + ENTRY_BYTES * this.definitions.length - bytesBefore;
  }

  /** Gives the rows copied so far as one page without compression. */
  takePage(): { pieces: Buffer[]; entryCount: number } {
    const { repetitions, definitions, layout } = this;
    const values = this.values.subarray(0, this.valueBytes);
    this.dictionary?.fetch(this.wanted, values);
    this.wanted = { indexes: [], starts: [] };
    const body = [
      encodeLevels(repetitions, layout.maxRepetition),
      encodeLevels(definitions, layout.maxDefinition),
      this.chunk.physicalType === PHYSICAL_TYPE.boolean ? Buffer.from(packBits(values)) : values,
    ];
    const length = body.reduce((sum, piece) => sum + piece.length, 0);
    const { bytes: header } = encodeStruct({
      [PAGE_HEADER.type]: PAGE_TYPE.data,
      [PAGE_HEADER.uncompressedBytes]: length,
      [PAGE_HEADER.compressedBytes]: length,
      [PAGE_HEADER.dataPage]: {
        [DATA_PAGE_HEADER.valueCount]: definitions.length,
        [DATA_PAGE_HEADER.encoding]: ENCODING.plain,
        [DATA_PAGE_HEADER.definitionEncoding]: ENCODING.rle,
        [DATA_PAGE_HEADER.repetitionEncoding]: ENCODING.rle,
      },
    });
    // The memory is needed while the piece is read.
    this.values = Buffer.alloc(0);
    this.repetitions = [];
    this.definitions = [];
    this.valueBytes = 0;
    return { pieces: [header, ...body], entryCount: definitions.length };
  }

  private peekRepetition(): number | undefined {
    if (this.nextRepetition !== undefined || this.chunkEntriesLeft <= 0) return this.nextRepetition;
    while (this.pageEntriesLeft <= 0) this.openNextPage();
    this.pageEntriesLeft--;
    this.chunkEntriesLeft--;
    this.nextRepetition = this.page!.repetitions.next();
    return this.nextRepetition;
  }

  private copyValue(page: OpenPage): void {
    const { width } = this.layout;
    if (page.indexes) {
      if (!this.dictionary) throw new RangeError('a page refers to a dictionary that is not there');
      const index = page.indexes.next();
      this.wanted.indexes.push(index);
      this.wanted.starts.push(this.reserve(this.dictionary.measureValue(index)));
    } else if (this.chunk.physicalType === PHYSICAL_TYPE.boolean) {
      if (page.bitCount % 8 === 0) page.bits = page.values.readByte();
      const start = this.reserve(1);
      this.values[start] = (page.bits >> (page.bitCount++ % 8)) & 1;
    } else {
      const length = width || this.readLength(page.values, page.unpackedBytes);
      const prefixBytes = width ? 0 : LENGTH_BYTES;
      const start = this.reserve(prefixBytes + length);
      if (!width) this.values.writeUInt32LE(length, start);
      page.values.readInto(this.values, start + prefixBytes, length);
    }
  }

  private readLength(stream: ByteStream, most: number): number {
    const length = stream.readNumber(LENGTH_BYTES);
    if (length > most) throw new RangeError('a value is longer than its page');
    return length;
  }

  /** Adds room for this many bytes of values, and gives where it starts. */
  private reserve(length: number): number {
    const start = this.valueBytes;
    this.valueBytes += length;
    if (this.valueBytes > this.values.length) {
      const larger = Buffer.allocUnsafe(Math.ceil(this.valueBytes * 1.5));
      this.values.copy(larger, 0, 0, start);
      this.values = larger;
    }
    return start;
  }

  private openNextPage(): void {
    const { descriptor, chunk } = this;
    const stored = readPageHeader(descriptor, this.position, chunk);
    this.position = stored.end;
    const isPacked = readInteger(chunk.metadata[CHUNK_METADATA.codec]) === CODEC.snappy;
    const page = { ...stored, descriptor, isPacked };
    if (stored.type === PAGE_TYPE.dictionary) {
      if (this.dictionary) throw new RangeError('a column has two dictionaries');
      this.dictionary = new StoredDictionary(page, this.layout.width, this.sharedBuffers);
      return;
    }
    if (this.maxStreamBytes < STREAM_BYTES)
      return this.openDataPage(stored, new WindowStream(page, this.maxStreamBytes, this.sharedBuffers));
    const buffers = allocateStreamBuffers(Math.max(stored.unpackedBytes, stored.end - stored.start));
    const bytes = new FileStream(descriptor, stored, buffers.packed);
    if (isPacked) checkSnappyLength(bytes, stored.unpackedBytes);
    this.openDataPage(stored, isPacked ? new SnappyStream(bytes, stored.unpackedBytes, buffers.unpacked) : bytes);
  }

  private openDataPage({ fields, unpackedBytes }: StoredPage, values: ByteStream): void {
    const header = readStruct(fields[PAGE_HEADER.dataPage]);
    let bytesLeft = unpackedBytes;
    const openLevels = (maxLevel: number, encodingField: number): RunDecoder => {
      if (maxLevel === 0) return new RunDecoder(Buffer.alloc(0), 0);
      if (readInteger(header[encodingField]) !== ENCODING.rle) throw new RangeError('its levels have an old encoding');
      const levels = values.readBytes(this.readLength(values, bytesLeft));
      bytesLeft -= LENGTH_BYTES + levels.length;
      return new RunDecoder(levels, 32 - Math.clz32(maxLevel));
    };
    const repetitions = openLevels(this.layout.maxRepetition, DATA_PAGE_HEADER.repetitionEncoding);
    const definitions = openLevels(this.layout.maxDefinition, DATA_PAGE_HEADER.definitionEncoding);
    const encoding = readInteger(header[DATA_PAGE_HEADER.encoding]);
    let indexes: RunDecoder | undefined;
    if (encoding === ENCODING.plainDictionary || encoding === ENCODING.rleDictionary) {
      // The indexes follow a byte with their width. A page of nulls may lack even that.
      const rest = values.readBytes(bytesLeft);
      indexes = new RunDecoder(rest.subarray(1), rest[0] ?? 0);
    } else if (encoding !== ENCODING.plain) {
      throw new RangeError('a page has an encoding that its footer does not list');
    }
    this.page = { values, repetitions, definitions, indexes, unpackedBytes, bitCount: 0, bits: 0 };
    this.pageEntriesLeft = readInteger(header[DATA_PAGE_HEADER.valueCount]);
  }
}
