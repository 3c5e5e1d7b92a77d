import {
  firstFreeName,
  formatDecimal,
  formatMoment,
  parseDecimal,
  PipelineError,
  readTemporal,
  spellingMarks,
  temporalMicros,
  toInteger,
  type ColumnType,
  type ReadContext,
  type SourceField,
} from '@millrace/core';
import { isSpace, type Cell } from './cells.js';
import type { ExcelOptions } from './options.js';
import { isNumeral, Profile, type Trait } from './profile.js';
import type { SheetColumn } from './survey.js';

export interface Column {
  readonly key: string;
  readonly profile: Profile;
  /** Set by `settle`, unless no cell has a value. */
  type?: ColumnType;
}

const WORDS: Partial<Record<Trait, string>> = {
  text: 'text',
  'spelt date': 'text',
  bool: 'booleans',
  time: 'times',
  duration: 'durations',
  timestamp: 'times with a zone',
  date: 'dates',
  datetime: 'dates',
};

/** The columns of all sheets, in the order first seen and under the first spelling. */
export class Columns {
  private readonly all = new Map<string, Column>();
  private readonly byMark = new Map<string, Column[]>();

  constructor(
    private readonly options: ExcelOptions,
    private readonly context: ReadContext,
  ) {}

  /** Gives the column that each of a sheet's belongs to, by its place in the sheet. */
  add(found: readonly SheetColumn[]): Map<number, Column> {
    const written = new Set(found.map(({ name }) => name));
    const keys = new Set<string>();
    for (const { name } of found)
      keys.add(firstFreeName(name, (key) => keys.has(key) || (key !== name && written.has(key))));
    const taken = new Set([...keys].map((key) => this.all.get(key)));
    const respelt = (key: string): Column | undefined =>
      spellingMarks(key)
        .flatMap((mark) => this.byMark.get(mark) ?? [])
        .find((column) => !taken.has(column));
    return new Map(
      [...keys].map((key, at) => {
        const column = this.all.get(key) ?? respelt(key) ?? this.create(key, found[at]!);
        taken.add(column);
        column.profile.join(found[at]!.profile);
        return [found[at]!.column, column];
      }),
    );
  }

  /** Gives each column its type, now that every cell has been seen. */
  settle(): SourceField[] {
    const { fileColumn, sheetColumn, arrow } = this.options;
    const fields = [...this.all.values()].map((column): SourceField => {
      const known = this.context.hints.knownType(column.key);
      // An Arrow column has no room for a misfit, so it follows the cells, and the engine sorts them out.
      column.type = known && (known.type === 'text' || !(arrow || known.type === 'json')) ? known : column.profile.type;
      this.warnAbout(column, known !== undefined);
      return { key: column.key, type: column.type ?? { type: 'empty' } };
    });
    return [
      ...fields,
      ...[fileColumn, sheetColumn].flatMap((key) =>
        key === undefined ? [] : [{ key, type: { type: 'text' } } as const],
      ),
    ];
  }

  private create(key: string, { isUnnamed, profile }: SheetColumn): Column {
    const { settings } = this.context;
    const { warn } = this.context.report;
    if (this.all.size >= settings.maxColumns) {
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `The sheets have more than ${settings.maxColumns} different columns. Narrow the fileGlob, or raise maxColumns.`,
      );
    }
    const clash = (['fileColumn', 'sheetColumn'] as const).find((option) => this.options[option] === key);
    if (clash)
      throw new PipelineError(
        'INVALID_OPTION',
        `readExcel(): the sheets have a column "${key}" of their own. Choose another name for "${clash}".`,
      );
    const [example] = profile.examples.values();
    if (isUnnamed && example)
      warn(
        `${example.position} has a value but no header, and its column is loaded as "${key}". If the header is further down, give readExcel() skipRows.`,
      );
    const column = { key, profile: new Profile() };
    this.all.set(key, column);
    for (const mark of spellingMarks(key)) this.byMark.set(mark, [...(this.byMark.get(mark) ?? []), column]);
    return column;
  }

  private warnAbout({ key, profile, type }: Column, isKnown: boolean): void {
    const warnIf = (trait: Trait, problem: string, cure: string): void => {
      const example = profile.examples.get(trait);
      if (example)
        this.context.report.warn(
          `The column "${key}" ${problem}, such as ${JSON.stringify(example.text)} at ${example.position}. ${cure}`,
        );
    };
    warnIf('error', 'has errors', 'They were loaded as null. List them in "nullValues" if they are expected.');
    warnIf('padded', 'has numbers that the sheet pads with zeros', 'They were loaded as stored, without those zeros.');
    if (isKnown || type?.type !== 'text') return;
    const { traits } = profile;
    if (traits.length === 1) {
      warnIf(
        'numeral',
        'has only numbers that are stored as text',
        `It was loaded as text. Declare its type in "columns" to have numbers, or to confirm 'text'.`,
      );
      warnIf(
        'spelt date',
        'has only dates that are stored as text',
        'It was loaded as text. Make them dates in the sheet, or convert them with .map().',
      );
    }
    const odd = (['text', 'spelt date'] as const).find((trait) => traits.includes(trait));
    const sorts = new Set(traits.map((trait) => WORDS[trait] ?? (trait === 'numeral' && odd ? 'text' : 'numbers')));
    const cure =
      odd === 'text'
        ? 'Mend that cell, or list it in "nullValues" if it means no value.'
        : 'Give its cells one type in the sheet.';
    if (sorts.size > 1)
      warnIf(odd ?? traits.at(-1)!, `was loaded as text, since it mixes ${[...sorts].join(' and ')}`, cure);
  }
}

/** A cell as user code sees it. One that does not fit a stored or declared type keeps its own, and the engine treats it as a misfit. */
export function valueOf(cell: Cell, type: ColumnType | undefined): unknown {
  const { kind, text } = cell;
  if (kind === 'error') return null;
  if (type?.type === 'text') return text;
  if (isSpace(cell)) return null;
  const isNumber =
    kind === 'whole' ||
    kind === 'fraction' ||
    (kind === 'text' && (type?.type === 'bigint' || type?.type === 'double') && isNumeral(text));
  switch (type?.type) {
    case 'decimal': {
      const digits = kind !== 'text' || isNumeral(text) ? parseDecimal(text, type.precision!, type.scale!) : undefined;
      if (digits !== undefined) return type.scale === 0 ? toInteger(digits) : formatDecimal(digits, type.scale!);
      break;
    }
    case 'datetime': {
      const time = kind === 'datetime' ? undefined : readTemporal(text);
      if (time && time.type !== 'timestamp') return formatMoment(temporalMicros(time), 'datetime');
      break;
    }
    case 'date': {
      const time = readTemporal(text);
      if (time?.type === 'datetime' && time.micros === 0) return text.slice(0, 10);
    }
  }
  return isNumber ? Number(text) : kind === 'long' ? BigInt(text) : kind === 'bool' ? text === 'true' : text;
}
