import { PipelineError } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { TablePlan, TableSet } from '../lineage/table-plan.js';
import type { SpillArea } from '../spill/spill-area.js';
import { addBackfill, checkBackfill, checkFirstScheduledRun, checkRangeIsNew, isInReadRange } from './backfills.js';
import { CursorOrder } from './cursor-order.js';
import { Cursor, type CursorState } from './cursor.js';
import { FileMemory } from './file-memory.js';
import { LoadedRows } from './loaded-rows.js';
import { toOrderedValue, type OrderedValue, type StoredCursorValue } from './ordered-value.js';
import { ParentCursors, readCursorState } from './parent-cursors.js';
import { Revisions } from './revisions.js';
import { SeenEntries, SEEN_PREFIX, SeenSection } from './seen.js';
import {
  hasPosition,
  parseState,
  printState,
  type CursorExtras,
  type StoredCursor,
  type StoredPosition,
} from './state-document.js';
import { deriveResumeRules, type ResumeRules } from './resume-rules.js';

/** When a run began to read, and for how long it remembers a deleted row. */
export interface RunClock {
  readonly startedMs: number;
  readonly retentionMs: number;
}

/** What one shard did to a position, bar its seen entries and the cursor of the unit's resource. */
export interface PositionDelta {
  /** A state document with `ctx.state`, and a cursor if it saved one for a parent row. */
  readonly text: string;
  readonly changesState: boolean;
  readonly usesFiles: boolean;
  readonly hasBackfilled: boolean;
  readonly hasNewParent: boolean;
}

type OpenRows = (seen: SeenSection, boundary: OrderedValue | undefined) => LoadedRows;

const nothingSeen = (): SeenSection => new SeenSection(new SeenEntries(), '');

function openRevisions(owner: TablePlan, table: TablePlan, seen: SeenSection, clock: RunClock): Revisions | undefined {
  const columns = Object.values(owner.spec.options.columns ?? {});
  const order = columns.find((column) => column?.dedupSort)?.dedupSort;
  const isNeeded =
    table === owner
      ? columns.some((column) => column?.hardDelete)
      : table.links.some(({ ancestor, replaces }) => ancestor === owner && replaces);
  return order && isNeeded
    ? new Revisions(seen, order, table !== owner, clock.startedMs, clock.retentionMs)
    : undefined;
}

/**
 * How far one `table` has come in the rows of one resource, the `owner`: a cursor, files and `ctx.state`. The owner is
 * the table's own resource or an ancestor, so a transformer that was left out of some runs can catch up.
 */
export class Position {
  readonly rules: ResumeRules;
  readonly files: FileMemory;
  readonly revisions: Revisions | undefined;
  /** The owner's `ctx.state`. Tables that have come equally far share one object. */
  state: Record<string, unknown>;
  readonly order: CursorOrder | undefined;
  /** The cursor of the unit's resource, once this run has saved it. */
  private savedCursor: CursorState | undefined;
  private readonly parentCursors: ParentCursors;
  private readonly keepsState: boolean;
  /** Takes the place of the usual `LoadedRows`, after a migration. */
  private openReshapedRows: OpenRows | undefined;
  private isUnordered: boolean;
  /** Whether this run is a backfill that later runs must keep clear of, and whether it has loaded a row. */
  private recordsBackfill = false;
  private hasBackfilled = false;
  /** Where the range ends that a backfill gives the table. It is `undefined` if that has no rows. */
  private backfillEnd: OrderedValue | undefined;

