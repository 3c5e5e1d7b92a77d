import { MAX_PRECISION, PipelineError, type ColumnType } from '@millrace/core';
import { isFractionType, isNumberType, type CellFormat, type Spelling } from './cell-format.js';
import { AS_TEXT, castAll, respellFitting, type CsvConversion } from './conversion.js';
import { DECIMAL_COMMA } from './number-formats.js';

/** What a scan found when it checked a column's cells against one format. */
export interface FormatCheck {
  /** A cell that does not fit, if there is one. */
  readonly misfit?: SampleCell;
  /** The most digits that a cell has before the decimal point and after it, for a format with `digitsSql`. */
  readonly whole: number;
  readonly scale: number;
}

export interface SampleCell {
  readonly value: string;
  /** The delimiter of the cell's file. */
  readonly delimiter: string;
}

const MAX_SAMPLES = 200;
const NULL_WORD = /^(?:n\/?a|null|none|nan|-|\\N|#[a-z/0]+[!?]?)$/i;
const OPPOSITE_ORDER: Partial<Record<Spelling, Spelling>> = { 'day-first': 'month-first', 'month-first': 'day-first' };

const mightFitSample = (format: CellFormat, { value, delimiter }: SampleCell): boolean =>
  format.mightFit(value, delimiter);

/**
 * A column across all files. It starts with every format as a candidate, and drops those that a sample or a scan rules
 * out. A candidate is verified once every cell is known to fit it.
 */
export class CsvColumn {
  hasValues = false;
  /** The formats that nothing has ruled out, the preferred first. */
  candidates: readonly CellFormat[];
  /** The formats that it could have had before any cell was seen. */
  private formats: readonly CellFormat[];
  /** The formats that every cell fits, with the type that each gives. */
  private readonly verified = new Map<CellFormat, ColumnType>();
  private readonly samples: SampleCell[] = [];
  /** Whether a point in its numbers might group thousands. */
  private mayHaveThousands = false;
  /** A cell such as `n/a` that was seen while the column could still have had a type. */
  private nullWord: string | undefined;

  /** With no formats the column is text, even when it is empty. `known` is its stored or declared type. */
  constructor(
    readonly key: string,
    formats: readonly CellFormat[],
    private readonly known: ColumnType | undefined,
    private readonly storedSpelling: Spelling | undefined,
  ) {
    const opposite = storedSpelling && OPPOSITE_ORDER[storedSpelling];
    // The order of day and month cannot flip between loads. But a `dateFormat` assumes nothing, and so may change it.
    const flipsOrder = ({ spelling, assumes }: CellFormat): boolean =>
      opposite !== undefined && spelling === opposite && assumes !== undefined;
    this.formats = formats.filter((format) => !flipsOrder(format));
    this.candidates = this.formats;
  }

  addSample(sample: SampleCell): void {
    if (this.candidates.length > 0 && NULL_WORD.test(sample.value)) this.nullWord = sample.value;
    this.candidates = this.candidates.filter((format) => mightFitSample(format, sample));
    if (this.samples.length < MAX_SAMPLES && this.formats.length > 0) this.samples.push(sample);
  }

  ruleOut(isOut: (format: CellFormat) => boolean): void {
    this.candidates = this.candidates.filter((format) => !isOut(format));
    this.formats = this.formats.filter((format) => !isOut(format));
  }

  /** The formats that the next scan must check. There are none once the column's type can be chosen. */
  unverified(): CellFormat[] {
    return this.contenders().filter((format) => !this.verified.has(format));
  }

  /** Takes either a cell that does not fit the format, or the result for all cells of all files. */
  addCheck(format: CellFormat, { misfit, whole, scale }: FormatCheck): void {
    if (misfit) this.addSample(misfit);
    if (misfit || whole + scale > MAX_PRECISION) {
      this.candidates = this.candidates.filter((other) => other !== format);
    } else {
      const type: ColumnType = format.digitsSql ? { type: 'decimal', precision: MAX_PRECISION, scale } : format.type;
      this.verified.set(format, type);
    }
  }

  get hasDecimalCommas(): boolean {
    const [format, rival] = this.contenders();
    return this.hasValues && format?.assumes === DECIMAL_COMMA && !format.doubt && !rival;
  }

  /**
   * A column of `1.234` may well hold thousands: beside a column of `21,5`, where it had decimal commas before, or in a
   * file with semicolons. It must then be checked against the formats with a decimal comma too.
   */
  suspectThousands(isBesideDecimalCommas: boolean): void {
    const delimiters = new Set(this.samples.map(({ delimiter }) => delimiter));
    const hadDecimalCommas = this.storedSpelling === 'decimal-comma' && !delimiters.has(',');
    const isNewInSemicolonFile = !isFractionType(this.known) && delimiters.has(';');
    const isSuspect = isBesideDecimalCommas || hadDecimalCommas || isNewInSemicolonFile;
    this.mayHaveThousands = isSuspect && isFractionType(this.candidates[0]?.type);
  }

  /** Call this once no format is unverified. */
  chooseConversion(warn: (message: string) => void): CsvConversion {
    if (this.formats.length === 0) return AS_TEXT;
    if (!this.hasValues) return { ...AS_TEXT, type: { type: 'empty' } };
    const [format, rival] = this.preferStoredSpelling(this.contenders());
    if (!format) {
      if (this.nullWord && this.fitsApartFromNullWords()) warn(this.nullWordWarning());
      return this.convertWithMisfits();
    }
    if (rival) {
      // Text would not be safe here, since a column of numbers takes the text `1.234` as a fraction.
      if (format.assumes === undefined && isNumberType(this.known)) throw this.ambiguousPointError();
      warn(this.ambiguityWarning(format.type.type.startsWith('date') ? 'dateFormat' : 'decimalMark'));
      return AS_TEXT;
    }
    if (format.doubt) {
      if (format.doubt.option) warn(this.ambiguityWarning(format.doubt.option));
      return AS_TEXT;
    }
    const type = this.verified.get(format)!;
    return this.suitsKnownType(type) ? castAll(format, type) : this.convertWithMisfits();
  }

  /** The preferred candidate, and then the best candidate for each other assumption that could contest it. */
  private contenders(): CellFormat[] {
    const [first, ...others] = this.candidates;
    if (!first) return [];
    if (first.assumes !== undefined) {
      const isBestForItsAssumption = (format: CellFormat): boolean =>
        format === this.candidates.find(({ assumes }) => assumes === format.assumes);
      return this.candidates.filter(isBestForItsAssumption);
    }
    // A format that assumes nothing wins outright, unless its points might group thousands.
    if (!this.mayHaveThousands || first.doubt || first.allowsThousands) return [first];
    const rival = others.find(({ assumes }) => assumes === DECIMAL_COMMA);
    if (!rival) return [first];
    // If every cell fits a decimal comma without thousands, then the column has no point at all.
    const hasNoPoints = !rival.allowsThousands && this.verified.has(rival);
    return hasNoPoints ? [first] : [first, rival];
  }

  /** Among formats that all fit, picks the one that the stored column was read with, if that is safe. */
  private preferStoredSpelling(contenders: CellFormat[]): CellFormat[] {
    const [first] = contenders;
    if (!first || !this.storedSpelling || contenders.length === 1) return contenders;
    // Earlier decimal commas do not prove that `1.234` is thousands: another program may have written this file.
    if (first.assumes === undefined) return this.storedSpelling === 'decimal-point' ? [first] : contenders;
    const stored = contenders.find(({ spelling, doubt }) => spelling === this.storedSpelling && !doubt);
    return stored ? [stored] : contenders;
  }

  /** Numbers also suit a `bigint`, which the engine may widen, and times, which may be declared with a `unit`. */
  private suitsKnownType({ type }: ColumnType): boolean {
    const known = this.known?.type ?? type;
    const isNumber = type === 'bigint' || type === 'double';
    return known === type || (isNumber && ['bigint', 'timestamp', 'datetime'].includes(known));
  }

  /** For a column whose cells do not all fit one format of its known type, or any format at all. */
  private convertWithMisfits(): CsvConversion {
    if (!this.known) return AS_TEXT;
    const likeliest = this.findLikeliestFormats(this.known);
    const [first] = likeliest;
    if (!first) return AS_TEXT;
    const alike = likeliest.filter(({ assumes }) => assumes === first.assumes);
    const isAmbiguous = first.assumes !== undefined && alike.length < likeliest.length;
    return isAmbiguous ? AS_TEXT : respellFitting(alike, this.known);
  }

  /** The formats of the known type that the most samples fit. The stored spelling breaks a tie between assumptions. */
  private findLikeliestFormats(known: ColumnType): CellFormat[] {
    const givesKnownType = ({ type }: ColumnType): boolean =>
      type === known.type || (type === 'double' && known.type === 'bigint');
    const scored = this.formats
      .filter(({ type, doubt }) => !doubt && givesKnownType(type))
      .map((format) => ({ format, score: this.samples.filter((sample) => mightFitSample(format, sample)).length }));
    const topScore = Math.max(...scored.map(({ score }) => score));
    const tied = scored.filter(({ score }) => score === topScore).map(({ format }) => format);
    if (tied[0]?.assumes === undefined || !this.storedSpelling) return tied;
    const asStored = tied.filter(({ spelling }) => spelling === this.storedSpelling);
    return asStored.length > 0 ? asStored : tied;
  }

  private fitsApartFromNullWords(): boolean {
    const others = this.samples.filter(({ value }) => !NULL_WORD.test(value));
    if (others.length === 0) return false;
    return this.formats.some((format) => others.every((sample) => mightFitSample(format, sample)));
  }

  private ambiguousPointError(): PipelineError {
    const example = this.samples.find(({ value }) => value.includes('.'))?.value ?? '1.234';
    return new PipelineError(
      'FILE_UNREADABLE',
      `The CSV column "${this.key}" has numbers such as "${example}", whose point may mark decimals or thousands. ` +
        "Give readCsv() decimalMark: '.' for decimals, or ',' for thousands.",
    );
  }

  private nullWordWarning(): string {
    return (
      `The CSV column "${this.key}" holds "${this.nullWord}", which is read as text. ` +
      'If it means that a value is missing, list it in nullValues.'
    );
  }

  private ambiguityWarning(option: 'decimalMark' | 'dateFormat'): string {
    // A whole number or an ISO date would not show the ambiguity.
    const example = this.samples.find(({ value }) => !/^-?\d+$|^\d{4}-/.test(value))?.value;
    const values = example ? `its values, such as "${example}",` : 'its values';
    const choices = option === 'dateFormat' ? "such as 'DD/MM/YYYY' or 'MM/DD/YY'" : "'.' or ','";
    return (
      `The CSV column "${this.key}" stays text, because ${values} can be read in more than one way. ` +
      `Give readCsv() a ${option}, ${choices}.`
    );
  }
}
