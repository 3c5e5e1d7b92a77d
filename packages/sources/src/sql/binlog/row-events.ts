// Finds the rows in an event, and each value in a row.
import { bitmapSize, ByteReader, hasBit } from './byte-reader.js';
import { inflateMariadb, type LogEvent } from './events.js';
import { TYPE, type LoggedColumn } from './table-map.js';

export interface RowsFormat {
  readonly operation: 'insert' | 'update' | 'delete';
  readonly hasExtraData?: boolean;
  readonly isCompressed?: boolean;
  /** Whether a JSON value may be given as the edits that were made to it. */
  readonly hasJsonEdits?: boolean;
}

/** Each format has three types of event in a row. */
const listFormats = (firstType: number, format: Partial<RowsFormat>): [number, RowsFormat][] =>
  (['insert', 'update', 'delete'] as const).map((operation, index) => [firstType + index, { ...format, operation }]);

export const ROWS_FORMATS: ReadonlyMap<number, RowsFormat> = new Map([
  ...listFormats(23, {}),
  ...listFormats(30, { hasExtraData: true }),
  [39, { operation: 'update', hasExtraData: true, hasJsonEdits: true }],
  ...listFormats(166, { isCompressed: true }),
  ...listFormats(169, { isCompressed: true, hasExtraData: true }),
]);

const SQL_FOREIGN_KEYS_FLAG = 1 << 4;

/** MySQL flags the changes whose cascades it logs. One that a replica got from an older server may lack that. */
export const hasLoggedCascades = ({ body }: LogEvent): boolean => (body.readUInt16LE(6) & SQL_FOREIGN_KEYS_FLAG) !== 0;

/** What stands in place of a value's start. */
export const NULL = -1;
export const ABSENT = -2;

/** Where the values of one row are, as it was before a change or after it. */
export class RowImage {
  bytes: Buffer = Buffer.alloc(0);
  readonly starts: number[] = [];
  readonly ends: number[] = [];
  /** The JSON columns that have changed, and of which the log has only the edits. */
  edited: readonly number[] = [];

  constructor(private readonly columns: readonly LoggedColumn[]) {}

  has(index: number): boolean {
    return (this.starts[index] ?? ABSENT) !== ABSENT;
  }

  /** Gives a text that stands for the values of some columns, unless the image lacks one of them. */
  spell(indexes: readonly number[]): string | undefined {
    if (!indexes.every((index) => this.has(index))) return undefined;
    const { bytes, starts, ends } = this;
    return indexes.map((at) => (starts[at] === NULL ? 'null' : bytes.toString('hex', starts[at], ends[at]))).join();
  }

  /** Tells whether this later image gives a column a value that the earlier one is not known to have. */
  differsFrom(before: RowImage, index: number): boolean {
    const [start = ABSENT, startBefore = ABSENT] = [this.starts[index], before.starts[index]];
    if (start === ABSENT) return false;
    if (start === NULL || startBefore < 0) return start !== startBefore;
    return this.bytes.compare(before.bytes, startBefore, before.ends[index], start, this.ends[index]) !== 0;
  }

  /** `present` has a bit for each column that the image has. */
  read(reader: ByteReader, present: Presence): void {
    const { columns, starts, ends } = this;
    const nullsAt = reader.at;
    this.bytes = reader.bytes;
    reader.skip(bitmapSize(present.count));
    let ordinal = 0;
    for (let index = 0; index < columns.length; index++) {
      if (!hasBit(present.bits, 0, index)) starts[index] = ABSENT;
      else if (hasBit(reader.bytes, nullsAt, ordinal++)) starts[index] = NULL;
      else {
        const { size, isVariable } = columns[index]!;
        const length = isVariable ? reader.integer(size) : size;
        starts[index] = reader.at;
        reader.skip(length);
        ends[index] = reader.at;
      }
    }
  }
}

interface Presence {
  readonly bits: Buffer;
  readonly count: number;
}

function readPresence(reader: ByteReader, width: number): Presence {
  const bits = reader.take(bitmapSize(width));
  let count = 0;
  for (let index = 0; index < width; index++) if (hasBit(bits, 0, index)) count++;
  return { bits, count };
}

const HAS_EDITS_OPTION = 1;

/** Gives the indexes of the JSON columns that have edits in place of their values. */
function readEditedColumns(reader: ByteReader, columns: readonly LoggedColumn[]): number[] {
  if (!(reader.packedInteger() & HAS_EDITS_OPTION)) return [];
  const indexes = columns.flatMap(({ type }, index) => (type === TYPE.json ? [index] : []));
  const bits = reader.take(bitmapSize(indexes.length));
  return indexes.filter((_, ordinal) => hasBit(bits, 0, ordinal));
}

/** Reads the events of one table map. Its two images are used again for each row. */
export class RowsReader {
  private readonly first: RowImage;
  private readonly second: RowImage;

  constructor(private readonly columns: readonly LoggedColumn[]) {
    this.first = new RowImage(columns);
    this.second = new RowImage(columns);
  }

  /** `row` is the new row, or the deleted one. Only an update has `before`. Gives the bytes that the rows took. */
  read({ body }: LogEvent, format: RowsFormat, onRow: (row: RowImage, before?: RowImage) => void): number {
    const { columns, first, second } = this;
    const header = new ByteReader(body, 8);
    if (format.hasExtraData) header.skip(header.integer(2) - 2);
    const width = header.packedInteger();
    if (width !== columns.length) throw new Error('A row in the log does not have the columns of its table');
    const present = readPresence(header, width);
    const presentAfter = format.operation === 'update' ? readPresence(header, width) : undefined;

    const reader = new ByteReader(format.isCompressed ? inflateMariadb(header.rest()) : header.rest());
    // An insert of nothing but defaults may have no bytes at all.
    if (present.count === 0 && reader.isAtEnd) {
      first.read(reader, present);
      onRow(first);
    }
    while (!reader.isAtEnd) {
      if (present.count === 0) throw new Error('A row in the log has bytes but no columns');
      first.read(reader, present);
      if (!presentAfter) {
        onRow(first);
        continue;
      }
      const edited = format.hasJsonEdits ? readEditedColumns(reader, columns) : [];
      second.read(reader, presentAfter);
      second.edited = edited;
      for (const index of edited) second.starts[index] = ABSENT;
      onRow(second, first);
    }
    return reader.bytes.length;
  }
}
