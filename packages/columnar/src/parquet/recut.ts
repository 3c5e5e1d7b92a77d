// DuckDB holds a whole page of every column, and the pages of 2,048 rows. Some writers, DuckDB among them, make pages
// of a hundred megabytes. A file that would not fit is cut anew, into small files that have the same schema and values.
import { VECTOR_ROWS } from '@millrace/core';
import { allocateStreamBuffers, STREAM_BYTES } from './byte-streams.js';
import type { ColumnChunk, FileColumn, ParquetFooter, RowGroup } from './footer.js';
import {
  CHUNK,
  CHUNK_METADATA,
  CODEC,
  encodeFooter,
  ENCODING,
  FOOTER,
  MAGIC,
  PAGE_TYPE,
  PHYSICAL_TYPE,
  ROW_GROUP,
  SCHEMA_ELEMENT,
} from './format.js';
import { LeafCopier, type LeafLayout } from './leaf-copier.js';
import { measureDictionaryIndex } from './stored-dictionary.js';
import { readPageHeader } from './stored-page.js';
import { readInteger, readList, readStruct, type EncodedValue, type ThriftStruct } from './thrift.js';

const REPETITION = { required: 0, repeated: 2 } as const;
/** Levels are written in one byte each. */
const MAX_LEVEL = 255;
const WIDTHS: Readonly<Record<number, number>> = {
  [PHYSICAL_TYPE.boolean]: 1,
  [PHYSICAL_TYPE.int32]: 4,
  [PHYSICAL_TYPE.int64]: 8,
  [PHYSICAL_TYPE.int96]: 12,
  [PHYSICAL_TYPE.float]: 4,
  [PHYSICAL_TYPE.double]: 8,
  [PHYSICAL_TYPE.byteArray]: 0,
};
const KNOWN_ENCODINGS: readonly number[] = [
  ENCODING.plain,
  ENCODING.plainDictionary,
  ENCODING.rle,
  ENCODING.bitPacked,
  ENCODING.rleDictionary,
];

/** Each window of a page costs the unpacking of up to 64 KB, so smaller ones would be slow. */
const MIN_STREAM_BYTES = 4 << 10;

/** Some rows of a file, as a file of their own. */
export interface RecutPiece {
  readonly firstRow: number;
  readonly content: Buffer[];
}

/** The memory that it takes to read the largest row group. */
export interface ReadingCost {
  readonly inDuckDB: number;
  /** `Infinity` for a file that is stored in a way that cannot be cut. */
  readonly whenRecut: number;
}

/** The layouts of a column's leaves, in order. Each optional or repeated element above a leaf adds a level. */
function listLayouts({ element, descendants }: FileColumn): LeafLayout[] {
  const following = descendants.values();
  function visit(encoded: EncodedValue | undefined, parentRepetition: number, parentDefinition: number): LeafLayout[] {
    const fields = readStruct(encoded);
    const optional = (id: number): number | undefined => fields[id] && readInteger(fields[id]);
    const repetition = optional(SCHEMA_ELEMENT.repetition) ?? REPETITION.required;
    const maxRepetition = parentRepetition + Number(repetition === REPETITION.repeated);
    const maxDefinition = parentDefinition + Number(repetition !== REPETITION.required);
    const childCount = optional(SCHEMA_ELEMENT.childCount) ?? 0;
    const type = optional(SCHEMA_ELEMENT.physicalType);
    if (childCount === 0 && type !== undefined)
      return [{ maxRepetition, maxDefinition, width: WIDTHS[type] ?? readInteger(fields[SCHEMA_ELEMENT.length]) }];
    return Array.from({ length: childCount }, () => visit(following.next().value, maxRepetition, maxDefinition)).flat();
  }
  return visit(element, 0, 0);
}

function canDecode({ metadata, physicalType }: ColumnChunk): boolean {
  const codec = readInteger(metadata[CHUNK_METADATA.codec]);
  const encodings = Array.from(readList(metadata[CHUNK_METADATA.encodings]), readInteger);
  // Booleans may be in runs, which the list does not tell from the encoding of their levels.
  const isUnclear = physicalType === PHYSICAL_TYPE.boolean && !encodings.includes(ENCODING.plain);
  const isKnown = encodings.every((encoding) => KNOWN_ENCODINGS.includes(encoding));
  return (codec === CODEC.none || codec === CODEC.snappy) && isKnown && !isUnclear;
}

/** Cuts one local file. Its methods throw a RangeError for damaged pages. */
export class Recutter {
  /** By leaf. A leaf that is not to be read has none. */
  private readonly layouts: readonly (LeafLayout | undefined)[];
  private readonly maxStreamBytes: number;

  constructor(
    private readonly descriptor: number,
    private readonly footer: ParquetFooter,
    isWanted: (column: FileColumn) => boolean,
    /** What the open pages of all leaves should hold together. */
    streamsBytes: number = Infinity,
  ) {
    this.layouts = footer.columns.flatMap((column) =>
      isWanted(column) ? listLayouts(column) : column.leaves.map(() => undefined),
    );
    const shareBytes = Math.floor(streamsBytes / this.layouts.filter(Boolean).length);
    this.maxStreamBytes = Math.min(STREAM_BYTES, Math.max(MIN_STREAM_BYTES, shareBytes));
  }

