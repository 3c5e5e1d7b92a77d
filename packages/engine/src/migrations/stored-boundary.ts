// Reads the rows at a cursor's boundary back from the destination, to know them by the columns that have not changed.
import { quoteName } from '@millrace/columnar';
import {
  formatDate,
  formatMoment,
  LongFraction,
  MICROS_PER_DAY,
  parseJson,
  type Abilities,
  type ColumnSchema,
  type QueryParameter,
} from '@millrace/core';
import { toGroupId, type ByValue } from '../incremental/loaded-rows.js';
import { toOrderedValue, type OrderedValue } from '../incremental/ordered-value.js';
import { hashRow } from '../incremental/row-hash.js';
import { convert, inferType, truncateToMicros, type ScalarValue } from '../normalize/values/convert.js';
import { isFields, isNull, toPlainValue, valueAt } from '../normalize/values/plain-values.js';
import { WRITER_COLUMN } from '../ownership/writers.js';
import { matchSql, MAX_SIMPLE_KEYS } from '../packages/key-match.js';
import type { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import type { StoredBoundary } from './reshaped-rows.js';

export interface BoundaryRequest {
  readonly table: string;
  readonly cursorColumn: ColumnSchema;
  /** Each cursor value, with the number of rows that the cursor remembers there. */
  readonly expected: ByValue<number>;
  readonly area: SpillArea;
  /** The columns to know the rows by, each with its key in the source. */
  readonly columns: readonly (readonly [key: string, column: ColumnSchema])[];
  /** The resource's number in `_mr_writer`, if the table has that column. */
  readonly mark: number | undefined;
  readonly abilities: Abilities;
  readonly query: (sql: string, parameters: readonly QueryParameter[]) => Promise<Record<string, unknown>[]>;
}

const ROWS_PER_QUERY = 2000;

/** JSON is compared with its fractions as doubles, which is how some routes give them. */
function roundFractions(value: unknown): unknown {
  if (value instanceof LongFraction) return Number(value.text);
  if (Array.isArray(value)) return value.map(roundFractions);
  if (!isFields(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, roundFractions(member)]));
}

/** Gives what a column holds for a value, whether that comes from the source or from a query. */
function toCell(raw: unknown, column: ColumnSchema): unknown {
  const value = toPlainValue(raw);
  if (isNull(value) || column.type === 'json') return roundFractions(value);
  if (Array.isArray(value) || isFields(value)) return undefined;
  const scalar = value as ScalarValue;
  return convert(scalar, inferType(scalar).type, column, undefined) ?? truncateToMicros(scalar, column);
}

function toParameter({ kind, key, value }: OrderedValue, request: BoundaryRequest): QueryParameter {
  const { type } = request.cursorColumn;
  if (kind !== 'time') return type === 'text' ? String(value) : value;
  if (type === 'date') return formatDate(Math.floor(Number(key) / MICROS_PER_DAY));
  if (type !== 'datetime' && type !== 'timestamp') return value;
  const { parsesZonedParameters = true } = request.abilities;
  return formatMoment(BigInt(key), parsesZonedParameters ? type : 'datetime');
}

function* listConditions(request: BoundaryRequest): Generator<[sql: string, parameters: QueryParameter[]]> {
  const names = [request.cursorColumn.name];
  const keys: QueryParameter[][] = [];
  for (const [value] of request.expected) {
    if (!value) yield matchSql(names, [[null]]);
    else if (keys.push([toParameter(value, request)]) === MAX_SIMPLE_KEYS) yield matchSql(names, keys.splice(0));
  }
  if (keys.length > 0) yield matchSql(names, keys);
}

/** Yields each row's cursor value, and then its values in the request's columns. */
async function* readRows(request: BoundaryRequest): AsyncGenerator<unknown[]> {
  const { table, cursorColumn, mark, query } = request;
  const columns = [cursorColumn, ...request.columns.map(([, column]) => column)];
  // JSON is read as text, so that every destination gives the same. ClickHouse cannot cast a null.
  const selected = columns.map(({ name, type }, index) => {
    const sql = type === 'json' ? `CAST(COALESCE(${quoteName(name)}, 'null') AS VARCHAR)` : quoteName(name);
    return `${sql} AS _mr_${index}`;
  });
  const isOwn = mark === undefined ? '' : ` AND COALESCE(${WRITER_COLUMN}, 0) = ${mark}`;
  for (const [condition, parameters] of listConditions(request)) {
    const sql = `SELECT ${selected.join(', ')} FROM ${quoteName(table)} WHERE ${condition}${isOwn} ORDER BY _mr_id`;
    for (let offset = 0, hasMore = true; hasMore; offset += ROWS_PER_QUERY) {
      const rows = await query(`${sql} LIMIT ${ROWS_PER_QUERY} OFFSET ${offset}`, parameters);
      hasMore = rows.length === ROWS_PER_QUERY;
      for (const row of rows) {
        const values = columns.map((_, index) => row[`_mr_${index}`]);
        yield values.map((value, index) => (columns[index]?.type === 'json' ? parseJson(value as string) : value));
      }
    }
  }
}

/** Gives `undefined` unless the table has just as many rows at each value as the cursor remembers. */
export async function readStoredBoundary(request: BoundaryRequest): Promise<StoredBoundary | undefined> {
  const { columns, expected } = request;
  const hashValues = (values: readonly unknown[]): string =>
    hashRow(columns.map(([, column], index) => toCell(values[index], column)));

  const found = new SpillMap(request.area);
  for await (const [cursorValue, ...values] of readRows(request))
    found.add(toGroupId(toOrderedValue(cursorValue)), [hashValues(values)]);
  for (const [value, count] of expected) if (found.count(toGroupId(value)) !== count) return undefined;
  return {
    groups: {
      *[Symbol.iterator]() {
        for (const [value] of expected) yield [value, found.values(toGroupId(value))];
      },
    },
    fingerprint: (row) => hashValues(columns.map(([key]) => valueAt(row, key))),
  };
}