  constructor(
    readonly owner: TablePlan,
    readonly table: TablePlan,
    private stored: StoredPosition,
    private readonly seen: SeenSection,
    clock: RunClock,
  ) {
    const { options } = owner.spec;
    const path = options.incremental?.cursor;
    this.rules = deriveResumeRules(owner, table);
    const { isResumed, isBackfill } = this.rules;
    const files = seen.section(SEEN_PREFIX.file);
    if (!isResumed && !isBackfill && stored.hasFiles) files.forgetAll();
    this.files = new FileMemory(isResumed ? files : nothingSeen(), isResumed && stored.hasFiles === true);
    const parentCursors = seen.section(SEEN_PREFIX.parentCursor);
    const mayHaveParentCursors = owner.parent !== undefined && (path !== undefined || stored.cursor !== undefined);
    if (mayHaveParentCursors && !isBackfill && !(isResumed && stored.cursor)) parentCursors.forgetAll();
    this.parentCursors = new ParentCursors(parentCursors);
    this.revisions = openRevisions(owner, table, seen.section(SEEN_PREFIX.revision), clock);
    // State may be the owner's own kind of cursor, from which a snapshot would get only some rows.
    this.keepsState = !isBackfill && (!table.isSnapshot || owner.isSnapshot);
    this.state = structuredClone(this.startingState);
    this.order = path === undefined ? undefined : new CursorOrder(path, options, clock.startedMs);
    this.backfillEnd = this.order?.end;
    this.isUnordered = stored.cursor?.isUnordered === true && this.order?.rowOrder !== undefined;
    if (isResumed && stored.cursor && this.order) checkSameCursor(stored.cursor, this.order);
  }

  /** Call it for a table whose scheduled runs append. It throws if this run and a backfill would load the same rows. */
  keepClearOfBackfills(): void {
    const { order, rules, stored, table } = this;
    if (!order || !rules.takesAllRows || table.isSnapshot) return;
    this.recordsBackfill = rules.isBackfill;
    if (rules.isBackfill) checkBackfill(table.name, order, stored, table.disposition !== 'append');
    else if (rules.appends && !stored.cursor) checkFirstScheduledRun(table.name, order, stored);
  }

  /** For a backfill that cannot see the stored rows: throws unless no other run reads its range. */
  checkRangeIsNew(obstacle: string): void {
    if (this.order && this.recordsBackfill) checkRangeIsNew(this.table.name, this.order, this.stored, obstacle);
  }

  /** For a backfill: whether an earlier run has given the table the rows with this value. */
  hasReadValue(value: OrderedValue | undefined): boolean {
    return !this.order || !this.recordsBackfill || isInReadRange(this.order, this.stored, value);
  }

  /** For a backfill: whether the table's next scheduled run will read the rows with this value. */
  awaitsValue(value: OrderedValue | undefined, scope: string): boolean {
    const { order } = this;
    if (!order || !this.recordsBackfill || !value) return false;
    const start = this.findScheduledStart(order, scope);
    return !start || order.compare(value, start) >= 0;
  }

  /** For a backfill: whether the table's scheduled runs have yet to come as far as this value. */
  isBehind(value: OrderedValue | undefined, scope: string): boolean {
    const { order } = this;
    if (!order || !value) return false;
    const last = toOrderedValue(this.getCursorState(scope).last);
    if (last) return order.compare(value, last) > 0;
    return !this.scheduledInitial || order.compare(value, this.scheduledInitial) >= 0;
  }

  /** For a backfill: the rows that the next scheduled run of the unit's resource will skip as loaded. */
  openRememberedRows(): LoadedRows {
    return new LoadedRows(this.seen, '', toOrderedValue(this.getCursorState('').last));
  }

  /** Call it if a backfill leaves out what the table awaits. Its first scheduled run is then free to read that. */
  endBackfillAtSchedule(): void {
    const { order, stored, scheduledInitial } = this;
    if (order && !stored.cursor) this.backfillEnd = scheduledInitial && order.earlier(scheduledInitial, order.end);
  }

  get hasStoredCursor(): boolean {
    return this.stored.cursor !== undefined;
  }

  get area(): SpillArea {
    return this.seen.area;
  }

  /** Whether a file that was read twice would have its rows in the table twice. */
  get appendsFiles(): boolean {
    return this.rules.appends && !this.order;
  }

