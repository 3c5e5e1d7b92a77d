// A `ColumnVector` over the memory of a DuckDB vector.
import { scalarGetter, type RawVector } from '@millrace/columnar';
import { viewBytes, type ColumnType, type DataType } from '@millrace/core';
import type { ColumnVector } from './column-batch.js';

type CopyBytes = ColumnVector['copyBytes'];

const FIXED_WIDTHS: Readonly<Partial<Record<DataType, number>>> = {
  bool: 1,
  date: 4,
  bigint: 8,
  double: 8,
  time: 8,
  timestamp: 8,
  datetime: 8,
};
/** A string or a UUID has a slot of four 32-bit words. A string's first word is its length. */
const SLOT_WORDS = 4;
const SLOT_BYTES = 16;
/** A string of up to this many bytes is in its slot, after the length. */
const INLINE_BYTES = 12;
/** Up to this many bytes, a loop is quicker than a native call. */
const MAX_LOOP_BYTES = 256;
const NO_SLOTS = new Int32Array();

/** What DuckDB must select, for the column to have the layout that `DuckDBColumn` reads. */
export function selectColumnSql(column: string, type: ColumnType | 'uuid'): string {
  return type !== 'uuid' && type.type === 'decimal' ? `CAST(${column} AS VARCHAR)` : column;
}

function copyByLoop(source: DataView, from: number, target: DataView, to: number, length: number): void {
  let done = 0;
  for (; done + 4 <= length; done += 4) target.setInt32(to + done, source.getInt32(from + done, true), true);
  for (; done < length; done++) target.setUint8(to + done, source.getUint8(from + done));
}

function createStringCopier(vector: RawVector, slots: Int32Array): CopyBytes {
  const slotView = viewBytes(slots);
  // `vector.strings` passes only the source to its callback, so the destination goes through these two.
  let target = slotView;
  let targetOffset = 0;
  // Neighbouring strings share a buffer, so its view is made once.
  let source: Buffer | undefined;
  let sourceView = slotView;
  const copyLongString = vector.strings((bytes, start, end) => {
    const length = end - start;
    if (length > MAX_LOOP_BYTES) {
      bytes.copy(new Uint8Array(target.buffer, target.byteOffset + targetOffset, length), 0, start, end);
      return;
    }
    if (bytes !== source) {
      source = bytes;
      sourceView = viewBytes(bytes);
    }
    copyByLoop(sourceView, start, target, targetOffset, length);
  });
  return (row, view, offset) => {
    const length = slots[row * SLOT_WORDS]!;
    if (length <= INLINE_BYTES) return copyByLoop(slotView, row * SLOT_BYTES + 4, view, offset, length);
    target = view;
    targetOffset = offset;
    copyLongString(row);
  };
}

/** DuckDB keeps a UUID as a little-endian integer, with the top bit flipped so that it sorts as a signed number. */
function createUuidCopier(slots: Int32Array): CopyBytes {
  return (row, target, offset) => {
    const topWord = row * SLOT_WORDS + 3;
    target.setInt32(offset, slots[topWord]! ^ (1 << 31));
    for (let word = 1; word < SLOT_WORDS; word++) target.setInt32(offset + word * 4, slots[topWord - word]!);
  };
}

const refuseCopy: CopyBytes = () => {
  throw new TypeError('This column has a fixed width. Read it with fixedWidthBytes() or get().');
};

export class DuckDBColumn implements ColumnVector {
  readonly copyBytes: CopyBytes;
  private readonly width: number | undefined;
  private readonly slots: Int32Array;
  private readonly isUuid: boolean;
  private getter: ((row: number) => unknown) | undefined;

  constructor(
    private readonly vector: RawVector,
    readonly type: ColumnType | 'uuid',
  ) {
    this.isUuid = type === 'uuid';
    this.width = type === 'uuid' ? undefined : FIXED_WIDTHS[type.type];
    this.slots = this.width ? NO_SLOTS : vector.view(Int32Array, SLOT_WORDS);
    if (this.width) this.copyBytes = refuseCopy;
    else this.copyBytes = this.isUuid ? createUuidCopier(this.slots) : createStringCopier(vector, this.slots);
  }

  has(row: number): boolean {
    return this.vector.has(row);
  }

  get(row: number): ReturnType<ColumnVector['get']> {
    if (!this.vector.has(row)) return null;
    this.getter ??= scalarGetter(this.vector, this.vector.type);
    return this.getter(row) as ReturnType<ColumnVector['get']>;
  }

  fixedWidthBytes(): Uint8Array {
    if (!this.width) throw new TypeError('This column has no fixed width. Read it with copyBytes() or get().');
    return this.vector.view(Uint8Array, this.width);
  }

  byteLength(row: number): number {
    return this.isUuid ? SLOT_BYTES : this.slots[row * SLOT_WORDS]!;
  }
}
