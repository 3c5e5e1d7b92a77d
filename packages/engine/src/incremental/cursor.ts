import { PipelineError, type CursorRange, type ResourceOptions } from '@millrace/core';
import { describeValue, isNull } from '../schema/values.js';
import { compare, lagged, pointOf, type Point, type StoredValue } from './point.js';
import { hashRow } from './row-hash.js';

/** Rows as a cursor needs them, whatever their route. `rowAt` is asked only for rows at a boundary. */
export interface Candidates {
  readonly count: number;
  valueAt(index: number): unknown;
  rowAt(index: number): unknown;
  /** Throws, or quarantines the row. */
  reject(index: number, reason: string): void;
}

export interface Selection {
  readonly indices: number[];
  /** For each index. A null cursor that is included has none. */
  readonly points: (Point | undefined)[];
}

/** What one shard did to a cursor, as JSON. */
export interface CursorPortion {
  readonly last?: string | number | { readonly bigint: string };
  /** Of the rows that it loaded at `last`. */
  readonly hashes: readonly string[];
  /** Of the rows that it left out because an earlier run loaded them. */
  readonly skipped: readonly string[];
}

/** One cursor over one run: it picks the rows that are new, and notes how far they reach. */
export class Cursor {
  readonly path: string;
  /** 1 for a cursor that moves up. */
  readonly sign: 1 | -1;
  readonly start: Point | undefined;
  readonly end: Point | undefined;
  /** Whether rows at the boundary are told apart by content. Other dispositions can load them again. */
  readonly remembersRows: boolean;
  /** The furthest value loaded, in this run or before. */
  last: Point | undefined;
  /** The rows are sorted and have left the range, so no later one can be wanted. */
  isExhausted = false;
  private readonly boundary: Point | undefined;
  /** How many rows with each hash were loaded at the boundary and have not come again yet. */
  private readonly loaded = new Map<string, number>();
  private newHashes: string[] = [];
  private readonly skipped: string[] = [];
  private hasMoved = false;
  private previous: Point | undefined;

  constructor(
    private readonly options: ResourceOptions,
    stored: StoredValue | undefined,
    seen: readonly string[],
    private readonly warn: (message: string) => void,
  ) {
    const { cursor, direction, initialValue, endValue } = options.incremental!;
    const initial = pointOf(initialValue);
    this.path = cursor!;
    this.sign = direction === 'desc' ? -1 : 1;
    this.end = pointOf(endValue);
    this.remembersRows = (options.writeDisposition ?? 'append') === 'append' && !this.end;
    this.last = this.boundary = pointOf(stored);
    const resumed = this.last && this.withLag(this.last);
    const lagsPastInitial =
      resumed && initial && this.order(resumed, initial) < 0 && this.order(this.last!, initial) >= 0;
    this.start = lagsPastInitial ? initial : (resumed ?? initial);
    for (const hash of seen) this.loaded.set(hash, (this.loaded.get(hash) ?? 0) + 1);
    if (this.remembersRows && this.last && seen.length === 0) {
      warn(
        `The last run did not append, so nothing shows which rows it loaded with "${cursor}" at ${describeValue(stored)}. They may load again.`,
      );
    }
    if (this.start && this.end && !(this.order(this.start, this.end) <= 0)) {
      throw new PipelineError(
        'INVALID_OPTION',
        `"endValue" must be of the same kind as "initialValue", and not ${this.sign > 0 ? 'below' : 'above'} it.`,
      );
    }
  }

  get rowOrder(): 'asc' | 'desc' | undefined {
    return this.options.incremental!.rowOrder;
  }

  get onNull(): 'fail' | 'include' | 'exclude' {
    return this.options.incremental!.onNull ?? 'fail';
  }

  get range(): CursorRange {
    const { path, start, boundary, end, sign, onNull, rowOrder } = this;
    return {
      path,
      start: start?.value,
      last: boundary?.value,
      end: end?.value,
      direction: sign > 0 ? 'asc' : 'desc',
      onNull,
      rowOrder,
    };
  }

  /** The rows to load. The cursor stays where it is until `advance` hears what became of them. */
  select(rows: Candidates): Selection {
    const selection: Selection = { indices: [], points: [] };
    for (let index = 0; index < rows.count; index++) {
      const value = rows.valueAt(index);
      const point = isNull(value) ? undefined : this.pointOf(value, rows, index);
      if (isNull(value) && this.onNull === 'fail') {
        rows.reject(
          index,
          `The cursor "${this.path}" is null or missing. To load or skip such rows, set "onNull" to 'include' or 'exclude'.`,
        );
      }
      if (
        point
          ? !this.isInRange(point) || this.wasLoaded(point, rows, index)
          : !isNull(value) || this.onNull !== 'include'
      )
        continue;
      selection.indices.push(index);
      selection.points.push(point);
    }
    return selection;
  }

