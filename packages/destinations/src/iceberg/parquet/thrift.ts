// Takes Thrift's compact protocol apart one level at a time, so that what is not looked at is copied as it is.

const TYPE = {
  true: 1,
  false: 2,
  byte: 3,
  i32: 5,
  i64: 6,
  double: 7,
  binary: 8,
  list: 9,
  set: 10,
  map: 11,
  struct: 12,
} as const;

/** A value that is still encoded. */
export interface Encoded {
  readonly type: number;
  readonly bytes: Buffer;
}

/** By field id. */
export type Struct = Map<number, Encoded>;

class Reader {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  varint(): number {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.bytes.readUInt8(this.at++);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  }

  zigzag(): number {
    const value = this.varint();
    return value % 2 === 0 ? value / 2 : -(value + 1) / 2;
  }

  take(type: number): Encoded {
    const start = this.at;
    this.skip(type);
    return { type, bytes: this.bytes.subarray(start, this.at) };
  }

  eachField(visit: (type: number, id: number) => void): void {
    for (let id = 0, head = this.bytes.readUInt8(this.at++); head !== 0; head = this.bytes.readUInt8(this.at++)) {
      id = head >> 4 ? id + (head >> 4) : this.zigzag();
      visit(head & 15, id);
    }
  }

  eachItem(visit: (type: number) => void): void {
    const head = this.bytes.readUInt8(this.at++);
    // A boolean takes a byte of its own only in a list.
    for (let left = head >> 4 === 15 ? this.varint() : head >> 4; left > 0; left--)
      visit((head & 15) <= TYPE.false ? TYPE.byte : head & 15);
  }

  private readonly skip = (type: number): void => {
    if (type === TYPE.struct) this.eachField(this.skip);
    else if (type === TYPE.list || type === TYPE.set) this.eachItem(this.skip);
    else if (type === TYPE.binary) this.at = this.varint() + this.at;
    else if (type === TYPE.byte || type === TYPE.double) this.at += type === TYPE.byte ? 1 : 8;
    else if (type >= TYPE.map) throw new RangeError(`A Parquet footer has no Thrift type ${type}`);
    else if (type > TYPE.false) this.varint();
  };
}

export function structOf(bytes: Buffer): Struct {
  const [reader, fields] = [new Reader(bytes), new Map<number, Encoded>()];
  reader.eachField((type, id) => fields.set(id, reader.take(type)));
  return fields;
}

export function itemsOf(list: Encoded): Buffer[] {
  const [reader, items] = [new Reader(list.bytes), [] as Buffer[]];
  reader.eachItem((type) => items.push(reader.take(type).bytes));
  return items;
}

export const integerOf = (value: Encoded | undefined): number | undefined => value && new Reader(value.bytes).zigzag();

export const binaryOf = (value: Encoded | undefined): Buffer | undefined =>
  value?.bytes.subarray(value.bytes.length - new Reader(value.bytes).varint());

const digitsOf = (value: number): number[] =>
  value < 128 ? [value] : [128 + (value % 128), ...digitsOf(Math.floor(value / 128))];
const varint = (value: number): Buffer => Buffer.from(digitsOf(value));

/** Integers are never negative here. */
export const encode = {
  i32: (value: number): Encoded => ({ type: TYPE.i32, bytes: varint(2 * value) }),
  i64: (value: number): Encoded => ({ type: TYPE.i64, bytes: varint(2 * value) }),
  text: (value: string): Encoded => ({
    type: TYPE.binary,
    bytes: Buffer.concat([varint(Buffer.byteLength(value)), Buffer.from(value)]),
  }),
  structs: (items: readonly Buffer[]): Encoded => ({
    type: TYPE.list,
    bytes: Buffer.concat([Buffer.of(0xf0 | TYPE.struct), varint(items.length), ...items]),
  }),
  struct: (fields: Iterable<readonly [number, Encoded]>): Encoded => ({
    type: TYPE.struct,
    bytes: Buffer.concat([
      ...[...fields].flatMap(([id, { type, bytes }]) => [Buffer.of(type), varint(2 * id), bytes]),
      Buffer.of(0),
    ]),
  }),
};
