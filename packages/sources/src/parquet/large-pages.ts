// Gives DuckDB a file whose pages it cannot hold as a series of small ones.
import { collectBeforeCopying } from '@millrace/columnar';
import { readFooter, Recutter } from '@millrace/columnar/parquet';
import { splitBudget, type InternalReadContext } from '@millrace/core';
import { checkUnchanged } from '@millrace/storage';
import { closeSync, createReadStream, openSync, statSync } from 'node:fs';
import type { TempFiles } from '../temp-files.js';
import { unreadableFile } from './errors.js';
import type { ParquetFile } from './fetch.js';
import type { FileSummary } from './summaries.js';

const TAIL_BYTES = 32 << 10;
/** The share of DuckDB's memory that reading one file may take. The rest is for writing its rows. */
const READING_SHARE = 1 / 2;
/** Reading takes at most about twice a row group: its pages, and one of them still packed. */
const MAX_READING_COPIES = 2;
/** A larger piece would be no quicker. */
const MAX_PIECE_BYTES = 16 * 2 ** 20;
/** A piece's share of the reader's disk. */
const PIECE_SHARE = 1 / 8;

export class LargePages {
  private readonly maxReadingBytes: number;

  constructor(
    private readonly columns: readonly string[] | undefined,
    private readonly temp: TempFiles,
    private readonly context: InternalReadContext,
  ) {
    this.maxReadingBytes = splitBudget(context.settings).duckDB * READING_SHARE;
  }

  /** Whether the file needs to be cut, and can be. A damaged one is left for DuckDB to describe. */
  async needsCut({ file, largestGroupBytes }: FileSummary): Promise<boolean> {
    if (largestGroupBytes * MAX_READING_COPIES <= this.maxReadingBytes) return false;
    const descriptor = openSync(file.path, 'r');
    try {
      const { inDuckDB, whenRecut } = (await this.openRecutter(descriptor, file)).measure();
      return inDuckDB > this.maxReadingBytes && whenRecut < inDuckDB / 2;
    } catch (error) {
      if (error instanceof RangeError) return false;
      throw error;
    } finally {
      closeSync(descriptor);
    }
  }

  /** Yields the file's rows as temporary files. Each is deleted when the next is asked for. */
  async *cut(file: ParquetFile): AsyncGenerator<ParquetFile> {
    const { temp, context } = this;
    const { url, label, stamp } = file;
    const diskBytes = (await temp.capacity()) * PIECE_SHARE;
    const maxBytes = Math.min(MAX_PIECE_BYTES, splitBudget(context.settings).piece / 2, diskBytes);
    const descriptor = openSync(file.path, 'r');
    try {
      for (const { firstRow, content } of (await this.openRecutter(descriptor, file)).cut(maxBytes)) {
        context.signal.throwIfAborted();
        const piece = await temp.place(content.reduce((sum, { length }) => sum + length, 0));
        await temp.fill(piece, `A row of ${url}`, () => content);
        // The cutter refers to the list until it goes on.
        content.length = 0;
        await collectBeforeCopying(piece.size, context.settings.memoryLimit);
        yield { ...piece, url, label, rowsBefore: file.rowsBefore + firstRow };
        temp.free(piece);
      }
    } catch (error) {
      // A file that was being rewritten looks damaged.
      if (stamp) await checkUnchanged(stamp);
      throw error instanceof RangeError ? unreadableFile(label, error.message, error) : error;
    } finally {
      closeSync(descriptor);
    }
    if (stamp) await checkUnchanged(stamp);
  }

  private async openRecutter(descriptor: number, { path, label }: ParquetFile): Promise<Recutter> {
    const footer = await readFooter(
      { size: statSync(path).size, open: ({ start, end }) => createReadStream(path, { start, end: end - 1 }) },
      { tailBytes: TAIL_BYTES, unreadable: (reason, cause) => unreadableFile(label, reason, cause) },
    );
    const isWanted = ({ name }: { name: string }): boolean => this.columns?.includes(name) ?? true;
    return new Recutter(descriptor, footer, isWanted, this.maxReadingBytes / 2);
  }
}
