import { PipelineError, type CursorRange, type OpenTransactions } from '@millrace/core';
import { describeValue, isNull } from '../normalize/values/plain-values.js';
import { ChangedRows } from './changed-rows.js';
import type { CursorOrder } from './cursor-order.js';
import { LateLookBack } from './late-look-back.js';
import { parseOrderedValue, printValue, type LoadedRows, type PortableRows } from './loaded-rows.js';
import { compare, toOrderedValue, type OrderedValue, type StoredCursorValue } from './ordered-value.js';
import { adviseRefresh } from './restart.js';
import { hashRow } from './row-hash.js';
import type { CursorExtras } from './state-document.js';
import type { ResumeRules } from './resume-rules.js';

/** A table that merges remembers at most this many rows. The others load again in the next run, which does no harm. */
const MAX_OPTIONAL_HASHES = 10_000;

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
  /** The cursor's value in each of those rows. It is `undefined` for a null that `onNull` includes. */
  readonly values: (OrderedValue | undefined)[];
  /** By index, the hashes that `hashEarly` has taken. */
  earlyHashes?: Map<number, string>;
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
  readonly openTransactions?: OpenTransactions;
  readonly assumedFrom?: string;
  readonly doubtfulValues?: readonly string[];
  readonly rows: PortableRows;
  /** The rows that it left out because an earlier run loaded them. */
  readonly repeats: readonly (readonly [value: string, hash: string])[];
}

/** Rows broke `rowOrder` while they were committing in pieces. */
export class UnsortedRowsError extends PipelineError {}

/**
 * One table's cursor over one call. It picks the rows that are new, and notes how far they reach. A run starts at the
 * last value and not after it, since more rows may have come with that value. So the cursor also remembers the hashes
 * of the rows there, and of those that are null or in the future, to leave them out when they come again.
 *
 * With a stored value of 100 and a `lag` of 10, `boundary` is 100, and `start` and `lowest` are 90. `last` begins at
 * 100 and rises as rows load. `lowest` is below `start` only where a `mergeKey` group may have older rows.
 */
export class Cursor {
  /** Where the source is asked to start. */
  readonly start: OrderedValue | undefined;
  /** Rows before this are dropped. */
  readonly lowest: OrderedValue | undefined;
  /** The furthest value loaded, in this run or before, that was not in the future. */
  last: OrderedValue | undefined;
  /** The value of the row before, for the check of `rowOrder`. */
  previous: OrderedValue | undefined;
  /** What `last` was when this run began. */
  private readonly boundary: OrderedValue | undefined;
  private readonly rows: LoadedRows;
  /** The value up to which earlier runs loaded rows without remembering them. */
  private readonly earlierUnhashed: OrderedValue | undefined;
  /** The value up to which this run has loaded rows without remembering them. */
  private unhashedUpTo: OrderedValue | undefined;
  private hasUnhashedNulls = false;
  private hasLoaded = false;
  private hasLeftRange = false;
  /** The number of remembered rows at which those that the cursor has passed are next dropped. */
  private pruneAt = 16;
  private checksOrder = true;
  private remembersRows = true;
  private readonly late: LateLookBack;
  private readonly changedRows: ChangedRows;

  constructor(
    readonly order: CursorOrder,
    readonly rules: ResumeRules,
    private readonly saved: CursorState,
    openRows: (boundary: OrderedValue | undefined) => LoadedRows,
    /** Whether rows have broken `rowOrder`, in this run or before. */
    public isUnordered: boolean,
  ) {
    this.boundary = toOrderedValue(saved.last);
    this.last = this.boundary;
    this.rows = openRows(this.boundary);
    this.earlierUnhashed = toOrderedValue(saved.unhashedUpTo);
    this.late = new LateLookBack(order, rules, saved, this.boundary);
    this.changedRows = new ChangedRows(order.path, rules, this.rows, this.late);
    this.start = this.last
      ? order.earlier(this.resumeFrom(this.last), this.late.readSavedStart(this.last))
      : order.initial;
    this.lowest = rules.takesEarlierRows ? order.initial : this.start;
    if (this.last) order.checkSpelling(this.last, undefined);
  }

