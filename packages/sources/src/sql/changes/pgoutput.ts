// The messages of a logical replication stream, in version 1 of the pgoutput protocol, with values as text.

/** A place in the server's write-ahead log. */
export type Lsn = bigint;

export function parseLsn(text: string): Lsn {
  const [high, low] = text.split('/');
  return (BigInt(`0x${high}`) << 32n) + BigInt(`0x${low}`);
}

export const formatLsn = (lsn: Lsn): string =>
  `${(lsn >> 32n).toString(16)}/${(lsn & 0xffffffffn).toString(16)}`.toUpperCase();

/** A row's values. One is `undefined` if it is stored out of line (TOAST) and has not changed. */
export type Tuple = (string | null | undefined)[];

export interface RelationColumn {
  readonly name: string;
  readonly oid: number;
  readonly modifier: number;
  /** Whether it is part of the replica identity, so that the log has its old value. */
  readonly isIdentity: boolean;
}

/** Gives a table's columns as they are in the changes that follow. */
export interface RelationMessage {
  readonly kind: 'relation';
  readonly oid: number;
  readonly columns: readonly RelationColumn[];
}

/** Its tuples are left in the stream's bytes, for `findSpans` or `readTuple`. */
export interface RowMessage {
  readonly kind: 'insert' | 'update' | 'delete';
  readonly oid: number;
  readonly bytes: Buffer;
  readonly byteLength: number;
  /** Where the new row is, or the identity of a deleted one. */
  readonly rowAt: number;
  /** Where the identity before an update is, if the server has logged it. */
  readonly oldAt: number | undefined;
}

/** What a span's start is for a value that has no bytes. */
export const NULL_VALUE = -1;
export const UNCHANGED_VALUE = -2;
const MAX_COLUMNS = 1664;

/** Where each value of a tuple is. One object serves many tuples in turn. */
export class TupleSpans {
  length = 0;
  readonly starts = new Int32Array(MAX_COLUMNS);
  readonly ends = new Int32Array(MAX_COLUMNS);
}

export type LogMessage =
  /** Every transaction that committed before `lsn` has been sent. */
  | { readonly kind: 'keepalive'; readonly lsn: Lsn }
  | { readonly kind: 'begin'; readonly commitLsn: Lsn; readonly xid: number }
  | { readonly kind: 'commit'; readonly endLsn: Lsn; readonly timeMs: number }
  | { readonly kind: 'truncate'; readonly oids: readonly number[] }
  /** What any session has written with `pg_logical_emit_message`. */
  | { readonly kind: 'message'; readonly prefix: string; readonly content: Buffer }
  | { readonly kind: 'other' }
  | RelationMessage
  | RowMessage;

/** Two places in the log and a time come before each pgoutput message. */
const DATA_HEADER_BYTES = 24;
/** The server counts time from 2000. */
const EPOCH_MS = Date.UTC(2000, 0, 1);
const [TEXT_FORM, NULL_FORM, UNCHANGED_FORM] = Buffer.from('tnu');

class MessageReader {
  constructor(
    readonly bytes: Buffer,
    public at: number,
  ) {}

  /** Gives the offset of the bytes that it passes. */
  skip(length: number): number {
    this.at += length;
    return this.at - length;
  }

  byte(): number {
    return this.bytes.readUInt8(this.skip(1));
  }

  letter(): string {
    return String.fromCharCode(this.byte());
  }

  uint16(): number {
    return this.bytes.readUInt16BE(this.skip(2));
  }

  uint32(): number {
    return this.bytes.readUInt32BE(this.skip(4));
  }

  lsn(): Lsn {
    return this.bytes.readBigUInt64BE(this.skip(8));
  }

  timeMs(): number {
    return EPOCH_MS + (this.uint32() * 2 ** 32 + this.uint32()) / 1000;
  }

  text(length: number): string {
    const start = this.skip(length);
    return this.bytes.toString('utf8', start, start + length);
  }

  /** Reads text that ends with a zero byte. */
  name(): string {
    const name = this.text(this.bytes.indexOf(0, this.at) - this.at);
    this.skip(1);
    return name;
  }
}

