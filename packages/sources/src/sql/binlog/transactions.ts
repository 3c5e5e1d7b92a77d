// Reads the log's transactions, one stretch after another. An XA transaction counts where it commits.
import { lostPosition, type ChangeBatch, type Truncation } from '@millrace/connector';
import { BOUNDARY } from '../changes/transactions.js';
import type { ChangeBuffer } from './change-buffer.js';
import type { EventSource } from './event-stream.js';
import { EVENT, isInert, isServerStart, type LogEvent } from './events.js';
import type { LogPlace, LogPoint } from './place.js';
import { ROWS_FORMATS } from './row-events.js';
import { readStatement, type Statement } from './statements.js';

/** An XA transaction that is prepared. Its rows are in the log, and it may still be rolled back. */
export interface PreparedTransaction {
  readonly xid: string;
  readonly start: LogPlace;
  readonly end: LogPoint;
}

const MARIADB_GTID = { flagsAt: 12, isStandalone: 1, isPreparedXa: 64 };
const GTID_TYPES: readonly number[] = [EVENT.gtid, EVENT.anonymousGtid, EVENT.taggedGtid, EVENT.mariadbGtid];
/** The events of small XA transactions wait in memory. Any other's are read again when it commits. */
const MAX_HELD = { bytes: 2 ** 16, transactions: 100 };

/** The XA transaction whose events are coming. */
interface OpenXa {
  xid: string;
  bytes: number;
  readonly events: LogEvent[];
}

/** What has committed, and is yet to be applied. */
type Committed = Iterable<readonly LogEvent[]> | AsyncIterable<readonly LogEvent[]>;

function apply(event: LogEvent, statement: Statement | undefined, buffer: ChangeBuffer): void {
  const { type } = event;
  const format = ROWS_FORMATS.get(type);
  if (format) buffer.addRows(event, format);
  else if (type === EVENT.tableMap) buffer.addTableMap(event);
  else if (statement) buffer.addStatement(statement);
  else if (type === EVENT.incident) buffer.reloadAll('the server has noted that its log lacks some changes');
  else if (!isInert(event) && !GTID_TYPES.includes(type) && type !== EVENT.xaPrepare)
    throw lostPosition(`the log has an event of the type ${type}, which this version of Millrace does not know`);
}

export class TransactionReader {
  /** A `statement` is a transaction of one statement, unless that turns out to be BEGIN. */
  private state: 'between' | 'statement' | 'transaction' = 'between';
  /** When the last transaction's last statement began, in seconds since 1970. */
  commitTime = 0;
  /** Whether the last event says that the server has shut down cleanly. */
  private hasStopped = false;
  private xa: OpenXa | undefined;
  private readonly prepared: Map<string, PreparedTransaction>;
  private readonly held = new Map<string, readonly LogEvent[]>();

  constructor(
    private readonly source: EventSource,
    /** The transactions before this have been read. */
    public place: LogPlace,
    prepared: readonly PreparedTransaction[],
  ) {
    this.prepared = new Map(prepared.map((transaction) => [transaction.xid, transaction]));
  }

  listPrepared(): PreparedTransaction[] {
    return [...this.prepared.values()];
  }

  /** Gives the transactions before `end`. A boundary follows about each page's worth of them. */
  async *readUntil(end: LogPoint, buffer: ChangeBuffer): AsyncGenerator<ChangeBatch | Truncation | typeof BOUNDARY> {
    let isBoundaryDue = false;
    for await (const events of this.source.read(this.place, end)) {
      for (const event of events) {
        const committed = this.accept(event, buffer);
        if (committed) {
          for await (const earlierEvents of committed) {
            for (const earlier of earlierEvents) {
              apply(earlier, readStatement(earlier), buffer);
              isBoundaryDue ||= buffer.isFull;
              if (buffer.isFull) yield* buffer.take();
            }
          }
        }
        const isBetween = this.state === 'between';
        if (isBetween) {
          this.place = event.end;
          this.commitTime = event.time;
          buffer.endTransaction();
        }

        isBoundaryDue ||= buffer.isFull;
        const isAtBoundary: boolean = isBoundaryDue && isBetween;
        if (buffer.isFull || isAtBoundary) yield* buffer.take();
        if (isAtBoundary) yield BOUNDARY;
        isBoundaryDue &&= !isAtBoundary;
      }
    }
    if (this.state !== 'between') throw new Error('The log ends within a transaction');
    yield* buffer.take();
  }

