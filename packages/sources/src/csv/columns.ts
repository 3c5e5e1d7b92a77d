import { PipelineError, spellingMarks, type ColumnType, type InternalReadContext } from '@millrace/core';
import { Column, type Conversion } from './column.js';
import { dateReadings } from './date-readings.js';
import type { Layout } from './layout.js';
import { numberReadings } from './number-readings.js';
import type { CsvOptions } from './options.js';
import { BOOLEAN_READING, type Reading } from './reading.js';
import { Spellings } from './spellings.js';

/** Ever looser ways for two files to name one column. */
const LIKENESSES: readonly ((key: string) => string)[] = [
  (key) => key,
  (key) => spellingMarks(key)[1],
  (key) => spellingMarks(key)[0],
];

const UNTOUCHED: readonly string[] = ['text', 'json', 'binary', 'time'];

/** The columns of all files, in the order first seen and under the first spelling. */
export class Columns {
  readonly all: Column[] = [];
  /** Those whose header cell is empty in every file. Without values they are only a separator at the end of each line. */
  private readonly unnamed = new Set<Column>();
  private readonly byLayout = new Map<Layout, Column[]>();
  private readonly indexes = LIKENESSES.map((liken) => ({ liken, columns: new Map<string, Column[]>() }));
  private readonly readings = new Map<string, Reading[]>();
  private readonly spellings: Spellings;

  constructor(
    private readonly options: CsvOptions,
    private readonly context: InternalReadContext,
  ) {
    this.spellings = new Spellings(context.files.notes);
  }

  /** In the order of the layout's cells. */
  of(layout: Layout): readonly Column[] {
    return this.byLayout.get(layout)!;
  }

  /** Call once every layout has been added. */
  close(): void {
    const delimiters = new Set([...this.byLayout.keys()].map(({ delimiter }) => delimiter));
    if (!delimiters.has(';') || delimiters.size === 1)
      for (const column of this.all) column.ruleOut((reading) => reading.needsSeveralDelimiters === true);
  }

  /** The columns to load. Call once nothing is unproven. */
  settle(): Map<Column, Conversion> {
    const { warn } = this.context.report;
    const kept = this.all.filter((column) => column.hasValues || !this.unnamed.has(column));
    for (const { key } of kept.filter((column) => this.unnamed.has(column))) {
      warn(
        `A CSV column has values but no name, and is loaded as "${key}". If the header is on a later line, give readCsv() skipLines.`,
      );
    }
    const conversions = new Map(kept.map((column) => [column, column.settle(warn)]));
    this.spellings.keep(
      [...conversions].flatMap(([{ key }, { spelling }]) => (spelling ? [[key, spelling] as const] : [])),
    );
    this.tellOtherShards(conversions);
    return conversions;
  }

  add(layout: Layout): void {
    if (this.byLayout.has(layout)) return;
    const keys = distinctKeys(layout.names);
    const matched = new Array<Column | undefined>(keys.length);
    const taken = new Set<Column>();
    for (const { liken, columns } of this.indexes) {
      keys.forEach((key, at) => {
        const column = (matched[at] ??= columns.get(liken(key))?.find((each) => !taken.has(each)));
        if (column) taken.add(column);
      });
    }
    const columns = keys.map((key, at) => matched[at] ?? this.create(key, layout.names[at] === ''));
    columns.forEach((column, at) => layout.names[at] !== '' && this.unnamed.delete(column));
    this.byLayout.set(layout, columns);

    const nulls = new Set(['', ...(this.options.nullValues ?? [])]);
    for (const cells of layout.sample) {
      cells.forEach((value, at) => nulls.has(value) || columns[at]!.see({ value, delimiter: layout.delimiter }));
    }
  }