  get hasState(): boolean {
    return Object.keys({ ...this.stored.state, ...this.state }).length > 0;
  }

  get changesState(): boolean {
    return !isDeepStrictEqual(this.state, this.startingState);
  }

  /** Whether this run's rows were picked by what earlier runs loaded. */
  get picksRows(): boolean {
    const isIncremental = this.order !== undefined || this.files.isUsed;
    return (this.rules.isResumed && isIncremental) || (this.keepsState && this.hasState);
  }

  /** Whether this run starts where an earlier one ended. */
  get resumes(): boolean {
    return this.rules.isResumed && hasPosition(this.stored);
  }

  /** Forgets the cursor and `ctx.state`. Call it before the first row, and only in the rows of the unit's resource. */
  restart(): void {
    this.stored = { state: {} };
    for (const scope of ['', SEEN_PREFIX.nullRows, SEEN_PREFIX.otherRows]) this.seen.set(scope, []);
  }

  /** Undoes what a reading that gave no row did to `ctx.state`. */
  resetState(): void {
    this.state = structuredClone(this.startingState);
  }

  /** Gives each cursor value of the unit's resource, with the number of rows that are remembered there. */
  countRememberedRows(): ReturnType<LoadedRows['countUnmet']> {
    return new LoadedRows(this.seen, '', toOrderedValue(this.getCursorState('').last)).countUnmet();
  }

  recognizeRowsBy(openRows: OpenRows): void {
    this.openReshapedRows = openRows;
  }

  /** `scope` is `''` for the unit's resource, and a parent's key for a transformer. */
  openCursor(scope: string): Cursor | undefined {
    const { order, rules } = this;
    if (!order) return undefined;
    const saved = rules.isResumed ? this.getCursorState(scope) : {};
    const seen = rules.isResumed ? this.seen : nothingSeen();
    const openRows = (last: OrderedValue | undefined): LoadedRows =>
      this.openReshapedRows?.(seen, last) ?? new LoadedRows(seen, scope, last);
    return new Cursor(order, rules, saved, openRows, this.isUnordered);
  }

  saveCursor(scope: string, cursor: Cursor): void {
    if (cursor.isUntouched && !this.openReshapedRows) return;
    this.hasBackfilled = this.recordsBackfill;
    if (!this.rules.isResumed) return;
    if (scope === '') this.savedCursor = cursor.save();
    else this.parentCursors.save(scope, cursor.save());
    this.isUnordered ||= cursor.isUnordered;
  }

  /** The position as the state document keeps it. */
  toStored(): StoredPosition {
    const { stored, order } = this;
    const { backfills } = stored;
    if (this.hasBackfilled && order)
      return { ...stored, backfills: addBackfill(backfills ?? [], order, this.backfillEnd) };
    if (this.rules.isBackfill) return stored;
    const state = this.keepsState ? this.state : {};
    if (!this.rules.isResumed) return { state };
    return {
      cursor: this.mergeSavedCursors(stored.cursor),
      hasFiles: this.files.hasAny || undefined,
      backfills,
      state,
    };
  }

  get delta(): PositionDelta {
    const { state, files } = this;
    return {
      text: printState({
        tables: [],
        cursor: this.owner.parent && this.mergeSavedCursors(undefined),
        hasFiles: files.hasAny || undefined,
        state,
      }),
      changesState: this.changesState,
      usesFiles: files.isUsed,
      hasBackfilled: this.hasBackfilled,
      hasNewParent: this.parentCursors.hasNew,
    };
  }

  absorb({ text, changesState, usesFiles, hasBackfilled, hasNewParent }: PositionDelta): void {
    const { cursor, hasFiles, state } = parseState({ resource: this.owner.name, state: text });
    this.hasBackfilled ||= hasBackfilled;
    this.files.isUsed ||= usesFiles;
    this.files.hasAny ||= hasFiles === true;
    this.isUnordered ||= cursor?.isUnordered === true;
    if (changesState) this.state = state;
    this.parentCursors.hasSaved ||= cursor !== undefined;
    this.parentCursors.hasNew ||= hasNewParent;
  }

