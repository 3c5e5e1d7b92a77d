import { splitBudget, type FileStamp, type InternalReadContext } from '@millrace/core';
import { getFileStamp, type FileItem } from '@millrace/storage';
import type { Compression } from '../compression-error.js';
import { readRange, streamFile } from '../downloads.js';
import { skipsInnerRows } from '../inner-rows.js';
import { countFurtherHeaderRows } from '../second-header.js';
import { detectCompression } from '../text-content.js';
import { getListedUrl, isOnDisk } from '../zip-members.js';
import { unreadableError } from './errors.js';
import { mayHaveFooter, TAIL_LENGTH } from './footer.js';
import { readLayout, type CsvLayout } from './layout.js';
import type { CsvOptions } from './options.js';
import { splitLine } from './records.js';
import { DuckDBSafetyCheck, type TextFacts } from './safety-check.js';
import { readBytesAt, readFileBytes, type TextFile } from './text.js';

const FIRST_BYTES = 1 << 14;
/** A line with its ending, and the next. A CR at the very end does not count, since it may be half of a CRLF. */
const FIRST_LINES = /^([^\r\n]+(?:\r\n|\n|\r(?=.)))[\r\n]*([^\r\n]*)/s;

/** A listed file that has cells. */
export interface CsvFile extends TextFile {
  /** It is gone once the file's parts have been packed. */
  readonly item: FileItem | undefined;
  /** The URL that `filesystem()` listed, which for a zip's member is the zip's. */
  readonly listedUrl: string;
  /** Streams the bytes of a file that has no `stamp`. */
  readonly stream: (signal: AbortSignal) => AsyncIterable<Buffer>;
  readonly layout: CsvLayout;
  /** The path, size and time of a local file. A remote one has none. */
  readonly stamp: FileStamp | undefined;
}

export interface InspectedFile {
  readonly file: CsvFile;
  /** Set if the file is on disk and safe for DuckDB, which then either reads it correctly or gives an error. */
  readonly safeText?: TextFacts;
  /** All the bytes of a tiny file. They hold only until the next file is inspected. */
  readonly bytes?: Buffer;
}

/** A gzip file that is too short to show its mark is still one, and so is cut short. */
const findCompression = (start: Buffer, { name }: FileItem): Compression | undefined =>
  start.length < 2 && /\.gz$/i.test(name) ? 'gzip' : detectCompression(start);

const describeItem = (item: FileItem): Pick<CsvFile, 'item' | 'listedUrl' | 'stream'> => ({
  item,
  listedUrl: getListedUrl(item),
  stream: (signal) => streamFile(item, signal),
});

/** Reads a remote file in ranges that grow, for a caller that will soon stop. */
async function* readInGrowingRanges(item: FileItem, first: Buffer, signal: AbortSignal): AsyncGenerator<Buffer> {
  yield first;
  for (let start = first.length; start > 0 && start < item.size; start *= 4)
    yield* streamFile(item, signal, { start, end: start * 4 });
}

/** Finds each file's layout. Files with equal layouts get the same object. */
export class FileInspector {
  private readonly layouts = new Map<string, CsvLayout>();
  private readonly byFirstLine = new Map<string, CsvLayout>();
  private readonly buffer = Buffer.allocUnsafe(FIRST_BYTES);

  constructor(
    private readonly options: CsvOptions,
    private readonly context: InternalReadContext,
  ) {}

  /** Inspects a file whose bytes are at `path`. Gives undefined if it has no cells. */
  async inspectOnDisk(item: FileItem, path: string): Promise<InspectedFile | undefined> {
    const start = this.readFirstBytes(item.url, path);
    const text = { url: item.url, source: path, compression: findCompression(start, item) };
    const layout = await this.findLayout(text, start);
    if (!layout) return undefined;
    const file = { ...text, ...describeItem(item), layout, stamp: isOnDisk(item) ? getFileStamp(item) : undefined };
    if (layout.newline === undefined || text.compression === 'zstd' || skipsInnerRows(layout)) return { file };
    const check = new DuckDBSafetyCheck(layout, splitBudget(this.context.settings));
    const isAllRead = !text.compression && start.length < FIRST_BYTES;
    let tail = isAllRead ? start : Buffer.alloc(0);
    if (isAllRead) {
      check.add(start);
    } else {
      // This also verifies a gzip file, whose checksum DuckDB ignores.
      for await (const bytes of readFileBytes(file, this.context.signal)) {
        check.add(bytes);
        tail = bytes.length < TAIL_LENGTH ? Buffer.concat([tail.subarray(-TAIL_LENGTH), bytes]) : bytes;
      }
    }
    if (mayHaveFooter(tail, layout)) return { file };
    return { file, safeText: check.facts, bytes: isAllRead ? start : undefined };
  }

  /** Inspects a file that is too large to download, by reading only its start. */
  async inspectRemote(item: FileItem): Promise<CsvFile | undefined> {
    const start = await readRange(item, this.context.signal, { start: 0, end: FIRST_BYTES });
    const text = { url: item.url, compression: findCompression(start, item) };
    const head: TextFile = { ...text, source: (signal) => readInGrowingRanges(item, start, signal) };
    const layout = await this.findLayout(head, start);
    const described = describeItem(item);
    return layout && { ...text, ...described, source: described.stream, layout, stamp: undefined };
  }

  private async findLayout(file: TextFile, start: Buffer): Promise<CsvLayout | undefined> {
    const [, firstLine, secondLine = ''] = (!file.compression && FIRST_LINES.exec(start.toString('latin1'))) || [];
    const known = this.byFirstLine.get(firstLine ?? '');
    if (known && !this.mayContinueHeader(secondLine, known)) return known;
    const found = await readLayout(file, this.options, this.context);
    if (!found) return undefined;
    const id = JSON.stringify({ ...found, sample: undefined });
    const layout = this.layouts.get(id) ?? found;
    this.layouts.set(id, layout);
    if (firstLine && followsFromFirstLine(layout, this.options)) this.byFirstLine.set(firstLine, layout);
    return layout;
  }

  /** A file may have a row of units that the first file with its header lacked. `line` is in Latin-1. */
  private mayContinueHeader(line: string, layout: CsvLayout): boolean {
    if (this.options.headerRows !== undefined) return false;
    const text = /[^ -~]/.test(line) ? Buffer.from(line, 'latin1').toString() : line;
    return countFurtherHeaderRows(layout.names, [splitLine(text, layout) ?? [], ...layout.sample]) > 0;
  }

  private readFirstBytes(url: string, path: string): Buffer {
    try {
      return readBytesAt(path, 0, this.buffer);
    } catch (cause) {
      throw unreadableError(url, cause);
    }
  }
}

/** A header of several names on the first line settles the layout, so the next file that has it needs no sniffing. */
function followsFromFirstLine(
  { linesAbove, newline, names, sample }: CsvLayout,
  { header = true }: CsvOptions,
): boolean {
  return (
    header === true &&
    linesAbove === 1 &&
    newline !== undefined &&
    sample.length > 0 &&
    names.filter((name) => name !== '').length > 1
  );
}