  /** A shard has seen only some of the files. Where all shards read a column alike, so would one reading of all. */
  private tellOtherShards(conversions: ReadonlyMap<Column, Conversion>): void {
    const { sharding } = this.context;
    const { isDirect } = this.context.hints;
    if (sharding.phase === 'off' || conversions.size === 0) return;
    sharding.decide(
      'the separators of the CSV files',
      [...new Set([...this.byLayout.keys()].map(({ delimiter }) => delimiter))].sort().join(''),
    );
    // Beside a column of `21,5`, a column of `1.234` is in doubt.
    if ([...conversions.values()].some(({ type }) => type.type === 'double' || type.type === 'decimal')) {
      sharding.decide(
        'the decimal mark of the CSV files',
        String(this.all.some((column) => column.hasValues && column.hasDecimalCommas)),
      );
    }
    // User code is shown every column in every row.
    if (!isDirect)
      sharding.decide('the columns of the CSV files', JSON.stringify([...conversions.keys()].map(({ key }) => key)));
    // Where every row loads, the engine widens short whole numbers to what one reading would have made of them.
    const joinsNumbers = sharding.mayWiden && isDirect && !sharding.hasCursor;
    for (const [{ key }, { type, sql, spelling, hasWideIntegers }] of conversions) {
      const isPlainNumber =
        joinsNumbers && !spelling && (type.type === 'double' || (type.type === 'bigint' && hasWideIntegers === false));
      sharding.decide(`the spelling of a CSV column (${spellingMarks(key)[0]})`, key);
      if (type.type !== 'empty')
        sharding.decide(
          `the type of the CSV column "${key}"`,
          isPlainNumber ? 'number' : JSON.stringify([type, sql('cell', ','), sql('cell', ';')]),
        );
    }
  }

  private create(key: string, isUnnamed: boolean): Column {
    const { maxColumns } = this.context.settings;
    if (this.all.length >= maxColumns) {
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `The CSV files have more than ${maxColumns} different columns. Narrow the fileGlob, or raise maxColumns.`,
      );
    }
    if (key === this.options.fileColumn) {
      throw new PipelineError(
        'INVALID_OPTION',
        `readCsv(): the files have a column "${key}" of their own. Choose another name for "fileColumn".`,
      );
    }
    const known = this.context.hints.knownType(key);
    const column = new Column(key, this.readingsFor(known), known, known && this.spellings.of(key));
    this.all.push(column);
    if (isUnnamed) this.unnamed.add(column);
    for (const { liken, columns } of this.indexes)
      columns.set(liken(key), [...(columns.get(liken(key)) ?? []), column]);
    return column;
  }

  private readingsFor(known: ColumnType | undefined): readonly Reading[] {
    const { allText, dateFormat, decimalMark } = this.options;
    if (allText || (known && UNTOUCHED.includes(known.type))) return [];
    const id = JSON.stringify(known ?? null);
    if (!this.readings.has(id)) {
      const [numbers, dates] = [numberReadings(decimalMark, known), dateReadings(dateFormat)];
      // A stated format such as YYYYMMDD wins over whole numbers, unless the column is known to hold numbers.
      const isDateFirst = dateFormat !== undefined && !['bigint', 'double', 'decimal'].includes(known?.type ?? '');
      this.readings.set(id, [...(isDateFirst ? [...dates, ...numbers] : [...numbers, ...dates]), BOOLEAN_READING]);
    }
    return this.readings.get(id)!;
  }
}

/** Names an empty header cell by its place, and numbers a repeated one, without taking another cell's name. */
function distinctKeys(names: readonly string[]): string[] {
  const written = new Set(names);
  const used = new Set<string>();
  const repeats = new Map<string, number>();
  return names.map((name, at) => {
    const base = name || `column_${at + 1}`;
    let key = base;
    while (used.has(key) || (key !== name && written.has(key))) {
      repeats.set(base, (repeats.get(base) ?? 1) + 1);
      key = `${base}_${repeats.get(base)}`;
    }
    used.add(key);
    return key;
  });
}
