import {
  blobValue,
  DOUBLE,
  listValue,
  timestampTZValue,
  type DuckDBConnection,
  type DuckDBResult,
  type DuckDBType,
  type DuckDBValue,
} from '@duckdb/node-api';
import type { RecordBatch, Table } from 'apache-arrow';
import { slicesToBatch } from './arrow.js';
import { jsonText, createRowReader } from './rows.js';
import { sliceResult, type ResultColumn } from './slices.js';

const PAGE_ROWS = 16_384;

export function toParameter(value: unknown): DuckDBValue {
  if (value === undefined || value === null) return null;
  if (value instanceof Date) return timestampTZValue(BigInt(value.getTime()) * 1000n);
  if (value instanceof Uint8Array) return blobValue(value);
  if (Array.isArray(value)) return listValue(value.map(toParameter));
  return typeof value === 'object' ? jsonText(value) : (value as DuckDBValue);
}

function startQuery(connection: DuckDBConnection, sql: string, params: readonly unknown[]): Promise<DuckDBResult> {
  const values: Record<number, DuckDBValue> = {};
  const types: Record<number, DuckDBType> = {};
  for (const [index, value] of params.entries()) {
    values[index + 1] = toParameter(value);
    // The library would bind 1e30 as a BIGINT, since it is whole.
    if (typeof value === 'number' && !Number.isSafeInteger(value)) types[index + 1] = DOUBLE;
  }
  return connection.stream(sql, values, types);
}

/** A name that repeats becomes `name:1`, `name:2`, so that no column hides another. */
function listResultColumns(result: DuckDBResult): ResultColumn[] {
  const taken = new Set<string>();
  return result.columnNames().map((given, index) => {
    let name = given;
    for (let repeat = 1; taken.has(name); repeat++) name = `${given}:${repeat}`;
    taken.add(name);
    return { name, type: result.columnType(index) };
  });
}

/** Like `queryRows`, but streams the rows in pages. */
export async function* queryPages<Row = Record<string, unknown>>(
  connection: DuckDBConnection,
  sql: string,
  params: readonly unknown[],
  pageRows: number,
): AsyncGenerator<Row[]> {
  const result = await startQuery(connection, sql, params);
  const columns = listResultColumns(result);
  const readRows = createRowReader(columns);
  for await (const slices of sliceResult(result, pageRows)) yield readRows(slices) as Row[];
}

/** Runs a query, with `params` for its `?` or `$1` marks, and gives its rows as user code sees them. */
export async function queryRows<Row = Record<string, unknown>>(
  connection: DuckDBConnection,
  sql: string,
  params: readonly unknown[] = [],
): Promise<Row[]> {
  const rows: Row[] = [];
  for await (const page of queryPages<Row>(connection, sql, params, PAGE_ROWS)) {
    for (const row of page) rows.push(row);
  }
  return rows;
}

/** Like `queryPages`, but the pages are Arrow batches. */
export async function* queryBatches(
  connection: DuckDBConnection,
  sql: string,
  pageRows: number,
): AsyncGenerator<RecordBatch> {
  const result = await startQuery(connection, sql, []);
  const columns = listResultColumns(result);
  for await (const slices of sliceResult(result, pageRows)) yield await slicesToBatch(slices, columns);
}

/** Like `queryRows`, but gives an Arrow table. */
export async function queryArrow(
  connection: DuckDBConnection,
  sql: string,
  params: readonly unknown[] = [],
): Promise<Table> {
  const arrow = await import('apache-arrow');
  const result = await startQuery(connection, sql, params);
  const columns = listResultColumns(result);
  const batches: RecordBatch[] = [];
  for await (const slices of sliceResult(result, PAGE_ROWS)) batches.push(await slicesToBatch(slices, columns));
  return new arrow.Table(batches.length > 0 ? batches : [await slicesToBatch([], columns)]);
}
