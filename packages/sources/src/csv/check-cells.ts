import type { DuckDBConnection, JS } from '@duckdb/node-api';
import type { CellFormat } from './cell-format.js';
import type { FormatCheck } from './column.js';

/** A column of the scan, and the formats to check it against. */
export interface ColumnRequest {
  readonly formats: readonly CellFormat[];
}

interface ColumnResult {
  readonly hasValues: boolean;
  readonly checks: ReadonlyMap<CellFormat, FormatCheck>;
}

export interface CellChecks<Request> {
  /** The number of rows for each `file_index`. A file without rows is absent. */
  readonly rowCounts: ReadonlyMap<number, number>;
  /** The number of rows that meet the condition `isSuspect`, likewise. */
  readonly suspectCounts: ReadonlyMap<number, number>;
  /** Each request, with what was found for it. */
  readonly results: readonly (Request & ColumnResult)[];
}

/**
 * DuckDB's time to prepare a query grows with the square of its checks. Past this many, stacking the columns is
 * quicker.
 */
const MAX_CHECKS_SIDE_BY_SIDE = 400;

/** A cell that does not fit is kept as a sample, and may be of any size. */
const MAX_MISFIT_LENGTH = 4096;

/** The expressions whose maximum is wanted: a value that does not fit, and the digits on each side of the point. */
function measuresSql(format: CellFormat, cell: string, delimiter: string): string[] {
  const misfit = `CASE WHEN ${format.fitsSql(cell, delimiter)} THEN NULL ELSE left(${cell}, ${MAX_MISFIT_LENGTH}) END`;
  const digits = format.digitsSql?.(cell, delimiter);
  return digits ? [misfit, digits.whole, digits.scale] : [misfit];
}

/** Takes a column's count of values, and then each format's measures, off the front of a result row. */
function takeResult(values: JS[], formats: readonly CellFormat[], delimiter: string): ColumnResult {
  const hasValues = Number(values.shift() ?? 0) > 0;
  const checks = new Map<CellFormat, FormatCheck>();
  for (const format of formats) {
    const [value, whole, scale] = values.splice(0, format.digitsSql ? 3 : 1);
    const misfit = typeof value === 'string' ? { value, delimiter } : undefined;
    checks.set(format, { misfit, whole: Number(whole ?? 0), scale: Number(scale ?? 0) });
  }
  return { hasValues, checks };
}

function parseRowCounts(histogram: JS | undefined): Map<number, number> {
  const entries = (histogram ?? []) as { key: bigint; value: bigint }[];
  return new Map(entries.map(({ key, value }) => [Number(key), Number(value)]));
}

/** Gives one result row, with aggregates for each column and each of its formats. */
async function checkSideBySide<Request extends ColumnRequest>(
  connection: DuckDBConnection,
  cells: string,
  requests: readonly Request[],
  delimiter: string,
  isSuspect: string,
): Promise<CellChecks<Request>> {
  const aggregates = requests.flatMap(({ formats }, index) => {
    const measures = formats.flatMap((format) => measuresSql(format, `t${index}`, delimiter));
    return [`count(t${index})`, ...measures.map((sql) => `max(${sql})`)];
  });
  const result = await connection.runAndReadAll(
    `SELECT histogram(file_index), histogram(CASE WHEN ${isSuspect} THEN file_index END), ${aggregates.join(', ')} FROM (${cells})`,
  );
  const [histogram, suspects, ...values] = result.getRowsJS()[0] ?? [];
  const results = requests.map((request) => ({ ...request, ...takeResult(values, request.formats, delimiter) }));
  return { rowCounts: parseRowCounts(histogram), suspectCounts: parseRowCounts(suspects), results };
}

/** Stacks the columns into one, so that each format is written once. Gives a result row for each column. */
async function checkStacked<Request extends ColumnRequest>(
  connection: DuckDBConnection,
  cells: string,
  requests: readonly Request[],
  delimiter: string,
  isSuspect: string,
): Promise<CellChecks<Request>> {
  const distinct = [...new Set(requests.flatMap(({ formats }) => formats))];
  const aggregates = distinct.flatMap((format) => {
    const isRequested = `[${requests.map(({ formats }) => formats.includes(format)).join(', ')}][place + 1]`;
    return measuresSql(format, 'cell', delimiter).map((sql) => `max(CASE WHEN ${isRequested} THEN ${sql} END)`);
  });
  const names = requests.map((_, index) => `t${index}`).join(', ');
  const result = await connection.runAndReadAll(`
    SELECT histogram(file_index) FILTER (place = 0), histogram(suspect) FILTER (place = 0), count(cell), ${aggregates.join(', ')}
    FROM (SELECT file_index, CASE WHEN ${isSuspect} THEN file_index END AS suspect,
      unnest([${names}]) AS cell, unnest(range(${requests.length})) AS place FROM (${cells}))
    GROUP BY place ORDER BY place`);
  const rows = result.getRowsJS();
  const results = requests.map((request, index) => {
    const { hasValues, checks } = takeResult(rows[index]?.slice(2) ?? [], distinct, delimiter);
    const requested = [...checks].filter(([format]) => request.formats.includes(format));
    return { ...request, hasValues, checks: new Map(requested) };
  });
  return { rowCounts: parseRowCounts(rows[0]?.[0]), suspectCounts: parseRowCounts(rows[0]?.[1]), results };
}

/**
 * Checks columns against formats in one scan of the query `cells`. There is a request for every column, even for one
 * with nothing to check, because DuckDB verifies the UTF-8 only of the columns that a query uses.
 */
export function checkCells<Request extends ColumnRequest>(
  connection: DuckDBConnection,
  cells: string,
  requests: readonly Request[],
  delimiter: string,
  isSuspect: string = 'false',
): Promise<CellChecks<Request>> {
  const checkCount = requests.reduce((sum, { formats }) => sum + formats.length, 0);
  const check = checkCount <= MAX_CHECKS_SIDE_BY_SIDE ? checkSideBySide : checkStacked;
  return check(connection, cells, requests, delimiter, isSuspect);
}
