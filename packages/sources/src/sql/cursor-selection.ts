// Narrows and sorts a selection for a resource's cursor.
import { areSpellings, PipelineError, suggest, type CursorRange } from '@millrace/core';
import { boundOf, boundTest, isSpelledTime, momentLiteral, type Bound } from './cursor-bounds.js';
import { statementOf, type Selection, type Session, type SqlColumn } from './session.js';

/** Values that show what a text column spells. */
const SAMPLES = 200;

/** SQL that sorts rows as the engine sorts their cursors, and SQL for a value in those terms. */
interface SortKey {
  readonly sql: string;
  valueOf(bound: Bound): string | undefined;
}

/** `undefined` for a cursor inside a column. */
export function cursorColumn({ columns }: Selection, path: string, label: string): SqlColumn | undefined {
  const column = columns.find(({ name }) => name === path) ?? columns.find(({ name }) => areSpellings(name, path));
  if (column || columns.some(({ name }) => path.toLowerCase().startsWith(`${name.toLowerCase()}.`))) return column;
  throw new PipelineError(
    'INVALID_OPTION',
    `The cursor "${path}" is not among the columns read from ${label}. ${suggest(
      path,
      columns.map(({ name }) => name),
    )}`,
  );
}

async function sortKeyOf(column: SqlColumn, selection: Selection, session: Session): Promise<SortKey | undefined> {
  if (!column.comparable) return undefined;
  const { dialect } = session;
  const { sql, as } = column.comparable;
  const number = (bound: Bound): string | undefined => (bound.kind === 'number' ? bound.text : undefined);
  if (as === 'number') return { sql, valueOf: number };
  if (as === 'time')
    return {
      sql,
      valueOf: (bound) => (bound.kind === 'time' ? momentLiteral(bound.micros, column, dialect) : undefined),
    };
  const samples = await session.query(
    statementOf({ ...selection, conditions: [...selection.conditions, `${sql} IS NOT NULL`], limit: SAMPLES }, [sql]),
  );
  if (samples.every(([value]) => typeof value !== 'string')) return { sql, valueOf: number };
  if (samples.some(([value]) => isSpelledTime(value))) return undefined;
  const areAll = (kind: Bound['kind']): boolean => samples.every(([value]) => boundOf(String(value)).kind === kind);
  const kind = (['time', 'number'] as const).find(areAll) ?? 'text';
  const keyOf = (text: string): string =>
    dialect[({ time: 'instantOf', number: 'numberOf', text: 'bytewise' } as const)[kind]](text);
  return {
    sql: keyOf(sql),
    valueOf: (bound) => (kind === 'text' || bound.kind === kind ? keyOf(dialect.literal(bound.text)) : undefined),
  };
}

/**
 * A plain LIMIT would cut between rows with one value, and the rows at the start, which every run reads again, could
 * fill it for ever. So it counts from the furthest value loaded, and only finds the value at which to stop.
 */
async function limitTests(
  selection: Selection,
  key: SortKey,
  column: SqlColumn,
  cursor: CursorRange,
  session: Session,
): Promise<string[]> {
  const [beyond, upTo, order, furthest] =
    cursor.direction === 'asc' ? ['>', '<=', 'ASC', 'max'] : ['<', '>=', 'DESC', 'min'];
  const last = cursor.last === undefined ? undefined : key.valueOf(boundOf(cursor.last));
  const conditions = [
    ...selection.conditions,
    last === undefined ? `${key.sql} IS NOT NULL` : `${key.sql} ${beyond} ${last}`,
    ...(column.unheld ? [`NOT (${column.unheld})`] : []),
  ];
  const next = statementOf({ ...selection, conditions, order: [`1 ${order}`] }, [`${key.sql} AS reach`]);
  const stop = `(SELECT ${furthest}(reach) FROM (${next}) AS next_rows)`;
  if ((await session.query(`SELECT ${stop}`))[0]![0] === null) return [];
  const test = `${key.sql} ${upTo} ${stop}`;
  // The database may not read every spelling of a time that the engine does.
  return [key.sql === column.comparable!.sql ? test : `coalesce(${test}, 1 = 1)`];
}

export async function selectForCursor(
  all: Selection,
  cursor: CursorRange,
  session: Session,
  label: string,
): Promise<Selection> {
  const { limit, ...selection } = all;
  const { start, end, direction, onNull, rowOrder } = cursor;
  const column = cursorColumn(selection, cursor.path, label);
  const sign = direction === 'asc' ? 1 : -1;
  const sides = [
    [start, { sign, isInclusive: true }],
    [end, { sign: sign > 0 ? -1 : 1, isInclusive: false }],
  ] as const;
  const tests = sides.flatMap(([value, side]) => (column && boundTest(column, value, side, session.dialect)) ?? []);
  const inRange = { ...selection, conditions: [...selection.conditions, ...tests] };
  const key = column && (rowOrder || limit !== undefined) ? await sortKeyOf(column, inRange, session) : undefined;
  if (!column || (!key && limit !== undefined)) {
    if (!rowOrder && limit === undefined) return selection;
    const option = limit === undefined ? 'rowOrder' : 'limit';
    throw new PipelineError(
      'INVALID_OPTION',
      `"${option}" needs a cursor that the database can sort by: a column of numbers, dates, timestamps or text. "${cursor.path}" is not one.`,
    );
  }
  if (limit === 0) return all;
  if (limit !== undefined) tests.push(...(await limitTests({ ...inRange, limit }, key!, column, cursor, session)));

  const value = selection.relation.column(column.name);
  // Rows with a null cursor are read under 'fail' too, so that they do fail.
  const unheld = column.unheld && (onNull === 'include' ? column.unheld : column.usualUnheld);
  const nulls = onNull === 'exclude' ? [] : [!column.isNotNull && `${value} IS NULL`, unheld].filter(Boolean);
  const conditions = tests.length === 0 ? [] : [`(${[tests.join(' AND '), ...nulls].join(' OR ')})`];
  // Reading stops at the first row past the range, so the rows without a cursor come first.
  const nullsFirst = onNull === 'include' && nulls.length > 0 ? [`(${nulls.join(' OR ')}) DESC`] : [];
  const ties = key && key.sql !== column.comparable!.sql ? [session.dialect.bytewise(column.comparable!.sql)] : [];
  const order = rowOrder
    ? [...nullsFirst, ...[...new Set([key?.sql ?? value, ...ties])].map((sql) => `${sql} ${rowOrder.toUpperCase()}`)]
    : [];
  return { ...selection, conditions: [...selection.conditions, ...conditions], order };
}
