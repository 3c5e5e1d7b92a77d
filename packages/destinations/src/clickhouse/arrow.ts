// `queryArrow` passes on the server's own Arrow, corrected to the types that DuckDB would give.
import type { DataType, Field, Table } from 'apache-arrow';
import { nameSql } from './sql.js';
import { toColumnType, parseType } from './types.js';

export const ARROW_SETTINGS = {
  default_format: 'ArrowStream',
  output_format_arrow_compression_method: 'none',
  output_format_arrow_string_as_string: 1,
  output_format_arrow_low_cardinality_as_dictionary: 0,
} as const;

const JSON_METADATA = [
  ['ARROW:extension:name', 'arrow.json'],
  ['ARROW:extension:metadata', ''],
] as const;

/** A column of a result, as the server's DESCRIBE gives it. */
export interface QueryColumn {
  readonly name: string;
  readonly type: string;
}

/** Gives a cast if the server would write the column as bare bytes or numbers, and otherwise none. */
function castForArrow({ name, type }: QueryColumn): string[] {
  const { family } = parseType(type);
  const value = nameSql(name);
  if (/^(UUID|IPv[46]|Enum\d+)$/.test(family)) return [`toString(${value}) AS ${value}`];
  if (family === 'Date') return [`toDate32(${value}) AS ${value}`];
  return family === 'DateTime' ? [`toDateTime64(${value}, 6, 'UTC') AS ${value}`] : [];
}

export function castQueryForArrow(sql: string, columns: readonly QueryColumn[]): string {
  const casts = columns.flatMap(castForArrow);
  return casts.length > 0 ? `SELECT * REPLACE (${casts.join(', ')}) FROM (${sql})` : sql;
}

/** Gives `json`, `binary` and `datetime` columns their own Arrow types. Their buffers stay the same. */
export async function readArrowTable(bytes: Uint8Array, columns: readonly QueryColumn[]): Promise<Table> {
  const arrow = await import('apache-arrow');
  const received = arrow.tableFromIPC(bytes);

  function retype(field: Field<DataType>, column: QueryColumn): Field<DataType> {
    const { type } = toColumnType(parseType(column.type));
    if (type === 'json') return field.clone({ metadata: new Map(JSON_METADATA) });
    if (type === 'binary') return field.clone({ type: new arrow.Binary() });
    if (type === 'datetime' && arrow.DataType.isTimestamp(field.type))
      return field.clone({ type: new arrow.Timestamp(field.type.unit) });
    return field;
  }

  const fields = received.schema.fields.map((field, index) => retype(field, columns[index]!));
  const schema = new arrow.Schema(fields);
  const batches = received.batches.map(({ data }) => {
    const children = data.children.map((child, index) => child.clone(fields[index]!.type));
    const struct = arrow.makeData({ type: new arrow.Struct(fields), length: data.length, children });
    return new arrow.RecordBatch(schema, struct);
  });
  return new arrow.Table(schema, batches);
}
