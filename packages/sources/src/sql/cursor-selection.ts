// Narrows and sorts a selection for a resource's cursor.
import {
  areSpellings,
  parseCursorValue,
  PipelineError,
  suggest,
  type CursorRange,
  type ParsedCursorValue,
} from '@millrace/connector';
import { boundCondition, timeLiteral } from './cursor-bounds.js';
import {
  buildSelect,
  firstRow,
  withConditions,
  type DatabaseSession,
  type SourceDialect,
  type SqlColumn,
  type SqlSelection,
} from './session.js';

/** How many values are sampled to see what a text column spells. */
const SAMPLE_SIZE = 200;

const DIRECTIONS = {
  asc: { beyond: '>', upTo: '<=', order: 'ASC', furthest: 'max' },
  desc: { beyond: '<', upTo: '>=', order: 'DESC', furthest: 'min' },
} as const;

/** How the database can sort rows as the engine sorts their cursors. */
interface CursorSortKey {
  readonly sql: string;
  /** The SQL for the column's own text, where `sql` converts that. */
  readonly convertedFrom?: string;
  /** Gives the SQL for a value to compare `sql` with, if the value is of its kind. */
  literal(value: ParsedCursorValue): string | undefined;
}

/** An exact name wins over another spelling of it. */
export function findNamedColumn(columns: readonly SqlColumn[], path: string): SqlColumn | undefined {
  return columns.find(({ name }) => name === path) ?? columns.find(({ name }) => areSpellings(name, path));
}

/** Finds the cursor's column. It gives `undefined` for a cursor that lies inside a column, such as a key in JSON. */
export function findCursorColumn({ columns }: SqlSelection, path: string, label: string): SqlColumn | undefined {
  const column = findNamedColumn(columns, path);
  if (column) return column;
  const names = columns.map(({ name }) => name);
  if (names.some((name) => path.toLowerCase().startsWith(`${name.toLowerCase()}.`))) return undefined;
  throw new PipelineError(
    'INVALID_OPTION',
    `The cursor "${path}" is not among the columns read from ${label}. ${suggest(path, names)}`,
  );
}

/** Gives the conditions, if any are needed, that leave out a column's special values. */
export const excludeSpecialValues = ({ special }: SqlColumn): string[] => (special ? [`NOT (${special.all})`] : []);

function numberSortKey(sql: string): CursorSortKey {
  return { sql, literal: (value) => (value.kind === 'number' ? value.text : undefined) };
}

/** Sorts a text column by what its samples spell: times, numbers or plain text. */
function textSortKey(sql: string, samples: readonly unknown[], dialect: SourceDialect): CursorSortKey | undefined {
  const kinds = samples.map((sample) => parseCursorValue(String(sample)).kind);
  if (kinds.includes('otherTime')) return undefined;
  const kind = (['time', 'number'] as const).find((each) => kinds.every((found) => found === each)) ?? 'text';
  const convert = { time: dialect.sortAsTime, number: dialect.sortAsNumber, text: dialect.sortAsBytes }[kind];
  return {
    sql: convert(sql),
    convertedFrom: sql,
    literal: (value) => (kind === 'text' || value.kind === kind ? convert(dialect.literal(value.text)) : undefined),
  };
}

/** Gives `undefined` if the database cannot sort the column as the engine does. */
export async function findSortKey(
  column: SqlColumn,
  selection: SqlSelection,
  session: DatabaseSession,
): Promise<CursorSortKey | undefined> {
  if (!column.comparable) return undefined;
  const { dialect } = session;
  const { sql, as } = column.comparable;
  if (as === 'number') return numberSortKey(sql);
  if (as === 'time') {
    return {
      sql,
      literal: (value) => (value.kind === 'time' ? timeLiteral(value.micros, column, dialect) : undefined),
    };
  }
  const sampled = { ...withConditions(selection, [`${sql} IS NOT NULL`]), limit: SAMPLE_SIZE };
  const samples = (await session.query(buildSelect(sampled, [sql]))).map(([value]) => value);
  const hasText = samples.some((value) => typeof value === 'string');
  return hasText ? textSortKey(sql, samples, dialect) : numberSortKey(sql);
}

/**
 * Turns the selection's limit into a condition on the cursor, or gives `undefined` if no row is new. A plain LIMIT
 * would cut between rows with one value, and the rows at the start, which every run reads again, could fill it for
 * ever. So the limit counts from the furthest value loaded, and only finds the value at which to stop.
 */
