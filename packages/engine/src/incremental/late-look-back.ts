import { PipelineError, type OpenTransactions } from '@millrace/core';
import type { CursorOrder } from './cursor-order.js';
import {
  ASSUMED_TRANSACTION_MS,
  canStepBack,
  combineTransactions,
  findBeginning,
  findLateStart,
  parsePendingValue,
} from './late-rows.js';
import type { LoadedRows } from './loaded-rows.js';
import { toOrderedValue, type OrderedValue } from './ordered-value.js';
import type { ResumeRules } from './resume-rules.js';
import type { CursorExtras } from './state-document.js';

/** A table that appends must remember each row that it looks back over. So a default look-back ends after this many. */
const MAX_ASSUMED_ROWS = 50_000;
/** The most that it remembers for a transaction whose rows may lie anywhere. */
const MAX_HELD_ROWS = 500_000;

/** One cursor's look-back for the rows of transactions that were open during a run. */
export class LateLookBack {
  openTransactions: OpenTransactions | undefined;
  /** The value before which a default look-back would take too many rows. */
  assumedFrom: OrderedValue | undefined;
  /** When the source told of its open transactions, which is just after it took its snapshot. */
  private snapshotMs = 0;

  constructor(
    private readonly order: CursorOrder,
    private readonly rules: ResumeRules,
    private readonly saved: CursorExtras,
    /** The cursor's last value when this run began. */
    private readonly boundary: OrderedValue | undefined,
  ) {}

  noteOpenTransactions(open: OpenTransactions): void {
    this.openTransactions = combineTransactions(this.openTransactions, open);
    this.snapshotMs = Date.now();
  }

  /** Ends a default look-back at this value, unless it already ends sooner. */
  shortenTo(value: OrderedValue): void {
    this.assumedFrom = this.order.later(value, this.assumedFrom);
  }

  /** Shortens a default look-back that has too many rows to remember, and tells whether it has. */
  limitRows(rows: LoadedRows): boolean {
    if (!this.openTransactions || rows.size <= MAX_ASSUMED_ROWS) return false;
    const isHeld = this.order.lag === undefined && this.openTransactions.pendingValues?.includes(null);
    if (isHeld && rows.size > MAX_HELD_ROWS) throw this.cannotHold();
    const from = rows.findValueBehind(MAX_ASSUMED_ROWS, (a, b) => this.order.compare(a, b));
    if (from) this.shortenTo(from);
    return from !== undefined;
  }

  /** Where the last run said that this one must start. An `initialValue` that was raised since still holds. */
  readSavedStart(last: OrderedValue): OrderedValue | undefined {
    const { order } = this;
    const lateFrom = toOrderedValue(this.saved.lateFrom);
    return lateFrom && order.later(lateFrom, order.initial && order.earlier(order.initial, last));
  }

  /** When the cursor reached its last value. */
  findReachedMs(last: OrderedValue | undefined): number {
    return (last === this.boundary ? this.saved.reachedMs : undefined) ?? this.snapshotMs;
  }

  /**
   * The first value with which an open transaction may yet commit a row. It is `last` itself if there is none. `start`
   * is where this run began to read.
   */
  findOpenStart(last: OrderedValue, start: OrderedValue | undefined): OrderedValue {
    const { order, saved, openTransactions: open } = this;
    if (!open) return last;
    // A writer that was open in the last run has kept its rows' values, however far the cursor has come since.
    const writerBeganMs = this.snapshotMs - (open.oldestWriterMs ?? -Infinity);
    const isSameWriter = saved.reachedMs !== undefined && writerBeganMs <= saved.reachedMs;
    // Once the cursor has stood still for as long as a transaction is taken to last, none is left to wait for.
    const isSettled =
      last === this.boundary && order.startedMs - (saved.reachedMs ?? -Infinity) > ASSUMED_TRANSACTION_MS;
    const pending = this.findPendingStart(last, open, start);
    const assumesWriter = open.isIncomplete && this.rules.assumesLateRows && (!isSettled || pending !== undefined);
    const known = order.earlier(findLateStart(order, last, open, false), pending);
    const guessed = this.guessStart(order.earlier(last, pending), open, assumesWriter);
    const assumed = guessed && order.later(guessed, this.assumedFrom);
    const from = isSameWriter && start ? start : order.later(order.earlier(known, assumed), start);
    return order.earlier(last, from);
  }

  /** The first value of a row that is written and not committed, if the source has found one. */
  private findPendingStart(
    last: OrderedValue,
    { pendingValues = [] }: OpenTransactions,
    start: OrderedValue | undefined,
  ): OrderedValue | undefined {
    const { order } = this;
    // A row that the source cannot place may lie wherever this run has read, unless a `lag` says how late rows are.
    const anywhere = order.lag === undefined ? (start ?? findBeginning(order, last)) : undefined;
    const values = pendingValues.flatMap((text) => parsePendingValue(text, order, last) ?? anywhere ?? []);
    return values.reduce<OrderedValue | undefined>((first, value) => order.earlier(value, first), undefined);
  }

  private cannotHold(): PipelineError {
    return new PipelineError(
      'SOURCE_FAILED',
      `"${this.rules.table}" appends, and an open transaction may commit rows anywhere among the more than ` +
        `${MAX_HELD_ROWS.toLocaleString('en')} that it is reading. Run it again when that transaction has ended, ` +
        `or give it a "primaryKey" and writeDisposition: 'merge'.`,
    );
  }

  /** Where a writer's rows may lie, if no age says that. */
  private guessStart(last: OrderedValue, open: OpenTransactions, assumesWriter: boolean): OrderedValue | undefined {
    const { order, boundary } = this;
    if (canStepBack(order, last)) return assumesWriter ? findLateStart(order, last, open, true) : undefined;
    // Such a cursor can only return to where this run found it.
    if (open.oldestWriterMs === undefined) return assumesWriter ? boundary : undefined;
    return boundary ?? findBeginning(order, last);
  }
}