  /** Whether the rows are sorted and have left the range, so that no later one can be wanted. */
  get isExhausted(): boolean {
    // A null has no place in the order, so one that is wanted may still come.
    return this.hasLeftRange && !this.isUnordered && this.order.onNull !== 'include';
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

  /** Gives the values of one kind at which a row may have loaded before, or a range that holds them. */
  findExpectedValues(kind: OrderedValue['kind']): ReturnType<LoadedRows['findUnmetValues']> {
    return this.rules.skipsRepeats ? this.rows.findUnmetValues(kind) : { values: [] };
  }

  /** Whether a row with a null cursor may have loaded before. */
  get expectsNulls(): boolean {
    const { appends, skipsRepeats } = this.rules;
    return (skipsRepeats && this.rows.expects(undefined)) || (appends && this.saved.hasUnhashedNulls === true);
  }

  /** Rows up to this value cannot be told from those that have loaded, and would then be appended twice. */
  get doubtfulUpTo(): OrderedValue | undefined {
    return this.rules.appends ? this.earlierUnhashed : undefined;
  }

  /** The rows to load. The cursor stays where it is until `advance` hears what became of them. */
  select(rows: CursorInput): CursorSelection {
    const selection: CursorSelection = { indices: [], values: [] };
    for (let index = rows.start; index < rows.end; index++) {
      const raw = rows.valueAt(index);
      const value = isNull(raw) ? undefined : this.readValue(raw, rows, index);
      const isWanted = isNull(raw) ? this.takesNull(rows, index) : value !== undefined && this.isInRange(value);
      if (!isWanted || this.isRepeat(value, rows, index) || this.isChangedRow(value, rows, index)) continue;
      selection.indices.push(index);
      selection.values.push(value);
    }
    return selection;
  }

  /**
   * Call it before code that may change the selected rows in place. The next run must recognize rows as the source
   * gives them, or a table that appends would take them again. So this hashes those that `advance` is likely to
   * remember.
   */
  hashEarly(selection: CursorSelection, rowAt: (index: number) => unknown): void {
    if (!this.rules.appends) return;
    let furthest = this.last;
    for (const value of selection.values) {
      if (value && !this.order.isFuture(value)) furthest = this.order.later(value, furthest);
    }
    const isNeeded = this.neededValues(furthest);
    const needed = selection.indices.filter((_, at) => isNeeded(selection.values[at]));
    selection.earlyHashes = new Map(needed.map((index) => [index, hashRow(rowAt(index))]));
  }

  /** Moves on to the furthest selected row that loaded. A bad row must not move it: its value may be what is bad. */
  advance(
    { indices, values, earlyHashes }: CursorSelection,
    rowAt: (index: number) => unknown,
    hasLoaded: (index: number) => boolean = () => true,
  ): void {
    indices.forEach((index, at) => {
      if (hasLoaded(index)) this.noteLoaded(values[at]);
    });
    if (!this.rules.isResumed) return;
    const isNeeded = this.neededValues();
    if (this.rows.size >= this.pruneAt || !this.hasRoomFor(indices.length)) this.prune(isNeeded);
    indices.forEach((index, at) => {
      const value = values[at];
      if (!hasLoaded(index) || !isNeeded(value)) return;
      if (!this.remembersRows || !this.hasRoomFor(1)) return this.noteUnhashed(value);
      const row = rowAt(index);
      const hash = earlyHashes?.get(index) ?? hashRow(row);
      this.rows.add(value, hash, this.changedRows.hashKey(row));
    });
  }

  noteOpenTransactions(open: OpenTransactions): void {
    this.late.noteOpenTransactions(open);
  }

  /** Notes that a row with this value has loaded. */
  noteLoaded(value: OrderedValue | undefined): void {
    this.hasLoaded = true;
    if (!value) return;
    const isFurther = !this.last || this.order.compare(value, this.last) > 0;
    if (!isFurther || this.order.isFuture(value)) return;
    // A `lag` that does not suit the value's type should fail this run, not the next.
    // `lookBack` throws for one, and its result is not needed.
    if (!this.last) this.order.lookBack(value);
    this.last = value;
  }

  /** Whether this many more rows can be remembered. */
  hasRoomFor(count: number): boolean {
    if (this.rules.appends) return true;
    // Once one row at the last value goes unremembered, so must all later ones. Otherwise the next run would load that
    // row again, skip a later version of it as a repeat, and leave the older version stored.
    const { unhashedUpTo, last } = this;
    const followsUnhashedRows = unhashedUpTo !== undefined && !(last && this.order.compare(unhashedUpTo, last) < 0);
    return !followsUnhashedRows && this.rows.size + count <= MAX_OPTIONAL_HASHES;
  }

  /** Call it for a page with more rows to remember than there is room for. It holds until `withoutOrderCheck` ends. */
  stopRemembering(hasNulls: boolean): void {
    this.remembersRows = false;
    this.hasUnhashedNulls ||= hasNulls;
  }

  /** Runs `show`, which shows the cursor some rows of a page whose order has been checked as a whole. */
  async withoutOrderCheck<Result>(show: () => Promise<Result>): Promise<Result> {
    this.checksOrder = false;
    try {
      return await show();
    } finally {
      this.checksOrder = true;
      this.remembersRows = true;
    }
  }

  private noteUnhashed(value: OrderedValue | undefined): void {
    if (value) this.unhashedUpTo = this.order.later(value, this.unhashedUpTo);
    else this.hasUnhashedNulls = true;
  }

  /** Notes that a row lies before the start or past the end. */
  noteOutside(side: 'before' | 'past'): void {
    const { rowOrder, direction } = this.order;
    // Rows that come in the cursor's direction leave the range at its end, and the others at its start.
    const exitSide = rowOrder === direction ? 'past' : 'before';
    if (rowOrder && side === exitSide) this.hasLeftRange = true;
  }

  noteDisorder(): void {
    const { path, rowOrder, commitsInPieces } = this.order;
    this.isUnordered = true;
    if (!commitsInPieces) return;
    throw new UnsortedRowsError(
      'INVALID_SOURCE',
      `The rows are not sorted by "${path}" as rowOrder: '${rowOrder}' promises, ` +
        'so a run that resumed from a piece would miss some. Sort them, or remove "rowOrder" and "commitEvery".',
    );
  }

  /** Call it if a step ended the reading early. It throws if the cursor may have passed rows that were not read. */
  checkCutShort(): void {
    const { path, rowOrder, direction } = this.order;
    const isSorted = rowOrder === direction && !this.isUnordered;
    if (!this.rules.isResumed || this.last === this.boundary || isSorted || this.isExhausted) return;
    throw new PipelineError(
      'INVALID_SOURCE',
      `A step such as .limit() or take() ended the reading early, ` +
        `so the cursor "${path}" could pass rows ` +
        'that were not read, and no later run would load them. ' +
        `Remove that step, or sort the rows by the cursor and give rowOrder: '${direction}'.`,
    );
  }

  /** Writes the rows that the next run must know, and gives where it is to start. */
  save(): CursorState {
    const { appends } = this.rules;
    this.changedRows.checkDoubts();
    this.late.limitRows(this.rows);
    const isNeeded = this.neededValues();
    // Under a merge, a row that has not come again may have been replaced, and must load if it returns.
    const keepsEarlier = appends || !this.hasLoaded;
    this.rows.save(this.last, isNeeded, keepsEarlier);
    const earlier = keepsEarlier ? this.earlierUnhashed : undefined;
    const unhashed = earlier ? this.order.later(earlier, this.unhashedUpTo) : this.unhashedUpTo;
    const since = this.rememberedFrom();
    const lateFrom = this.last && this.findLateStart(this.last);
    const isHeldBack = lateFrom !== this.last;
    return {
      last: this.last?.value,
      lateFrom: isHeldBack ? lateFrom?.value : undefined,
      reachedMs: isHeldBack ? this.late.findReachedMs(this.last) : undefined,
      since: since === this.last ? undefined : since?.value,
      unhashedUpTo: unhashed && isNeeded(unhashed) ? unhashed.value : undefined,
      hasUnhashedNulls: this.hasUnhashedNulls || (keepsEarlier && this.saved.hasUnhashedNulls) || undefined,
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
      openTransactions: this.late.openTransactions,
      assumedFrom: printValue(this.late.assumedFrom?.value),
      doubtfulValues: this.changedRows.doubtfulValues.map(({ value }) => printValue(value)),
      rows: this.rows.portable,
      repeats: this.rows.portableRepeats,
    };
  }

  /**
   * Moves as the shard's rows would have moved it. Gives false if it would have picked other rows than the shard did.
   */
  absorb(delta: CursorDelta): boolean {
    if (!delta.repeats.every(([value, hash]) => this.rows.crossOff(parseOrderedValue(value), hash))) return false;
    const last = parseOrderedValue(delta.last);
    const unhashed = parseOrderedValue(delta.unhashedUpTo);
    if (last && this.last && Number.isNaN(compare(last, this.last))) return false;
    if (delta.hasLoaded) this.noteLoaded(last);
    this.isUnordered ||= delta.isUnordered;
    if (delta.openTransactions) this.noteOpenTransactions(delta.openTransactions);
    const assumedFrom = parseOrderedValue(delta.assumedFrom ?? 'null');
    if (assumedFrom) this.late.shortenTo(assumedFrom);
    const doubtful = (delta.doubtfulValues ?? []).flatMap((text) => parseOrderedValue(text) ?? []);
    for (const value of doubtful) this.changedRows.noteDoubt(value);
    if (unhashed) this.noteUnhashed(unhashed);
    if (delta.hasUnhashedNulls) this.noteUnhashed(undefined);
    for (const [value, hashes] of delta.rows) for (const hash of hashes) this.rows.add(parseOrderedValue(value), hash);
    return true;
  }

  /** The first value whose rows the next run may be given again. */
  private rememberedFrom(last: OrderedValue | undefined = this.last): OrderedValue | undefined {
    const { order } = this;
    if (!last) return undefined;
    const from = this.rules.appends ? order.later(order.lookBack(last), this.start) : last;
    return order.earlier(from, this.findLateStart(last));
  }

  /** The first value at which a late row may still be missing. It is `last` itself if there is none. */
  private findLateStart(last: OrderedValue): OrderedValue {
    const { order, boundary, saved } = this;
    // A piece may commit before the reading has been through all that this run was to look back over.
    const reached = order.commitsInPieces && saved.lateFrom !== undefined ? (this.previous ?? this.start) : undefined;
    const isBehind = reached !== undefined && boundary !== undefined && order.compare(reached, boundary) < 0;
    const openFrom = this.late.findOpenStart(last, this.start);
    return isBehind ? order.earlier(openFrom, reached) : openFrom;
  }

  /** Throws if a table that appends would look back past the rows that it remembers, as when a `lag` is added. */
  private resumeFrom(last: OrderedValue): OrderedValue {
    const start = this.order.lookBack(last);
    const rememberedFrom = toOrderedValue(this.saved.since) ?? last;
    if (!this.rules.appends || !(this.order.compare(start, rememberedFrom) < 0)) return start;
    const { table } = this.rules;
    const value = describeValue(rememberedFrom.value);
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" appends, and the "lag" of "${this.order.path}" now reaches back before ${value}, ` +
        'where nothing tells a late row from one that it has had. ' +
        `To keep its rows and look back no further than that, set the cursor's "initialValue" to ${value}. ` +
        `Otherwise ${adviseRefresh(table)}.`,
    );
  }

