// Flat tables only, written straight from column buffers. The numbers are the ids in Parquet's parquet.thrift.
import type { ColumnType, DataType } from '@millrace/core';
import { writeFile } from 'node:fs/promises';
import { compress } from 'snappy';
import type { ColumnBuffer } from '../column-buffer.js';
import { encodePage, ENCODING } from './encode.js';
import { encodeThrift, type ThriftStruct } from './thrift.js';

const MAGIC = Buffer.from('PAR1');
const SNAPPY = 1;
const OPTIONAL = 1;
const DATA_PAGE = 0;
const MICROS = { 2: {} };

const PHYSICAL: Readonly<Record<DataType, number>> = {
  bool: 0,
  date: 1,
  bigint: 2,
  timestamp: 2,
  datetime: 2,
  time: 2,
  double: 5,
  text: 6,
  json: 6,
  binary: 6,
  decimal: 7,
};
const LOGICAL: Readonly<Partial<Record<DataType, ThriftStruct>>> = {
  text: { 1: {} },
  date: { 6: {} },
  time: { 7: { 1: false, 2: MICROS } },
  timestamp: { 8: { 1: true, 2: MICROS } },
  datetime: { 8: { 1: false, 2: MICROS } },
  json: { 12: {} },
};
/** The older way to say the same. DuckDB goes by it for these types. */
const CONVERTED: Readonly<Partial<Record<DataType, number>>> = { text: 0, decimal: 5, date: 6, json: 19 };

export interface ParquetColumn extends ColumnType {
  readonly name: string;
}

function schemaElement({ name, type, precision, scale }: ParquetColumn): ThriftStruct {
  const element = { 1: PHYSICAL[type], 3: OPTIONAL, 4: name, 6: CONVERTED[type], 10: LOGICAL[type] };
  return type === 'decimal'
    ? { ...element, 2: 16, 7: scale, 8: precision, 10: { 5: { 1: scale, 2: precision } } }
    : element;
}

/** A Snappy-compressed Parquet file. It holds no handle between writes, so a load may have a thousand of them open. */
export class ParquetWriter {
  /** On disk so far. */
  bytes = 0;
  rows = 0;
  /** Encoded at once: as objects, those of a large file of wide rows would take a great deal of memory. */
  private readonly rowGroups: Buffer[] = [];

  constructor(
    readonly path: string,
    readonly columns: readonly ParquetColumn[],
  ) {}

  /**
   * Copies the buffers before it returns, and compresses them on other threads. Wait for one call to settle
   * before the next.
   */
  async writeRowGroup(buffers: readonly ColumnBuffer[], rows: number): Promise<void> {
    this.rows += rows;
    const pages = await Promise.all(
      buffers.map(async (buffer) => {
        const body = encodePage(buffer, rows);
        return {
          size: body.length,
          packed: await compress(body),
          encoding: buffer.isVariable ? ENCODING.deltaLengthByteArray : ENCODING.plain,
        };
      }),
    );
    const pieces: Buffer[] = this.bytes === 0 ? [MAGIC] : [];
    let offset = this.bytes || MAGIC.length;
    let plainBytes = 0;
    const chunks = pages.map(({ size, packed, encoding }, index): ThriftStruct => {
      const { name, type } = this.columns[index]!;
      const header = encodeThrift({
        1: DATA_PAGE,
        2: size,
        3: packed.length,
        5: { 1: rows, 2: encoding, 3: ENCODING.rle, 4: ENCODING.rle },
      });
      const [start, plain, stored] = [offset, header.length + size, header.length + packed.length].map(BigInt);
      pieces.push(header, packed);
      offset += header.length + packed.length;
      plainBytes += header.length + size;
      return {
        2: 0n,
        3: {
          1: PHYSICAL[type],
          2: [encoding, ENCODING.rle],
          3: [name],
          4: SNAPPY,
          5: BigInt(rows),
          6: plain,
          7: stored,
          9: start,
        },
      };
    });
    this.rowGroups.push(encodeThrift({ 1: chunks, 2: BigInt(plainBytes), 3: BigInt(rows) }));
    await this.append(pieces);
  }

  /** Needs at least one row group. */
  async close(): Promise<void> {
    const schema = [{ 4: 'schema', 5: this.columns.length }, ...this.columns.map(schemaElement)];
    const footer = encodeThrift({ 1: 1, 2: schema, 3: BigInt(this.rows), 4: this.rowGroups, 6: 'millrace' });
    const length = Buffer.alloc(4);
    length.writeInt32LE(footer.length);
    await this.append([footer, length, MAGIC]);
  }

  private async append(pieces: readonly Buffer[]): Promise<void> {
    // Many small pieces are joined to spare system calls, and a few large ones are not, to spare a copy.
    const size = pieces.reduce((sum, { length }) => sum + length, 0);
    await writeFile(this.path, size / pieces.length < 256 << 10 ? Buffer.concat(pieces) : pieces, { flag: 'a' });
    this.bytes += size;
  }
}