  /** It goes by each chunk's first pages. */
  measure(): ReadingCost {
    const cost = { inDuckDB: 0, whenRecut: 0 };
    for (const group of this.footer.rowGroups) {
      if (group.rowCount === 0) continue;
      let inDuckDB = 0;
      let packedBytes = 0;
      let whenRecut = 0;
      for (const [leaf, chunk] of this.footer.readChunks(group).entries()) {
        const layout = this.layouts[leaf];
        if (!layout) continue;
        const first = readPageHeader(this.descriptor, chunk.start, chunk);
        const dictionaryBytes = first.type === PAGE_TYPE.dictionary ? first.unpackedBytes : 0;
        const page = first.type === PAGE_TYPE.dictionary ? readPageHeader(this.descriptor, first.end, chunk) : first;
        const vectorBytes = (chunk.uncompressedBytes * VECTOR_ROWS) / group.rowCount;
        inDuckDB += Math.min(chunk.uncompressedBytes, dictionaryBytes + page.unpackedBytes + vectorBytes);
        packedBytes = Math.max(packedBytes, page.end - page.start);
        const canCut = canDecode(chunk) && page.type === PAGE_TYPE.data && layout.maxDefinition <= MAX_LEVEL;
        const streamBytes = Math.min(this.maxStreamBytes, 2 * (chunk.uncompressedBytes - dictionaryBytes));
        whenRecut += canCut ? streamBytes + measureDictionaryIndex(first) : Infinity;
      }
      cost.inDuckDB = Math.max(cost.inDuckDB, inDuckDB + packedBytes);
      cost.whenRecut = Math.max(cost.whenRecut, whenRecut);
    }
    return cost;
  }

  /** A piece ends where another row like its last would take it past `maxBytes`. */
  *cut(maxBytes: number): Generator<RecutPiece> {
    let firstRow = 0;
    for (const group of this.footer.rowGroups) {
      if (group.rowCount > 0) yield* this.cutGroup(group, firstRow, maxBytes);
      firstRow += group.rowCount;
    }
  }

  private *cutGroup(group: RowGroup, firstRow: number, maxBytes: number): Generator<RecutPiece> {
    const chunks = this.footer.readChunks(group);
    const sharedBuffers = allocateStreamBuffers();
    const copiers = chunks.map((chunk, leaf) => {
      const layout = this.layouts[leaf];
      return layout && new LeafCopier(this.descriptor, chunk, layout, sharedBuffers, this.maxStreamBytes);
    });
    const active = copiers.filter((copier) => copier !== undefined);
    for (let start = 0, end = 0; start < group.rowCount; start = end) {
      for (let bytes = 0, rowBytes = 0; end < group.rowCount && bytes + rowBytes <= maxBytes; end++) {
        rowBytes = 0;
        for (const copier of active) rowBytes += copier.copyRow();
        bytes += rowBytes;
      }
      yield { firstRow: firstRow + start, content: this.encodePiece(chunks, copiers, end - start) };
    }
    if (!active.every((copier) => copier.hasEnded)) throw new RangeError('a column has more rows than its row group');
  }

  private encodePiece(
    chunks: readonly ColumnChunk[],
    copiers: readonly (LeafCopier | undefined)[],
    rowCount: number,
  ): Buffer[] {
    const content: Buffer[] = [MAGIC];
    let offset = MAGIC.length;
    const described = chunks.map(({ metadata, physicalType }, leaf): ThriftStruct => {
      const { pieces, entryCount } = copiers[leaf]?.takePage() ?? { pieces: [], entryCount: rowCount };
      const start = offset;
      for (const piece of pieces) offset += piece.length;
      content.push(...pieces);
      return {
        [CHUNK.offset]: 0n,
        [CHUNK.metadata]: {
          [CHUNK_METADATA.physicalType]: physicalType,
          [CHUNK_METADATA.encodings]: [ENCODING.plain, ENCODING.rle],
          [CHUNK_METADATA.path]: metadata[CHUNK_METADATA.path],
          [CHUNK_METADATA.codec]: CODEC.none,
          [CHUNK_METADATA.valueCount]: BigInt(entryCount),
          [CHUNK_METADATA.uncompressedBytes]: BigInt(offset - start),
          [CHUNK_METADATA.compressedBytes]: BigInt(offset - start),
          [CHUNK_METADATA.dataPageOffset]: BigInt(start),
        },
      };
    });
    const group = {
      [ROW_GROUP.chunks]: described,
      [ROW_GROUP.uncompressedBytes]: BigInt(offset - MAGIC.length),
      [ROW_GROUP.rowCount]: BigInt(rowCount),
    };
    const ending = encodeFooter({
      ...this.footer.fields,
      [FOOTER.rowCount]: BigInt(rowCount),
      [FOOTER.rowGroups]: [group],
    });
    return [...content, ...ending];
  }
}
