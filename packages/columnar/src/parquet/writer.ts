// Writes flat tables as Parquet, straight from column buffers. Each column of a row group is one page.
import type { ColumnType, DataType } from '@millrace/core';
import { writeFile } from 'node:fs/promises';
import { compress, compressSync } from 'snappy';
import type { ColumnBuffer } from '../column-buffer.js';
import { encodePage } from './encode.js';
import {
  CHUNK,
  CHUNK_METADATA,
  CODEC,
  DATA_PAGE_HEADER,
  encodeFooter,
  ENCODING,
  FOOTER,
  MAGIC,
  PAGE_HEADER,
  PAGE_TYPE,
  PHYSICAL_TYPE,
  ROW_GROUP,
  SCHEMA_ELEMENT,
} from './format.js';
import { encodeStruct, type EncodedValue, type ThriftStruct } from './thrift.js';

/** The repetition of a column that may be null. */
const OPTIONAL = 1;

const DECIMAL_BYTES = 16;
/** Pieces that average less than this are joined to save system calls. Larger ones are not, to save a copy. */
const SMALL_PIECE_BYTES = 256 << 10;
/** Each page that is compressed on another thread holds a table of this size, which smaller pages would multiply. */
const MIN_BACKGROUND_BYTES = 32 << 10;

const PHYSICAL_TYPES: Readonly<Record<DataType, number>> = {
  bool: PHYSICAL_TYPE.boolean,
  date: PHYSICAL_TYPE.int32,
  bigint: PHYSICAL_TYPE.int64,
  timestamp: PHYSICAL_TYPE.int64,
  datetime: PHYSICAL_TYPE.int64,
  time: PHYSICAL_TYPE.int64,
  double: PHYSICAL_TYPE.double,
  text: PHYSICAL_TYPE.byteArray,
  json: PHYSICAL_TYPE.byteArray,
  binary: PHYSICAL_TYPE.byteArray,
  decimal: PHYSICAL_TYPE.fixedLength,
};

/** A logical type is a Thrift union: a struct with one of these fields, which holds the type's parameters. */
const LOGICAL = { string: 1, decimal: 5, date: 6, time: 7, timestamp: 8, json: 12 } as const;
const MICROSECONDS = { 2: {} };
const timeParameters = ({ isUtc }: { isUtc: boolean }): ThriftStruct => ({ 1: isUtc, 2: MICROSECONDS });

const LOGICAL_TYPES: Readonly<Partial<Record<DataType, ThriftStruct>>> = {
  text: { [LOGICAL.string]: {} },
  date: { [LOGICAL.date]: {} },
  time: { [LOGICAL.time]: timeParameters({ isUtc: false }) },
  timestamp: { [LOGICAL.timestamp]: timeParameters({ isUtc: true }) },
  datetime: { [LOGICAL.timestamp]: timeParameters({ isUtc: false }) },
  json: { [LOGICAL.json]: {} },
};

/** Converted types are the older form of logical types. DuckDB still goes by them for these four. */
const CONVERTED_TYPES: Readonly<Partial<Record<DataType, number>>> = { text: 0, decimal: 5, date: 6, json: 19 };

export interface ParquetColumn extends ColumnType {
  readonly name: string;
}

interface CompressedPage {
  readonly column: ParquetColumn;
  readonly encoding: number;
  readonly header: Buffer;
  readonly body: Buffer;
  /** The size of the header and the body before compression. */
  readonly uncompressedBytes: number;
}

function describeColumn({ name, type, precision, scale }: ParquetColumn): ThriftStruct {
  const element = {
    [SCHEMA_ELEMENT.physicalType]: PHYSICAL_TYPES[type],
    [SCHEMA_ELEMENT.repetition]: OPTIONAL,
    [SCHEMA_ELEMENT.name]: name,
    [SCHEMA_ELEMENT.convertedType]: CONVERTED_TYPES[type],
    [SCHEMA_ELEMENT.logicalType]: LOGICAL_TYPES[type],
  };
  if (type !== 'decimal') return element;
  return {
    ...element,
    [SCHEMA_ELEMENT.length]: DECIMAL_BYTES,
    [SCHEMA_ELEMENT.scale]: scale,
    [SCHEMA_ELEMENT.precision]: precision,
    [SCHEMA_ELEMENT.logicalType]: { [LOGICAL.decimal]: { 1: scale, 2: precision } },
  };
}

