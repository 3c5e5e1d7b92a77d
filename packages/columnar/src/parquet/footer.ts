// Reads the footer of a Parquet file, which may be remote, by byte ranges.
import {
  CHUNK,
  CHUNK_METADATA,
  FOOTER,
  MAGIC,
  ROW_GROUP,
  SCHEMA_ELEMENT,
  STATISTICS,
  TRAILER_BYTES,
} from './format.js';
import {
  decodeStruct,
  readBinary,
  readInteger,
  readList,
  readStruct,
  type EncodedValue,
  type ThriftFields,
} from './thrift.js';

const PAGE_OFFSET_FIELDS = [
  CHUNK_METADATA.dataPageOffset,
  CHUNK_METADATA.indexPageOffset,
  CHUNK_METADATA.dictionaryPageOffset,
];

/** The bytes of a file from `start` up to but not including `end`. */
export interface FileRange {
  readonly start: number;
  readonly end: number;
}

export type OpenRange = (range: FileRange) => AsyncIterable<Buffer> | Iterable<Buffer>;

export interface RandomAccessFile {
  readonly size: number;
  readonly open: OpenRange;
}

export interface FooterOptions {
  /** How much of the file's end the first request fetches. A longer footer takes a second request. */
  readonly tailBytes: number;
  /** Makes the error for a file that is damaged or is not Parquet. */
  readonly unreadable: (reason: string, cause?: unknown) => Error;
  /** May throw to refuse a footer of this length, before it is fetched. */
  readonly checkLength?: (bytes: number) => void;
}

/** A column at the top level of a file's schema. */
export interface FileColumn {
  readonly name: string;
  readonly fieldId: number | undefined;
  /** The column's own schema element. */
  readonly element: EncodedValue;
  /** The schema elements below it, depth first. */
  readonly descendants: readonly EncodedValue[];
  /** The indexes of its chunks in every row group. */
  readonly leaves: readonly number[];
}

export interface RowGroup {
  readonly rowCount: number;
  readonly encoded: EncodedValue;
}

/** The values of one leaf in one row group. Its range is empty if it has no pages. */
export interface ColumnChunk extends FileRange {
  readonly physicalType: number;
  readonly uncompressedBytes: number;
  /** The offsets of the pages that it has, by the field of `metadata` that holds each. */
  readonly pageOffsets: ReadonlyMap<number, number>;
  readonly metadata: ThriftFields;
}

/** A writer may leave any of these out. The bounds are in Parquet's plain encoding. */
export interface ChunkStatistics {
  readonly nullCount: number | undefined;
  readonly nanCount: number | undefined;
  readonly min: Buffer | undefined;
  readonly max: Buffer | undefined;
}

/** The end of a file, as it was fetched to find the footer. */
interface FileTail {
  readonly start: number;
  readonly bytes: Buffer;
}

function readCount(value: EncodedValue | undefined): number {
  const count = readInteger(value);
  if (count < 0) throw new RangeError('a count is negative');
  return count;
}

/** A schema is a tree that is listed depth first, and each element says how many children it has. */
function readColumns(schema: EncodedValue | undefined): FileColumn[] {
  const elements = readList(schema);
  const nextElement = (): EncodedValue => {
    const next = elements.next();
    if (next.done) throw new RangeError('the schema is cut short');
    return next.value;
  };
  let leafCount = 0;
  /** Returns the number of an element's children. If it is a leaf, it adds its index to `leaves`. */
  const visit = (fields: ThriftFields, leaves: number[]): number => {
    if (!fields[SCHEMA_ELEMENT.name]) throw new RangeError('a column has no name');
    const childCount = fields[SCHEMA_ELEMENT.childCount] ? readCount(fields[SCHEMA_ELEMENT.childCount]) : 0;
    if (childCount === 0 && fields[SCHEMA_ELEMENT.physicalType]) leaves.push(leafCount++);
    return childCount;
  };

  // The first element is the root, which is no column.
  nextElement();
  const columns: FileColumn[] = [];
  for (const element of elements) {
    const fields = readStruct(element);
    const descendants: EncodedValue[] = [];
    const leaves: number[] = [];
    for (let unvisited = visit(fields, leaves); unvisited > 0; unvisited--) {
      const descendant = nextElement();
      descendants.push(descendant);
      unvisited += visit(readStruct(descendant), leaves);
    }
    const name = readBinary(fields[SCHEMA_ELEMENT.name]).toString();
    const fieldId = fields[SCHEMA_ELEMENT.fieldId];
    columns.push({ name, fieldId: fieldId && readInteger(fieldId), element, descendants, leaves });
  }
  return columns;
}

function readRowGroup(encoded: EncodedValue): RowGroup {
  return { rowCount: readCount(readStruct(encoded)[ROW_GROUP.rowCount]), encoded };
}

