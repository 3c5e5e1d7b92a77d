import { PipelineError, systemCodeOf, type ReadContext } from '@millrace/core';
import { createWriteStream } from 'node:fs';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { quoteLeftOpen, rowTooLong, type CsvFile } from './layout.js';
import { LineMap } from './line-map.js';
import type { CsvOptions } from './options.js';
import { fitToHeader, isBlank, RecordReader, type CsvRecord } from './records.js';
import { asCopy, type Scannable } from './scan-sql.js';
import { lineDropper, textOf } from './text.js';

/** Rewrites the files that DuckDB cannot read as they are, as UTF-8 with one line ending and no bad rows. */
export class CleanCopies {
  private folder: string | undefined;
  private count = 0;

  constructor(
    private readonly options: CsvOptions,
    private readonly context: ReadContext,
  ) {}

  async make(file: CsvFile): Promise<Scannable> {
    const lines = new LineMap();
    let longest = 0;
    const toLine = (record: CsvRecord): string => {
      const cells = this.cellsOf(file, record);
      if (!cells) return '';
      const line = `${cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(',')}\n`;
      lines.add(record.line);
      if (line.length * 3 > longest) longest = Math.max(longest, Buffer.byteLength(line));
      return line;
    };
    const { reserve } = this.context;
    async function* copy(batches: AsyncIterable<CsvRecord[]>): AsyncGenerator<string> {
      // A line to skip, so that DuckDB does not take a line break in the first cell for the file's line ending.
      yield 'rows\n';
      for await (const records of batches) {
        const text = records.map(toLine).join('');
        reserve?.(`A clean copy of ${file.url}`, Buffer.byteLength(text));
        yield text;
      }
    }
    try {
      const path = await this.nextPath();
      await pipeline(copy(this.recordsOf(file)), createWriteStream(path));
      return asCopy(file, path, longest, lines.lineOf);
    } catch (cause) {
      if (systemCodeOf(cause) !== 'ENOSPC') throw cause;
      const problem = `There is no room in ${this.context.settings.workDir} for a clean copy of ${file.url}.`;
      throw new PipelineError('DISK_FULL', `${problem} Free some, or set workDir.`, { cause });
    }
  }

  async remove(): Promise<void> {
    if (this.folder) await rm(this.folder, { recursive: true, force: true });
  }

  private async nextPath(): Promise<string> {
    if (!this.folder) {
      const scratch = resolve(this.context.settings.scratchDir);
      await mkdir(scratch, { recursive: true });
      this.folder = await mkdtemp(join(scratch, '.csv-'));
    }
    return join(this.folder, `${this.count++}.csv`);
  }

  private async *recordsOf(file: CsvFile): AsyncGenerator<CsvRecord[]> {
    const { linesAbove, names } = file.layout;
    const reader = new RecordReader(file.layout, linesAbove + 1, names.length);
    const belowHeader = lineDropper(linesAbove);
    let unfinishedBytes = 0;
    for await (const piece of textOf(file, this.options.encoding, this.context.signal)) {
      const text = belowHeader(piece);
      const records = reader.read(text);
      yield records;
      unfinishedBytes = records.length > 0 ? 0 : unfinishedBytes + Buffer.byteLength(text);
      // The margin is for a row that has ended, but that the parser has yet to hand over.
      if (unfinishedBytes > this.context.settings.maxRowBytes + 64) throw rowTooLong(file.url, reader.line, this.context);
    }
    const { records, isQuoteOpen } = reader.end();
    yield records;
    if (isQuoteOpen) throw quoteLeftOpen(file.url, reader.line);
  }

  /** Nothing for a blank row, or for a bad one that was set aside. */
  private cellsOf({ url, layout: { names, delimiter } }: CsvFile, record: CsvRecord): string[] | undefined {
    const { maxRowBytes } = this.context.settings;
    if (record.text.length * 3 > maxRowBytes && Buffer.byteLength(record.text) > maxRowBytes) throw rowTooLong(url, record.line, this.context);
    if (isBlank(record, names.length)) return undefined;
    const cells = record.hasStrayQuote ? undefined : fitToHeader(record, names);
    if (cells) return cells;
    const found = record.cells.length === 1 ? '1 cell' : `${record.cells.length} cells`;
    const reason = record.hasStrayQuote
      ? 'A quoted cell has text after its closing quote. Double each quote inside a cell, or give readCsv() quote: false.'
      : `The row has ${found} when split at ${JSON.stringify(delimiter)}, but the header has ${names.length}. ` +
        'Mend the row, or give readCsv() the right delimiter or skipLines.';
    this.context.reject({ position: `${url}, line ${record.line}`, reason, row: record.text });
    return undefined;
  }
}