  /** Gives a test for the values whose rows the next run must recognize. */
  private neededValues(last: OrderedValue | undefined = this.last): (value: OrderedValue | undefined) => boolean {
    const from = this.rememberedFrom(last);
    return (value) => !value || !from || !(this.order.compare(value, from) < 0);
  }

  private prune(isNeeded: (value: OrderedValue | undefined) => boolean): void {
    this.rows.prune(isNeeded);
    if (this.late.limitRows(this.rows)) this.rows.prune(this.neededValues());
    this.pruneAt = 2 * this.rows.size + 16;
  }

  private takesNull(rows: CursorInput, index: number): boolean {
    const { onNull, path } = this.order;
    if (onNull === 'fail') {
      const advice = `To load or skip such rows, set "onNull" to 'include' or 'exclude'.`;
      rows.reject(index, `The cursor "${path}" is null or missing. ${advice}`);
    }
    return onNull === 'include';
  }

  /** Rejects a value that cannot be compared with the others. */
  private readValue(raw: unknown, rows: CursorInput, index: number): OrderedValue | undefined {
    const value = toOrderedValue(raw);
    const other = this.last ?? this.start ?? this.order.end ?? this.previous;
    let problem = 'is not a number, a time or text';
    if (value) {
      this.order.checkSpelling(value, other);
      if (!other || !Number.isNaN(compare(value, other))) return value;
      problem = `cannot be compared with ${describeValue(other.value)}`;
    }
    rows.reject(index, `The cursor "${this.order.path}" is ${describeValue(raw)}, which ${problem}.`);
    return undefined;
  }

