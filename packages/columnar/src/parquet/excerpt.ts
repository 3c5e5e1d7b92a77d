// An excerpt is a Parquet file made of some row groups and columns of another, with a footer of its own. DuckDB reads
// local files only, so this is how it reads part of a remote file without a download of the whole.
import type { ColumnChunk, FileColumn, FileRange, OpenRange, ParquetFooter, RowGroup } from './footer.js';
import { CHUNK, CHUNK_METADATA, encodeFooter, FOOTER, MAGIC, ROW_GROUP, SCHEMA_ELEMENT } from './format.js';
import { encodeStruct, readStruct, type EncodedValue, type ThriftStruct, type ThriftValue } from './thrift.js';

/** Early writers left a dictionary page's header out of the chunk's size, so a little more is always fetched. */
const OVERRUN_BYTES = 100;
/** Room for the magic bytes, the trailer, and the header of the list of row groups. */
const FRAMING_BYTES = 32;

export interface ExcerptColumn {
  readonly column: FileColumn;
  /** The column's name in the excerpt. Default: its own. */
  readonly name?: string;
  /** Keeps the column in the schema but leaves its pages out. Such a column must not be read. */
  readonly isSchemaOnly?: boolean;
}

export interface ExcerptOptions {
  readonly columns: readonly ExcerptColumn[];
  /** An excerpt's row groups take at most this much, unless one alone is larger. */
  readonly maxBytes: number;
  /** Chunks that lie this close together are fetched in one request, with the bytes between them. */
  readonly maxGapBytes: number;
}

export interface Excerpt {
  /** The index of its first row in the original file. */
  readonly firstRow: number;
  readonly rowCount: number;
  /** An upper bound of its size as a file. */
  readonly maxFileBytes: number;
  /** The size of its pages before compression. */
  readonly uncompressedBytes: number;
  /** Gives its bytes. `open` reads the original file. */
  readonly content: (open: OpenRange) => AsyncGenerator<Buffer>;
}

/** What an excerpt needs to know of a row group. It holds no decoded chunk, since a file may have a great many. */
interface MeasuredGroup {
  readonly group: RowGroup;
  /** Where the wanted pages lie in the original file. */
  readonly ranges: readonly FileRange[];
  readonly uncompressedBytes: number;
  /** An upper bound of what it adds to an excerpt. */
  readonly maxBytes: number;
}

/** Maps an offset in the original file to the excerpt. */
type Relocate = (offset: number) => number;

function sum<Item>(items: readonly Item[], measure: (item: Item) => number): number {
  return items.reduce((total, item) => total + measure(item), 0);
}

/** Sorts ranges, and joins those that overlap or nearly touch. */
function joinRanges(ranges: readonly FileRange[], maxGapBytes: number): FileRange[] {
  const joined: { start: number; end: number }[] = [];
  for (const { start, end } of ranges.toSorted((a, b) => a.start - b.start)) {
    const last = joined.at(-1);
    if (last && start <= last.end + maxGapBytes) last.end = Math.max(last.end, end);
    else joined.push({ start, end });
  }
  return joined;
}

/** The excerpt holds these sorted ranges one after another, behind `MAGIC`. */
function planRelocation(ranges: readonly FileRange[]): Relocate {
  let position = MAGIC.length;
  const moves = ranges.map(({ start, end }) => {
    const shift = position - start;
    position += end - start;
    return { start, shift };
  });
  return (offset) => {
    const move = moves.findLast(({ start }) => start <= offset);
    return move ? offset + move.shift : MAGIC.length;
  };
}

/** The chunk's page indexes and Bloom filter lie outside its pages, so the excerpt does not have them. */
function rewriteChunk(
  { metadata, pageOffsets }: ColumnChunk,
  relocate: Relocate,
  changes?: ThriftStruct,
): ThriftStruct {
  const rewritten: Record<number, ThriftValue | undefined> = {
    ...metadata,
    ...changes,
    [CHUNK_METADATA.bloomFilterOffset]: undefined,
    [CHUNK_METADATA.bloomFilterLength]: undefined,
  };
  for (const [id, offset] of pageOffsets) rewritten[id] = BigInt(relocate(offset));
  return { [CHUNK.offset]: 0n, [CHUNK.metadata]: rewritten };
}

/** The schema of an excerpt with these columns. Excerpts whose schemas have the same bytes can be read together. */
export function encodeExcerptSchema(columns: readonly ExcerptColumn[]): EncodedValue[] {
  const root = encodeStruct({ [SCHEMA_ELEMENT.name]: 'excerpt', [SCHEMA_ELEMENT.childCount]: columns.length });
  const elements = columns.flatMap(({ column, name = column.name }) => {
    const renamed = encodeStruct({ ...readStruct(column.element), [SCHEMA_ELEMENT.name]: name });
    return [renamed, ...column.descendants];
  });
  return [root, ...elements];
}

/** Makes excerpts of one file that all have the same columns. */
class ExcerptBuilder {
  /** The leaves of the excerpt's schema, by their indexes in the original file. */
  private readonly leaves: number[];
  /** The leaves whose pages are fetched. */
  private readonly fetchedLeaves: number[];
  private readonly isSchemaOnly: boolean[];
  /** The fields of the excerpt's footer, apart from its rows. */
  private readonly footerFields: ThriftStruct;
  /** What an excerpt takes apart from its row groups. */
  private readonly baseBytes: number;