async function compressPage(column: ParquetColumn, buffer: ColumnBuffer, rows: number): Promise<CompressedPage> {
  const encoding = buffer.isVariable ? ENCODING.deltaLengthByteArray : ENCODING.plain;
  const uncompressed = encodePage(buffer, rows);
  const { length } = uncompressed;
  const body = length < MIN_BACKGROUND_BYTES ? compressSync(uncompressed) : await compress(uncompressed);
  const { bytes: header } = encodeStruct({
    [PAGE_HEADER.type]: PAGE_TYPE.data,
    [PAGE_HEADER.uncompressedBytes]: length,
    [PAGE_HEADER.compressedBytes]: body.length,
    [PAGE_HEADER.dataPage]: {
      [DATA_PAGE_HEADER.valueCount]: rows,
      [DATA_PAGE_HEADER.encoding]: encoding,
      [DATA_PAGE_HEADER.definitionEncoding]: ENCODING.rle,
      [DATA_PAGE_HEADER.repetitionEncoding]: ENCODING.rle,
    },
  });
  return { column, encoding, header, body, uncompressedBytes: header.length + length };
}

function describeChunk(page: CompressedPage, rows: number, offset: number): ThriftStruct {
  return {
    [CHUNK.offset]: 0n,
    [CHUNK.metadata]: {
      [CHUNK_METADATA.physicalType]: PHYSICAL_TYPES[page.column.type],
      [CHUNK_METADATA.encodings]: [page.encoding, ENCODING.rle],
      [CHUNK_METADATA.path]: [page.column.name],
      [CHUNK_METADATA.codec]: CODEC.snappy,
      [CHUNK_METADATA.valueCount]: BigInt(rows),
      [CHUNK_METADATA.uncompressedBytes]: BigInt(page.uncompressedBytes),
      [CHUNK_METADATA.compressedBytes]: BigInt(page.header.length + page.body.length),
      [CHUNK_METADATA.dataPageOffset]: BigInt(offset),
    },
  };
}

/** A Snappy-compressed Parquet file. It holds no handle between writes, so a load may have a thousand of them open. */
export class ParquetWriter {
  /** The size of the file so far. */
  bytes = 0;
  rows = 0;
  /** Row groups are kept encoded. As objects, those of a large file of wide rows would take a great deal of memory. */
  private readonly rowGroups: EncodedValue[] = [];

  constructor(
    readonly path: string,
    readonly columns: readonly ParquetColumn[],
  ) {}

  get rowGroupCount(): number {
    return this.rowGroups.length;
  }

  /**
   * Takes one buffer for each column. It copies them before it returns, and compresses them on other threads. Wait for
   * one call to settle before the next.
   */
  async writeRowGroup(buffers: readonly ColumnBuffer[], rows: number): Promise<void> {
    this.rows += rows;
    const pages = await Promise.all(buffers.map((buffer, index) => compressPage(this.columns[index]!, buffer, rows)));
    const isFirst = this.bytes === 0;
    const pieces: Buffer[] = isFirst ? [MAGIC] : [];
    const chunks: ThriftStruct[] = [];
    let offset = isFirst ? MAGIC.length : this.bytes;
    let uncompressedBytes = 0;
    for (const page of pages) {
      chunks.push(describeChunk(page, rows, offset));
      pieces.push(page.header, page.body);
      offset += page.header.length + page.body.length;
      uncompressedBytes += page.uncompressedBytes;
    }
    const rowGroup = encodeStruct({
      [ROW_GROUP.chunks]: chunks,
      [ROW_GROUP.uncompressedBytes]: BigInt(uncompressedBytes),
      [ROW_GROUP.rowCount]: BigInt(rows),
    });
    this.rowGroups.push(rowGroup);
    await this.append(pieces);
  }

  /** Writes the footer. The file must have at least one row group. */
  async close(): Promise<void> {
    const root = { [SCHEMA_ELEMENT.name]: 'schema', [SCHEMA_ELEMENT.childCount]: this.columns.length };
    const ending = encodeFooter({
      [FOOTER.version]: 1,
      [FOOTER.schema]: [root, ...this.columns.map(describeColumn)],
      [FOOTER.rowCount]: BigInt(this.rows),
      [FOOTER.rowGroups]: this.rowGroups,
      [FOOTER.createdBy]: 'millrace',
    });
    await this.append(ending);
  }

  private async append(pieces: readonly Buffer[]): Promise<void> {
    const size = pieces.reduce((sum, { length }) => sum + length, 0);
    const areSmall = size / pieces.length < SMALL_PIECE_BYTES;
    await writeFile(this.path, areSmall ? Buffer.concat(pieces) : pieces, { flag: 'a' });
    this.bytes += size;
  }
}