  /** Moves on to the furthest selected row that loaded. A bad row must not move it: its value may be what is bad. */
  advance(
    points: Selection['points'],
    rowAt: (index: number) => unknown,
    hasLoaded: (index: number) => boolean = () => true,
  ): void {
    points.forEach((point, index) => {
      if (point && hasLoaded(index) && (!this.last || this.order(point, this.last) > 0)) this.moveTo(point);
    });
    const { last } = this;
    if (this.remembersRows && last)
      points.forEach(
        (point, index) => point && compare(point, last) === 0 && this.newHashes.push(hashRow(rowAt(index))),
      );
  }

  warnOfDisorder(): void {
    const { rowOrder } = this.options.incremental!;
    this.warn(
      `The rows are not sorted by "${this.path}" as rowOrder: '${rowOrder}' promises, so a run can miss some. Sort them, or remove "rowOrder".`,
    );
  }

  /** What has changed at the boundary since the last call. */
  takeSeen(): { hasMoved: boolean; hashes: string[] } {
    const change = { hasMoved: this.hasMoved, hashes: this.newHashes };
    this.hasMoved = false;
    this.newHashes = [];
    return change;
  }

  get portion(): CursorPortion {
    const value = this.last?.value;
    return {
      last: typeof value === 'bigint' ? { bigint: String(value) } : value,
      hashes: this.newHashes,
      skipped: this.skipped,
    };
  }

  /** Moves as the shard's rows would have moved it. Gives false if it would have picked other rows than the shard did. */
  absorb({ last, hashes, skipped }: CursorPortion): boolean {
    if (!skipped.every((hash) => this.takeLoaded(hash))) return false;
    const point = pointOf(typeof last === 'object' ? BigInt(last.bigint) : last);
    if (!point) return true;
    if (this.last && this.last.kind !== point.kind) return false;
    if (!this.last || this.order(point, this.last) > 0) this.moveTo(point);
    if (compare(point, this.last!) === 0) this.newHashes = this.newHashes.concat(hashes);
    return true;
  }

  /** Notes that a row lies before the start or past the end. */
  noteOutside(side: 'before' | 'past'): void {
    const { rowOrder, direction = 'asc' } = this.options.incremental!;
    if (rowOrder && (rowOrder === direction) === (side === 'past')) this.isExhausted = true;
  }

  /** Rejects a value that cannot be compared with the others. */
  private pointOf(value: unknown, rows: Candidates, index: number): Point | undefined {
    const point = pointOf(value);
    const other = this.last ?? this.start ?? this.end ?? this.previous;
    if (point && !(other && Number.isNaN(compare(point, other)))) return point;
    const problem = point
      ? `cannot be compared with ${describeValue(other!.value)}`
      : 'is not a number, a time or text';
    rows.reject(index, `The cursor "${this.path}" is ${describeValue(value)}, which ${problem}.`);
    return undefined;
  }

  private order(a: Point, b: Point): number {
    return compare(a, b) * this.sign;
  }

  private withLag(point: Point): Point {
    const { lag } = this.options.incremental!;
    return lag === undefined ? point : lagged(point, lag, this.sign, this.options.columns?.[this.path]?.unit);
  }

  private moveTo(point: Point): void {
    // A lag of the wrong kind should fail this run, not the next.
    if (!this.last) this.withLag(point);
    this.last = point;
    this.hasMoved = true;
    if (this.newHashes.length > 0) this.newHashes = [];
  }

  private isInRange(point: Point): boolean {
    const { rowOrder } = this.options.incremental!;
    if (rowOrder && this.previous && compare(point, this.previous) * (rowOrder === 'asc' ? 1 : -1) < 0)
      this.warnOfDisorder();
    this.previous = point;
    const side =
      this.start && this.order(point, this.start) < 0
        ? 'before'
        : this.end && this.order(point, this.end) >= 0
          ? 'past'
          : undefined;
    if (side) this.noteOutside(side);
    return !side;
  }

  private wasLoaded(point: Point, rows: Candidates, index: number): boolean {
    if (!this.remembersRows || this.loaded.size === 0 || !this.boundary || compare(point, this.boundary) !== 0)
      return false;
    return this.takeLoaded(hashRow(rows.rowAt(index)));
  }

  private takeLoaded(hash: string): boolean {
    const count = this.loaded.get(hash) ?? 0;
    if (count > 1) this.loaded.set(hash, count - 1);
    else this.loaded.delete(hash);
    if (count > 0) this.skipped.push(hash);
    return count > 0;
  }
}
