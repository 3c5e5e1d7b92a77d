import { DATA_TYPES, type ColumnType, type DataType } from '@millrace/core';

export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

/** Makes a string literal. SQL text cannot hold a NUL, so one is spliced in. */
export const quoteText = (text: string): string => {
  const literal = `'${text.replaceAll("'", "''")}'`;
  return text.includes('\0') ? `(${literal.replaceAll('\0', "' || chr(0) || '")})` : literal;
};

/** Quotes a path for DuckDB's readers, which would otherwise take `*`, `?` and `[` as a pattern. */
export const quotePath = (path: string): string => quoteText(path.replace(/[*?[]/g, '[$&]'));

/**
 * Selects all columns but the `excluded`, with other SQL for those in `replaced`, which is by name. DuckDB's parser takes
 * about 7 KB for each expression, so a query over a thousand columns must not name those that stay as they are.
 */
export function allColumnsSql(
  replaced: readonly (readonly [string, string])[],
  excluded: readonly string[] = [],
): string {
  const replacements = replaced.filter(([name, sql]) => sql !== name).map(([name, sql]) => `${sql} AS ${name}`);
  const exclude = excluded.length > 0 ? ` EXCLUDE (${excluded.join(', ')})` : '';
  return `*${exclude}${replacements.length > 0 ? ` REPLACE (${replacements.join(', ')})` : ''}`;
}

/** Whether every reader gives a column of this type one and the same DuckDB type, so that it needs no cast. */
export const isPlainType = (type: string): boolean => ['text', 'bigint', 'double', 'bool'].includes(type);

/** DuckDB's spelling of `Abilities.textHashSql`. */
export const DUCKDB_TEXT_HASH_SQL = "CAST('0x' || left(sha256($1), 8) AS BIGINT)";

const DUCKDB_TYPES: Readonly<Record<DataType, string>> = {
  text: 'VARCHAR',
  bigint: 'BIGINT',
  double: 'DOUBLE',
  decimal: 'DECIMAL',
  bool: 'BOOLEAN',
  timestamp: 'TIMESTAMP WITH TIME ZONE',
  datetime: 'TIMESTAMP',
  date: 'DATE',
  time: 'TIME',
  binary: 'BLOB',
  json: 'JSON',
};

/** The DuckDB type for a column, spelt as DuckDB's catalog spells it. */
export function duckDBType({ type, precision, scale }: ColumnType): string {
  return type === 'decimal' ? `DECIMAL(${precision},${scale})` : DUCKDB_TYPES[type];
}

/** The reverse of `duckDBType`. Any other type, such as a UUID, counts as text. */
export function parseDuckDBType(typeName: string): ColumnType {
  const [, precision, scale] = /^DECIMAL\((\d+),(\d+)\)$/.exec(typeName) ?? [];
  if (precision) return { type: 'decimal', precision: Number(precision), scale: Number(scale) };
  return { type: DATA_TYPES.find((type) => DUCKDB_TYPES[type] === typeName) ?? 'text' };
}
