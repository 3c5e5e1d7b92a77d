// A transaction that is open while a table is read may commit rows that lie behind the cursor. This says how far back
// the next run must look for them. It measures from the cursor's own value, so no clock or time zone needs to agree.
import type { OpenTransactions } from '@millrace/core';
import type { CursorOrder } from './cursor-order.js';
import { toOrderedValue, type OrderedValue } from './ordered-value.js';

/** How long a transaction is taken to last where its age is unknown, or says too little about its rows' times. */
export const ASSUMED_TRANSACTION_MS = 600_000;
/** A program may read its clock a little before its transaction begins. */
const MARGIN_MS = 1000;

/** For a cursor of numbers, such as ids: how many others may have been taken since an open transaction took its own. */
const IDS_WHILE_STARTING = 100;
const IDS_WHILE_WRITING = 1000;
const IDS_PER_MS = 10;

/** A resource may read several tables, or one in shards. */
export function combineTransactions(a: OpenTransactions | undefined, b: OpenTransactions): OpenTransactions {
  const older = (x: number | undefined, y: number | undefined): number | undefined =>
    x === undefined ? y : Math.max(x, y ?? 0);
  return {
    oldestMs: older(a?.oldestMs, b.oldestMs),
    oldestWriterMs: older(a?.oldestWriterMs, b.oldestWriterMs),
    isIncomplete: b.isIncomplete || a?.isIncomplete === true,
    pendingValues: [...new Set([...(a?.pendingValues ?? []), ...(b.pendingValues ?? [])])],
    rowKey: b.rowKey,
  };
}

export const canStepBack = (order: CursorOrder, value: OrderedValue): boolean =>
  order.direction === 'asc' && (value.kind !== 'text' || order.isTime(value));

/** `assumesWriter` says to act as if a transaction of unknown age were writing to the table. */
export function findLateStart(
  order: CursorOrder,
  last: OrderedValue,
  { oldestMs, oldestWriterMs }: OpenTransactions,
  assumesWriter: boolean,
): OrderedValue {
  const hasWriter = assumesWriter || oldestWriterMs !== undefined;
  if (!canStepBack(order, last) || (!hasWriter && oldestMs === undefined)) return last;
  if (order.isTime(last)) {
    const lagMs = Math.max(
      (oldestMs ?? 0) + MARGIN_MS,
      hasWriter && order.lag === undefined ? ASSUMED_TRANSACTION_MS : 0,
    );
    return order.stepBack(last, `${Math.ceil(lagMs / 1000)}s`);
  }
  const whileWriting = Math.max(IDS_WHILE_WRITING, Math.ceil((oldestWriterMs ?? 0) * IDS_PER_MS));
  return order.stepBack(last, hasWriter ? whileWriting : IDS_WHILE_STARTING);
}

/** For each kind of cursor, values beyond all that it can have. */
const EXTREMES = {
  time: { asc: '0001-01-01T00:00:00Z', desc: '9999-12-31T23:59:59Z' },
  number: { asc: -(2n ** 63n), desc: 2n ** 64n },
  text: { asc: '', desc: '\uffff' },
} as const;

/** Gives a start from which a run reads every row. */
export const findBeginning = (order: CursorOrder, { kind }: OrderedValue): OrderedValue | undefined =>
  order.initial ?? toOrderedValue(EXTREMES[kind][order.direction]);

/** Reads a value as a server prints it, into the form of the cursor's own. Gives `undefined` if it is of another kind. */
export function parsePendingValue(
  text: string | null,
  order: CursorOrder,
  last: OrderedValue,
): OrderedValue | undefined {
  const value = toOrderedValue(text);
  if (!value || Number.isNaN(order.compare(value, last))) return undefined;
  if (value.kind === 'time') return order.stepBack(value, `${MARGIN_MS / 1000}s`);
  return typeof last.value === 'string' ? value : toOrderedValue(value.key);
}
