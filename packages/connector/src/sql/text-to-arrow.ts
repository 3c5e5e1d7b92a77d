// The embedded DuckDB parses a result's text, so that Arrow's types and buffers are those of any other destination.
import { duckDBType, leaseEmbedded, queryArrow, quoteName } from '@millrace/columnar';
import { MAX_PRECISION, type Settings } from '@millrace/core';
import type { Table } from 'apache-arrow';
import { withUniqueNames, type TextColumn, type TextResult } from './text-results.js';

const BATCH_ROWS = 16_384;

/** A decimal without a declared size takes the scale that its values need. One that Arrow cannot hold stays text. */
function chooseDecimalType({ precision, scale = 0 }: TextColumn, rows: TextResult['rows'], index: number): string {
  let wholeDigits = (precision ?? 0) - scale;
  let fractionDigits = scale;
  for (const row of rows) {
    const [, whole, fraction = ''] = /^-?0*(\d*)(?:\.(\d+))?$/.exec(row[index] ?? '') ?? [];
    if (whole === undefined) return 'VARCHAR';
    wholeDigits = Math.max(wholeDigits, whole.length);
    fractionDigits = Math.max(fractionDigits, fraction.length);
  }
  const digits = wholeDigits + fractionDigits;
  if (digits > MAX_PRECISION) return 'VARCHAR';
  return `DECIMAL(${precision === undefined ? MAX_PRECISION : digits}, ${fractionDigits})`;
}

/** DuckDB's SQL for the values of the column at `index`, whose text it has as `c<index>`. */
function parseSql(column: TextColumn, rows: TextResult['rows'], index: number): string {
  const text = `c${index}`;
  const { type } = column;
  switch (type) {
    case 'binary':
      return String.raw`unhex(replace(${text}, '\x', ''))`;
    case 'decimal':
      return `CAST(${text} AS ${chooseDecimalType(column, rows, index)})`;
    case 'date':
    case 'datetime':
    case 'timestamp': {
      // DuckDB wants the era right after the date.
      const withEraMoved = String.raw`regexp_replace(${text}, '^(\S+)(.*) BC$', '\1 (BC)\2')`;
      return `CAST(${withEraMoved} AS ${duckDBType({ type })})`;
    }
    case 'int16':
    case 'int32':
    case 'uint32':
      return `CAST(${text} AS ${type})`;
    case 'float32':
      return `CAST(${text} AS FLOAT)`;
    default:
      return `CAST(${text} AS ${duckDBType({ type })})`;
  }
}

export async function textToArrow({ columns, rows }: TextResult, settings: Settings): Promise<Table> {
  const texts = columns.map((_, index) => `unnest(json_transform_strict($${index + 1}, '["VARCHAR"]')) AS c${index}`);
  const values = withUniqueNames(columns).map(
    (column, index) => `${parseSql(column, rows, index)} AS ${quoteName(column.name)}`,
  );
  const sql = `SELECT ${values.join(', ')} FROM (SELECT ${texts.join(', ')})`;
  const lease = await leaseEmbedded(settings);
  const convertBatch = (start: number): Promise<Table> => {
    const batch = rows.slice(start, start + BATCH_ROWS);
    const lists = columns.map((_, index) => JSON.stringify(batch.map((row) => row[index])));
    return queryArrow(lease.connection, sql, lists);
  };
  try {
    const first = await convertBatch(0);
    const rest: Table[] = [];
    for (let start = BATCH_ROWS; start < rows.length; start += BATCH_ROWS) rest.push(await convertBatch(start));
    return first.concat(...rest);
  } finally {
    lease.release();
  }
}
