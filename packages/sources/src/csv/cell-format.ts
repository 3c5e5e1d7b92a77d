import { quoteText } from '@millrace/columnar';
import type { ColumnType } from '@millrace/core';

/** How a column wrote its dates or numbers, which later loads remember. The words are stored, and must not change. */
export type Spelling = 'day-first' | 'month-first' | 'decimal-comma' | 'decimal-point';

/** SQL for the digits that a number needs before and after its decimal point. */
export interface DigitsSql {
  readonly whole: string;
  readonly scale: string;
}

/**
 * One way to read every cell of a column, such as "a date with the day first" or "a number with a decimal comma". In
 * the methods, `cell` is SQL for a text that is not null, and `delimiter` is the delimiter of the cell's file.
 */
export interface CellFormat {
  readonly type: ColumnType;
  /**
   * What this format takes for granted, such as that the day comes first. Two formats that fit with different
   * assumptions make a column ambiguous. A format as programs write it assumes nothing, and wins outright.
   */
  readonly assumes?: string;
  readonly spelling?: Spelling;
  /** Set for the format in which files with semicolons have decimal commas, and the other files have points. */
  readonly needsSeveralDelimiters?: boolean;
  readonly allowsThousands?: boolean;
  /** Its whole numbers are all below 2^53, so the engine need not scan for larger ones. */
  readonly isSafeInteger?: boolean;
  /** Set when fitting is not proof enough: the column stays text, and the warning names this option, if any. */
  readonly doubt?: { readonly option?: 'decimalMark' | 'dateFormat' };
  /** A quick test in JavaScript. It is false only where `fitsSql` is too, so that one sample can rule a format out. */
  mightFit(value: string, delimiter: string): boolean;
  fitsSql(cell: string, delimiter: string): string;
  /** SQL for the text of a cell that fits, spelt as programs write it. */
  plainSql(cell: string, delimiter: string): string;
  /** SQL for the value of a cell that fits, when that takes more than a cast of `plainSql`. */
  readonly castSql?: (cell: string) => string;
  /** Set for a `decimal` whose scale is found from the cells. */
  digitsSql?(cell: string, delimiter: string): DigitsSql;
}

/** A regular expression for a whole cell, which must mean the same to JavaScript and to DuckDB. */
export class CellPattern {
  private compiled: RegExp | undefined;

  constructor(private readonly pattern: string) {}

  matches(value: string): boolean {
    this.compiled ??= new RegExp(`^(?:${this.pattern})$`);
    return this.compiled.test(value);
  }

  sql(cell: string): string {
    return `regexp_full_match(${cell}, ${quoteText(this.pattern)})`;
  }
}

export const isNumberType = (type: ColumnType | undefined): boolean =>
  type?.type === 'bigint' || type?.type === 'double' || type?.type === 'decimal';

export const isFractionType = (type: { readonly type: string } | undefined): boolean =>
  type?.type === 'double' || type?.type === 'decimal';

export const BOOLEAN_FORMAT: CellFormat = {
  type: { type: 'bool' },
  mightFit: (value) => ['true', 'false'].includes(value.toLowerCase()),
  fitsSql: (cell) => `CASE WHEN ${cell} IN ('true', 'false') THEN true ELSE lower(${cell}) IN ('true', 'false') END`,
  plainSql: (cell) => `lower(${cell})`,
  castSql: (cell) => `CAST(${cell} AS BOOLEAN)`,
};
