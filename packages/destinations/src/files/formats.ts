// SQL that writes values to JSONL and CSV, and reads them back. What JSON cannot hold exactly is written as text.
import { duckDBType, quoteName, quotePath, quoteText } from '@millrace/columnar';
import type { ExportFormat } from '@millrace/connector';
import type { ColumnDefinition } from '@millrace/connector/sql/columns';

export const FORMATS: readonly ExportFormat[] = ['parquet', 'jsonl', 'csv'];

/** The longest line that DuckDB's readers take by default. */
const DEFAULT_MAX_LINE_BYTES = 2 ** 21;

const CSV_DIALECT = [
  'auto_detect = false',
  'header = true',
  "delim = ','",
  `quote = '"'`,
  `escape = '"'`,
  String.raw`new_line = '\n'`,
  'allow_quoted_nulls = false',
].join(', ');

export const toSqlType = (type: ColumnDefinition[1]): string => (type === 'uuid' ? 'UUID' : duckDBType(type));

function writeValueSql([name, type]: ColumnDefinition, format: ExportFormat): string {
  const column = quoteName(name);
  const text = `CAST(${column} AS VARCHAR)`;
  switch (type === 'uuid' ? 'text' : type.type) {
    case 'binary':
      return `to_base64(${column})`;
    case 'double': {
      const infinities = `WHEN ${column} > 0 THEN 'Infinity' WHEN ${column} < 0 THEN '-Infinity'`;
      const notFinite = `CASE WHEN isnan(${column}) THEN 'NaN' ${infinities} END`;
      return format === 'csv'
        ? `if(isfinite(${column}), ${text}, ${notFinite})`
        : `if(isfinite(${column}), to_json(${column}), to_json(${notFinite}))`;
    }
    case 'timestamp':
    case 'datetime':
      // Times are written as ISO 8601, except that one before the year 1 keeps DuckDB's spelling.
      return `if(contains(${text}, 'BC'), ${text}, replace(replace(${text}, ' ', 'T'), '+00', 'Z'))`;
    case 'bigint':
    case 'bool':
      return column;
    default:
      return text;
  }
}

/** The SELECT list that gives a file's columns. */
export function writeColumnsSql(columns: readonly ColumnDefinition[], format: ExportFormat): string {
  if (format === 'parquet') return '*';
  return columns.map(([name, type]) => `${writeValueSql([name, type], format)} AS ${quoteName(name)}`).join(', ');
}

/** A table function over files that have just these columns, and no line longer than `lineBytes`. */
export function readFilesSql(
  paths: readonly string[],
  columns: readonly ColumnDefinition[],
  format: ExportFormat,
  lineBytes: number,
): string {
  const files = `[${paths.map(quotePath).join(', ')}], hive_partitioning = false`;
  if (format === 'parquet') return `read_parquet(${files})`;
  // Every column is read as text, so that DuckDB guesses no type.
  const textColumns = columns.map(([name]) => `${quoteText(name)}: 'VARCHAR'`).join(', ');
  const textFiles = `${files}, compression = 'uncompressed', columns = {${textColumns}}`;
  const maxLine = Math.max(DEFAULT_MAX_LINE_BYTES, lineBytes + 2);
  if (format === 'jsonl')
    return `read_json(${textFiles}, format = 'newline_delimited', records = 'true', maximum_object_size = ${maxLine})`;
  return `read_csv(${textFiles}, ${CSV_DIALECT}, max_line_size = ${maxLine}, buffer_size = ${2 * maxLine})`;
}

/** SQL for a column of `readFilesSql`, in the type that it was written from. */
export function readValueSql([name, type]: ColumnDefinition, format: ExportFormat): string {
  const isBase64 = format !== 'parquet' && type !== 'uuid' && type.type === 'binary';
  return isBase64 ? `from_base64(${quoteName(name)})` : `CAST(${quoteName(name)} AS ${toSqlType(type)})`;
}
