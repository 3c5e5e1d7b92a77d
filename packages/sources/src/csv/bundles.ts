// DuckDB takes as long to open a file as to read some hundreds of rows, so tiny files are bundled into one.
import type { Settings } from '@millrace/core';
import { gunzipSync } from 'node:zlib';
import type { TempFile, TempFiles } from '../temp-files.js';
import { LEAD_LINE } from './clean-copy.js';
import { unreadableError } from './errors.js';
import type { CsvLayout } from './layout.js';
import { groupByScan, type CsvPart } from './parts.js';
import { quotedCellPattern } from './segments.js';
import { offsetAfterLines, readBytesAt } from './text.js';

const TINY_BYTES = 1 << 15;
/** Fewer files than this are not worth the copy. */
const MIN_BUNDLE_FILES = 32;
const MAX_BUNDLE_FILES = 1000;
const MAX_KEPT_BYTES = 4 << 20;
/** As it looks when read as Latin-1. */
const BYTE_ORDER_MARK = /^\xEF\xBB\xBF/;

/** A bundle is only a short cut. Its files stay where they are, so it can be deleted at any time. */
export class FileBundles {
  private readonly bundles = new Map<TempFile, readonly CsvPart[]>();
  private readonly buffer = Buffer.allocUnsafe(TINY_BYTES);
  /** The text of files that have been read already, in Latin-1. */
  private readonly kept = new Map<CsvPart, string>();
  private keptBytes = 0;

  constructor(
    private readonly temp: TempFiles,
    private readonly settings: Settings,
  ) {}

  /** Keeps a file's bytes until the next `add`, which then need not open it again. */
  keepBytes(part: CsvPart, bytes: Buffer): void {
    this.keptBytes += bytes.length;
    if (this.keptBytes <= MAX_KEPT_BYTES) this.kept.set(part, bytes.toString('latin1'));
  }

  /** Bundles the tiny ones among parts that are whole files, as far as there is room on disk. */
  async add(parts: readonly CsvPart[]): Promise<void> {
    const maxBytes = Math.min(TINY_BYTES, this.settings.maxRowBytes);
    const isTiny = ({ size, textBytes }: CsvPart): boolean => size < maxBytes && textBytes < maxBytes;
    // A digit as the delimiter would split the number that a bundle puts before each row.
    const canBundle = (part: CsvPart): boolean => isTiny(part) && !/\d/.test(part.file.layout.delimiter);
    for (const group of groupByScan(parts.filter(canBundle))) {
      const { layout } = group[0].file;
      for (let at = 0; at + MIN_BUNDLE_FILES <= group.length; at += MAX_BUNDLE_FILES)
        await this.write(group.slice(at, at + MAX_BUNDLE_FILES), layout);
    }
    this.kept.clear();
    this.keptBytes = 0;
  }

  /** Lets go of the parts so far, which are being packed. They find out by themselves if their bundle has gone. */
  releaseParts(): void {
    for (const file of this.bundles.keys()) this.bundles.set(file, []);
  }

  /** Deletes one bundle, or all. Their parts are then read from their own files. */
  remove(only?: TempFile): void {
    for (const [file, parts] of this.bundles) {
      if (only && only !== file) continue;
      for (const part of parts) part.bundle = undefined;
      this.temp.free(file);
      this.bundles.delete(file);
    }
  }

  /**
   * Each row gets a first cell with the index of its file. Latin-1 keeps the bytes as they are, for DuckDB to verify.
   */
  private async write(parts: readonly CsvPart[], layout: CsvLayout): Promise<void> {
    const rowPattern = new RegExp(
      layout.quote ? String.raw`(?:${quotedCellPattern(layout)}|[^\r\n])+` : String.raw`[^\r\n]+`,
      'g',
    );
    const chunks = parts.map((part, index) => {
      const text = (this.kept.get(part) ?? this.readBytes(part).toString('latin1')).replace(BYTE_ORDER_MARK, '');
      const start = `\n${index}${layout.delimiter}`;
      const rows = text.slice(offsetAfterLines(text, layout.linesAbove)).match(rowPattern);
      return Buffer.from(rows ? start + rows.join(start) : '', 'latin1');
    });
    const bytes = Buffer.concat([Buffer.from(LEAD_LINE), ...chunks, Buffer.from('\n')]);
    if (!(await this.temp.hasRoom(bytes.length))) return;
    const file = await this.temp.place(bytes.length);
    await this.temp.fill(file, 'A copy of small CSV files', () => [bytes]);
    this.bundles.set(file, parts);
    for (const [index, part] of parts.entries()) part.bundle = { file, index };
  }

  private readBytes({ path, file }: CsvPart): Buffer {
    try {
      const bytes = readBytesAt(path, 0, this.buffer);
      return file.compression === 'gzip' ? gunzipSync(bytes) : bytes;
    } catch (cause) {
      throw unreadableError(file.url, cause);
    }
  }
}
