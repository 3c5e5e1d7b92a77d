// The constants of the Parquet format that we use, from its parquet.thrift.
//
// A file is `MAGIC`, the row groups, the footer, the footer's length in four bytes, and `MAGIC` again. A row group has
// one chunk of pages for each leaf of the schema.
import { encodeStruct, type ThriftStruct } from './thrift.js';

export const MAGIC = Buffer.from('PAR1');
/** The footer's length and `MAGIC`. */
export const TRAILER_BYTES = 8;

/** The pieces that end a file. */
export function encodeFooter(footer: ThriftStruct): Buffer[] {
  const { bytes } = encodeStruct(footer);
  const length = Buffer.alloc(4);
  length.writeUInt32LE(bytes.length);
  return [bytes, length, MAGIC];
}

export const PHYSICAL_TYPE = {
  boolean: 0,
  int32: 1,
  int64: 2,
  int96: 3,
  float: 4,
  double: 5,
  byteArray: 6,
  fixedLength: 7,
} as const;
export const ENCODING = {
  plain: 0,
  plainDictionary: 2,
  rle: 3,
  bitPacked: 4,
  deltaLengthByteArray: 6,
  rleDictionary: 8,
} as const;
export const CODEC = { none: 0, snappy: 1 } as const;
export const PAGE_TYPE = { data: 0, dictionary: 2 } as const;

// The field ids of each struct.

export const FOOTER = { version: 1, schema: 2, rowCount: 3, rowGroups: 4, createdBy: 6 } as const;

export const SCHEMA_ELEMENT = {
  physicalType: 1,
  length: 2,
  repetition: 3,
  name: 4,
  childCount: 5,
  convertedType: 6,
  scale: 7,
  precision: 8,
  fieldId: 9,
  logicalType: 10,
} as const;

export const ROW_GROUP = {
  chunks: 1,
  uncompressedBytes: 2,
  rowCount: 3,
  sortingColumns: 4,
  offset: 5,
  compressedBytes: 6,
} as const;

export const CHUNK = { offset: 2, metadata: 3 } as const;

export const CHUNK_METADATA = {
  physicalType: 1,
  encodings: 2,
  path: 3,
  codec: 4,
  valueCount: 5,
  uncompressedBytes: 6,
  compressedBytes: 7,
  dataPageOffset: 9,
  indexPageOffset: 10,
  dictionaryPageOffset: 11,
  statistics: 12,
  bloomFilterOffset: 14,
  bloomFilterLength: 15,
} as const;

export const STATISTICS = { nullCount: 3, max: 5, min: 6, nanCount: 9 } as const;

export const PAGE_HEADER = {
  type: 1,
  uncompressedBytes: 2,
  compressedBytes: 3,
  dataPage: 5,
  dictionaryPage: 7,
} as const;

export const DICTIONARY_PAGE_HEADER = { valueCount: 1 } as const;

export const DATA_PAGE_HEADER = { valueCount: 1, encoding: 2, definitionEncoding: 3, repetitionEncoding: 4 } as const;
