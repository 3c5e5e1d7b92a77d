// Values that Millrace's types hold but a destination does not. The row path refuses them, and a fast path that meets
// one falls back to it.
import { quoteText } from '@millrace/columnar';
import { MICROS_PER_DAY, type Abilities, type DataType } from '@millrace/core';
import type { CellValue } from './convert.js';

/**
 * Days since 1970. It goes by the calendar's cycle of 400 years, since a `Date` reaches less far than some databases.
 */
function firstDayOfYear(year: number): number {
  const cycles = Math.floor((year - 2000) / 400);
  return Date.UTC(year - cycles * 400, 0, 1) / 86_400_000 + cycles * 146_097;
}

export const hasCalendar = (kind: DataType): boolean => kind === 'date' || kind === 'timestamp' || kind === 'datetime';

export class ValueLimits {
  readonly refusesNul: boolean;
  readonly years: Abilities['years'];
  private readonly firstDay: number;
  private readonly endDay: number;

  constructor({ holdsNul = true, years }: Abilities) {
    this.refusesNul = !holdsNul;
    this.years = years;
    this.firstDay = years ? firstDayOfYear(years[0]) : -Infinity;
    this.endDay = years ? firstDayOfYear(years[1] + 1) : Infinity;
  }

  /** Whether a day is inside the limits with a day to spare, and so is inside them in any zone. */
  isWellInside(days: number): boolean {
    return days > this.firstDay && days < this.endDay - 1;
  }

  /** Whether it takes every time that is written with a year of four digits, in any zone. */
  get holdsFourDigitYears(): boolean {
    return !this.years || (this.years[0] <= 0 && this.years[1] >= 10_000);
  }

  /** Describes a cell if the destination cannot hold it. */
  findProblem(kind: DataType, cell: CellValue): string | undefined {
    if (kind === 'text')
      return this.refusesNul && (cell as string).includes('\0') ? 'text with a NUL character (U+0000)' : undefined;
    if (!this.years || !hasCalendar(kind)) return undefined;
    const unit = kind === 'date' ? 1 : MICROS_PER_DAY;
    // Whole days in microseconds are exact as doubles, and a bigint compares exactly with a double.
    const isInside =
      (cell as number | bigint) >= this.firstDay * unit && (cell as number | bigint) < this.endDay * unit;
    return isInside ? undefined : `a date outside the years ${this.years[0]} to ${this.years[1]}`;
  }

  /** SQL that is true for a value that the destination cannot hold. Gives `undefined` if it holds all of the type's. */
  problemSql(kind: DataType, value: string): string | undefined {
    if (kind === 'text') return this.refusesNul ? `contains(${value}, ${quoteText('\0')})` : undefined;
    if (!this.years || !hasCalendar(kind)) return undefined;
    const days = kind === 'date' ? `(${value} - DATE '1970-01-01')` : `epoch_us(${value})`;
    const unit = BigInt(kind === 'date' ? 1 : MICROS_PER_DAY);
    return `(${days} < ${BigInt(this.firstDay) * unit} OR ${days} >= ${BigInt(this.endDay) * unit})`;
  }
}
