// One column of a DuckDB chunk as fields of Postgres's binary COPY. DuckDB's values are little-endian and count time
// from 1970; Postgres's are big-endian and count from 2000.
import type { RawVector } from '@millrace/columnar';
import type { ColumnType } from '@millrace/core';

/** Where fields are written: one memory, seen both ways. */
export interface Output {
  bytes: Buffer;
  view: DataView;
}

/** Writes a row's value, which is not null, at a position. */
export type Put = (row: number, at: number) => void;

export interface FieldEncoder {
  /** What DuckDB must select for it. */
  select(column: string): string;
  /** Bytes in a value. Without it, the vector holds strings that are written as they are. */
  readonly width?: number;
  open(vector: RawVector, output: Output): Put;
}

const EPOCH_DAYS = 10_957;
const EPOCH_MICROS = BigInt(EPOCH_DAYS) * 86_400_000_000n;
const [EPOCH_HIGH, EPOCH_LOW] = [Number(EPOCH_MICROS >> 32n), Number(EPOCH_MICROS & 0xffffffffn)];
const MOST_INT32 = 2 ** 31 - 1;
/** Up to this many bytes, a loop is quicker than a native call. */
const SHORT_BYTES = 256;
/** A string's slot has its length and then, up to this many, its bytes. */
const INLINE_BYTES = 12;
const [ZERO, MINUS] = [48, 45];

const asItIs = (column: string): string => column;
const fixed = (width: number, open: FieldEncoder['open']): FieldEncoder => ({ select: asItIs, width, open });

function copyShort(source: DataView, from: number, target: DataView, to: number, length: number): void {
  let done = 0;
  for (; done + 4 <= length; done += 4) target.setInt32(to + done, source.getInt32(from + done, true), true);
  for (; done < length; done++) target.setUint8(to + done, source.getUint8(from + done));
}

const STRING: FieldEncoder = {
  select: asItIs,
  open(vector, output) {
    const slots = vector.view(Int32Array, 4);
    const inline = new DataView(slots.buffer, slots.byteOffset, slots.byteLength);
    let [to, window, windowView]: [number, Buffer | undefined, DataView] = [0, undefined, inline];
    const copyLong = vector.strings((bytes, start, end) => {
      if (end - start > SHORT_BYTES) return void bytes.copy(output.bytes, to, start, end);
      if (bytes !== window) [window, windowView] = [bytes, new DataView(bytes.buffer, bytes.byteOffset, bytes.length)];
      copyShort(windowView, start, output.view, to, end - start);
    });
    return (row, at) => {
      const length = slots[row * 4]!;
      if (length <= INLINE_BYTES) return copyShort(inline, row * 16 + 4, output.view, at, length);
      to = at;
      copyLong(row);
    };
  },
};

const BOOLEAN = fixed(1, (vector, output) => {
  const values = vector.view(Uint8Array);
  return (row, at) => output.view.setUint8(at, values[row]!);
});

const EIGHT_BYTES = fixed(8, (vector, output) => {
  const words = vector.view(Int32Array, 2);
  return (row, at) => {
    output.view.setInt32(at, words[row * 2 + 1]!);
    output.view.setInt32(at + 4, words[row * 2]!);
  };
});

// Infinity is the largest value in both. Minus infinity is the smallest in Postgres, and one more in DuckDB.
const DATE = fixed(4, (vector, output) => {
  const values = vector.view(Int32Array);
  return (row, at) => {
    const days = values[row]!;
    output.view.setInt32(at, days === MOST_INT32 ? days : days === -MOST_INT32 ? days - 1 : days - EPOCH_DAYS);
  };
});

const MOMENT = fixed(8, (vector, output) => {
  const words = vector.view(Int32Array, 2);
  return (row, at) => {
    const low = words[row * 2]!;
    const high = words[row * 2 + 1]!;
    const isInfinite = (high === MOST_INT32 && low === -1) || (high === -MOST_INT32 - 1 && low === 1);
    output.view.setInt32(at, isInfinite ? high : high - EPOCH_HIGH - (low >>> 0 < EPOCH_LOW ? 1 : 0));
    output.view.setInt32(at + 4, isInfinite ? (high < 0 ? 0 : low) : (low - EPOCH_LOW) | 0);
  };
});

// DuckDB flips the top bit, so that UUIDs sort as signed numbers.
const UUID = fixed(16, (vector, output) => {
  const words = vector.view(Int32Array, 4);
  return (row, at) => {
    const { view } = output;
    view.setInt32(at, words[row * 4 + 3]! ^ (1 << 31));
    for (let word = 1; word < 4; word++) view.setInt32(at + word * 4, words[row * 4 + 3 - word]!);
  };
});

/** A count, a weight, a sign and a scale, then digits in base 10,000. Postgres strips the zeros at both ends. */
function numeric(precision: number, scale: number): FieldEncoder {
  const [wholeGroups, fractionGroups] = [Math.ceil((precision - scale) / 4), Math.ceil(scale / 4)];
  const groups = wholeGroups + fractionGroups;
  return {
    select: (column) => `CAST(${column} AS VARCHAR)`,
    width: 8 + 2 * groups,
    open(vector, output) {
      let to = 0;
      const write = vector.strings((text, start, end) => {
        const { view } = output;
        const first = text[start] === MINUS ? start + 1 : start;
        const point = scale > 0 ? end - scale - 1 : end;
        view.setInt16(to, groups);
        view.setInt16(to + 2, wholeGroups - 1);
        view.setUint16(to + 4, first > start ? 0x4000 : 0);
        view.setInt16(to + 6, scale);
        for (let group = 0; group < groups; group++) {
          const from = point + (group - wholeGroups) * 4 + (group < wholeGroups ? 0 : 1);
          let digit = 0;
          for (let at = from; at < from + 4; at++)
            digit = digit * 10 + (at >= first && at < end ? text[at]! - ZERO : 0);
          view.setInt16(to + 8 + group * 2, digit);
        }
      });
      return (row, at) => {
        to = at;
        write(row);
      };
    },
  };
}

export function encoderOf(type: ColumnType | 'uuid'): FieldEncoder {
  if (type === 'uuid') return UUID;
  switch (type.type) {
    case 'text':
    case 'json':
    case 'binary':
      return STRING;
    case 'bigint':
    case 'double':
    case 'time':
      return EIGHT_BYTES;
    case 'timestamp':
    case 'datetime':
      return MOMENT;
    case 'bool':
      return BOOLEAN;
    case 'date':
      return DATE;
    case 'decimal':
      return numeric(type.precision!, type.scale!);
  }
}
