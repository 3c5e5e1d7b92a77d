// What a resource's `incremental` options say about values: their order, their range, and which cannot be trusted.
import { looksLikeTime, PipelineError, type IncrementalOptions, type ResourceOptions } from '@millrace/core';
import { MICROS_PER_UNIT } from '../normalize/values/convert.js';
import { describeValue } from '../normalize/values/plain-values.js';
import { isObjectId, readObjectIdMs } from './object-ids.js';
import { compare, isMiscounted, subtractLag, toOrderedValue, type OrderedValue } from './ordered-value.js';

export class CursorOrder {
  readonly path: string;
  /** 1 for a cursor that moves up. */
  readonly sign: 1 | -1;
  readonly initial: OrderedValue | undefined;
  readonly end: OrderedValue | undefined;
  readonly direction: 'asc' | 'desc';
  readonly onNull: NonNullable<IncrementalOptions['onNull']>;
  readonly rowOrder: IncrementalOptions['rowOrder'];
  readonly lag: IncrementalOptions['lag'];
  readonly commitsInPieces: boolean;
  private readonly unit: keyof typeof MICROS_PER_UNIT | undefined;

  /** `startedMs` is when the run began to read. */
  constructor(
    path: string,
    { incremental = {}, columns }: ResourceOptions,
    readonly startedMs: number,
  ) {
    this.path = path;
    this.direction = incremental.direction ?? 'asc';
    this.sign = this.direction === 'desc' ? -1 : 1;
    this.initial = toOrderedValue(incremental.initialValue);
    this.end = toOrderedValue(incremental.endValue);
    this.onNull = incremental.onNull ?? 'fail';
    this.rowOrder = incremental.rowOrder;
    this.lag = incremental.lag;
    this.commitsInPieces = incremental.commitEvery !== undefined;
    this.unit = columns?.[path]?.unit;
    for (const bound of [this.initial, this.end]) if (bound) this.checkSpelling(bound, undefined);
    if (this.initial && this.end && !(this.compare(this.initial, this.end) <= 0)) {
      throw new PipelineError(
        'INVALID_OPTION',
        `"endValue" must be of the same kind as "initialValue", and not ${this.sign > 0 ? 'below' : 'above'} it.`,
      );
    }
  }

  /** Positive if the cursor reaches `a` after `b`. NaN for values of two kinds. */
  compare(a: OrderedValue, b: OrderedValue): number {
    return compare(a, b) * this.sign;
  }

  isPastEnd(value: OrderedValue): boolean {
    return this.end !== undefined && this.compare(value, this.end) >= 0;
  }

  /** Of two values, the one that the cursor reaches later. */
  later(a: OrderedValue, b: OrderedValue | undefined): OrderedValue {
    return b && this.compare(b, a) > 0 ? b : a;
  }

  /** Where to start again after `last`. A `lag` does not reach back past `initialValue`. */
  lookBack(last: OrderedValue): OrderedValue {
    return this.lag === undefined ? last : this.stepBack(last, this.lag);
  }

  stepBack(last: OrderedValue, lag: number | string): OrderedValue {
    const { initial } = this;
    const start = subtractLag(last, lag, this.sign, this.unit);
    return initial && this.compare(last, initial) >= 0 ? this.later(start, initial) : start;
  }

  /** Of two values, the one that the cursor reaches first. */
  earlier(a: OrderedValue, b: OrderedValue | undefined): OrderedValue {
    return b && this.compare(b, a) < 0 ? b : a;
  }

  /** Whether a value is a time, an ObjectId, or a number whose column has a `unit`. */
  isTime({ kind, value }: OrderedValue): boolean {
    return kind === 'time' || isObjectId(value) || (kind === 'number' && this.unit !== undefined);
  }

  /** The key of the moment when reading began. Only a cursor of times that moves up has one. */
  presentKey(kind: OrderedValue['kind']): number | undefined {
    if (this.sign < 0) return undefined;
    // The clock counts whole milliseconds, and a row may be from the one that it shows.
    const micros = this.startedMs * 1000 + 999;
    if (kind === 'time') return micros;
    return kind === 'number' && this.unit ? Math.floor(micros / MICROS_PER_UNIT[this.unit]) : undefined;
  }

  /** A row from the future loads, but the cursor does not go there: rows with earlier times are still to come. */
  isFuture({ kind, key }: OrderedValue): boolean {
    if (isObjectId(key)) return this.sign > 0 && readObjectIdMs(key) > this.startedMs;
    return (key as number | bigint) > (this.presentKey(kind) ?? Infinity);
  }

  /** Refuses text whose characters would put rows in the wrong order, and so lose some. */
  checkSpelling({ kind, value }: OrderedValue, other: OrderedValue | undefined): void {
    if (kind !== 'text') return;
    const problem = `The cursor "${this.path}" is ${describeValue(value)}`;
    if (looksLikeTime(String(value))) {
      throw new PipelineError(
        'INVALID_SOURCE',
        `${problem}, which can be read as more than one time. Convert it to ISO 8601, as in 2025-03-09T08:15:00Z, ` +
          'before you yield the row. For a CSV file, give readCsv() a "dateFormat".',
      );
    }
    if (other?.kind === 'text' && isMiscounted(String(value), String(other.value))) {
      throw new PipelineError(
        'INVALID_SOURCE',
        `${problem} in one row and ${describeValue(other.value)} in another, ` +
          'and as text these sort against their numbers. ' +
          'Give the rows a key with the number alone, and make that the cursor.',
      );
    }
  }
}
