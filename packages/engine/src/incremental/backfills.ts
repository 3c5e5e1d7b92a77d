// A backfill is a run with an `endValue`. These are the rules that go by the ranges which a table that appends has read.
// `backfill/` has those that go by its stored rows.
import { PipelineError } from '@millrace/core';
import { describeValue } from '../normalize/values/plain-values.js';
import type { CursorOrder } from './cursor-order.js';
import { toOrderedValue, type OrderedValue, type StoredCursorValue } from './ordered-value.js';
import { adviseRefresh } from './restart.js';
import type { BackfilledRange, StoredPosition } from './state-document.js';

/** The end of a range, or the start. A start that is absent lies before all values. */
type Bound = StoredCursorValue | undefined;

/** Whether a range that ends at `end` has no value from `start` on. Values of two kinds show nothing. */
function endsBy(order: CursorOrder, end: Bound, start: Bound): boolean {
  const [orderedEnd, orderedStart] = [toOrderedValue(end), toOrderedValue(start)];
  return orderedEnd !== undefined && orderedStart !== undefined && order.compare(orderedEnd, orderedStart) <= 0;
}

const isSameCursor = (order: CursorOrder, other: Pick<BackfilledRange, 'path' | 'direction'>): boolean =>
  order.path === other.path && order.direction === other.direction;

function overlaps(order: CursorOrder, range: BackfilledRange): boolean {
  if (!isSameCursor(order, range)) return true;
  return !endsBy(order, range.to, order.initial?.value) && !endsBy(order, order.end?.value, range.from);
}

function describeRange({ path, from, to }: BackfilledRange): string {
  const start = from === undefined ? '' : ` from ${describeValue(from)}`;
  return `"${path}"${start} up to ${describeValue(to)}`;
}

const wouldDouble = (table: string, cause: string, advice: string): PipelineError =>
  new PipelineError('INVALID_OPTION', `"${table}" appends, and ${cause}, so rows would load twice. ${advice}.`);

/** Refuses a backfill that cannot keep clear of the rows which the table's scheduled runs are going to add. */
export function checkBackfill(table: string, order: CursorOrder, stored: StoredPosition, isMerged: boolean): void {
  const { cursor, hasFiles } = stored;
  if (!cursor && !hasFiles) return;
  if (!cursor || !isSameCursor(order, cursor))
    throw wouldDouble(table, `its other runs do not go by "${order.path}"`, `Instead, ${adviseRefresh(table)}`);
  if (order.onNull === 'include') {
    const cause = `its scheduled runs take the rows without a "${order.path}"`;
    throw wouldDouble(table, cause, "Give the backfill onNull: 'exclude'");
  }
  const end = order.end?.value;
  if (!isMerged || endsBy(order, end, cursor.values[''])) return;
  const cause = `its scheduled runs have not yet passed ${describeValue(end)}`;
  throw wouldDouble(table, cause, 'Let them load those rows, or give an earlier "endValue"');
}

/** Refuses a range that another run reads. `obstacle` says why the stored rows cannot show which have loaded. */
export function checkRangeIsNew(table: string, order: CursorOrder, stored: StoredPosition, obstacle: string): void {
  const { cursor, backfills = [] } = stored;
  const advice = `They cannot be told from new ones, since ${obstacle}. Leave that range out, or ${adviseRefresh(table)}`;
  if (cursor && !endsBy(order, order.end?.value, cursor.initial)) {
    const start = cursor.initial === undefined ? 'from the beginning' : `from ${describeValue(cursor.initial)} on`;
    throw wouldDouble(table, `its scheduled runs load "${order.path}" ${start}`, advice);
  }
  const earlier = backfills.find((range) => overlaps(order, range));
  if (earlier) throw wouldDouble(table, `an earlier backfill has loaded ${describeRange(earlier)}`, advice);
}

/** Whether a value lies where the scheduled runs read, or where an earlier backfill did. */
export function isInReadRange(order: CursorOrder, stored: StoredPosition, value: OrderedValue | undefined): boolean {
  const { cursor, backfills = [] } = stored;
  if (!value) return backfills.some(({ hasNulls }) => hasNulls);
  const startsBy = (start: Bound): boolean => start === undefined || endsBy(order, start, value.value);
  if (cursor && startsBy(cursor.initial)) return true;
  return backfills.some(({ from, to }) => startsBy(from) && !endsBy(order, to, value.value));
}

/** Refuses the first scheduled run of a table if it would read rows that a backfill has loaded. */
export function checkFirstScheduledRun(table: string, order: CursorOrder, { backfills = [] }: StoredPosition): void {
  const range = backfills.findLast((each) => overlaps(order, each));
  if (range) {
    const advice = isSameCursor(order, range) ? 'Make that end the "initialValue", or ' : 'Instead, ';
    throw wouldDouble(table, `a backfill has loaded ${describeRange(range)}`, advice + adviseRefresh(table));
  }
  if (order.onNull !== 'include' || !backfills.some(({ hasNulls }) => hasNulls)) return;
  const cause = `a backfill has loaded the rows without a "${order.path}"`;
  throw wouldDouble(table, cause, `Instead, ${adviseRefresh(table)}`);
}

/** Adds the range of a backfill. Ranges that touch become one, so that a backfill for each day keeps the list short. */
export function addBackfill(
  ranges: readonly BackfilledRange[],
  order: CursorOrder,
  end: OrderedValue | undefined,
): readonly BackfilledRange[] {
  if (!end || endsBy(order, end.value, order.initial?.value)) return ranges;
  const { path, direction } = order;
  let from = order.initial?.value;
  let to = end.value;
  let hasNulls = order.onNull === 'include';
  const apart: BackfilledRange[] = [];
  for (const range of ranges) {
    const startsByOurEnd = range.from === undefined || endsBy(order, range.from, to);
    const endsAfterOurStart = from === undefined || endsBy(order, from, range.to);
    if (!isSameCursor(order, range) || !startsByOurEnd || !endsAfterOurStart) {
      apart.push(range);
      continue;
    }
    if (range.from === undefined || endsBy(order, range.from, from)) from = range.from;
    if (endsBy(order, to, range.to)) to = range.to;
    hasNulls ||= range.hasNulls === true;
  }
  return [...apart, { path, direction, from, to, hasNulls: hasNulls || undefined }];
}