const unexpected = (letter: string): Error => new Error(`The log has an item of the unknown kind "${letter}"`);

/** Fills `spans` for the tuple at `start`, and gives where that ends. */
export function findSpans(bytes: Buffer, start: number, spans: TupleSpans): number {
  const { starts, ends } = spans;
  const length = bytes.readUInt16BE(start);
  let at = start + 2;
  for (let index = 0; index < length; index++) {
    const form = bytes[at++]!;
    if (form === TEXT_FORM) {
      starts[index] = at + 4;
      at += 4 + ((bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!);
      ends[index] = at;
    } else if (form === NULL_FORM) starts[index] = NULL_VALUE;
    else if (form === UNCHANGED_FORM) starts[index] = UNCHANGED_VALUE;
    else throw unexpected(String.fromCharCode(form));
  }
  spans.length = length;
  return at;
}

const scratchSpans = new TupleSpans();

export function readTuple(bytes: Buffer, at: number): Tuple {
  findSpans(bytes, at, scratchSpans);
  const { starts, ends, length } = scratchSpans;
  const tuple: Tuple = [];
  for (let index = 0; index < length; index++) {
    const start = starts[index]!;
    if (start >= 0) tuple.push(bytes.toString('utf8', start, ends[index]));
    else tuple.push(start === NULL_VALUE ? null : undefined);
  }
  return tuple;
}

function readRelation(reader: MessageReader): RelationMessage {
  const oid = reader.uint32();
  // The schema, the name and the kind of identity are not needed.
  reader.name();
  reader.name();
  reader.skip(1);
  const columns = Array.from({ length: reader.uint16() }, () => ({
    isIdentity: (reader.byte() & 1) === 1,
    name: reader.name(),
    oid: reader.uint32(),
    modifier: reader.uint32() | 0,
  }));
  return { kind: 'relation', oid, columns };
}

function readRow(kind: RowMessage['kind'], reader: MessageReader, end: number): RowMessage {
  const oid = reader.uint32();
  const hasOld = reader.letter() !== 'N' && kind === 'update';
  const { bytes, at } = reader;
  // A letter stands between the two tuples.
  const rowAt = hasOld ? findSpans(bytes, at, scratchSpans) + 1 : at;
  return { kind, oid, bytes, byteLength: end - at, rowAt, oldAt: hasOld ? at : undefined };
}

function readTruncate(reader: MessageReader): LogMessage {
  const length = reader.uint32();
  reader.skip(1); // CASCADE and RESTART IDENTITY.
  return { kind: 'truncate', oids: Array.from({ length }, () => reader.uint32()) };
}

function readMessage(reader: MessageReader): LogMessage {
  reader.skip(9); // Flags, and its place in the log.
  const prefix = reader.name();
  const length = reader.uint32();
  return { kind: 'message', prefix, content: reader.bytes.subarray(reader.at, reader.at + length) };
}

/** Reads the content of one CopyData message. */
export function parseMessage(bytes: Buffer, start: number = 0, end: number = bytes.length): LogMessage {
  const reader = new MessageReader(bytes, start);
  if (reader.letter() === 'k') return { kind: 'keepalive', lsn: reader.lsn() };
  reader.skip(DATA_HEADER_BYTES);
  const letter = reader.letter();
  switch (letter) {
    case 'B': {
      const commitLsn = reader.lsn();
      reader.skip(8); // The commit's time.
      return { kind: 'begin', commitLsn, xid: reader.uint32() };
    }
    case 'C':
      reader.skip(9); // Flags, and the start of the commit's record.
      return { kind: 'commit', endLsn: reader.lsn(), timeMs: reader.timeMs() };
    case 'R':
      return readRelation(reader);
    case 'I':
      return readRow('insert', reader, end);
    case 'U':
      return readRow('update', reader, end);
    case 'D':
      return readRow('delete', reader, end);
    case 'T':
      return readTruncate(reader);
    case 'M':
      return readMessage(reader);
    // A type's name, and a transaction's origin.
    case 'Y':
    case 'O':
      return { kind: 'other' };
    default:
      throw unexpected(letter);
  }
}
