import { PipelineError, type CursorRange } from '@millrace/core';
import { describeValue, isNull } from '../normalize/values/plain-values.js';
import type { CursorOrder } from './cursor-order.js';
import { parseOrderedValue, printValue, type LoadedRows, type PortableRows } from './loaded-rows.js';
import { compare, toOrderedValue, type OrderedValue, type StoredCursorValue } from './ordered-value.js';
import { hashRow } from './row-hash.js';
import type { CursorExtras } from './state-document.js';
import type { ResumeRules } from './resume-rules.js';

/** A table that can take a row twice has at most this many remembered. Past that, they load again in the next run. */
const MOST_OPTIONAL_HASHES = 10_000;

/** Rows as a cursor needs them, whatever their route. `rowAt` is asked only for rows that must be remembered. */
export interface CursorInput {
  readonly start: number;
  readonly end: number;
  valueAt(index: number): unknown;
  rowAt(index: number): unknown;
  reject(index: number, reason: string): void;
}

export interface CursorSelection {
  readonly indices: number[];
  /** For each index. A null cursor that is included has none. */
  readonly points: (OrderedValue | undefined)[];
}

/** Where a cursor stands between runs. */
export interface CursorState extends CursorExtras {
  readonly last?: StoredCursorValue;
}

/** What one shard did to a cursor, as JSON. */
export interface CursorDelta {
  readonly last: string;
  readonly unhashedUpTo: string;
  readonly hasUnhashedNulls: boolean;
  readonly hasLoaded: boolean;
  readonly isUnordered: boolean;
  readonly rows: PortableRows;
  /** The rows that it left out because an earlier run loaded them. */
  readonly repeats: readonly (readonly [value: string, hash: string])[];
}

/** Rows broke `rowOrder` while they were committing in pieces. */
export class UnsortedRowsError extends PipelineError {}

/** One table's cursor over one reading: it picks the rows that are new, and notes how far they reach. */
export class Cursor {
  /** Where the source is asked to start. */
  readonly start: OrderedValue | undefined;
  /** Rows before this are dropped. */
  readonly lowest: OrderedValue | undefined;
  /** The furthest value loaded, in this run or before, that was not in the future. */
  last: OrderedValue | undefined;
  /** The value of the row before, for the check of `rowOrder`. */
  previous: OrderedValue | undefined;
  private readonly boundary: OrderedValue | undefined;
  private readonly rows: LoadedRows;
  private readonly repeats: [OrderedValue | undefined, string][] = [];
  /** What earlier runs loaded without remembering it. */
  private readonly earlierUnhashed: OrderedValue | undefined;
  /** The same for this run. */
  private unhashedUpTo: OrderedValue | undefined;
  private hasUnhashedNulls = false;
  private hasLoaded = false;
  private hasLeftRange = false;
  private pruneAt = 16;
  private checksOrder = true;
  private remembersRows = true;

  constructor(
    readonly order: CursorOrder,
    readonly rules: ResumeRules,
    private readonly place: CursorState,
    openRows: (boundary: OrderedValue | undefined) => LoadedRows,
    /** Whether rows have broken `rowOrder`, in this run or before. */
    public isUnordered: boolean,
  ) {
    this.last = this.boundary = toOrderedValue(place.last);
    this.rows = openRows(this.boundary);
    this.earlierUnhashed = toOrderedValue(place.unhashedUpTo);
    this.start = this.last ? this.resumeFrom(this.last) : order.initial;
    this.lowest = rules.takesEarlierRows ? order.initial : this.start;
    if (this.last) order.checkSpelling(this.last, undefined);
  }

  /** The rows are sorted and have left the range, so no later one can be wanted. */
  get isExhausted(): boolean {
    return this.hasLeftRange && !this.isUnordered;
  }

  /** Whether it has nothing to save. */
  get isUntouched(): boolean {
    return !this.hasLoaded && !this.isUnordered;
  }

  get range(): CursorRange {
    const { path, end, direction, onNull, rowOrder } = this.order;
    const start = this.lowest?.value;
    return { path, start, last: this.boundary?.value, end: end?.value, direction, onNull, rowOrder };
  }

  /** The values at which a row may have loaded before. */
  get expectedValues(): OrderedValue[] {
    return this.rules.skipsRepeats ? this.rows.unmetPoints : [];
  }

  /** Whether a row with a null cursor may have loaded before. */
  get expectsNulls(): boolean {
    const { appends, skipsRepeats } = this.rules;
    return (skipsRepeats && this.rows.expects(undefined)) || (appends && this.place.hasUnhashedNulls === true);
  }

  /** Rows up to this value cannot be told from those that have loaded, and would then be appended twice. */
  get doubtfulUpTo(): OrderedValue | undefined {
    return this.rules.appends ? this.earlierUnhashed : undefined;
  }