  private accept(event: LogEvent, buffer: ChangeBuffer): Committed | undefined {
    if (isServerStart(event) && event.end.file !== this.place.file && !this.hasStopped) buffer.noteCrash();
    this.hasStopped = event.type === EVENT.stop;
    if (GTID_TYPES.includes(event.type)) {
      this.begin(event);
      return undefined;
    }
    if (event.type === EVENT.commit) {
      this.state = 'between';
      return undefined;
    }
    const statement = readStatement(event);
    if (this.xa) return this.acceptInXa(this.xa, event, statement);

    if (statement?.kind === 'xaStart') this.xa = { xid: '', bytes: 0, events: [] };
    if (statement?.kind === 'begin' || statement?.kind === 'xaStart') this.state = 'transaction';
    const isLast = statement?.kind === 'commit' || statement?.kind === 'rollback';
    if (isLast || (statement && this.state === 'statement')) this.state = 'between';

    if (statement?.kind === 'xaCommit') return this.commitXa(statement.xid, buffer);
    if (statement?.kind === 'xaRollback') this.forgetXa(statement.xid);
    apply(event, statement, buffer);
    return undefined;
  }

  private begin({ type, body }: LogEvent): void {
    if (this.state !== 'between') throw lostPosition('the log has a transaction that never ends');
    const flags = type === EVENT.mariadbGtid ? body.readUInt8(MARIADB_GTID.flagsAt) : MARIADB_GTID.isStandalone;
    this.state = flags & MARIADB_GTID.isStandalone ? 'statement' : 'transaction';
    if (flags & MARIADB_GTID.isPreparedXa) this.xa = { xid: '', bytes: 0, events: [] };
  }

  private acceptInXa(xa: OpenXa, event: LogEvent, statement: Statement | undefined): Committed | undefined {
    if (statement?.kind === 'xaEnd') xa.xid = statement.xid;
    const isRolledBack = statement?.kind === 'xaRollback' || statement?.kind === 'rollback';
    if (event.type !== EVENT.xaPrepare && !isRolledBack) {
      xa.bytes += event.body.length;
      if (xa.bytes <= MAX_HELD.bytes) xa.events.push({ ...event, body: Buffer.from(event.body) });
      return undefined;
    }

    this.xa = undefined;
    this.state = 'between';
    if (isRolledBack) return undefined;
    const transaction = { xid: xa.xid, start: this.place, end: event.end };
    const events = xa.bytes <= MAX_HELD.bytes ? xa.events : undefined;
    const isOnePhase = event.body.readUInt8(0) !== 0;
    if (isOnePhase) return this.readAgain(transaction, events);
    this.prepared.set(xa.xid, transaction);
    if (events && this.held.size < MAX_HELD.transactions) this.held.set(xa.xid, events);
    return undefined;
  }

  private commitXa(xid: string, buffer: ChangeBuffer): Committed | undefined {
    const [transaction, events] = [this.prepared.get(xid), this.held.get(xid)];
    this.forgetXa(xid);
    if (!transaction) buffer.reloadAll('an XA transaction from before the first snapshot has committed');
    return transaction && this.readAgain(transaction, events);
  }

  private forgetXa(xid: string): void {
    this.prepared.delete(xid);
    this.held.delete(xid);
  }

  private readAgain({ start, end }: PreparedTransaction, held: readonly LogEvent[] | undefined): Committed {
    return held ? [held] : this.source.read(start, end);
  }
}
