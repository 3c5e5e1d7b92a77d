// Thrift's compact protocol, as far as Parquet's page headers and footer need it.

const TYPE = { true: 1, false: 2, i32: 5, i64: 6, binary: 8, list: 9, struct: 12 } as const;

/** A plain number is an i32, a bigint an i64, and bytes are a struct that is already encoded. */
export type ThriftValue = boolean | number | bigint | string | Buffer | ThriftStruct | ThriftValue[];

/** Fields by their ids. */
export interface ThriftStruct {
  readonly [id: number]: ThriftValue | undefined;
}

export function pushVarint(out: number[], value: number): void {
  for (; value >= 128; value = Math.floor(value / 128)) out.push((value % 128) | 128);
  out.push(value);
}

export function pushZigzag(out: number[], value: number): void {
  pushVarint(out, value < 0 ? -2 * value - 1 : 2 * value);
}

function typeOf(value: ThriftValue): number {
  if (typeof value === 'boolean') return value ? TYPE.true : TYPE.false;
  if (typeof value === 'number') return TYPE.i32;
  if (typeof value === 'bigint') return TYPE.i64;
  if (typeof value === 'string') return TYPE.binary;
  return Array.isArray(value) ? TYPE.list : TYPE.struct;
}

function pushValue(out: number[], value: ThriftValue): void {
  // A boolean field is wholly in its header.
  if (typeof value === 'boolean') return;
  if (typeof value === 'number' || typeof value === 'bigint') return pushZigzag(out, Number(value));
  if (Buffer.isBuffer(value)) {
    for (const byte of value) out.push(byte);
  } else if (typeof value === 'string') {
    const bytes = Buffer.from(value);
    pushVarint(out, bytes.length);
    for (const byte of bytes) out.push(byte);
  } else if (Array.isArray(value)) {
    out.push((Math.min(value.length, 15) << 4) | typeOf(value[0] ?? {}));
    if (value.length >= 15) pushVarint(out, value.length);
    for (const item of value) pushValue(out, item);
  } else {
    let previous = 0;
    for (const [id, field] of Object.entries(value) as [string, ThriftValue | undefined][]) {
      if (field === undefined) continue;
      out.push(((Number(id) - previous) << 4) | typeOf(field));
      pushValue(out, field);
      previous = Number(id);
    }
    out.push(0);
  }
}

/** Field ids must be at most 15 apart, which holds for all that we write. */
export function encodeThrift(struct: ThriftStruct): Buffer {
  const out: number[] = [];
  pushValue(out, struct);
  return Buffer.from(out);
}
