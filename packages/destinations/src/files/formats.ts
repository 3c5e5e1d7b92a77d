// Values on their way into JSONL and CSV, and back. What JSON has no exact form for is written as text.
import { duckDBType, quoteName, quotePath, quoteText } from '@millrace/columnar';
import type { ExportFormat } from '@millrace/connector';
import type { ColumnDefinition } from '@millrace/connector/sql/columns';

export const FORMATS: readonly ExportFormat[] = ['parquet', 'jsonl', 'csv'];

/** What DuckDB's readers allow by default. */
const MIN_LINE_BYTES = 2 ** 21;

export const toSqlType = (type: ColumnDefinition[1]): string => (type === 'uuid' ? 'UUID' : duckDBType(type));

function writtenSql([name, type]: ColumnDefinition, format: ExportFormat): string {
  const column = quoteName(name);
  const text = `CAST(${column} AS VARCHAR)`;
  const notFinite = `CASE WHEN isnan(${column}) THEN 'NaN' WHEN ${column} > 0 THEN 'Infinity' WHEN ${column} < 0 THEN '-Infinity' END`;
  switch (type === 'uuid' ? 'text' : type.type) {
    case 'binary':
      return `to_base64(${column})`;
    case 'double':
      return format === 'csv'
        ? `if(isfinite(${column}), ${text}, ${notFinite})`
        : `if(isfinite(${column}), to_json(${column}), to_json(${notFinite}))`;
    case 'timestamp':
    case 'datetime':
      // ISO 8601. A time before the year 1 keeps DuckDB's spelling.
      return `if(contains(${text}, 'BC'), ${text}, replace(replace(${text}, ' ', 'T'), '+00', 'Z'))`;
    case 'bigint':
    case 'bool':
      return column;
    default:
      return text;
  }
}

/** The SELECT list that gives a file's columns. */
export function writtenColumns(columns: readonly ColumnDefinition[], format: ExportFormat): string {
  return format === 'parquet'
    ? '*'
    : columns.map((column) => `${writtenSql(column, format)} AS ${quoteName(column[0])}`).join(', ');
}

/** For a FROM clause over files that have just these columns. No line of them is longer than `lineBytes`. */
export function readFilesSql(
  paths: readonly string[],
  columns: readonly ColumnDefinition[],
  format: ExportFormat,
  lineBytes: number,
): string {
  const files = `[${paths.map(quotePath).join(', ')}], hive_partitioning = false`;
  if (format === 'parquet') return `read_parquet(${files})`;
  const asText = `${files}, compression = 'uncompressed', columns = {${columns.map(([name]) => `${quoteText(name)}: 'VARCHAR'`).join(', ')}}`;
  const line = Math.max(MIN_LINE_BYTES, lineBytes + 2);
  if (format === 'jsonl')
    return `read_json(${asText}, format = 'newline_delimited', records = 'true', maximum_object_size = ${line})`;
  const dialect = String.raw`auto_detect = false, header = true, delim = ',', quote = '"', escape = '"', new_line = '\n', allow_quoted_nulls = false`;
  return `read_csv(${asText}, ${dialect}, max_line_size = ${line}, buffer_size = ${2 * line})`;
}

/** A column of `readFilesSql`, in the type that it was written from. */
export function readValueSql([name, type]: ColumnDefinition, format: ExportFormat): string {
  const isEncoded = format !== 'parquet' && type !== 'uuid' && type.type === 'binary';
  return isEncoded ? `from_base64(${quoteName(name)})` : `CAST(${quoteName(name)} AS ${toSqlType(type)})`;
}
