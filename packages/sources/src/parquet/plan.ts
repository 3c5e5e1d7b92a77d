import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import { PipelineError, type InternalReadContext, type SourceField, type SourceType } from '@millrace/core';
import type { Scan } from '../scan.js';
import { columnsOf, refusal, sourceSql, type Column } from './columns.js';
import { convertSql, sourceTypeOf, type FineLeaves } from './convert.js';
import { blame, type Footer } from './footers.js';
import type { ParquetOptions } from './index.js';
import { leavesOf, memberSql, type Expression, type Leaf } from './layout.js';
import { finerThanMicros, isInt96 } from './leaves.js';

/** A file is taken to double when it is unpacked. */
const UNPACKING = 2;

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
  const [firsts = []] = (
    await connection.runAndReadAll(`SELECT ${probes.map(({ sql }) => sql).join(', ')} FROM ${source}`)
  ).getRows();
  return probes.flatMap(({ key, leaf }, index) =>
    firsts[index] === null ? [] : [{ key, leaf, footer: run[Number(firsts[index])]! }],
  );
}

const outsideFourDigitYears: Expression = (value) =>
  `${value} NOT BETWEEN TIMESTAMP '0001-01-01' AND TIMESTAMP '9999-12-31 23:59:59.999999'`;

async function checkTimes(
  connection: DuckDBConnection,
  run: readonly Footer[],
  columns: readonly Column[],
  context: InternalReadContext,
): Promise<FineLeaves> {
  // Writers overflow far INT96 times in different ways. This must come first: reading one as a struct brings DuckDB down.
  const [far] = await findLeaves(connection, run, sourceSql(run, 'timestamp'), columns, (leaf) =>
    isInt96(leaf) ? outsideFourDigitYears : undefined,
  );
  if (far)
    throw refusal(
      far.footer,
      far.key,
      'holds an INT96 time outside the years 1 to 9999, which cannot be read reliably. Export it as TIMESTAMP_MICROS',
    );
  const fine = await findLeaves(connection, run, sourceSql(run, 'struct'), columns, finerThanMicros);
  for (const { key, footer } of fine)
    context.report.warn(
      `${footer.file.label}: "${key}" holds times finer than a microsecond, so they are read as exact text.`,
    );
  const leaves = new Set(fine.map(({ leaf }) => leaf));
  for (const { key, layout } of columns) {
    const verdicts = leavesOf(layout).flatMap(({ leaf }) => (finerThanMicros(leaf) ? leaves.has(leaf) : []));
    if (verdicts.length > 0)
      if (context.sharding.phase !== 'off')
        context.sharding.decide(`whether "${key}" holds times finer than a microsecond`, verdicts.join());
  }
  return leaves;
}

/** SQL for the entry of a list that belongs to the row's file. */
const byFile = (entries: readonly (string | number)[], type: string): string =>
  entries.length === 1
    ? `CAST(${entries[0]} AS ${type})`
    : `CAST([${entries.join(', ')}] AS ${type}[])[CAST(file_index AS BIGINT) + 1]`;

/** One query over a run of files. Only footers are read, and the columns that count nanoseconds. */
export async function planScan(
  connection: DuckDBConnection,
  run: readonly Footer[],
  options: ParquetOptions,
  context: InternalReadContext,
): Promise<Scan> {
  const files = run.map(({ file }) => file);
  const columns = await columnsOf(connection, run, options.columns, context);
  const { fileColumn } = options;
  if (columns.some(({ key }) => key === fileColumn)) {
    throw new PipelineError(
      'INVALID_OPTION',
      `${files[0]!.label} has a column "${fileColumn}" of its own. Give "fileColumn" another name.`,
    );
  }
  const everyValue = `max(hash(${columns.map(({ alias }) => alias).join(', ')}))`;
  const explain = (on: DuckDBConnection): Promise<void> =>
    blame(on, files, (file) => on.run(`SELECT ${everyValue} FROM ${sourceSql([{ ...run[0]!, file }], 'timestamp')}`));
  const explaining = async (error: unknown): Promise<never> => {
    context.signal.throwIfAborted();
    if (!(error instanceof PipelineError)) await explain(connection);
    throw error;
  };
  const fine = await checkTimes(connection, run, columns, context).catch(explaining);
  const fields: SourceField[] = columns.map(({ key, layout }) => ({ key, type: sourceTypeOf(layout, fine) }));
  const values = columns.map(({ alias, layout }) => convertSql(layout, alias, fine));
  if (fileColumn !== undefined) {
    fields.push({ key: fileColumn, type: { type: 'text' } });
    values.push(
      byFile(
        files.map(({ url }) => quoteText(url)),
        'VARCHAR',
      ),
    );
  }
  let rowCount = 0;
  const starts = run.map((footer) => (rowCount += footer.rowCount) - footer.rowCount);
  const selections = [
    ...values.map((value, index) => `${value} AS c${index}`),
    `${byFile(starts, 'BIGINT')} + file_row_number AS n`,
  ];
  const locate = (n: number): string => {
    const index = starts.findLastIndex((start) => start <= n);
    return `${files[index]!.label}, row ${files[index]!.rowsBefore + n - starts[index]! + 1}`;
  };
  const sql = `SELECT ${selections.join(', ')} FROM ${sourceSql(run, 'struct')}`;
  const stamps = files.flatMap(({ stamp }) => stamp ?? []);
  const scan = {
    sources: files.map(({ path, label, size }) => ({ path, label, size: size * UNPACKING })),
    fields,
    rowCount,
    sql,
    locate,
    explain,
  };
  if (stamps.length === files.length) return { ...scan, files: stamps };
  const isCopyBounded = context.hints.isDirect && context.settings.storageLimit < Infinity;
  return {
    ...scan,
    files: [],
    plainBytes: isCopyBounded ? await plainBytesOf(connection, scan).catch(explaining) : undefined,
  };
}

/** Measured, since a footer does not tell how long the values of a dictionary become. Nothing for nested rows. */
async function plainBytesOf(
  connection: DuckDBConnection,
  { fields, rowCount, sql }: Pick<Scan, 'fields' | 'rowCount' | 'sql'>,
): Promise<number | undefined> {
  let fixed = 0;
  const lengthsOf = (type: SourceType, value: string): (string | undefined)[] => {
    if (type.type === 'struct')
      return type.fields.flatMap((field, index) => lengthsOf(field.type, memberSql(value, index)));
    fixed += rowCount * (type.type === 'decimal' ? 17 : 9);
    if (type.type === 'list') return [undefined];
    return ['text', 'json', 'binary'].includes(type.type)
      ? [`sum(${type.type === 'binary' ? 'octet_length' : 'strlen'}(${value}))`]
      : [];
  };
  const sums = fields.flatMap(({ type }, index) => lengthsOf(type, `c${index}`));
  if (sums.includes(undefined)) return undefined;
  const [totals = []] =
    sums.length === 0 ? [] : (await connection.runAndReadAll(`SELECT ${sums.join(', ')} FROM (${sql})`)).getRows();
  return totals.reduce((sum: number, total) => sum + Number(total), fixed);
}
