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