  /** The rows to load. The cursor stays where it is until `advance` hears what became of them. */
  select(rows: CursorInput): CursorSelection {
    const selection: CursorSelection = { indices: [], points: [] };
    for (let index = rows.start; index < rows.end; index++) {
      const value = rows.valueAt(index);
      const point = isNull(value) ? undefined : this.readPoint(value, rows, index);
      const isWanted = isNull(value) ? this.takesNull(rows, index) : point !== undefined && this.isInRange(point);
      if (!isWanted || this.isRepeat(point, rows, index)) continue;
      selection.indices.push(index);
      selection.points.push(point);
    }
    return selection;
  }

  /** Moves on to the furthest selected row that loaded. A bad row must not move it: its value may be what is bad. */
  advance(
    { indices, points }: CursorSelection,
    rowAt: (index: number) => unknown,
    hasLoaded: (index: number) => boolean = () => true,
  ): void {
    indices.forEach((index, at) => hasLoaded(index) && this.noteLoaded(points[at]));
    if (!this.rules.isResumed) return;
    const isNeeded = this.neededValues();
    if (this.rows.size >= this.pruneAt || !this.hasRoomFor(indices.length)) this.prune(isNeeded);
    indices.forEach((index, at) => {
      const point = points[at];
      if (!hasLoaded(index) || !isNeeded(point)) return;
      if (this.remembersRows && this.hasRoomFor(1)) this.rows.add(point, hashRow(rowAt(index)));
      else this.noteUnhashed(point);
    });
  }

  /** Notes that a row with this value has loaded. */
  noteLoaded(point: OrderedValue | undefined): void {
    this.hasLoaded = true;
    if (!point || (this.last && !(this.order.compare(point, this.last) > 0)) || this.order.isFuture(point)) return;
    // A lag of the wrong kind should fail this run, not the next.
    if (!this.last) this.order.lookBack(point);
    this.last = point;
  }

  /** Whether this many more rows can be remembered. */
  hasRoomFor(count: number): boolean {
    return this.rules.appends || this.rows.size + count <= MOST_OPTIONAL_HASHES;
  }

  /** For a page with more rows to remember than there is room for. It holds until `withoutOrderCheck` has ended. */
  stopRemembering(hasNulls: boolean): void {
    this.remembersRows = false;
    this.hasUnhashedNulls ||= hasNulls;
  }

  /** For showing the cursor some rows of a page whose order has been checked as a whole. */
  async withoutOrderCheck<Result>(show: () => Promise<Result>): Promise<Result> {
    this.checksOrder = false;
    try {
      return await show();
    } finally {
      this.checksOrder = this.remembersRows = true;
    }
  }

  private noteUnhashed(point: OrderedValue | undefined): void {
    if (point) this.unhashedUpTo = this.order.later(point, this.unhashedUpTo);
    else this.hasUnhashedNulls = true;
  }

  /** Notes that a row lies before the start or past the end. */
  noteOutside(side: 'before' | 'past'): void {
    const { rowOrder, direction } = this.order;
    if (rowOrder && (rowOrder === direction) === (side === 'past')) this.hasLeftRange = true;
  }

  noteDisorder(): void {
    const { path, rowOrder, commitsInPieces } = this.order;
    this.isUnordered = true;
    if (!commitsInPieces) return;
    throw new UnsortedRowsError(
      'INVALID_SOURCE',
      `The rows are not sorted by "${path}" as rowOrder: '${rowOrder}' promises, so a run that resumed from a piece would miss some. Sort them, or remove "rowOrder" and "commitEvery".`,
    );
  }

  /** For a reading that a step ended early. Refuses it if the cursor may have passed rows that were not read. */
  checkCutShort(): void {
    const { path, rowOrder, direction } = this.order;
    const isSorted = rowOrder === direction && !this.isUnordered;
    if (!this.rules.isResumed || this.last === this.boundary || isSorted || this.isExhausted) return;
    throw new PipelineError(
      'INVALID_SOURCE',
      `A step such as .limit() or take() ended the reading early, so the cursor "${path}" could pass rows that were not read, and no later run would load them. Remove that step, or sort the rows by the cursor and give rowOrder: '${direction}'.`,
    );
  }

  /** Writes the rows that the next run must know, and gives where it is to start. */
  save(): CursorState {
    const { appends } = this.rules;
    const isNeeded = this.neededValues();
    // Under a merge, a row that has not come again may have been replaced, and must load if it returns.
    const keepsEarlier = appends || !this.hasLoaded;
    this.rows.save(this.last, isNeeded, keepsEarlier);
    const earlier = keepsEarlier ? this.earlierUnhashed : undefined;
    const unhashed = earlier ? this.order.later(earlier, this.unhashedUpTo) : this.unhashedUpTo;
    const since = this.rememberedFrom();
    return {
      last: this.last?.value,
      since: since === this.last ? undefined : since?.value,
      unhashedUpTo: unhashed && isNeeded(unhashed) ? unhashed.value : undefined,
      hasUnhashedNulls: this.hasUnhashedNulls || (keepsEarlier && this.place.hasUnhashedNulls) || undefined,
    };
  }

