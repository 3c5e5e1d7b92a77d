// Thrift's compact protocol, in which Parquet writes its page headers and its footer.
//
// Reading takes a value apart one level at a time, and leaves the rest encoded. So a large footer takes little more
// memory than its bytes, and fields that we do not know are written back unchanged. Damaged bytes throw a `RangeError`.
import { MAX_VARINT_BYTES, writeVarint, writeZigzag } from './varint.js';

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
  map: 11,
  struct: 12,
  uuid: 13,
} as const;

/** The byte that ends a struct. */
const STOP = 0;
/** A field's or a list's header has four bits for the step from the last id, or for the length. */
const MAX_NIBBLE = 15;
/** Field ids have 16 bits. */
const MAX_FIELD_ID = 2 ** 15;
/** No real footer comes near these two limits. They keep a damaged one from exhausting the stack or the heap. */
const MAX_DEPTH = 64;
const MAX_ITEMS = 1_000_000;

/** A value in its encoded form. */
export class EncodedValue {
  constructor(
    readonly type: number,
    readonly bytes: Buffer,
  ) {}
}

/** A value to write. A `number` is written as an i32, and a `bigint` as an i64. Booleans may not be in a list. */
export type ThriftValue = boolean | number | bigint | string | EncodedValue | ThriftStruct | ThriftValue[];

/** The fields of a struct to write, by id. Those that are `undefined` are left out. */
export interface ThriftStruct {
  readonly [id: number]: ThriftValue | undefined;
}

/** The fields of a struct that was read, by id. */
export interface ThriftFields {
  readonly [id: number]: EncodedValue | undefined;
}

class ThriftReader {
  offset = 0;

  constructor(private readonly bytes: Buffer) {}

  /** The result is exact up to 2^52, which covers every count and offset. */
  readInteger(): number {
    const zigzag = this.readVarint();
    return zigzag % 2 === 0 ? zigzag / 2 : -(zigzag + 1) / 2;
  }

  readBinary(): Buffer {
    const length = this.readVarint();
    const start = this.offset;
    this.advance(length);
    return this.bytes.subarray(start, this.offset);
  }

  readFields(): ThriftFields {
    const fields: Record<number, EncodedValue> = {};
    let id = 0;
    for (let header = this.readByte(); header !== STOP; header = this.readByte()) {
      id = this.readFieldId(header, id);
      fields[id] = this.readEncoded(header & 15);
    }
    return fields;
  }

  *readItems(): Generator<EncodedValue> {
    const header = this.readByte();
    const length = this.readListLength(header);
    for (let index = 0; index < length; index++) yield this.readEncoded(toItemType(header & 15));
  }

  private readEncoded(type: number): EncodedValue {
    const start = this.offset;
    this.skip(type, 1);
    return new EncodedValue(type, this.bytes.subarray(start, this.offset));
  }

  /** Checks a value and moves past it, without allocating. */
  private skip(type: number, depth: number): void {
    if (depth > MAX_DEPTH) throw new RangeError('values nest too deep');
    switch (type) {
      // A boolean field has its value in its header.
      case TYPE.true:
      case TYPE.false:
        return;
      case TYPE.byte:
        return this.advance(1);
      case TYPE.i16:
      case TYPE.i32:
      case TYPE.i64:
        this.readVarint();
        return;
      case TYPE.double:
        return this.advance(8);
      case TYPE.uuid:
        return this.advance(16);
      case TYPE.binary:
        return this.advance(this.readVarint());
      case TYPE.list:
      case TYPE.set:
        return this.skipList(depth);
      case TYPE.map:
        return this.skipMap(depth);
      case TYPE.struct:
        return this.skipStruct(depth);
      default:
        throw new RangeError(`a value has the unknown type ${type}`);
    }
  }

  private skipList(depth: number): void {
    const header = this.readByte();
    const length = this.readListLength(header);
    for (let index = 0; index < length; index++) this.skip(toItemType(header & 15), depth + 1);
  }

  private skipMap(depth: number): void {
    const length = this.checkLength(this.readVarint());
    if (length === 0) return;
    const types = this.readByte();
    for (let index = 0; index < length; index++) {
      this.skip(toItemType(types >> 4), depth + 1);
      this.skip(toItemType(types & 15), depth + 1);
    }
  }

  private skipStruct(depth: number): void {
    let id = 0;
    for (let header = this.readByte(); header !== STOP; header = this.readByte()) {
      id = this.readFieldId(header, id);
      this.skip(header & 15, depth + 1);
    }
  }

  private readFieldId(header: number, previousId: number): number {
    const step = header >> 4;
    const id = step === 0 ? this.readInteger() : previousId + step;
    if (Math.abs(id) > MAX_FIELD_ID) throw new RangeError('a field id is too large');
    return id;
  }

  private readListLength(header: number): number {
    const shortLength = header >> 4;
    return this.checkLength(shortLength === MAX_NIBBLE ? this.readVarint() : shortLength);
  }

  /** Every item takes at least a byte, so a length can be refused before any item is read. */
  private checkLength(length: number): number {
    if (length > MAX_ITEMS || length > this.bytes.length - this.offset) throw new RangeError('a list is too long');
    return length;
  }

