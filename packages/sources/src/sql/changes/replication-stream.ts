import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { PgConnection } from '../postgres/connection.js';
import { MESSAGE_HEADER_BYTES } from '../postgres/copy-out.js';
import { formatLsn, parseMessage, type LogMessage, type Lsn } from './pgoutput.js';

/** The server ends a stream whose reader is silent, as ours would be during a long commit. */
const STATUS_INTERVAL_MS = 200;
const SMALL_CHUNK_BYTES = 8192;
const GATHER_MS = 1;
const CLOSE_TIMEOUT_MS = 2000;
const STATUS_BYTES = 39;
const TERMINATE = Buffer.from('X\0\0\0\x04', 'latin1');

/** Makes a standby status update, inside its CopyData message. */
function encodeStatus(confirmed: Lsn, wantsReply: boolean): Buffer {
  const bytes = Buffer.alloc(STATUS_BYTES);
  bytes.write('d', 0);
  bytes.writeUInt32BE(STATUS_BYTES - 1, 1);
  bytes.write('r', MESSAGE_HEADER_BYTES);
  // What has been written, flushed and applied. The clock that follows is only for display.
  for (const at of [6, 14, 22]) bytes.writeBigUInt64BE(confirmed, at);
  bytes.writeUInt8(wantsReply ? 1 : 0, STATUS_BYTES - 1);
  return bytes;
}

/** A slot's changes from one place on. The server waits while they are not read. */
export class ReplicationStream {
  private readonly source: Readable;
  private readonly chunks: AsyncIterator<Buffer, undefined>;
  private unread: Buffer = Buffer.alloc(0);
  private offset = 0;
  /** The bytes that have arrived after those in `unread`. */
  private leftover: Buffer | undefined;
  private wasChunkSmall = false;
  /** Zero confirms nothing. */
  private confirmed: Lsn = 0n;
  private isWaiting = false;
  private readonly timer: NodeJS.Timeout;

  /** The names hold only letters, digits and underscores. */
  constructor(
    private readonly connection: PgConnection,
    readonly names: { readonly slot: string; readonly publication: string },
    start: Lsn,
  ) {
    const options = `proto_version '1', messages 'true', publication_names '"${names.publication}"'`;
    const command = `START_REPLICATION SLOT "${names.slot}" LOGICAL ${formatLsn(start)} (${options})`;
    this.source = connection.stream(command);
    this.chunks = this.source[Symbol.asyncIterator]();
    this.timer = setInterval(() => this.sendStatus(this.isWaiting), STATUS_INTERVAL_MS).unref();
  }

  /** Resolves once the server has given this connection the slot. */
  async waitForStart(): Promise<void> {
    this.sendStatus(true);
    await this.receive(MESSAGE_HEADER_BYTES);
  }

  /** Gives the next message if all of it has arrived, which spares a promise for each. */
  poll(): LogMessage | undefined {
    const { unread, offset, messageBytes } = this;
    if (this.unreadBytes < messageBytes) return undefined;
    this.offset += messageBytes;
    return parseMessage(unread, offset + MESSAGE_HEADER_BYTES, this.offset);
  }

  /** While it waits, it has the server say how far that has read. */
  async next(): Promise<LogMessage> {
    for (;;) {
      const message = this.poll();
      if (message) return message;
      await this.receive(this.messageBytes);
    }
  }

  /** Lets the server discard its log up to here. */
  confirm(lsn: Lsn): void {
    this.confirmed = lsn;
    this.sendStatus(false);
  }

  /** Waits for the server to hang up, by when it has taken the last confirmation and freed the slot. */
  async close(): Promise<void> {
    clearInterval(this.timer);
    this.connection.send(TERMINATE);
    const timeout = setTimeout(() => void this.connection.close(), CLOSE_TIMEOUT_MS);
    try {
      while (!(await this.chunks.next()).done);
    } catch {
      // pg reports the end of the connection as an error.
    } finally {
      clearTimeout(timeout);
    }
    await this.connection.close();
  }

  private get unreadBytes(): number {
    return this.unread.length - this.offset;
  }

  /** The size of the next message, or of its header until that has arrived. */
  private get messageBytes(): number {
    return this.unreadBytes < MESSAGE_HEADER_BYTES
      ? MESSAGE_HEADER_BYTES
      : 1 + this.unread.readUInt32BE(this.offset + 1);
  }

  /** Makes `unread` hold at least `length` bytes. Only a message that spans two chunks is copied. */
  private async receive(length: number): Promise<void> {
    const pieces = this.unreadBytes > 0 ? [this.unread.subarray(this.offset)] : [];
    this.isWaiting = true;
    for (let missing = length - this.unreadBytes; missing > 0;) {
      const chunk = this.leftover ?? (await this.readChunk());
      const piece = pieces.length > 0 ? chunk.subarray(0, missing) : chunk;
      this.leftover = piece.length < chunk.length ? chunk.subarray(piece.length) : undefined;
      pieces.push(piece);
      missing -= piece.length;
    }
    this.isWaiting = false;
    this.unread = pieces.length === 1 ? pieces[0]! : Buffer.concat(pieces);
    this.offset = 0;
  }

  private async readChunk(): Promise<Buffer> {
    // The server sends each message by itself. A reader that keeps up would spend its time on one read for each.
    if (this.wasChunkSmall && this.source.readableLength === 0) await sleep(GATHER_MS);
    const { value } = await this.chunks.next();
    if (!value) throw new Error('The server ended the stream of changes');
    this.wasChunkSmall = value.length < SMALL_CHUNK_BYTES;
    return value;
  }

  private sendStatus(wantsReply: boolean): void {
    this.connection.send(encodeStatus(this.confirmed, wantsReply));
  }
}