  constructor(
    private readonly footer: ParquetFooter,
    columns: readonly ExcerptColumn[],
    private readonly maxGapBytes: number,
  ) {
    this.leaves = columns.flatMap(({ column }) => column.leaves);
    this.fetchedLeaves = columns.flatMap(({ column, isSchemaOnly }) => (isSchemaOnly ? [] : column.leaves));
    this.isSchemaOnly = columns.flatMap(({ column, isSchemaOnly = false }) => column.leaves.map(() => isSchemaOnly));
    const keepsSchema =
      columns.length === footer.columns.length &&
      columns.every(({ column, name }, index) => column === footer.columns[index] && name === undefined);
    // The footer's other fields may refer to columns by name or position, so they hold only for the same schema.
    this.footerFields = keepsSchema
      ? { ...footer.fields, [FOOTER.rowGroups]: undefined }
      : {
          [FOOTER.version]: footer.fields[FOOTER.version],
          [FOOTER.schema]: encodeExcerptSchema(columns),
          [FOOTER.createdBy]: footer.fields[FOOTER.createdBy],
        };
    this.baseBytes = encodeStruct(this.footerFields).bytes.length + FRAMING_BYTES;
  }

  measure(group: RowGroup): MeasuredGroup {
    const { footer, maxGapBytes } = this;
    const chunks = footer.readChunks(group, this.fetchedLeaves).filter(({ pageOffsets }) => pageOffsets.size > 0);
    const padded = chunks.map(({ start, end }) => ({ start, end: Math.min(end + OVERRUN_BYTES, footer.range.start) }));
    const ranges = joinRanges(padded, maxGapBytes);
    const pageBytes = sum(ranges, ({ start, end }) => end - start);
    return {
      group,
      ranges,
      uncompressedBytes: sum(chunks, (chunk) => chunk.uncompressedBytes),
      // The gap to the next row group may be fetched too.
      maxBytes: pageBytes + maxGapBytes + group.encoded.bytes.length,
    };
  }

  build(groups: readonly MeasuredGroup[], firstRow: number): Excerpt {
    const rowCount = sum(groups, ({ group }) => group.rowCount);
    return {
      firstRow,
      rowCount,
      maxFileBytes: this.baseBytes + sum(groups, (group) => group.maxBytes),
      uncompressedBytes: sum(groups, (group) => group.uncompressedBytes),
      content: (open) => this.streamContent(groups, rowCount, open),
    };
  }

  private async *streamContent(
    groups: readonly MeasuredGroup[],
    rowCount: number,
    open: OpenRange,
  ): AsyncGenerator<Buffer> {
    const wanted = groups.flatMap((group) => group.ranges);
    const ranges = joinRanges(wanted, this.maxGapBytes);
    yield MAGIC;
    for (const range of ranges) {
      const fetched = this.footer.findFetched(range);
      yield* fetched ? [fetched] : open(range);
    }
    const relocate = planRelocation(ranges);
    const ending = encodeFooter({
      ...this.footerFields,
      [FOOTER.rowCount]: BigInt(rowCount),
      [FOOTER.rowGroups]: groups.map((group) => this.rewriteGroup(group, relocate)),
    });
    yield Buffer.concat(ending);
  }

  private rewriteGroup({ group, ranges, uncompressedBytes }: MeasuredGroup, relocate: Relocate): EncodedValue {
    // A chunk without its pages still needs offsets. It gets the start of its row group, and no length.
    const groupStart = ranges[0] ? relocate(ranges[0].start) : MAGIC.length;
    const chunks = this.footer.readChunks(group, this.leaves).map((chunk, index) => {
      if (!this.isSchemaOnly[index]) return rewriteChunk(chunk, relocate);
      return rewriteChunk(chunk, () => groupStart, { [CHUNK_METADATA.compressedBytes]: 0n });
    });
    return encodeStruct({
      [ROW_GROUP.chunks]: chunks,
      [ROW_GROUP.uncompressedBytes]: BigInt(uncompressedBytes),
      [ROW_GROUP.rowCount]: BigInt(group.rowCount),
    });
  }
}

/** Cuts a file into excerpts of whole row groups, in order. A file without rows gives one, which has its columns. */
export function* cutIntoExcerpts(footer: ParquetFooter, options: ExcerptOptions): Generator<Excerpt> {
  const builder = new ExcerptBuilder(footer, options.columns, options.maxGapBytes);
  let groups: MeasuredGroup[] = [];
  let bytes = 0;
  let firstRow = 0;
  for (const group of footer.rowGroups) {
    if (group.rowCount === 0) continue;
    const measured = builder.measure(group);
    if (groups.length > 0 && bytes + measured.maxBytes > options.maxBytes) {
      const excerpt = builder.build(groups, firstRow);
      yield excerpt;
      firstRow += excerpt.rowCount;
      groups = [];
      bytes = 0;
    }
    groups.push(measured);
    bytes += measured.maxBytes;
  }
  yield builder.build(groups, firstRow);
}
