// Asks the server for a stretch of its log, as a replica does. The socket is read only as fast as the events are taken.
import { lostPosition, systemErrorCode } from '@millrace/connector';
import { randomInt } from 'node:crypto';
import type { Socket } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import type { DatabaseAddress } from '../address.js';
import { RecordSplitter } from './byte-reader.js';
import { EVENT, HEADER_SIZE, toEvent, unpackPayload, type LogEvent } from './events.js';
import { isBefore, type LogPlace, type LogPoint } from './place.js';
import { connectMysql } from './server.js';

const COM_BINLOG_DUMP = 0x12;
const END_AT_LAST_EVENT = 1;
const PACKET = { headerSize: 4, maxSize: 0xff_ffff, end: 0xfe, error: 0xff };
const ERROR_CODES: Readonly<Record<number, string>> = {
  1045: 'ER_ACCESS_DENIED_ERROR',
  1227: 'ER_SPECIFIC_ACCESS_DENIED_ERROR',
  1236: 'ER_SOURCE_FATAL_ERROR_READING_BINLOG',
};
const FIRST_OFFSET = 4;
/** The protocol's offsets have 32 bits, and one large transaction can make a longer file. */
const OFFSET_RANGE = 2 ** 32;
const CHECKSUM_SIZE = 4;
/** The server sends only what is on its disk, so the end that it has named may take a moment to come. */
const RETRY = { pauseMs: 50, times: 1200 };

/** Says that we know checksums and MariaDB's own events. The stream's first event then has no checksum. */
const SET_UP = "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4";

function buildRequest({ file, offset }: LogPoint): Buffer {
  const packet = Buffer.concat([Buffer.alloc(15), Buffer.from(file)]);
  packet.writeUIntLE(packet.length - PACKET.headerSize, 0, 3);
  packet.writeUInt8(COM_BINLOG_DUMP, 4);
  packet.writeUInt32LE(offset < OFFSET_RANGE ? offset : FIRST_OFFSET, 5);
  packet.writeUInt16LE(END_AT_LAST_EVENT, 9);
  // The server would drop any replica that had the same id.
  packet.writeUInt32LE(randomInt(2 ** 31, 2 ** 32), 11);
  return packet;
}

