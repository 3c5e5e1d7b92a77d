// Gathers whole tuples into Arrow's columns, with no object for a row or a value.
import { packBits } from '@millrace/connector';
import type { RecordBatch } from 'apache-arrow';
import { createBatch, type ArrowColumnBuffers } from '../batches.js';
import type { PgConnection } from '../postgres/connection.js';
import { hasLoneSurrogate } from '../postgres/copy-pages.js';
import { OID } from '../postgres/types.js';
import type { TableRelation } from '../session.js';
import type { CapturedColumn } from './captured-tables.js';
import { NULL_VALUE, UNCHANGED_VALUE, type TupleSpans } from './pgoutput.js';
import { findCellFormat, type CellFormat } from './text-cells.js';
import { isReadByServer, selectFromTexts } from './text-values.js';

const FIRST_ROWS = 16;
const HEADROOM = 1.25;
/** Past this length, one native call beats copying bytes in JavaScript. */
const SHORT_VALUE = 48;

const enlarge = (bytes: Buffer, length: number): Buffer<ArrayBuffer> => {
  // A buffer from Node's shared pool might not be aligned for Arrow's wider views.
  const larger = Buffer.alloc(length);
  bytes.copy(larger);
  return larger;
};

/** One column's values. Writing a row again replaces it, so a row that was given up leaves nothing behind. */
class ColumnBuilder {
  private isValid = Buffer.alloc(0);
  private data = Buffer.alloc(0);
  private view = new DataView(this.data.buffer);
  private offsets = new Int32Array(1);
  private readonly isHex: boolean;

  /** Without a `format`, the values vary in length. */
  constructor(
    readonly column: CapturedColumn,
    private readonly format: CellFormat | undefined,
  ) {
    this.isHex = column.type.type === 'binary';
  }

  reserve(rows: number): void {
    this.isValid = enlarge(this.isValid, rows);
    if (this.format) {
      this.data = enlarge(this.data, rows * this.format.width);
      this.view = new DataView(this.data.buffer);
      return;
    }
    const offsets = new Int32Array(rows + 1);
    offsets.set(this.offsets);
    this.offsets = offsets;
  }

  setNull(row: number): void {
    this.isValid[row] = 0;
    if (!this.format) this.offsets[row + 1] = this.offsets[row]!;
  }

  /** Gives false for a value that the column's type does not hold. */
  set(row: number, bytes: Buffer, start: number, end: number): boolean {
    const { format, offsets } = this;
    this.isValid[row] = 1;
    if (format) return format.write(bytes, start, end, this.view, row * format.width);

    if (this.column.baseOid === OID.json && hasLoneSurrogate(bytes.subarray(start, end))) return false;
    let at = offsets[row]!;
    if (at + end - start > this.data.length) this.data = enlarge(this.data, at * 2 + end - start);
    const { data } = this;
    if (this.isHex) at += data.write(bytes.toString('latin1', start + '\\x'.length, end), at, 'hex');
    else if (end - start > SHORT_VALUE) at += bytes.copy(data, at, start, end);
    else for (let from = start; from < end; from++) data[at++] = bytes[from]!;
    offsets[row + 1] = at;
    return true;
  }

  /** Replaces the texts of all the rows that are not null. */
  async convert(rows: number, convertTexts: (texts: string[]) => Promise<string[]>): Promise<void> {
    const { data, offsets, isValid } = this;
    const filled = Array.from({ length: rows }, (_, row) => row).filter((row) => isValid[row]);
    if (filled.length === 0) return;
    const texts = await convertTexts(filled.map((row) => data.toString('utf8', offsets[row], offsets[row + 1])));
    this.data = Buffer.from(texts.join(''));
    for (let row = 0, next = 0; row < rows; row++)
      offsets[row + 1] = offsets[row]! + (isValid[row] ? Buffer.byteLength(texts[next++]!) : 0);
  }

  finish(rows: number): ArrowColumnBuffers {
    const { format, data, offsets, isValid } = this;
    let nullCount = 0;
    for (let row = 0; row < rows; row++) nullCount += 1 - isValid[row]!;
    const nulls = { nullCount, ...(nullCount > 0 && { nullBitmap: packBits(isValid, rows) }) };
    if (!format)
      return { ...nulls, data: data.subarray(0, offsets[rows]), valueOffsets: offsets.subarray(0, rows + 1) };
    const isBool = this.column.type.type === 'bool';
    return { ...nulls, data: isBool ? packBits(data, rows) : data.subarray(0, rows * format.width) };
  }
}

export const fitsColumns = (column: CapturedColumn): boolean =>
  ['text', 'json', 'binary'].includes(column.type.type) || findCellFormat(column) !== undefined;

/** The rows of one batch. All its columns must pass `fitsColumns`. */
export class TupleColumns {
  rows = 0;
  private capacity = 0;
  private readonly builders: readonly ColumnBuilder[];

  /** Room for `expectedRows` is made at once, since each outgrown buffer brings the next garbage collection nearer. */
  constructor(
    private readonly columns: readonly CapturedColumn[],
    private readonly expectedRows: number,
  ) {
    this.builders = columns.map((column) => new ColumnBuilder(column, findCellFormat(column)));
  }

  /** `indices` has each column's place in the tuple. Gives false, and adds nothing, if a value is absent or odd. */
  add(bytes: Buffer, { starts, ends }: TupleSpans, indices: readonly number[]): boolean {
    const { builders, rows: row } = this;
    if (row === this.capacity) {
      this.capacity = Math.max(FIRST_ROWS, Math.ceil(this.expectedRows * HEADROOM), row * 2);
      for (const builder of builders) builder.reserve(this.capacity);
    }
    for (let column = 0; column < builders.length; column++) {
      const builder = builders[column]!;
      const index = indices[column]!;
      const start = starts[index]!;
      if (start === NULL_VALUE) builder.setNull(row);
      else if (start === UNCHANGED_VALUE || !builder.set(row, bytes, start, ends[index]!)) return false;
    }
    this.rows++;
    return true;
  }

  async finish(control: PgConnection, relation: TableRelation): Promise<RecordBatch> {
    const { builders, rows } = this;
    for (const builder of builders.filter(({ column }) => isReadByServer(column)))
      await builder.convert(rows, (texts) => selectFromTexts(control, relation, builder.column, texts));
    const buffers = builders.map((builder) => builder.finish(rows));
    return createBatch(this.columns, rows, buffers);
  }
}