  /** For a backfill: where a scheduled run starts that has no stored value. */
  private get scheduledInitial(): OrderedValue | undefined {
    const { backfill } = this.owner.spec;
    return toOrderedValue(backfill ? backfill.initialValue : this.stored.cursor?.initial);
  }

  /** For a backfill: where the next scheduled run of a table that appends starts. */
  private findScheduledStart(order: CursorOrder, scope: string): OrderedValue | undefined {
    const saved = this.getCursorState(scope);
    const last = toOrderedValue(saved.last);
    if (!last) return this.scheduledInitial;
    const lateFrom = toOrderedValue(saved.lateFrom);
    // No run looks back past the rows that are remembered.
    const rememberedFrom = toOrderedValue(saved.since) ?? lateFrom ?? last;
    // A resource with an `endValue` of its own need not have the `lag` of the scheduled runs.
    if (!this.owner.spec.backfill) return rememberedFrom;
    return order.later(rememberedFrom, order.earlier(order.lookBack(last), lateFrom));
  }

  /** A run with `backfill` starts without `ctx.state`, which might make the source skip what it has given before. */
  private get startingState(): Record<string, unknown> {
    const isGiven = this.rules.isBackfill ? !this.owner.spec.backfill : this.keepsState;
    return isGiven ? this.stored.state : {};
  }

  private getCursorState(scope: string): CursorState {
    if (scope !== '') return this.parentCursors.get(scope);
    return this.savedCursor ?? readCursorState(this.stored.cursor, scope);
  }

  /** The cursors that this run has saved, over those of `earlier`. */
  private mergeSavedCursors(earlier: StoredCursor | undefined): StoredCursor | undefined {
    if (!this.order) return earlier;
    const values = { ...earlier?.values };
    const extras: Record<string, CursorExtras> = { ...earlier?.extras };
    if (this.savedCursor) {
      const { last, ...extra } = this.savedCursor;
      if (last !== undefined) values[''] = last;
      if (Object.values(extra).some((value) => value !== undefined)) extras[''] = extra;
      else delete extras[''];
    }
    // A cursor without a value may still have rows in `_mr_seen`: those that are null or in the future.
    if (!earlier && !this.savedCursor && !this.parentCursors.hasSaved) return undefined;
    const { path, direction } = this.order;
    const hasExtras = Object.keys(extras).length > 0;
    return {
      path,
      direction,
      initial: this.findInitial(this.order, earlier),
      values,
      extras: hasExtras ? extras : undefined,
      isUnordered: this.isUnordered || undefined,
    };
  }

  /** The earliest value at which any of the cursors began. A transformer's new parent row begins at today's option. */
  private findInitial(order: CursorOrder, earlier: StoredCursor | undefined): StoredCursorValue | undefined {
    if (!earlier) return order.initial?.value;
    const hasNewScope =
      this.parentCursors.hasNew || (this.savedCursor !== undefined && earlier.values[''] === undefined);
    const before = toOrderedValue(earlier.initial);
    if (!hasNewScope || !before) return earlier.initial;
    return order.initial && order.compare(before, order.initial) <= 0 ? before.value : order.initial?.value;
  }
}

/** The tables whose positions these are. */
export function toTableSet(positions: readonly Position[]): TableSet {
  return positions.reduce((tables, { table }) => tables | table.bit, 0n);
}

function checkSameCursor({ path, direction }: StoredCursor, order: CursorOrder): void {
  if (path === order.path && direction === order.direction) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `The stored cursor is "${path}", moving '${direction}', and says nothing about the new one. ` +
      'Put it back, or load anew with refresh: true.',
  );
}