function toServerError(payload: Buffer): Error {
  const message = payload.toString('utf8', 3).replace(/^#\w{5}/, '');
  return Object.assign(new Error(message), { code: ERROR_CODES[payload.readUInt16LE(1)] });
}

/** Gives the events' bytes, until the server says that it has no more. */
async function* readPackets(socket: Socket): AsyncGenerator<Buffer[]> {
  const splitter = new RecordSplitter(PACKET.headerSize, (bytes, at) => PACKET.headerSize + bytes.readUIntLE(at, 3));
  const parts: Buffer[] = [];
  for await (const chunk of socket) {
    const events: Buffer[] = [];
    for (const packet of splitter.push(chunk as Buffer)) {
      const part = packet.subarray(PACKET.headerSize);
      if (part.length === PACKET.maxSize) {
        parts.push(part);
        continue;
      }
      const payload = parts.length === 0 ? part : Buffer.concat([...parts.splice(0), part]);
      if (payload[0] === PACKET.end || payload[0] === PACKET.error) {
        yield events;
        if (payload[0] === PACKET.error) throw toServerError(payload);
        return;
      }
      events.push(payload.subarray(1));
    }
    yield events;
  }
  throw new Error('The server closed the connection');
}

/** Follows a stream from file to file, and gives each event its place. */
class EventLocator {
  private hasChecksums = false;
  private place: LogPlace;
  /** The file that the next description of a format begins. */
  private nextFile: string;

  constructor(private readonly start: LogPoint) {
    this.nextFile = start.file;
    this.place = { file: '', offset: start.offset < OFFSET_RANGE ? start.offset : FIRST_OFFSET, startedAt: 0 };
  }

  /** Gives `undefined` for an event that is not to be read. */
  locate(whole: Buffer): LogEvent | undefined {
    const type = whole.readUInt8(4);
    if (type === EVENT.format) return this.beginFile(whole);
    const bytes = this.hasChecksums ? this.verify(whole) : whole;
    if (type === EVENT.rotate) this.nextFile = bytes.toString('utf8', HEADER_SIZE + 8);
    // An event that the server makes up for this stream has no offset.
    const lowBits = bytes.readUInt32LE(13);
    if (lowBits === 0 && type === EVENT.rotate) return undefined;

    const { file, offset: before, startedAt } = this.place;
    const offset =
      lowBits === 0 ? before : before + ((lowBits - (before % OFFSET_RANGE) + OFFSET_RANGE) % OFFSET_RANGE);
    this.place = { file, offset, startedAt };
    const isWanted = type !== EVENT.rotate && isBefore(this.start, this.place);
    return isWanted ? toEvent(bytes, this.place) : undefined;
  }

  private beginFile(bytes: Buffer): LogEvent {
    this.hasChecksums = bytes.readUInt8(bytes.length - CHECKSUM_SIZE - 1) === 1;
    const isFirstFile = this.place.file === '';
    const offset = Math.max(isFirstFile ? this.place.offset : FIRST_OFFSET, bytes.readUInt32LE(13));
    this.place = { file: this.nextFile, offset, startedAt: bytes.readUInt32LE(0) };
    return toEvent(bytes, isFirstFile ? { ...this.place, offset: Math.max(offset, this.start.offset) } : this.place);
  }

  private verify(whole: Buffer): Buffer {
    const bytes = whole.subarray(0, -CHECKSUM_SIZE);
    if (crc32(bytes) === whole.readUInt32LE(bytes.length)) return bytes;
    throw lostPosition(`the log's file ${this.place.file} is damaged after the offset ${this.place.offset}`);
  }
}

export class EventSource {
  private readonly address: DatabaseAddress;

  constructor(
    address: DatabaseAddress,
    private readonly signal: AbortSignal,
  ) {
    // The socket is read here, so the driver must not have it compressed.
    const url = new URL(address.location);
    const isCompressed = url.searchParams.has('compress');
    url.searchParams.delete('compress');
    this.address = isCompressed ? { ...address, location: url.href } : address;
  }

  /** Finds out when a point's file began. An empty name stands for the oldest file. */
  async locate(point: LogPoint): Promise<LogPlace> {
    for await (const [first] of this.dump({ file: point.file, offset: FIRST_OFFSET }))
      if (first) return { ...point, startedAt: first.end.startedAt };
    throw new Error(`The server sent nothing of its log's file ${point.file}`);
  }

  /** Gives the events after `start`, up to `end`. Even if there are none, it checks that the log is the same one. */
  async *read(start: LogPlace, end: LogPoint): AsyncGenerator<LogEvent[]> {
    let place = start;
    for (let attempt = 0; attempt < RETRY.times; attempt++) {
      for await (const events of this.dump(place)) {
        let wanted: LogEvent[] = [];
        for (const event of events) {
          if (event.end.file === place.file && event.end.startedAt !== place.startedAt)
            throw lostPosition("the server's log has been reset, or this is another server");
          place = event.end;
          if (event.type === EVENT.payload) {
            yield wanted;
            wanted = [];
            yield* unpackPayload(event);
          } else wanted.push(event);
          if (isBefore(place, end)) continue;
          yield wanted;
          return;
        }
        yield wanted;
      }
      await setTimeout(RETRY.pauseMs, undefined, { signal: this.signal });
    }
    throw new Error(`The server has not sent its log up to the offset ${end.offset} of ${end.file}`);
  }

  private async *dump(start: LogPoint): AsyncGenerator<LogEvent[]> {
    const session = await connectMysql(this.address, this.signal);
    try {
      await session.query(SET_UP);
      const socket = session.detachSocket();
      socket.write(buildRequest(start));
      const locator = new EventLocator(start);
      for await (const packets of readPackets(socket)) yield packets.flatMap((bytes) => locator.locate(bytes) ?? []);
    } catch (error) {
      if (systemErrorCode(error) !== ERROR_CODES[1236]) throw error;
      throw lostPosition(`the server says "${(error as Error).message}"`);
    } finally {
      await session.close();
    }
  }
}
