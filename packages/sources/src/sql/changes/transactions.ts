import type { ChangeBatch, Truncation } from '@millrace/connector';
import type { ChangeBuffer } from './change-buffer.js';
import type { LogMessage, Lsn, RelationMessage } from './pgoutput.js';
import type { ReplicationStream } from './replication-stream.js';

/** Says that the pages so far hold whole transactions: all that committed before the reader's `lsn`. */
export const BOUNDARY = 'boundary';

/** Reads a stream's transactions, one stretch of the log after another. */
export class TransactionReader {
  /** When the last transaction that was read committed, in epoch milliseconds. */
  commitTimeMs = 0;
  /** The server describes a relation once, and again when it changes. */
  private readonly relations = new Map<number, RelationMessage>();
  /** The start of the first transaction beyond the last stretch. */
  private heldBack: LogMessage | undefined;

  constructor(
    private readonly stream: ReplicationStream,
    /** The transactions whose commits start before this have been read. */
    public lsn: Lsn,
  ) {}

  /** Gives the transactions that committed before `end`. A boundary follows about each page's worth of them. */
  async *readUntil(end: Lsn, buffer: ChangeBuffer): AsyncGenerator<ChangeBatch | Truncation | typeof BOUNDARY> {
    let isInTransaction = false;
    let isBoundaryDue = false;
    while (this.lsn < end) {
      const message = this.heldBack ?? this.stream.poll() ?? (await this.stream.next());
      this.heldBack = undefined;
      if (message.kind === 'keepalive') {
        if (!isInTransaction && message.lsn > this.lsn) this.lsn = message.lsn < end ? message.lsn : end;
      } else if (message.kind === 'begin' && message.commitLsn >= end) {
        this.heldBack = message;
        this.lsn = end;
      } else if (message.kind === 'begin') {
        isInTransaction = true;
        buffer.begin(message.xid);
      } else if (message.kind === 'commit') {
        isInTransaction = false;
        this.lsn = message.endLsn;
        this.commitTimeMs = message.timeMs;
      } else {
        this.apply(message, buffer);
      }

      isBoundaryDue ||= buffer.isFull;
      const isAtBoundary: boolean = isBoundaryDue && !isInTransaction;
      if (buffer.isFull || isAtBoundary) yield* buffer.take();
      if (isAtBoundary) yield BOUNDARY;
      isBoundaryDue &&= !isAtBoundary;
    }
    yield* buffer.take();
  }

  private apply(message: LogMessage, buffer: ChangeBuffer): void {
    if (message.kind === 'relation') this.relations.set(message.oid, message);
    else if (message.kind === 'truncate') buffer.truncate(message.oids);
    else if (message.kind === 'message' && message.prefix === this.stream.names.publication)
      buffer.moves.notePublished(message.content.toString().split(' ').map(Number));
    else if ('rowAt' in message) {
      const relation = this.relations.get(message.oid);
      if (!relation) throw new Error('The server sent a change to a table that it has not described');
      buffer.add(message, relation);
    }
  }
}
