// What a column's cells have been, and the one type that holds them all.
import { MAX_PRECISION, readTemporal, type ColumnType } from '@millrace/core';
import { isSpace, type Cell, type Kind } from './cells.js';

/**
 * `numeral` is text that a number prints back as: it joins a column of numbers, and does not make one. `spelt date` is
 * text such as `31/12/2025`.
 */
export type Trait = Kind | 'numeral' | 'spelt date' | NonNullable<Cell['doubt']>;

export interface Example {
  readonly text: string;
  readonly position: string;
}

const NUMBERS: readonly Trait[] = ['whole', 'fraction', 'long', 'exact'];
const TYPELESS: readonly Trait[] = ['error', 'uncomputed', 'padded'];
const SPELT_DATE =
  /^(?:\d\d?([/. -])(?:\d\d?|[A-Z][a-z]{2,8})\1\d{4}|\d{4}[/.]\d\d?[/.]\d\d?|[A-Z][a-z]{2,8} \d\d?, \d{4})(?: \d\d?:|$)/;

export const isNumeral = (text: string): boolean =>
  String(Number(text)) === text && Math.abs(Number(text)) <= Number.MAX_SAFE_INTEGER;

export class Profile {
  /** The first cell with each trait. */
  readonly examples = new Map<Trait, Example>();
  private wholeDigits = 0;
  private scale = 0;
  private isPast64Bits = false;

  /** `locate` is called only for a cell that is the first of its sort. */
  add(cell: Cell, locate: (cell: Cell) => string): void {
    if (isSpace(cell)) return;
    const { kind, text, doubt } = cell;
    const trait =
      kind !== 'text'
        ? kind
        : isNumeral(text)
          ? 'numeral'
          : (readTemporal(text)?.type ?? (SPELT_DATE.test(text) ? 'spelt date' : 'text'));
    // A copy, since a slice would keep alive the whole piece of XML that it was cut from.
    const example = (): Example => ({ text: Buffer.from(text.slice(0, 60)).toString(), position: locate(cell) });
    if (!this.examples.has(trait)) this.examples.set(trait, example());
    if (doubt && !this.examples.has(doubt)) this.examples.set(doubt, example());
    if (trait === 'numeral' || NUMBERS.includes(trait)) this.measure(text);
    if (trait === 'long') this.isPast64Bits ||= text.length > 20 || BigInt.asIntN(64, BigInt(text)) !== BigInt(text);
  }

  /** Takes in the profile of cells that come after its own. */
  join(later: Profile): void {
    for (const [trait, example] of later.examples) if (!this.examples.has(trait)) this.examples.set(trait, example);
    this.wholeDigits = Math.max(this.wholeDigits, later.wholeDigits);
    this.scale = Math.max(this.scale, later.scale);
    this.isPast64Bits ||= later.isPast64Bits;
  }

  /** Those that bear on the type. */
  get traits(): Trait[] {
    return [...this.examples.keys()].filter((trait) => !TYPELESS.includes(trait));
  }

  /** Undefined when no cell has a value. */
  get type(): ColumnType | undefined {
    const { traits, scale } = this;
    const areAll = (...allowed: Trait[]): boolean => traits.every((trait) => allowed.includes(trait));
    if (traits.length === 0) return undefined;
    if (areAll('numeral')) return { type: 'text' };
    if (areAll('whole', 'long', 'numeral') && scale === 0 && !this.isPast64Bits) return { type: 'bigint' };
    if (areAll('whole', 'fraction', 'numeral')) return { type: 'double' };
    if (areAll(...NUMBERS, 'numeral') && this.wholeDigits + scale <= MAX_PRECISION)
      return { type: 'decimal', precision: MAX_PRECISION, scale };
    const only = (['bool', 'date', 'timestamp', 'time'] as const).find((kind) => areAll(kind));
    return { type: only ?? (areAll('date', 'datetime') ? 'datetime' : 'text') };
  }

  private measure(number: string): void {
    const [, whole = '', fraction = '', exponent = '0'] = /^[+-]?(\d*)\.?(\d*)(?:e(.+))?$/i.exec(number)!;
    this.wholeDigits = Math.max(this.wholeDigits, whole.length + Number(exponent));
    this.scale = Math.max(this.scale, fraction.length - Number(exponent));
  }
}
