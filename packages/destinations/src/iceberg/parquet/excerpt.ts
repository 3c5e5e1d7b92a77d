// DuckDB reads local files only. So the wanted columns of some row groups are fetched, and given a footer of their own.
import type { ByteRange } from '@millrace/storage';
import { createWriteStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { chunkOf, MAGIC, type Chunk, type FileColumn, type Footer } from './footer.js';
import { encode, integerOf, structOf, type Encoded } from './thrift.js';

/** Fetching this many bytes in vain costs less than another request. */
const LARGEST_GAP = 64 * 1024;
/** Of a column's metadata: all but its offsets, and what points outside its chunk. */
const KEPT_FIELDS = [1, 2, 3, 4, 5, 6, 7, 12];

export interface Excerpt {
  /** The place of its first row in the whole file. */
  readonly firstRow: number;
  readonly rows: number;
  /** Of its values, before compression. */
  readonly plainBytes: number;
  readonly write: (path: string) => Promise<void>;
}

interface Group {
  readonly rows: number;
  readonly chunks: readonly Chunk[];
}

const sizeOf = (ranges: readonly ByteRange[]): number => ranges.reduce((sum, { start, end }) => sum + end - start, 0);

/** Joins neighbours, and tells where each chunk will lie. */
function rangesOf(chunks: readonly Chunk[]): { ranges: ByteRange[]; shifts: Map<Chunk, number> } {
  const ranges: { start: number; end: number }[] = [];
  const shifts = new Map<Chunk, number>();
  let before = MAGIC.length;
  for (const chunk of chunks.toSorted((a, b) => a.start - b.start)) {
    const last = ranges.at(-1);
    if (last && chunk.start - last.end <= LARGEST_GAP) last.end = chunk.end;
    else {
      before += last ? last.end - last.start : 0;
      ranges.push({ start: chunk.start, end: chunk.end });
    }
    shifts.set(chunk, before - ranges.at(-1)!.start);
  }
  return { ranges, shifts };
}

function movedChunk({ metadata, start }: Chunk, shift: number): Buffer {
  const kept = [...metadata].filter(([id]) => KEPT_FIELDS.includes(id));
  const offsets = [9, 11].flatMap((id): [number, Encoded][] =>
    integerOf(metadata.get(id)) ? [[id, encode.i64(integerOf(metadata.get(id))! + shift)]] : [],
  );
  return encode.struct([
    [2, encode.i64(start + shift)],
    [3, encode.struct([...kept, ...offsets])],
  ]).bytes;
}

function excerptOf(footer: Footer, schema: readonly Buffer[], groups: readonly Group[], firstRow: number): Excerpt {
  const chunks = groups.flatMap((group) => group.chunks);
  const { ranges, shifts } = rangesOf(chunks);
  const rows = groups.reduce((sum, group) => sum + group.rows, 0);
  async function* content(): AsyncGenerator<Buffer> {
    yield MAGIC;
    for (const range of ranges) yield* footer.file.open(range);
    const moved = groups.map((group) => {
      const own = encode.structs(group.chunks.map((chunk) => movedChunk(chunk, shifts.get(chunk)!)));
      return encode.struct([
        [1, own],
        [2, encode.i64(sizeOf(group.chunks))],
        [3, encode.i64(group.rows)],
      ]).bytes;
    });
    const kept = [...footer.fields].filter(([id]) => id === 1 || id === 6);
    const { bytes } = encode.struct([
      ...kept,
      [2, encode.structs(schema)],
      [3, encode.i64(rows)],
      [4, encode.structs(moved)],
    ]);
    const length = Buffer.alloc(4);
    length.writeUInt32LE(bytes.length);
    yield Buffer.concat([bytes, length, MAGIC]);
  }
  const plainBytes = chunks.reduce((sum, { metadata }) => sum + integerOf(metadata.get(6))!, 0);
  return { firstRow, rows, plainBytes, write: (path) => pipeline(content, createWriteStream(path)) };
}

/** The schema of an excerpt, in which each column has a new name. */
export function excerptSchema(columns: ReadonlyMap<string, FileColumn>): Buffer[] {
  const root = encode.struct([
    [4, encode.text('excerpt')],
    [5, encode.i32(columns.size)],
  ]).bytes;
  return [
    root,
    ...[...columns].flatMap(([name, { elements }]) => [
      encode.struct(structOf(elements[0]!).set(4, encode.text(name))).bytes,
      ...elements.slice(1),
    ]),
  ];
}

/** Each has whole row groups, and no more than `mostBytes` of them unless one alone is larger. */
export function* excerptsOf(
  footer: Footer,
  columns: ReadonlyMap<string, FileColumn>,
  mostBytes: number,
): Generator<Excerpt> {
  const schema = excerptSchema(columns);
  const leaves = [...columns.values()].flatMap((column) => column.leaves);
  const groups: Group[] = [];
  let [firstRow, nextRow, bytes] = [0, 0, 0];
  for (const rowGroup of footer.rowGroups.filter(({ rows }) => rows > 0)) {
    const all = rowGroup.chunks();
    const chunks = leaves.map((leaf) => chunkOf(all[leaf]!));
    const own = sizeOf(rangesOf(chunks).ranges);
    if (groups.length > 0 && bytes + own > mostBytes) {
      yield excerptOf(footer, schema, groups.splice(0), firstRow);
      [firstRow, bytes] = [nextRow, 0];
    }
    groups.push({ rows: rowGroup.rows, chunks });
    nextRow += rowGroup.rows;
    bytes += own;
  }
  if (groups.length > 0) yield excerptOf(footer, schema, groups, firstRow);
}