function readChunk(encoded: EncodedValue | undefined, footerStart: number): ColumnChunk {
  const metadata = readStruct(readStruct(encoded)[CHUNK.metadata]);
  const pageOffsets = new Map<number, number>();
  for (const id of PAGE_OFFSET_FIELDS) {
    const offset = metadata[id] && readInteger(metadata[id]);
    // Some writers put 0 for a page that is not there.
    if (offset !== undefined && offset >= MAGIC.length) pageOffsets.set(id, offset);
  }
  const hasPages = pageOffsets.size > 0;
  const start = hasPages ? Math.min(...pageOffsets.values()) : MAGIC.length;
  const end = hasPages ? start + readCount(metadata[CHUNK_METADATA.compressedBytes]) : start;
  if (end > footerStart) throw new RangeError('a column lies outside the file');
  return {
    start,
    end,
    physicalType: readInteger(metadata[CHUNK_METADATA.physicalType]),
    uncompressedBytes: readInteger(metadata[CHUNK_METADATA.uncompressedBytes]),
    pageOffsets,
    metadata,
  };
}

/** A file's footer. Its chunks, which are most of it, are decoded only when they are asked for. */
export class ParquetFooter {
  readonly fields: ThriftFields;
  readonly columns: readonly FileColumn[];
  readonly rowGroups: readonly RowGroup[];
  private readonly allLeaves: readonly number[];

  constructor(
    /** Where the footer lies in its file. The pages end where it starts. */
    readonly range: FileRange,
    private readonly tail: FileTail,
    private readonly unreadable: FooterOptions['unreadable'],
  ) {
    this.fields = this.decode(() => decodeStruct(this.sliceTail(range)));
    this.columns = this.decode(() => readColumns(this.fields[FOOTER.schema]));
    this.rowGroups = this.decode(() => Array.from(readList(this.fields[FOOTER.rowGroups]), readRowGroup));
    this.allLeaves = this.columns.flatMap(({ leaves }) => leaves);
  }

  /** The chunks of these leaves, in the same order. */
  readChunks(group: RowGroup, leaves: readonly number[] = this.allLeaves): ColumnChunk[] {
    return this.decode(() => {
      const encoded: EncodedValue[] = [];
      for (const chunk of readList(readStruct(group.encoded)[ROW_GROUP.chunks])) {
        encoded.push(chunk);
        if (encoded.length > this.allLeaves.length) break;
      }
      if (encoded.length !== this.allLeaves.length) throw new RangeError('a row group does not match the schema');
      return leaves.map((leaf) => readChunk(encoded[leaf], this.range.start));
    });
  }

  readStatistics({ metadata }: ColumnChunk): ChunkStatistics {
    return this.decode(() => {
      const encoded = metadata[CHUNK_METADATA.statistics];
      const fields = encoded ? readStruct(encoded) : {};
      const optional = <Result>(id: number, read: (value: EncodedValue) => Result): Result | undefined =>
        fields[id] && read(fields[id]);
      return {
        nullCount: optional(STATISTICS.nullCount, readInteger),
        nanCount: optional(STATISTICS.nanCount, readInteger),
        min: optional(STATISTICS.min, readBinary),
        max: optional(STATISTICS.max, readBinary),
      };
    });
  }

  /** The bytes of a range, if they were fetched with the footer. That spares a small file any further request. */
  findFetched(range: FileRange): Buffer | undefined {
    return range.start >= this.tail.start ? this.sliceTail(range) : undefined;
  }

  private sliceTail({ start, end }: FileRange): Buffer {
    return this.tail.bytes.subarray(start - this.tail.start, end - this.tail.start);
  }

  private decode<Result>(read: () => Result): Result {
    try {
      return read();
    } catch (error) {
      throw error instanceof RangeError ? this.unreadable(`its footer is damaged: ${error.message}`, error) : error;
    }
  }
}

async function readRange(file: RandomAccessFile, range: FileRange): Promise<Buffer[]> {
  const pieces: Buffer[] = [];
  for await (const piece of file.open(range)) pieces.push(piece);
  return pieces;
}

export async function readFooter(file: RandomAccessFile, options: FooterOptions): Promise<ParquetFooter> {
  const { tailBytes, unreadable, checkLength } = options;
  const tailStart = Math.max(0, file.size - tailBytes);
  const tail = Buffer.concat(await readRange(file, { start: tailStart, end: file.size }));
  if (tail.length < TRAILER_BYTES || !tail.subarray(-MAGIC.length).equals(MAGIC))
    throw unreadable('it does not end as a Parquet file does, or is encrypted');

  const length = tail.readUInt32LE(tail.length - TRAILER_BYTES);
  const end = file.size - TRAILER_BYTES;
  const start = end - length;
  if (start < MAGIC.length) throw unreadable('its footer is longer than the file');
  checkLength?.(length);
  if (start >= tailStart) return new ParquetFooter({ start, end }, { start: tailStart, bytes: tail }, unreadable);

  const missing = await readRange(file, { start, end: tailStart });
  return new ParquetFooter({ start, end }, { start, bytes: Buffer.concat([...missing, tail]) }, unreadable);
}
