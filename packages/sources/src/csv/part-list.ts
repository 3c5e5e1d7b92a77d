// No row is given until every file has been checked, and a part takes kilobytes. So the parts of many files are packed
// in lots of compressed JSON, at some tens of bytes each, and are made again whenever they are needed.
import { formatBytes, PipelineError, splitBudget, type Settings } from '@millrace/core';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { Bookmark, FileBookmarks } from '../file-bookmarks.js';
import type { TempFiles } from '../temp-files.js';
import type { CsvFile } from './inspect.js';
import type { CsvLayout } from './layout.js';
import type { CsvPart, ScanGroup } from './parts.js';

/** What the reader holds for a part that is not packed, with room for its garbage. It takes the share that DuckDB leaves. */
const BYTES_PER_PART = 32_000;
/** The share of `memoryLimit` that the packed lots may take. */
const PACKED_SHARE = 1 / 8;

interface PackedFile extends Pick<CsvFile, 'url' | 'listedUrl' | 'compression' | 'stamp'> {
  /** An index into the layouts. */
  readonly layout: number;
  /** A local file has none, since its stamp has its path. */
  readonly bookmark: Bookmark | undefined;
}

interface PackedLot {
  readonly files: readonly PackedFile[];
  /** Each `file` is an index into the files. */
  readonly parts: readonly (Omit<CsvPart, 'file'> & { readonly file: number })[];
}

/** Gives a function that makes a group of the packed parts again. */
export type GroupPacker = (group: ScanGroup) => () => ScanGroup;

/** Gives a value's index, which for a new value is the next one. */
function numberValue<Value>(indices: Map<Value, number>, value: Value): number {
  const index = indices.get(value) ?? indices.size;
  indices.set(value, index);
  return index;
}

/** The parts of all files, in source order. */
export class PartList {
  private held: CsvPart[] = [];
  private readonly packed: Buffer[] = [];
  private packedBytes = 0;
  private readonly layouts: CsvLayout[] = [];
  private readonly layoutIndices = new Map<CsvLayout, number>();
  private lastUnpacked: { bytes: Buffer; parts: readonly CsvPart[] } | undefined;

  constructor(
    private readonly bookmarks: FileBookmarks,
    private readonly temp: TempFiles,
    private readonly settings: Settings,
  ) {}

  get needsPacking(): boolean {
    return this.held.length >= splitBudget(this.settings).duckDB / BYTES_PER_PART;
  }

  push(part: CsvPart): void {
    this.held.push(part);
  }

  /** Packs the parts that are held. Call it between files, once those parts have been scanned. */
  pack(): GroupPacker {
    const held = this.countRowsBefore(this.held);
    this.held = [];
    const fileIndices = new Map<CsvFile, number>();
    const parts = held.map((part) => ({ ...part, file: numberValue(fileIndices, part.file) }));
    const lot: PackedLot = { parts, files: [...fileIndices.keys()].map((file) => this.packFile(file)) };
    // zlib's result may be a view of a larger buffer.
    const bytes = Buffer.from(deflateRawSync(JSON.stringify(lot), { level: 3 }));
    this.packed.push(bytes);
    this.packedBytes += bytes.length;
    this.checkSize();
    const partIndices = new Map(held.map((part, index) => [part, index]));
    return (group) =>
      this.referTo(
        bytes,
        Uint32Array.from(group, (part) => partIndices.get(part)!),
      );
  }

  /** Gives the parts, a lot at a time. All parts of a file are in one lot. */
  *lots(): Generator<readonly CsvPart[]> {
    for (const bytes of this.packed) yield this.dropRemovedBundles(this.unpack(bytes));
    yield this.countRowsBefore(this.held);
  }

  /** It is a method of its own so that the function that it gives holds on to no part. */
  private referTo(bytes: Buffer, indices: Uint32Array): () => ScanGroup {
    return () => {
      const parts = this.unpack(bytes);
      return this.dropRemovedBundles(Array.from(indices, (index) => parts[index]!) as ScanGroup);
    };
  }

  private countRowsBefore(parts: readonly CsvPart[]): readonly CsvPart[] {
    for (const [at, part] of parts.entries()) {
      const previous = parts[at - 1];
      if (previous?.file === part.file) part.rowsBefore = previous.rowsBefore + previous.rowCount;
    }
    return parts;
  }

  private packFile({ url, listedUrl, compression, stamp, layout, item }: CsvFile): PackedFile {
    const layoutIndex = numberValue(this.layoutIndices, layout);
    this.layouts[layoutIndex] = layout;
    const bookmark = stamp ? undefined : item && this.bookmarks.add(item);
    return { url, listedUrl, compression, stamp, layout: layoutIndex, bookmark };
  }

  private unpack(bytes: Buffer): readonly CsvPart[] {
    if (this.lastUnpacked?.bytes !== bytes) {
      const lot = JSON.parse(inflateRawSync(bytes).toString()) as PackedLot;
      const files = lot.files.map((file) => this.unpackFile(file));
      this.lastUnpacked = { bytes, parts: lot.parts.map((part) => ({ ...part, file: files[part.file]! })) };
    }
    return this.lastUnpacked.parts;
  }

  private dropRemovedBundles<Parts extends readonly CsvPart[]>(parts: Parts): Parts {
    for (const part of parts) if (part.bundle && !this.temp.has(part.bundle.file)) part.bundle = undefined;
    return parts;
  }

  private unpackFile({ url, listedUrl, compression, stamp, layout, bookmark }: PackedFile): CsvFile {
    const stream: CsvFile['stream'] = (signal) => this.bookmarks.stream(bookmark!, signal);
    const source = stamp?.path ?? stream;
    return { url, listedUrl, compression, stamp, layout: this.layouts[layout]!, source, stream, item: undefined };
  }

  private checkSize(): void {
    const { memoryLimit } = this.settings;
    if (this.packedBytes <= memoryLimit * PACKED_SHARE) return;
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `readCsv() checks all its files before it gives a row, and the list of them does not fit a "memoryLimit" of ` +
        `${formatBytes(memoryLimit)}. Raise that, or load incremental files in several commits with "commitEvery".`,
    );
  }
}
