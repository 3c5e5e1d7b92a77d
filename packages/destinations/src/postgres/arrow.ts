// The embedded DuckDB reads a result's text, so that Arrow's types and buffers are those of any other destination.
import { leaseEmbedded, queryArrow, quoteName } from '@millrace/columnar';
import { MAX_PRECISION, type Settings } from '@millrace/core';
import type { Table } from 'apache-arrow';
import { DUCKDB_DIALECT } from '@millrace/connector/sql/duckdb-dialect';
import { kindOf, namesOf, NUMERIC, type TextResult } from './values.js';

const BATCH_ROWS = 16_384;

/** A `numeric` without a declared size takes the scale that its values need. One that Arrow cannot hold stays text. */
function decimalType({ fields, rows }: TextResult, index: number): string {
  const size = fields[index]!.dataTypeModifier - 4;
  let [whole, scale] = size >= 0 ? [(size >> 16) - (size & 0xffff), size & 0xffff] : [0, 0];
  for (const row of rows) {
    const [, before, after = ''] = /^-?0*(\d*)(?:\.(\d+))?$/.exec(row[index] ?? '') ?? [];
    if (before === undefined) return 'VARCHAR';
    [whole, scale] = [Math.max(whole, before.length), Math.max(scale, after.length)];
  }
  return whole + scale > MAX_PRECISION ? 'VARCHAR' : `DECIMAL(${size >= 0 ? whole + scale : MAX_PRECISION}, ${scale})`;
}

function castSql(text: string, type: string): string {
  if (type === 'BLOB') return `unhex(substr(${text}, 3))`;
  const isDated = type === 'DATE' || type.startsWith('TIMESTAMP');
  return `CAST(${isDated ? String.raw`regexp_replace(${text}, '^(\S+)(.*) BC$', '\1 (BC)\2')` : text} AS ${type})`;
}

export async function arrowOf(result: TextResult, settings: Settings): Promise<Table> {
  const { fields, rows } = result;
  const names = namesOf(fields).map(quoteName);
  const values = fields.map(
    (field, index) =>
      `${castSql(`c${index}`, field.dataTypeID === NUMERIC ? decimalType(result, index) : kindOf(field).type)} AS ${names[index]}`,
  );
  const sql = `SELECT ${values.join(', ')} FROM (SELECT ${fields.map((_, index) => `${DUCKDB_DIALECT.listItems(`$${index + 1}`)} AS c${index}`).join(', ')})`;
  const lease = await leaseEmbedded(settings);
  try {
    const tables: Table[] = [];
    for (let start = 0; start === 0 || start < rows.length; start += BATCH_ROWS) {
      const batch = rows.slice(start, start + BATCH_ROWS);
      tables.push(
        await queryArrow(
          lease.connection,
          sql,
          fields.map((_, index) => JSON.stringify(batch.map((row) => row[index]))),
        ),
      );
    }
    return tables[0]!.concat(...tables.slice(1));
  } finally {
    lease.release();
  }
}