async function limitCondition(
  selection: SqlSelection,
  key: CursorSortKey,
  column: SqlColumn,
  cursor: CursorRange,
  session: DatabaseSession,
): Promise<string | undefined> {
  const { beyond, upTo, order, furthest } = DIRECTIONS[cursor.direction];
  const last = cursor.last === undefined ? undefined : key.literal(parseCursorValue(cursor.last));
  const isNew = last === undefined ? `${key.sql} IS NOT NULL` : `${key.sql} ${beyond} ${last}`;
  const newRows = withConditions(selection, [isNew, ...excludeSpecialValues(column)]);
  const nextValues = buildSelect({ ...newRows, order: [`1 ${order}`] }, [`${key.sql} AS reach`]);
  const stop = `(SELECT ${furthest}(reach) FROM (${nextValues}) AS next_rows)`;
  const [stopValue] = firstRow(await session.query(`SELECT ${stop}`));
  if (stopValue === null) return undefined;
  const condition = `${key.sql} ${upTo} ${stop}`;
  // The database may not read every spelling of a time that the engine does, so a row that it cannot convert passes.
  return key.convertedFrom ? `coalesce(${condition}, 1 = 1)` : condition;
}

export function rangeConditions(
  column: SqlColumn,
  { start, end, direction }: CursorRange,
  dialect: SourceDialect,
): string[] {
  const isAscending = direction === 'asc';
  const fromStart = boundCondition(column, start, { isAbove: isAscending, isInclusive: true }, dialect);
  const beforeEnd = boundCondition(column, end, { isAbove: !isAscending, isInclusive: false }, dialect);
  return [fromStart, beforeEnd].filter((condition) => condition !== undefined);
}

/** Gives the conditions for rows whose cursor is null. They are read under `'fail'` too, so that they do fail. */
function nullConditions(column: SqlColumn, sql: string, onNull: CursorRange['onNull']): string[] {
  if (onNull === 'exclude') return [];
  const conditions = column.isNotNull ? [] : [`${sql} IS NULL`];
  if (column.special) conditions.push(onNull === 'include' ? column.special.all : column.special.usual);
  return conditions;
}

function unsortableCursor(option: 'limit' | 'rowOrder', { path }: CursorRange): PipelineError {
  return new PipelineError(
    'INVALID_OPTION',
    `"${option}" needs a cursor that the database can sort by: a column of numbers, dates, timestamps or text. ` +
      `"${path}" is not one.`,
  );
}

/** Adds the cursor's range and order to a selection, and turns its limit into a condition on the cursor. */
export async function selectForCursor(
  given: SqlSelection,
  cursor: CursorRange,
  session: DatabaseSession,
  label: string,
): Promise<SqlSelection> {
  const { limit, ...selection } = given;
  const { onNull, rowOrder } = cursor;
  const { dialect } = session;
  const column = findCursorColumn(selection, cursor.path, label);
  if (!column) {
    if (limit !== undefined) throw unsortableCursor('limit', cursor);
    if (rowOrder) throw unsortableCursor('rowOrder', cursor);
    return selection;
  }

  const bounds = rangeConditions(column, cursor, dialect);
  const inRange = withConditions(selection, bounds);
  const key = rowOrder || limit !== undefined ? await findSortKey(column, inRange, session) : undefined;
  if (limit !== undefined) {
    if (!key) throw unsortableCursor('limit', cursor);
    if (limit === 0) return given;
    const withinLimit = await limitCondition({ ...inRange, limit }, key, column, cursor, session);
    if (withinLimit) bounds.push(withinLimit);
  }

  const value = selection.relation.column(column.name);
  const nulls = nullConditions(column, value, onNull);
  const conditions = bounds.length === 0 ? [] : [`(${[bounds.join(' AND '), ...nulls].join(' OR ')})`];
  const order: string[] = [];
  if (rowOrder) {
    // Reading stops at the first row past the range, so the rows without a cursor come first.
    if (onNull === 'include' && nulls.length > 0) order.push(`(${nulls.join(' OR ')}) DESC`);
    const sortedBy = new Set([key?.sql ?? value]);
    // Texts that convert to one value are sorted by their bytes.
    if (key?.convertedFrom) sortedBy.add(dialect.sortAsBytes(key.convertedFrom));
    for (const sql of sortedBy) order.push(`${sql} ${DIRECTIONS[rowOrder].order}`);
  }
  return { ...withConditions(selection, conditions), order };
}
