// Walks the bytes of a BSON document. The driver's own reader loses far dates, the order of keys and repeated keys.
import { isUtf8 } from 'node:buffer';

export const BSON_TYPES = {
  double: 0x01,
  string: 0x02,
  object: 0x03,
  array: 0x04,
  binData: 0x05,
  undefined: 0x06,
  objectId: 0x07,
  bool: 0x08,
  date: 0x09,
  null: 0x0a,
  regex: 0x0b,
  dbPointer: 0x0c,
  javascript: 0x0d,
  symbol: 0x0e,
  javascriptWithScope: 0x0f,
  int: 0x10,
  timestamp: 0x11,
  long: 0x12,
  decimal: 0x13,
  maxKey: 0x7f,
  minKey: 0xff,
} as const;

/** MongoDB's own name for a type, as `$type` takes it. */
export type BsonType = keyof typeof BSON_TYPES;

/** A key of a document, and where its value's bytes are. */
export interface Element {
  readonly key: string;
  readonly type: BsonType;
  readonly bytes: Buffer;
  readonly start: number;
  readonly end: number;
}

/** A document that no row can hold. Its message is whole sentences. */
export class UnreadableDocument extends Error {}

const TYPE_NAMES: BsonType[] = [];
for (const [name, code] of Object.entries(BSON_TYPES)) TYPE_NAMES[code] = name as BsonType;

/** The size of the length that starts a document, a text or binary data. */
export const LENGTH_BYTES = 4;
export const OBJECT_ID_BYTES = 12;

/** Gives `undefined` for bytes that are not UTF-8, which the server stores as it gets them. */
export function readUtf8(bytes: Buffer, start: number, end: number): string | undefined {
  const text = bytes.toString('utf8', start, end);
  return text.includes('\uFFFD') && !isUtf8(bytes.subarray(start, end)) ? undefined : text;
}

function findEnd(type: BsonType, bytes: Buffer, start: number): number {
  switch (type) {
    case 'undefined':
    case 'null':
    case 'minKey':
    case 'maxKey':
      return start;
    case 'bool':
      return start + 1;
    case 'int':
      return start + 4;
    case 'double':
    case 'date':
    case 'timestamp':
    case 'long':
      return start + 8;
    case 'objectId':
      return start + OBJECT_ID_BYTES;
    case 'decimal':
      return start + 16;
    case 'object':
    case 'array':
    case 'javascriptWithScope':
      return start + bytes.readInt32LE(start);
    case 'string':
    case 'javascript':
    case 'symbol':
      return start + LENGTH_BYTES + bytes.readInt32LE(start);
    case 'binData':
      return start + LENGTH_BYTES + 1 + bytes.readInt32LE(start);
    case 'dbPointer':
      return start + LENGTH_BYTES + bytes.readInt32LE(start) + OBJECT_ID_BYTES;
    case 'regex':
      return bytes.indexOf(0, bytes.indexOf(0, start) + 1) + 1;
  }
}

/** Visits the elements of the document or array that starts at `offset`, in their order. */
export function forEachElement(bytes: Buffer, offset: number, visit: (element: Element) => void): void {
  for (let at = offset + LENGTH_BYTES; bytes[at] !== 0;) {
    const type = TYPE_NAMES[bytes.readUInt8(at)];
    if (!type) throw new UnreadableDocument(`It has a value of the unknown BSON type ${bytes[at]}.`);
    let keyEnd = at + 1;
    while (bytes[keyEnd]) keyEnd++;
    const key = readUtf8(bytes, at + 1, keyEnd);
    if (key === undefined) throw new UnreadableDocument('It has a key that is not UTF-8. Rename that key.');
    const start = keyEnd + 1;
    at = findEnd(type, bytes, start);
    visit({ key, type, bytes, start, end: at });
  }
}

export function listElements(bytes: Buffer, offset: number = 0): Element[] {
  const elements: Element[] = [];
  forEachElement(bytes, offset, (element) => elements.push(element));
  return elements;
}

/** Gives the bytes of an embedded document, as one of its own. */
export const toDocument = ({ bytes, start, end }: Element): Buffer => bytes.subarray(start, end);