  private readVarint(): number {
    let value = 0;
    for (let index = 0, scale = 1; index < MAX_VARINT_BYTES; index++, scale *= 128) {
      const byte = this.readByte();
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw new RangeError('an integer is too long');
  }

  private readByte(): number {
    const byte = this.bytes[this.offset++];
    if (byte === undefined) throw new RangeError('a value is cut short');
    return byte;
  }

  private advance(length: number): void {
    if (length > this.bytes.length - this.offset) throw new RangeError('a value is cut short');
    this.offset += length;
  }
}

/** In a list or a map, unlike in a struct, a boolean takes a byte of its own. */
function toItemType(type: number): number {
  return type === TYPE.true || type === TYPE.false ? TYPE.byte : type;
}

function openValue(value: EncodedValue | undefined, ...types: number[]): ThriftReader {
  if (!value) throw new RangeError('a required field is missing');
  if (!types.includes(value.type)) throw new RangeError('a field has the wrong type');
  return new ThriftReader(value.bytes);
}

/** Reads the struct that `bytes` start with. */
export function decodeStruct(bytes: Buffer): ThriftFields {
  return new ThriftReader(bytes).readFields();
}

/** Like `decodeStruct`, for bytes that go on after the struct. */
export function decodeLeadingStruct(bytes: Buffer): { fields: ThriftFields; length: number } {
  const reader = new ThriftReader(bytes);
  return { fields: reader.readFields(), length: reader.offset };
}

export function readStruct(value: EncodedValue | undefined): ThriftFields {
  return openValue(value, TYPE.struct).readFields();
}

/** Gives the items one at a time, so that the caller can refuse a bad one before the rest take any memory. */
export function readList(value: EncodedValue | undefined): Generator<EncodedValue> {
  return openValue(value, TYPE.list, TYPE.set).readItems();
}

export function readInteger(value: EncodedValue | undefined): number {
  return openValue(value, TYPE.i16, TYPE.i32, TYPE.i64).readInteger();
}

export function readBinary(value: EncodedValue | undefined): Buffer {
  return openValue(value, TYPE.binary).readBinary();
}

function findType(value: ThriftValue): number {
  if (typeof value === 'boolean') return value ? TYPE.true : TYPE.false;
  if (typeof value === 'number') return TYPE.i32;
  if (typeof value === 'bigint') return TYPE.i64;
  if (typeof value === 'string') return TYPE.binary;
  if (value instanceof EncodedValue) return value.type;
  return Array.isArray(value) ? TYPE.list : TYPE.struct;
}

class ThriftWriter {
  private bytes = Buffer.allocUnsafe(64);
  private length = 0;

  /** Copies what was written, so that the result does not hold on to spare room. */
  toBuffer(): Buffer {
    return Buffer.from(this.bytes.subarray(0, this.length));
  }

  writeStruct(struct: ThriftStruct): void {
    let previousId = 0;
    for (const key of Object.keys(struct)) {
      const id = Number(key);
      const value = struct[id];
      if (value === undefined) continue;
      const step = id - previousId;
      if (step > 0 && step <= MAX_NIBBLE) {
        this.writeByte((step << 4) | findType(value));
      } else {
        this.writeByte(findType(value));
        this.writeInteger(id);
      }
      this.writeValue(value);
      previousId = id;
    }
    this.writeByte(STOP);
  }

  private writeValue(value: ThriftValue): void {
    // A boolean field has its value in its header.
    if (typeof value === 'boolean') return;
    if (typeof value === 'number' || typeof value === 'bigint') this.writeInteger(Number(value));
    else if (typeof value === 'string') this.writeText(value);
    else if (value instanceof EncodedValue) this.writeBytes(value.bytes);
    else if (Array.isArray(value)) this.writeList(value);
    else this.writeStruct(value);
  }

  /** An empty list is written as a list of structs, the only kind that we ever leave empty. */
  private writeList(items: readonly ThriftValue[]): void {
    const [first] = items;
    const itemType = first === undefined ? TYPE.struct : findType(first);
    this.writeByte((Math.min(items.length, MAX_NIBBLE) << 4) | itemType);
    if (items.length >= MAX_NIBBLE) this.writeLength(items.length);
    for (const item of items) this.writeValue(item);
  }

  private writeText(text: string): void {
    const length = Buffer.byteLength(text);
    this.writeLength(length);
    this.reserve(length);
    this.length += this.bytes.write(text, this.length);
  }

  private writeInteger(value: number): void {
    this.reserve(MAX_VARINT_BYTES);
    this.length = writeZigzag(this.bytes, this.length, value);
  }

  private writeLength(length: number): void {
    this.reserve(MAX_VARINT_BYTES);
    this.length = writeVarint(this.bytes, this.length, length);
  }

  private writeByte(byte: number): void {
    this.reserve(1);
    this.bytes[this.length++] = byte;
  }

  private writeBytes(bytes: Buffer): void {
    this.reserve(bytes.length);
    this.bytes.set(bytes, this.length);
    this.length += bytes.length;
  }

  private reserve(count: number): void {
    const needed = this.length + count;
    if (needed <= this.bytes.length) return;
    const larger = Buffer.allocUnsafe(2 * needed);
    this.bytes.copy(larger, 0, 0, this.length);
    this.bytes = larger;
  }
}

export function encodeStruct(struct: ThriftStruct): EncodedValue {
  const writer = new ThriftWriter();
  writer.writeStruct(struct);
  return new EncodedValue(TYPE.struct, writer.toBuffer());
}
