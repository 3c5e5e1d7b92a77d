import type { DuckDBConnection, JS } from '@duckdb/node-api';
import type { Finding } from './column.js';
import type { Reading } from './reading.js';

interface Answer {
  readonly hasValues: boolean;
  readonly findings: ReadonlyMap<Reading, Finding>;
}

interface Checked {
  /** By `file_index`. A file without rows is absent. */
  readonly rowCounts: ReadonlyMap<number, number>;
  readonly answers: readonly Answer[];
}

/** DuckDB's time to prepare a query grows with the square of its checks. Past this many, it is quicker to stack the columns. */
const MOST_CHECKS_SIDE_BY_SIDE = 400;

/** What to take the maximum of: a value that does not fit, and the digits needed on each side of the point. */
function measuresOf(reading: Reading, cell: string, delimiter: string): string[] {
  const digits = reading.digitsSql?.(cell, delimiter);
  return [
    `CASE WHEN ${reading.fitsSql(cell, delimiter)} THEN NULL ELSE ${cell} END`,
    ...(digits ? [digits.whole, digits.scale] : []),
  ];
}

/** Takes each reading's measures off the front of a result row. */
function takeAnswer(values: JS[], readings: readonly Reading[], delimiter: string): Answer {
  const hasValues = Number(values.shift() ?? 0) > 0;
  const findings = readings.map((reading): [Reading, Finding] => {
    const [value, whole, scale] = values.splice(0, reading.digitsSql ? 3 : 1);
    return [
      reading,
      {
        misfit: typeof value === 'string' ? { value, delimiter } : undefined,
        whole: Number(whole ?? 0),
        scale: Number(scale ?? 0),
      },
    ];
  });
  return { hasValues, findings: new Map(findings) };
}

function rowCountsOf(histogram: JS | undefined): Map<number, number> {
  return new Map(
    ((histogram ?? []) as { key: bigint; value: bigint }[]).map(({ key, value }) => [Number(key), Number(value)]),
  );
}

/**
 * Checks the readings of each column in one scan of `cells`. Every column is counted, also one with nothing to
 * check, because DuckDB verifies the UTF-8 only of those that a query uses.
 */
export async function checkCells(
  connection: DuckDBConnection,
  cells: string,
  readings: readonly Reading[][],
  delimiter: string,
): Promise<Checked> {
  const rowsOf = async (sql: string): Promise<JS[][]> => (await connection.runAndReadAll(sql)).getRowsJS();
  if (readings.flat().length <= MOST_CHECKS_SIDE_BY_SIDE) {
    const aggregates = readings.flatMap((own, at) => [
      `count(t${at})`,
      ...own.flatMap((reading) => measuresOf(reading, `t${at}`, delimiter)).map((sql) => `max(${sql})`),
    ]);
    const [histogram, ...values] = (
      await rowsOf(`SELECT histogram(file_index), ${aggregates.join(', ')} FROM (${cells})`)
    )[0]!;
    return { rowCounts: rowCountsOf(histogram), answers: readings.map((own) => takeAnswer(values, own, delimiter)) };
  }

  const distinct = [...new Set(readings.flat())];
  const aggregates = distinct.flatMap((reading) => {
    const isAsked = `[${readings.map((own) => own.includes(reading)).join(', ')}][place + 1]`;
    return measuresOf(reading, 'cell', delimiter).map((sql) => `max(CASE WHEN ${isAsked} THEN ${sql} END)`);
  });
  const names = readings.map((_, at) => `t${at}`).join(', ');
  const stacked = `SELECT file_index, unnest([${names}]) AS cell, unnest(range(${readings.length})) AS place FROM (${cells})`;
  const rows = await rowsOf(`SELECT histogram(file_index) FILTER (place = 0), count(cell), ${aggregates.join(', ')}
    FROM (${stacked}) GROUP BY place ORDER BY place`);
  const answers = readings.map((own, at) => {
    const { hasValues, findings } = takeAnswer(rows[at]?.slice(1) ?? [], distinct, delimiter);
    return { hasValues, findings: new Map([...findings].filter(([reading]) => own.includes(reading))) };
  });
  return { rowCounts: rowCountsOf(rows[0]?.[0]), answers };
}
