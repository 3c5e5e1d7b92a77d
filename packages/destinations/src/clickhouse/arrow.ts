// The server's own Arrow, with the types that DuckDB would give.
import type { DataType, Table } from 'apache-arrow';
import { nameSql } from './sql.js';
import { columnTypeOf, parseType } from './types.js';

export const ARROW_SETTINGS = {
  default_format: 'ArrowStream',
  output_format_arrow_compression_method: 'none',
  output_format_arrow_string_as_string: 1,
  output_format_arrow_low_cardinality_as_dictionary: 0,
} as const;

export interface ResultColumn {
  readonly name: string;
  readonly type: string;
}

/** For the types that the server would write as bare bytes or numbers. */
function castOf({ name, type }: ResultColumn): string[] {
  const { family } = parseType(type);
  const value = nameSql(name);
  if (/^(UUID|IPv[46]|Enum\d+)$/.test(family)) return [`toString(${value}) AS ${value}`];
  if (family === 'Date') return [`toDate32(${value}) AS ${value}`];
  return family === 'DateTime' ? [`toDateTime64(${value}, 6, 'UTC') AS ${value}`] : [];
}

export function arrowQueryOf(sql: string, columns: readonly ResultColumn[]): string {
  const casts = columns.flatMap(castOf);
  return casts.length > 0 ? `SELECT * REPLACE (${casts.join(', ')}) FROM (${sql})` : sql;
}

/** Gives marked columns their own types. Their buffers are the same. */
export async function arrowTableOf(bytes: Uint8Array, columns: readonly ResultColumn[]): Promise<Table> {
  const arrow = await import('apache-arrow');
  const given = arrow.tableFromIPC(bytes);
  const fields = given.schema.fields.map((field, index) => {
    const { type } = columnTypeOf(parseType(columns[index]!.type));
    if (type === 'json')
      return field.clone({
        metadata: new Map([
          ['ARROW:extension:name', 'arrow.json'],
          ['ARROW:extension:metadata', ''],
        ]),
      });
    if (type === 'binary') return field.clone({ type: new arrow.Binary() });
    return type === 'datetime' && arrow.DataType.isTimestamp(field.type)
      ? field.clone({ type: new arrow.Timestamp(field.type.unit) })
      : field;
  });
  const schema = new arrow.Schema(fields);
  const batches = given.batches.map(({ data }) => {
    const children = data.children.map((child, index) => child.clone(fields[index]!.type as DataType));
    return new arrow.RecordBatch(
      schema,
      arrow.makeData({ type: new arrow.Struct(fields), length: data.length, children }),
    );
  });
  return new arrow.Table(schema, batches);
}