  private isInRange(value: OrderedValue): boolean {
    const { order, previous, lowest } = this;
    if (this.checksOrder) {
      const sign = order.rowOrder === 'asc' ? 1 : -1;
      if (order.rowOrder && previous && compare(value, previous) * sign < 0) this.noteDisorder();
      this.previous = value;
    }
    const isBefore = lowest !== undefined && order.compare(value, lowest) < 0;
    const isPast = order.end !== undefined && order.compare(value, order.end) >= 0;
    if (isBefore || isPast) this.noteOutside(isBefore ? 'before' : 'past');
    return !isBefore && !isPast;
  }

  private isChangedRow(value: OrderedValue | undefined, rows: CursorInput, index: number): boolean {
    const { order, boundary, rules, saved } = this;
    const looksBackToAppend = rules.appends && order.lag === undefined && saved.lateFrom !== undefined;
    if (!looksBackToAppend || !value || !boundary || !(order.compare(value, boundary) < 0)) return false;
    return this.changedRows.isChanged(value, () => rows.rowAt(index));
  }

  /** Whether an earlier run loaded a row. Throws where that cannot be told, and a wrong guess would double the row. */
  private isRepeat(value: OrderedValue | undefined, rows: CursorInput, index: number): boolean {
    if (!this.rules.skipsRepeats) return false;
    if (this.rows.expects(value)) {
      const row = rows.rowAt(index);
      const hash = hashRow(row);
      if (this.rows.meet(value, hash, this.changedRows.hashKey(row), row)) {
        this.rows.noteRepeat(value, hash);
        return true;
      }
    }
    const { doubtfulUpTo } = this;
    const isDoubtful = value
      ? doubtfulUpTo !== undefined && this.order.compare(value, doubtfulUpTo) <= 0
      : this.rules.appends && this.saved.hasUnhashedNulls;
    if (!isDoubtful) return false;
    const { table } = this.rules;
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" appends, and nothing shows which rows it has loaded with "${this.order.path}" ` +
        `at ${describeValue(value?.value ?? null)}, so they could load twice. Give it a key and ` +
        `writeDisposition: 'merge', or ${adviseRefresh(table)}.`,
    );
  }
}
