// The binary log's events, and the ways in which the servers compress them.
import { inflateRawSync, inflateSync } from 'node:zlib';
import { ByteReader, RecordSplitter } from './byte-reader.js';
import type { LogPlace } from './place.js';

/** The protocol's numbers for the events. Those from 160 are MariaDB's. */
export const EVENT = {
  query: 2,
  stop: 3,
  rotate: 4,
  format: 15,
  commit: 16,
  loadData: 18,
  tableMap: 19,
  incident: 26,
  gtid: 33,
  anonymousGtid: 34,
  xaPrepare: 38,
  payload: 40,
  taggedGtid: 42,
  mariadbGtid: 162,
  compressedQuery: 165,
} as const;

/** These change no row: a stop, a statement's variables and files, heartbeats, notes, and lists of transactions. */
const INERT_TYPES = new Set([3, 5, 9, 11, 13, 14, 17, 27, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164]);
const IGNORABLE_FLAG = 0x80;

export const HEADER_SIZE = 19;

export interface LogEvent {
  readonly type: number;
  readonly flags: number;
  /** When its statement began, in seconds since 1970. */
  readonly time: number;
  readonly body: Buffer;
  /** Where it ends. The events of a compressed transaction all end where that does. */
  readonly end: LogPlace;
}

export function toEvent(bytes: Buffer, end: LogPlace): LogEvent {
  const [time, type, flags] = [bytes.readUInt32LE(0), bytes.readUInt8(4), bytes.readUInt16LE(17)];
  return { type, flags, time, body: bytes.subarray(HEADER_SIZE), end };
}

export const isInert = ({ type, flags }: LogEvent): boolean =>
  INERT_TYPES.has(type) || type === EVENT.format || (flags & IGNORABLE_FLAG) !== 0;

/** A file's first event has a time of creation, after two versions, only if the server has just started. */
const CREATED_AT = 52;

export const isServerStart = ({ type, body }: LogEvent): boolean =>
  type === EVENT.format && body.readUInt32LE(CREATED_AT) !== 0;

/** MariaDB's first byte has the size of the length that follows, and a bit for a stream without zlib's header. */
export function inflateMariadb(bytes: Buffer): Buffer {
  const header = bytes.readUInt8(0);
  const stream = bytes.subarray(1 + (header & 7));
  return header & 8 ? inflateRawSync(stream) : inflateSync(stream);
}

const PAYLOAD_FIELD = { end: 0, compression: 2 };
const NO_COMPRESSION = 255;
/** So few bytes cannot unpack into very many. */
const ZSTD_SLICE_BYTES = 1024;

/** Gives the events of a transaction that MySQL has compressed, a few at a time. */
export async function* unpackPayload({ body, end }: LogEvent): AsyncGenerator<LogEvent[]> {
  const reader = new ByteReader(body);
  let isCompressed = true;
  for (let field = reader.packedInteger(); field !== PAYLOAD_FIELD.end; field = reader.packedInteger()) {
    const value = new ByteReader(reader.packedBytes());
    if (field === PAYLOAD_FIELD.compression) isCompressed = value.packedInteger() !== NO_COMPRESSION;
  }

  const splitter = new RecordSplitter(HEADER_SIZE, (bytes, start) => bytes.readUInt32LE(start + 9));
  const unpacked: Buffer[] = [];
  const { Decompress } = await import('fzstd');
  const decompressor = new Decompress((bytes) => unpacked.push(Buffer.from(bytes)));
  while (!reader.isAtEnd) {
    const slice = reader.take(Math.min(ZSTD_SLICE_BYTES, body.length - reader.at));
    // No slice is called the last, since some versions never end their frame.
    if (isCompressed) decompressor.push(slice);
    else unpacked.push(slice);
    for (const chunk of unpacked.splice(0)) yield splitter.push(chunk).map((bytes) => toEvent(bytes, end));
  }
  if (!splitter.isEmpty) throw new Error('A compressed transaction in the log ends within an event');
}
