// DuckDB takes as long to open a file as to read some hundreds of rows, so it gets many tiny files as one.
import type { Settings } from '@millrace/core';
import { gunzipSync } from 'node:zlib';
import type { TempFile, TempFiles } from '../temp-files.js';
import { LEAD_LINE } from './clean-copy.js';
import type { Piece } from './pieces.js';
import { groupByScan } from './scan-sql.js';
import { quotedCellPattern } from './segments.js';
import { offsetAfterLines, readBytesAt, unreadable } from './text.js';

const TINY_BYTES = 1 << 15;
/** Fewer are not worth the copy. */
const LEAST_JOINED = 32;
const MOST_JOINED = 1000;
const BYTE_ORDER_MARK = /^\xEF\xBB\xBF/;

/** A join is only a short cut. Its pieces stay where they are, so it can be undone at any time. */
export class Joins {
  private readonly made = new Map<TempFile, readonly Piece[]>();
  private readonly buffer = Buffer.allocUnsafe(TINY_BYTES);

  constructor(
    private readonly temp: TempFiles,
    private readonly settings: Settings,
  ) {}

  /** Joins the tiny ones among whole files, as far as there is room. */
  async make(pieces: readonly Piece[]): Promise<void> {
    const most = Math.min(TINY_BYTES, this.settings.maxRowBytes);
    const tiny = pieces.filter(
      ({ size, textBytes, file }) => size < most && textBytes < most && !/\d/.test(file.layout.delimiter),
    );
    for (const group of groupByScan(tiny)) {
      for (let at = 0; at + LEAST_JOINED <= group.length; at += MOST_JOINED)
        await this.join(group.slice(at, at + MOST_JOINED));
    }
  }

  /** Undoes one join, or all. */
  undo(only?: TempFile): void {
    for (const [file, pieces] of this.made) {
      if (only && only !== file) continue;
      for (const piece of pieces) piece.joined = undefined;
      this.temp.free(file);
      this.made.delete(file);
    }
  }

  /** Each row gets a first cell that tells its file. Latin-1 keeps the bytes as they are, for DuckDB to verify. */
  private async join(pieces: readonly Piece[]): Promise<void> {
    const { layout } = pieces[0]!.file;
    const row = new RegExp(
      layout.quote ? String.raw`(?:${quotedCellPattern(layout)}|[^\r\n])+` : String.raw`[^\r\n]+`,
      'g',
    );
    const parts = pieces.map((piece, place) => {
      const text = this.bytesOf(piece).toString('latin1').replace(BYTE_ORDER_MARK, '');
      const start = `\n${place}${layout.delimiter}`;
      const rows = text.slice(offsetAfterLines(text, layout.linesAbove)).match(row);
      return Buffer.from(rows ? start + rows.join(start) : '', 'latin1');
    });
    const bytes = Buffer.concat([Buffer.from(LEAD_LINE), ...parts, Buffer.from('\n')]);
    if (!(await this.temp.hasRoom(bytes.length))) return;
    const file = await this.temp.place(bytes.length);
    await this.temp.fill(file, 'A copy of small CSV files', () => [bytes]);
    this.made.set(file, pieces);
    pieces.forEach((piece, place) => (piece.joined = { file, place }));
  }

  private bytesOf({ path, file }: Piece): Buffer {
    try {
      const bytes = readBytesAt(path, 0, this.buffer);
      return file.isGzip ? gunzipSync(bytes) : bytes;
    } catch (cause) {
      throw unreadable(file.url, cause);
    }
  }
}