  get delta(): CursorDelta {
    this.prune(this.neededValues());
    return {
      last: printValue(this.last?.value),
      unhashedUpTo: printValue(this.unhashedUpTo?.value),
      hasUnhashedNulls: this.hasUnhashedNulls,
      hasLoaded: this.hasLoaded,
      isUnordered: this.isUnordered,
      rows: this.rows.portable,
      repeats: this.repeats.map(([point, hash]) => [printValue(point?.value), hash]),
    };
  }

  /** Moves as the shard's rows would have moved it. Gives false if it would have picked other rows than the shard did. */
  absorb(delta: CursorDelta): boolean {
    if (!delta.repeats.every(([value, hash]) => this.rows.cross(parseOrderedValue(value), hash))) return false;
    const [last, unhashed] = [parseOrderedValue(delta.last), parseOrderedValue(delta.unhashedUpTo)];
    if (last && this.last && Number.isNaN(compare(last, this.last))) return false;
    if (delta.hasLoaded) this.noteLoaded(last);
    this.isUnordered ||= delta.isUnordered;
    if (unhashed) this.noteUnhashed(unhashed);
    if (delta.hasUnhashedNulls) this.noteUnhashed(undefined);
    for (const [value, hashes] of delta.rows) for (const hash of hashes) this.rows.add(parseOrderedValue(value), hash);
    return true;
  }

  /** The first value whose rows the next run may be given again. */
  rememberedFrom(): OrderedValue | undefined {
    const { last, order } = this;
    return last && this.rules.appends ? order.later(order.lookBack(last), this.start) : last;
  }

  /** A table that appends can look back only over the rows that it remembers. */
  private resumeFrom(last: OrderedValue): OrderedValue {
    const start = this.order.lookBack(last);
    return this.rules.appends ? this.order.later(start, toOrderedValue(this.place.since) ?? last) : start;
  }

  private neededValues(): (point: OrderedValue | undefined) => boolean {
    const from = this.rememberedFrom();
    return (point) => !point || !from || !(this.order.compare(point, from) < 0);
  }

  private prune(isNeeded: (point: OrderedValue | undefined) => boolean): void {
    this.rows.prune(isNeeded);
    this.pruneAt = 2 * this.rows.size + 16;
  }

  private takesNull(rows: CursorInput, index: number): boolean {
    const { onNull, path } = this.order;
    if (onNull === 'fail') {
      const cure = `To load or skip such rows, set "onNull" to 'include' or 'exclude'.`;
      rows.reject(index, `The cursor "${path}" is null or missing. ${cure}`);
    }
    return onNull === 'include';
  }

  /** Rejects a value that cannot be compared with the others. */
  private readPoint(value: unknown, rows: CursorInput, index: number): OrderedValue | undefined {
    const point = toOrderedValue(value);
    const other = this.last ?? this.start ?? this.order.end ?? this.previous;
    if (point) this.order.checkSpelling(point, other);
    if (point && !(other && Number.isNaN(compare(point, other)))) return point;
    const problem =
      point && other ? `cannot be compared with ${describeValue(other.value)}` : 'is not a number, a time or text';
    rows.reject(index, `The cursor "${this.order.path}" is ${describeValue(value)}, which ${problem}.`);
    return undefined;
  }

  private isInRange(point: OrderedValue): boolean {
    const { order, previous, lowest } = this;
    if (
      order.rowOrder &&
      this.checksOrder &&
      previous &&
      compare(point, previous) * (order.rowOrder === 'asc' ? 1 : -1) < 0
    )
      this.noteDisorder();
    if (this.checksOrder) this.previous = point;
    const isBefore = lowest !== undefined && order.compare(point, lowest) < 0;
    const isPast = order.end !== undefined && order.compare(point, order.end) >= 0;
    if (isBefore || isPast) this.noteOutside(isBefore ? 'before' : 'past');
    return !isBefore && !isPast;
  }

  private isRepeat(point: OrderedValue | undefined, rows: CursorInput, index: number): boolean {
    if (!this.rules.skipsRepeats) return false;
    if (this.rows.expects(point)) {
      const hash = hashRow(rows.rowAt(index));
      if (this.rows.meet(point, hash)) return this.repeats.push([point, hash]) > 0;
    }
    const { doubtfulUpTo } = this;
    const isDoubtful = point
      ? doubtfulUpTo !== undefined && this.order.compare(point, doubtfulUpTo) <= 0
      : this.rules.appends && this.place.hasUnhashedNulls;
    if (!isDoubtful) return false;
    const { table } = this.rules;
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" appends, and nothing shows which rows it has loaded with "${this.order.path}" at ${describeValue(point?.value ?? null)}, so they could load twice. Give it a key and writeDisposition: 'merge', or load it anew with resources: ['${table}'] and refresh: true.`,
    );
  }
}
