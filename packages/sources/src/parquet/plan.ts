import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import { PipelineError, type ReadContext, type SourceField } from '@millrace/core';
import { stampOf } from '@millrace/storage';
import type { Scan } from '../scan.js';
import { columnsOf, refusal, sourceSql, type Column } from './columns.js';
import { convertSql, sourceTypeOf, type FineLeaves } from './convert.js';
import { blame, type Footer } from './footers.js';
import type { ParquetOptions } from './index.js';
import { leavesOf, type Expression, type Leaf } from './layout.js';
import { finerThanMicros, isInt96 } from './leaves.js';

interface Finding {
  readonly key: string;
  readonly leaf: Leaf;
  /** The first file in which a value meets the condition. */
  readonly footer: Footer;
}

/** Scans only the leaves that have a condition. With none, nothing is read. */
async function findLeaves(
  connection: DuckDBConnection,
  run: readonly Footer[],
  source: string,
  columns: readonly Column[],
  conditionOf: (leaf: Leaf) => Expression | undefined,
): Promise<Finding[]> {
  const probes = columns.flatMap(({ key, alias, layout }) =>
    leavesOf(layout).flatMap(({ leaf, any }) => {
      const condition = conditionOf(leaf);
      return condition ? [{ key, leaf, sql: `min(file_index) FILTER (${any(condition)(alias)})` }] : [];
    }),
  );
  if (probes.length === 0) return [];
  const [firsts = []] = (await connection.runAndReadAll(`SELECT ${probes.map(({ sql }) => sql).join(', ')} FROM ${source}`)).getRows();
  return probes.flatMap(({ key, leaf }, index) => (firsts[index] === null ? [] : [{ key, leaf, footer: run[Number(firsts[index])]! }]));
}

const outsideFourDigitYears: Expression = (value) => `${value} NOT BETWEEN TIMESTAMP '0001-01-01' AND TIMESTAMP '9999-12-31 23:59:59.999999'`;

async function checkTimes(connection: DuckDBConnection, run: readonly Footer[], columns: readonly Column[], context: ReadContext): Promise<FineLeaves> {
  // Writers overflow far INT96 times in different ways. This must come first: reading one as a struct brings DuckDB down.
  const [far] = await findLeaves(connection, run, sourceSql(run, 'timestamp'), columns, (leaf) => (isInt96(leaf) ? outsideFourDigitYears : undefined));
  if (far) throw refusal(far.footer, far.key, 'holds an INT96 time outside the years 1 to 9999, which cannot be read reliably. Export it as TIMESTAMP_MICROS');
  const fine = await findLeaves(connection, run, sourceSql(run, 'struct'), columns, finerThanMicros);
  for (const { key, footer } of fine) context.warn(`${footer.file.name}: "${key}" holds times finer than a microsecond, so they are read as exact text.`);
  return new Set(fine.map(({ leaf }) => leaf));
}

/** SQL for the entry of a list that belongs to the row's file. */
const byFile = (entries: readonly (string | number)[], type: string): string =>
  entries.length === 1 ? `CAST(${entries[0]} AS ${type})` : `CAST([${entries.join(', ')}] AS ${type}[])[CAST(file_index AS BIGINT) + 1]`;

/** One query over a run of files. Only footers are read, and the columns that count nanoseconds. */
export async function planScan(connection: DuckDBConnection, run: readonly Footer[], options: ParquetOptions, context: ReadContext): Promise<Scan> {
  const files = run.map(({ file }) => file);
  const columns = await columnsOf(connection, run, options.columns, context);
  const { fileColumn } = options;
  if (columns.some(({ key }) => key === fileColumn)) {
    throw new PipelineError('INVALID_OPTION', `${files[0]!.name} has a column "${fileColumn}" of its own. Give "fileColumn" another name.`);
  }
  const everyValue = `max(hash(${columns.map(({ alias }) => alias).join(', ')}))`;
  const explain = (on: DuckDBConnection): Promise<void> =>
    blame(on, files, (file) => on.run(`SELECT ${everyValue} FROM ${sourceSql([{ ...run[0]!, file }], 'timestamp')}`));
  const fine = await checkTimes(connection, run, columns, context).catch(async (error: unknown) => {
    context.signal.throwIfAborted();
    if (!(error instanceof PipelineError)) await explain(connection);
    throw error;
  });
  const fields: SourceField[] = columns.map(({ key, layout }) => ({ key, type: sourceTypeOf(layout, fine) }));
  const values = columns.map(({ alias, layout }) => convertSql(layout, alias, fine));
  if (fileColumn !== undefined) {
    fields.push({ key: fileColumn, type: { type: 'text' } });
    values.push(byFile(files.map(({ url }) => quoteText(url)), 'VARCHAR'));
  }
  let rowCount = 0;
  const starts = run.map((footer) => (rowCount += footer.rowCount) - footer.rowCount);
  const selections = [...values.map((value, index) => `${value} AS c${index}`), `${byFile(starts, 'BIGINT')} + file_row_number AS n`];
  const locate = (n: number): string => {
    const index = starts.findLastIndex((start) => start <= n);
    return `${files[index]!.name}, row ${n - starts[index]! + 1}`;
  };
  return { files: files.map(stampOf), fields, rowCount, sql: `SELECT ${selections.join(', ')} FROM ${sourceSql(run, 'struct')}`, locate, explain };
}
