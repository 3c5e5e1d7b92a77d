import type { InternalReadContext } from '@millrace/core';
import { isLocal, getFileStamp, type FileItem } from '@millrace/storage';
import { readRange, streamFile } from '../downloads.js';
import { readLayout, type Layout } from './layout.js';
import type { CsvOptions } from './options.js';
import type { CsvFile, TextFacts } from './pieces.js';
import { RegularityCheck } from './regular.js';
import { bytesOf, readBytesAt, unreadable, type TextFile } from './text.js';

const FIRST_BYTES = 1 << 14;

export interface Surveyed {
  readonly file: CsvFile;
  /** Present if the file is on disk, and DuckDB either reads it rightly as it is or gives an error. */
  readonly regular?: TextFacts;
}

const isGzipped = (start: Buffer, { name }: FileItem): boolean =>
  (start[0] === 0x1f && start[1] === 0x8b) || (start.length < 2 && /\.gz$/i.test(name));

/** In ranges that grow, for a reader that will soon stop. */
async function* headOf(item: FileItem, first: Buffer, signal: AbortSignal): AsyncGenerator<Buffer> {
  yield first;
  for (let start = first.length; start > 0 && start < item.size; start *= 4)
    yield* streamFile(item, signal, { start, end: start * 4 });
}

/** Finds each file's layout. Files that agree get the same one. */
export class Survey {
  private readonly layouts = new Map<string, Layout>();
  private readonly byFirstLine = new Map<string, Layout>();
  private readonly buffer = Buffer.allocUnsafe(FIRST_BYTES);

  constructor(
    private readonly options: CsvOptions,
    private readonly context: InternalReadContext,
  ) {}

  /** For a file whose bytes are at `path`. Gives nothing if it has no cells. */
  async onDisk(item: FileItem, path: string): Promise<Surveyed | undefined> {
    const start = this.firstBytes(item.url, path);
    const text = { url: item.url, source: path, isGzip: isGzipped(start, item) };
    const layout = await this.layoutOf(text, start);
    if (!layout) return undefined;
    const file = { ...text, item, layout, stamp: isLocal(item) ? getFileStamp(item) : undefined };
    if (layout.newline === undefined) return { file };
    const check = new RegularityCheck(layout);
    if (!text.isGzip && start.length < FIRST_BYTES) check.add(start);
    // This also verifies a gzip file, whose checksum DuckDB ignores.
    else for await (const bytes of bytesOf(file, this.context.signal)) check.add(bytes);
    return { file, regular: check.facts };
  }

  /** For a file that is too large to download. Only its start is read. */
  async remote(item: FileItem): Promise<Surveyed | undefined> {
    const start = await readRange(item, this.context.signal, { start: 0, end: FIRST_BYTES });
    const text = { url: item.url, isGzip: isGzipped(start, item) };
    const layout = await this.layoutOf({ ...text, source: (signal) => headOf(item, start, signal) }, start);
    return (
      layout && { file: { ...text, source: (signal) => streamFile(item, signal), item, layout, stamp: undefined } }
    );
  }

  private async layoutOf(file: TextFile, start: Buffer): Promise<Layout | undefined> {
    const firstLine = file.isGzip ? undefined : /^[^\r\n]+(?:\r\n|\n|\r(?=.))/s.exec(start.toString('latin1'))?.[0];
    const told = this.byFirstLine.get(firstLine ?? '');
    if (told) return told;
    const found = await readLayout(file, this.options, this.context);
    if (!found) return undefined;
    const id = JSON.stringify({ ...found, sample: undefined });
    const layout = this.layouts.get(id) ?? found;
    this.layouts.set(id, layout);
    if (firstLine && isToldByFirstLine(layout, this.options)) this.byFirstLine.set(firstLine, layout);
    return layout;
  }

  private firstBytes(url: string, path: string): Buffer {
    try {
      return readBytesAt(path, 0, this.buffer);
    } catch (cause) {
      throw unreadable(url, cause);
    }
  }
}

/** A header of several names on the first line settles the layout, so the next file that has it needs no sniffing. */
function isToldByFirstLine({ linesAbove, newline, names, sample }: Layout, { header = true }: CsvOptions): boolean {
  return (
    header === true &&
    linesAbove === 1 &&
    newline !== undefined &&
    sample.length > 0 &&
    names.filter((name) => name !== '').length > 1
  );
}
