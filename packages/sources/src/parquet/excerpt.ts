// A Parquet file made of some row groups of another, with the bytes of some columns only. DuckDB reads it like any other.
import type { ByteRange } from '@millrace/storage';
import {
  i64,
  listOfStructs,
  readInteger,
  readList,
  readStruct,
  readText,
  struct,
  type Struct,
  type Value,
} from './thrift.js';

export const MAGIC = Buffer.from('PAR1');

// Field ids, from the format's parquet.thrift.
const FILE = { rowCount: 3, rowGroups: 4 } as const;
const GROUP = { columns: 1, rowCount: 3, offset: 5, size: 6 } as const;
const CHUNK = { offset: 2, metadata: 3, indexes: [4, 5, 6, 7] } as const;
const METADATA = { path: 3, size: 7, dataPage: 9, indexPage: 10, dictionaryPage: 11, bloomFilter: [14, 15] } as const;

/** Early writers left a dictionary page's header out of the chunk's size. */
const OVERRUN_BYTES = 100;
/** Between two chunks, fetching this much costs less than another request. */
const GAP_BYTES = 1024;

export interface RowGroup {
  readonly value: Value;
  readonly rowCount: number;
  /** Where its wanted columns are. */
  readonly ranges: readonly ByteRange[];
  /** No less than it adds to an excerpt. */
  readonly bytes: number;
}

const lengthOf = (ranges: readonly ByteRange[]): number => ranges.reduce((sum, { start, end }) => sum + end - start, 0);

function joined(ranges: readonly ByteRange[]): ByteRange[] {
  const result: ByteRange[] = [];
  for (const range of ranges.toSorted((a, b) => a.start - b.start)) {
    const last = result.at(-1);
    if (last && range.start <= last.end + GAP_BYTES)
      result[result.length - 1] = { start: last.start, end: Math.max(last.end, range.end) };
    else result.push(range);
  }
  return result;
}

/** The fields that hold the offset of a page. Some writers put 0 for a page that is not there. */
const pagesOf = (metadata: Struct): number[] =>
  [METADATA.dataPage, METADATA.indexPage, METADATA.dictionaryPage].filter(
    (id) => metadata.has(id) && readInteger(metadata.get(id)) >= MAGIC.length,
  );

/** A file's footer. Its constructor throws a `RangeError` if that is damaged. */
export class Excerpts {
  readonly rowGroups: readonly RowGroup[];
  /** What an excerpt takes beside its row groups. */
  readonly baseBytes: number;
  private readonly footer: Struct;

  /** The pages end at `dataEnd`, where the footer starts. */
  constructor(
    footer: Buffer,
    private readonly dataEnd: number,
    private readonly columns: readonly string[] | undefined,
  ) {
    this.footer = readStruct({ bytes: footer });
    const groups = this.footer.get(FILE.rowGroups);
    this.rowGroups = readList(groups).map((value) => {
      const group = readStruct(value);
      const ranges = joined(
        readList(group.get(GROUP.columns)).flatMap(
          (chunk) => this.rangeOf(readStruct(readStruct(chunk).get(CHUNK.metadata))) ?? [],
        ),
      );
      return {
        value,
        rowCount: readInteger(group.get(GROUP.rowCount)),
        ranges,
        bytes: lengthOf(ranges) + GAP_BYTES + value.bytes.length,
      };
    });
    this.baseBytes = footer.length - groups!.bytes.length + 32;
  }

  /** The excerpt is `MAGIC`, these ranges of the original, and the tail. */
  of(groups: readonly RowGroup[]): { ranges: ByteRange[]; tail: Buffer } {
    const ranges = joined(groups.flatMap((group) => group.ranges));
    let length = MAGIC.length;
    const shifts = ranges.map(({ start, end }) => (length += end - start) - end);
    const moved = (offset: number): number => offset + shifts[ranges.findLastIndex(({ start }) => start <= offset)]!;
    const footer = new Map(this.footer);
    footer.set(FILE.rowCount, i64(groups.reduce((sum, { rowCount }) => sum + rowCount, 0)));
    footer.set(FILE.rowGroups, listOfStructs(groups.map((group) => this.movedGroup(group, moved))));
    const { bytes } = struct(footer);
    const size = Buffer.alloc(4);
    size.writeUInt32LE(bytes.length);
    return { ranges, tail: Buffer.concat([bytes, size, MAGIC]) };
  }

  /** Nothing for a chunk that is not wanted, or has no pages. */
  private rangeOf(metadata: Struct): ByteRange | undefined {
    if (this.columns && !this.columns.includes(readText(readList(metadata.get(METADATA.path))[0]))) return undefined;
    const offsets = pagesOf(metadata).map((id) => readInteger(metadata.get(id)));
    if (offsets.length === 0) return undefined;
    const start = Math.min(...offsets);
    const end = start + readInteger(metadata.get(METADATA.size));
    if (end < start || end > this.dataEnd) throw new RangeError('a column lies outside the file');
    return { start, end: Math.min(end + OVERRUN_BYTES, this.dataEnd) };
  }

  /** A chunk that was left out keeps its place in the footer, with no bytes, so that the schema stays the file's own. */
  private movedGroup({ value, ranges }: RowGroup, moved: (offset: number) => number): Value {
    const group = readStruct(value);
    const nowhere = i64(ranges[0] ? moved(ranges[0].start) : MAGIC.length);
    const chunks = readList(group.get(GROUP.columns)).map((each) => {
      const chunk = readStruct(each);
      const metadata = readStruct(chunk.get(CHUNK.metadata));
      const isKept = this.rangeOf(metadata) !== undefined;
      for (const id of pagesOf(metadata))
        metadata.set(id, isKept ? i64(moved(readInteger(metadata.get(id)))) : nowhere);
      if (!isKept) metadata.set(METADATA.size, i64(0));
      for (const id of METADATA.bloomFilter) metadata.delete(id);
      for (const id of CHUNK.indexes) chunk.delete(id);
      return struct(chunk.set(CHUNK.offset, i64(0)).set(CHUNK.metadata, struct(metadata)));
    });
    group.delete(GROUP.offset);
    group.delete(GROUP.size);
    return struct(group.set(GROUP.columns, listOfStructs(chunks)));
  }
}
