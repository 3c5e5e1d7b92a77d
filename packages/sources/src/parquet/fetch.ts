// Brings to disk what DuckDB needs of remote files, a lot at a time.
import { formatBytes, errorMessage, PipelineError, type FileStamp, type InternalReadContext } from '@millrace/core';
import { isLocal, stampOf, type ByteRange, type FileItem } from '@millrace/storage';
import { bytesIn, chunksOf, eachInParallel, labelOf, wavesOf, type Labelled } from '../downloads.js';
import type { TempFile, TempFiles } from '../temp-files.js';
import { Excerpts, MAGIC, type RowGroup } from './excerpt.js';

/** Bounds the text of one scan's query. */
const MOST_FILES = 1000;
/** Nothing is read twice, so more at once would only delay the first rows. */
const MOST_BYTES = 128 * 2 ** 20;
/** Under a `storageLimit`. Rows stay in DuckDB only if their unpacked copy is sure to fit. */
const WAVE_SHARE = 1 / 4;
/** Of a large file's excerpts in a wave, so that several can be fetched at once. */
const EXCERPTS_IN_WAVE = 8;
/** One request for this much of a file's end usually brings its whole footer. */
const TAIL_BYTES = 32 << 10;

/** A file that DuckDB can open: a local one, a download, or an excerpt of a remote one. */
export interface ParquetFile extends Labelled, TempFile {
  readonly url: string;
  /** The listed file's rows that come before these. */
  readonly rowsBefore: number;
  /** For a local file. */
  readonly stamp?: FileStamp;
}

/** What will become a `ParquetFile`. */
interface Part {
  readonly item: FileItem;
  /** No less than it takes on disk. */
  readonly size: number;
  readonly rowsBefore: number;
  readonly content?: (signal: AbortSignal) => AsyncIterable<Buffer>;
}

export function notParquet(label: string, complaint: string, cause?: unknown): PipelineError {
  const cure =
    'If it is cut short or damaged, copy or export it again; if it is another kind of file, leave it out of "fileGlob".';
  return new PipelineError('FILE_UNREADABLE', `${label} cannot be read as Parquet (${complaint}). ${cure}`, { cause });
}

async function excerptsOf(
  item: FileItem,
  columns: readonly string[] | undefined,
  { settings }: InternalReadContext,
  signal: AbortSignal,
): Promise<Excerpts> {
  const tailStart = Math.max(0, item.size - TAIL_BYTES);
  const tail = await bytesIn(item, signal, { start: tailStart, end: item.size });
  if (tail.length < 8 || !tail.subarray(-4).equals(MAGIC))
    throw notParquet(item.url, 'it does not end as a Parquet file does, or is encrypted');
  const length = tail.readUInt32LE(tail.length - 8);
  const start = item.size - 8 - length;
  if (start < MAGIC.length) throw notParquet(item.url, 'its footer is longer than the file');
  if (length > settings.memoryLimit / 4)
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `${item.url} has a footer of ${formatBytes(length)}. Raise "memoryLimit" to four times that.`,
    );
  const missing = start < tailStart ? [await bytesIn(item, signal, { start, end: tailStart })] : [];
  try {
    return new Excerpts(Buffer.concat([...missing, tail]).subarray(-8 - length, -8), start, columns);
  } catch (cause) {
    throw notParquet(item.url, `its footer is damaged: ${errorMessage(cause)}`, cause);
  }
}

async function* contentOf(
  item: FileItem,
  { ranges, tail }: { ranges: ByteRange[]; tail: Buffer },
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  yield MAGIC;
  for (const range of ranges) yield* chunksOf(item, signal, range);
  yield tail;
}

async function* partsOf(
  items: AsyncIterable<FileItem>,
  columns: readonly string[] | undefined,
  waveBytes: () => Promise<number>,
  context: InternalReadContext,
): AsyncGenerator<Part> {
  for await (const item of items) {
    const whole = { item, size: item.size, rowsBefore: 0 };
    if (isLocal(item)) yield { ...whole, size: 0 };
    else if (item.size > (await waveBytes()))
      yield* partsOfLarge(
        item,
        await excerptsOf(item, columns, context, context.signal),
        (await waveBytes()) / EXCERPTS_IN_WAVE,
      );
    else if (!columns || item.size <= TAIL_BYTES) yield { ...whole, content: (signal) => chunksOf(item, signal) };
    else {
      // Its footer is read in its turn, beside those of other files.
      const content = async function* (signal: AbortSignal): AsyncGenerator<Buffer> {
        const excerpts = await excerptsOf(item, columns, context, signal);
        yield* contentOf(item, excerpts.of(excerpts.rowGroups), signal);
      };
      yield { ...whole, content };
    }
  }
}

async function* partsOfLarge(item: FileItem, excerpts: Excerpts, most: number): AsyncGenerator<Part> {
  let rowsBefore = 0;
  const partOf = (groups: readonly RowGroup[]): Part => {
    const size = groups.reduce((sum, { bytes }) => sum + bytes, excerpts.baseBytes);
    const part = {
      item,
      size,
      rowsBefore,
      content: (signal: AbortSignal): AsyncIterable<Buffer> => contentOf(item, excerpts.of(groups), signal),
    };
    for (const { rowCount } of groups) rowsBefore += rowCount;
    return part;
  };
  // A file without rows still has columns.
  if (excerpts.rowGroups.length === 0) yield partOf([]);
  for await (const groups of wavesOf(excerpts.rowGroups, {
    items: Infinity,
    bytes: () => most,
    bytesOf: ({ bytes }) => bytes,
  }))
    yield partOf(groups);
}

/** The files in order, as many at a time as fit on disk. Each lot is there until the next is asked for. */
export async function* fetched(
  items: AsyncIterable<FileItem>,
  columns: readonly string[] | undefined,
  temp: TempFiles,
  context: InternalReadContext,
): AsyncGenerator<ParquetFile[]> {
  const bytes = async (): Promise<number> => Math.min(MOST_BYTES, (await temp.capacity()) * WAVE_SHARE);
  async function fetch({ item, size, rowsBefore, content }: Part, signal: AbortSignal): Promise<ParquetFile> {
    const facts = { url: item.url, label: labelOf(item), rowsBefore };
    if (!content) return { ...facts, path: stampOf(item).path, size: item.size, stamp: stampOf(item) };
    const place = await temp.place(size);
    await temp.fill(place, `A row group of ${item.url}`, () => content(signal));
    return { ...facts, ...place };
  }
  for await (const wave of wavesOf(partsOf(items, columns, bytes, context), {
    items: MOST_FILES,
    bytes,
    bytesOf: ({ size }) => size,
  })) {
    const files: ParquetFile[] = [];
    for await (const file of eachInParallel(wave, context, fetch)) files.push(file);
    yield files;
    for (const file of files) temp.free(file);
  }
}
