import { LongFraction } from './json.js';

/** A JSON number with more digits than a double holds. It loads with all of them, and works in arithmetic. */
class ExactNumber extends LongFraction {
  override valueOf(): number {
    return Number(this.text);
  }

  override toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }
}

/** An `onLongFraction` for `parseJson` that gives user code a plain number, unless that would lose digits. */
export function fractionForUserCode(fraction: LongFraction): number | LongFraction {
  return fraction.fitsDouble ? Number(fraction.text) : new ExactNumber(fraction.text);
}

class ExactDecimal extends ExactNumber {
  override get fitsDouble(): boolean {
    return false;
  }
}

/**
 * A decimal from its digits, such as `19.90`, for a source that cannot state its columns' types. It gives a new column
 * the type `decimal`, even where a double would hold it.
 */
export function exactDecimal(digits: string): object {
  return new ExactDecimal(digits);
}
