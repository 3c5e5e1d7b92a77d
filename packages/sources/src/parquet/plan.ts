// Plans one DuckDB query over a group of files.
import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import { explainShortage, isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { PipelineError, type InternalReadContext, type SourceField, type SourceType } from '@millrace/core';
import type { Scan } from '../scan.js';
import { readFilesSql, selectColumns, type SelectedColumn } from './columns.js';
import { convertSql, toSourceType } from './convert.js';
import type { DurationGuard } from './duration-guard.js';
import type { ParquetOptions } from './options.js';
import { memberSql } from './shape.js';
import { throwForBadFile, type SchemaGroup } from './summaries.js';
import { findNanosecondLeaves } from './times.js';

/** A file is assumed to double in size at least, since its footer does not tell how long encoded values become. */
const EXPANSION = 2;
/** An uncompressed value takes its width, or the offset of its content, and at most a byte that marks a null. */
const VALUE_BYTES = 9;
const DECIMAL_BYTES = 17;

/** SQL that picks the entry for the row's file from a list with one entry for each file. */
function perFileSql(entries: readonly (string | number)[], type: string): string {
  if (entries.length === 1) return `CAST(${entries[0]} AS ${type})`;
  return `CAST([${entries.join(', ')}] AS ${type}[])[CAST(file_index AS BIGINT) + 1]`;
}

/** Numbers the rows of a group's files on from each other, starting at 0. */
function numberRows(group: SchemaGroup): { rowCount: number; sql: string; locate: (n: number) => string } {
  let rowCount = 0;
  const spans = group.map(({ file, rowCount: fileRows }) => {
    const start = rowCount;
    rowCount += fileRows;
    return { file, start };
  });
  const starts = spans.map(({ start }) => start);
  const locate = (n: number): string => {
    const { file, start } = spans.findLast((span) => span.start <= n)!;
    return `${file.label}, row ${file.rowsBefore + n - start + 1}`;
  };
  return { rowCount, sql: `${perFileSql(starts, 'BIGINT')} + file_row_number`, locate };
}

/** Reads every value of each file alone, and throws an error that names the first file that cannot be read. */
function throwForDamagedFile(
  connection: DuckDBConnection,
  group: SchemaGroup,
  columns: readonly SelectedColumn[],
): Promise<void> {
  const files = group.map(({ file }) => file);
  const everyValue = `max(hash(${columns.map(({ alias }) => alias).join(', ')}))`;
  return throwForBadFile(connection, files, (file) =>
    connection.run(`SELECT ${everyValue} FROM ${readFilesSql([{ ...group[0], file }], 'timestamp')}`),
  );
}

/** The values that are not inside a struct, each with its SQL. */
function flattenStructs(type: SourceType, value: string): { type: SourceType['type']; value: string }[] {
  if (type.type !== 'struct') return [{ type: type.type, value }];
  return type.fields.flatMap((field, index) => flattenStructs(field.type, memberSql(value, index)));
}

/**
 * The size of the scan's rows without compression, or `undefined` if they have lists. It has to be measured, since a
 * footer does not tell how long dictionary-encoded values become.
 */
async function measurePlainBytes(
  connection: DuckDBConnection,
  { fields, rowCount, sql }: Pick<Scan, 'fields' | 'rowCount' | 'sql'>,
): Promise<number | undefined> {
  let fixedBytes = 0;
  const lengthSums: string[] = [];
  for (const { type, value } of fields.flatMap((field, index) => flattenStructs(field.type, `c${index}`))) {
    if (type === 'list') return undefined;
    fixedBytes += rowCount * (type === 'decimal' ? DECIMAL_BYTES : VALUE_BYTES);
    if (type === 'binary') lengthSums.push(`sum(octet_length(${value}))`);
    if (type === 'text' || type === 'json') lengthSums.push(`sum(strlen(${value}))`);
  }
  if (lengthSums.length === 0) return fixedBytes;
  const result = await connection.runAndReadAll(`SELECT ${lengthSums.join(', ')} FROM (${sql})`);
  const [lengths = []] = result.getRows();
  return lengths.reduce((sum: number, length) => sum + Number(length), fixedBytes);
}

/** Planning reads the footers and the columns that count nanoseconds, and seldom any other data. */
export async function planScan(
  connection: DuckDBConnection,
  group: SchemaGroup,
  { columns: wanted, fileColumn }: ParquetOptions,
  durationGuard: DurationGuard,
  context: InternalReadContext,
): Promise<Scan> {
  const files = group.map(({ file }) => file);
  const columns = await selectColumns(connection, group, wanted, context);
  if (columns.some(({ key }) => key === fileColumn)) {
    throw new PipelineError(
      'INVALID_OPTION',
      `${group[0].file.label} has a column "${fileColumn}" of its own. Give "fileColumn" another name.`,
    );
  }
  durationGuard.check(group[0].file.label, columns);
  const explain = (on: DuckDBConnection): Promise<void> => throwForDamagedFile(on, group, columns);
  const rethrowNamingFile = async (error: unknown): Promise<never> => {
    context.signal.throwIfAborted();
    if (isOutOfMemory(error)) throw explainShortage(`read ${group[0].file.label}`, error, context.settings);
    if (!(error instanceof PipelineError)) await explain(connection);
    throw error;
  };

  const asText = await findNanosecondLeaves(connection, group, columns, context).catch(rethrowNamingFile);
  const fields: SourceField[] = columns.map(({ key, shape }) => ({ key, type: toSourceType(shape, asText) }));
  const values = columns.map(({ alias, shape }) => convertSql(shape, alias, asText));
  if (fileColumn !== undefined) {
    const urls = files.map(({ url }) => quoteText(url));
    fields.push({ key: fileColumn, type: { type: 'text' } });
    values.push(perFileSql(urls, 'VARCHAR'));
  }
  const numbering = numberRows(group);
  const selections = [...values.map((value, index) => `${value} AS c${index}`), `${numbering.sql} AS n`];
  const scan = {
    sources: group.map(({ file: { path, label, size }, unpackedBytes }) => ({
      path,
      label,
      size: Math.max(size * EXPANSION, unpackedBytes),
    })),
    fields,
    rowCount: numbering.rowCount,
    sql: `SELECT ${selections.join(', ')} FROM ${readFilesSql(group, 'struct')}`,
    locate: numbering.locate,
    explain,
  };

  // Local files are still there at load time. Downloads are not, so the engine copies their rows.
  const stamps = files.flatMap(({ stamp }) => stamp ?? []);
  if (stamps.length === files.length) return { ...scan, files: stamps };
  const mustCopyFit = context.hints.isDirect && context.settings.storageLimit < Infinity;
  const plainBytes = mustCopyFit ? await measurePlainBytes(connection, scan).catch(rethrowNamingFile) : undefined;
  return { ...scan, files: [], plainBytes };
}
