// Thrift's compact protocol, read so that a footer can be changed in a few places and written back.

const TYPE = {
  true: 1,
  false: 2,
  byte: 3,
  i16: 4,
  i32: 5,
  i64: 6,
  double: 7,
  binary: 8,
  list: 9,
  set: 10,
  struct: 12,
} as const;
/** Far deeper than any footer. */
const MOST_DEPTH = 64;

/** A value as it was written. It is decoded only when asked for, which keeps a large footer small. */
export interface Value {
  readonly type: number;
  readonly bytes: Buffer;
}

/** Fields by their ids. */
export type Struct = Map<number, Value>;

/** Throws a `RangeError` for bytes that are not Thrift. */
class Cursor {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  varint(): number {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.bytes.readUInt8(this.at++);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  }

  integer(): number {
    const zigzag = this.varint();
    return zigzag % 2 === 0 ? zigzag / 2 : -(zigzag + 1) / 2;
  }

  binary(): Buffer {
    const length = this.varint();
    return this.bytes.subarray(this.at, (this.at += length));
  }

  struct(depth: number): Struct {
    const fields: Struct = new Map();
    for (let id = 0, header; (header = this.bytes.readUInt8(this.at++)) !== 0;) {
      id = header >> 4 === 0 ? this.integer() : id + (header >> 4);
      fields.set(id, this.value(header & 15, depth));
    }
    return fields;
  }

  list(depth: number): Value[] {
    const header = this.bytes.readUInt8(this.at++);
    const length = header >> 4 === 15 ? this.varint() : header >> 4;
    if (length > this.bytes.length) throw new RangeError('a list is too long');
    // In a list a boolean takes a byte. As a field it is wholly in the header.
    return Array.from({ length }, () => this.value(Math.max(header & 15, TYPE.byte), depth));
  }

  private value(type: number, depth: number): Value {
    const start = this.at;
    if (depth > MOST_DEPTH) throw new RangeError('values nest too deep');
    if (type === TYPE.byte || type === TYPE.double) this.at += type === TYPE.byte ? 1 : 8;
    else if (type >= TYPE.i16 && type <= TYPE.i64) this.varint();
    else if (type === TYPE.binary) this.binary();
    else if (type === TYPE.list || type === TYPE.set) this.list(depth + 1);
    else if (type === TYPE.struct) this.struct(depth + 1);
    else if (type !== TYPE.true && type !== TYPE.false) throw new RangeError(`unknown type ${type}`);
    return { type, bytes: this.bytes.subarray(start, this.at) };
  }
}

const NOTHING = Buffer.alloc(0);
const cursorOn = (value: Pick<Value, 'bytes'> | undefined): Cursor => new Cursor(value?.bytes ?? NOTHING);

export const readStruct = (value: Pick<Value, 'bytes'> | undefined): Struct => cursorOn(value).struct(0);
export const readList = (value: Value | undefined): Value[] => cursorOn(value).list(0);
export const readInteger = (value: Value | undefined): number => cursorOn(value).integer();
export const readText = (value: Value | undefined): string => cursorOn(value).binary().toString();

function varint(value: number): Buffer {
  const bytes: number[] = [];
  for (; value >= 128; value = Math.floor(value / 128)) bytes.push((value % 128) | 128);
  return Buffer.of(...bytes, value);
}

/** Of a number that is not negative. */
export const i64 = (value: number): Value => ({ type: TYPE.i64, bytes: varint(2 * value) });

export function struct(fields: Struct): Value {
  let last = 0;
  const parts = [...fields].flatMap(([id, { type, bytes }]) => {
    const step = id - last;
    last = id;
    return step > 0 && step < 16 ? [Buffer.of((step << 4) | type), bytes] : [Buffer.of(type), varint(2 * id), bytes];
  });
  return { type: TYPE.struct, bytes: Buffer.concat([...parts, Buffer.of(0)]) };
}

export function listOfStructs(items: readonly Value[]): Value {
  const header =
    items.length < 15
      ? [Buffer.of((items.length << 4) | TYPE.struct)]
      : [Buffer.of(0xf0 | TYPE.struct), varint(items.length)];
  return { type: TYPE.list, bytes: Buffer.concat([...header, ...items.map(({ bytes }) => bytes)]) };
}
