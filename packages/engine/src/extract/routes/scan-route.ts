// The fast path for typed files, such as CSV and Parquet. Their rows never leave DuckDB, and a flat file is not even
// copied: the package refers to it.
import type { DuckDBConnection } from '@duckdb/node-api';
import { duckDBType, queryRows } from '@millrace/columnar';
import { splitBudget, type ScanPage } from '@millrace/core';
import {
  coversRequired,
  isContainer,
  listLeaves,
  placeFields,
  type ColumnPlacement,
} from '../../normalize/placement.js';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import { epochToTimeSql, planTableQueries } from '../../normalize/unnest-sql.js';
import { castsWithoutLoss } from '../../normalize/values/convert.js';
import type { Part } from '../../packages/manifest.js';
import {
  areHeavy,
  estimatePlainBytes,
  partColumnSql,
  readPartSql,
  withUnpackedBytes,
} from '../../packages/part-sql.js';
import type { RootOutput, TablePart } from '../output/root-output.js';
import { Misfit, RAISE_MISFIT_SQL, recognizeMisfit, toFastPathError, type MisfitKind } from './fast-path.js';

/**
 * The paths of files that are read in place are held many times over: in the manifest, in the load's query and in
 * DuckDB's plan. Past this share of `memoryLimit`, in characters, further files are copied.
 */
const IN_PLACE_SHARE = 1 / 256;

/** DuckDB needs at least this much for each column of a copy, however few the rows. */
const COPY_BYTES_PER_COLUMN = 96 << 10;

/** A question that only a column's values can answer. */
interface ValueCheck {
  /** An aggregate that gives true or false. */
  readonly sql: string;
  onTrue(): void;
}

/** SQL for a column's value, given SQL for the source's. */
function castSql(placement: ColumnPlacement, value: string): string {
  const { from, column, field } = placement;
  const columnType = duckDBType(column.type);
  if (from.type === 'empty') return `CAST(NULL AS ${columnType})`;
  if (isContainer(from)) throw new Misfit('type');
  const typed = `CAST(${value} AS ${duckDBType(from)})`;
  if (castsWithoutLoss(from, column.type, false))
    return duckDBType(from) === columnType ? typed : `CAST(${typed} AS ${columnType})`;
  const unit = field.declared?.unit;
  if (from.type !== 'bigint' || !unit) throw new Misfit('type');
  // A number that is out of range gives a null time, which must not pass for a missing one.
  const time = epochToTimeSql(typed, unit, column.kind);
  return `CASE WHEN ${value} IS NOT NULL THEN coalesce(${time}, ${RAISE_MISFIT_SQL}) END`;
}

function misfitCheck(sql: string, kind: MisfitKind): ValueCheck {
  return {
    sql,
    onTrue() {
      throw new Misfit(kind);
    },
  };
}

/** Whether a column may have values that the destination cannot hold, for all that the page says of itself. */
function mayBreakLimits(
  { field, column, from }: ColumnPlacement,
  page: ScanPage,
  { limits }: SchemaEvolution,
): boolean {
  if (column.kind === 'text') return from.type === 'text' && !page.isFreeOfNul;
  return !(page.isFromText && limits.holdsFourDigitYears && !field.declared?.unit);
}

/** An integer past 2^53 keeps a `bigint` column from ever becoming `double`, and does not fit one that is. */
function planWideIntegerCheck({ column, from }: ColumnPlacement, evolution: SchemaEvolution): ValueCheck | undefined {
  if (from.type !== 'bigint' || column.hasWideIntegers) return undefined;
  const name = partColumnSql(column.name);
  const sql = `max(${name}) > ${Number.MAX_SAFE_INTEGER} OR min(${name}) < ${Number.MIN_SAFE_INTEGER}`;
  if (column.kind === 'bigint') return { sql, onTrue: () => evolution.markWide(column) };
  return column.kind === 'double' ? misfitCheck(sql, 'value') : undefined;
}

/** `hasWideIntegers` is what the reader has found out already, if anything. */
function planChecks(
  placement: ColumnPlacement,
  hasWideIntegers: boolean | undefined,
  page: ScanPage,
  evolution: SchemaEvolution,
): ValueCheck[] {
  const { field, column } = placement;
  const name = partColumnSql(column.name);
  const checks: ValueCheck[] = [];
  if (field.declared?.isRequired) checks.push(misfitCheck(`count(${name}) < count(*)`, 'required'));
  const breaksLimits = mayBreakLimits(placement, page, evolution) && evolution.limits.problemSql(column.kind, name);
  if (breaksLimits) checks.push(misfitCheck(`bool_or(${breaksLimits})`, 'value'));
  const wideCheck = planWideIntegerCheck(placement, evolution);
  if (hasWideIntegers) wideCheck?.onTrue();
  else if (wideCheck && hasWideIntegers === undefined) checks.push(wideCheck);
  return checks;
}

async function runChecks(connection: DuckDBConnection, checks: readonly ValueCheck[], from: string): Promise<void> {
  if (checks.length === 0) return;
  const sql = `SELECT [${checks.map((check) => check.sql).join(', ')}] AS results FROM ${from}`;
  const [row] = await queryRows<{ results: (boolean | null)[] }>(connection, sql);
  for (const [index, check] of checks.entries()) if (row?.results[index]) check.onTrue();
}

/** Gives the part of a flat scan its size in memory, where its size on disk would mislead. */
function withPlainBytes(part: Part, { unpackedBytes = 0, rowCount, unfilteredRows }: ScanPage): Part {
  if (!unfilteredRows) return withUnpackedBytes(part, unpackedBytes);
  const keptShare = rowCount / unfilteredRows;
  if (!('sql' in part)) return withUnpackedBytes(part, unpackedBytes * keptShare);
  return { ...part, plainBytes: Math.ceil(Math.max(unpackedBytes, estimatePlainBytes(part)) * keptShare) };
}

/**
 * Splits a scan into a part for each table. It throws `Misfit` for a page that needs the row path, and leaves no file
 * if it fails. `hasRoom` says that a flat copy of the page fits the `storageLimit`.
 */
export async function scanToParts(
  output: RootOutput,
  page: ScanPage,
  hasRoom: boolean,
  connection: DuckDBConnection,
  signal: AbortSignal,
): Promise<TablePart[]> {
  const { evolution, files } = output;
  const { unpackedBytes = 0, rowCount, unfilteredRows = rowCount } = page;
  const budget = splitBudget(evolution.context.settings);
  // The row path measures its rows, and cuts heavy ones into pieces.
  if (unpackedBytes > budget.page && areHeavy(unpackedBytes, unfilteredRows, budget)) throw new Misfit('heavy');
  const root = evolution.ensureRoot();
  const rootPlacement = placeFields(evolution, root.object, page.fields, 0);
  const { members } = rootPlacement;
  const leaves = listLeaves(rootPlacement);
  const typedLeaves = leaves.filter(({ column }) => !column.untyped);
  if (!coversRequired(evolution, typedLeaves)) throw new Misfit('required');

  const queries = planTableQueries(root, members, `(${page.sql})`, castSql);
  const isFlat = queries.length === 1;
  // The cast of a number with a unit may fail, which must show now and not when the package loads.
  const hasUnits = leaves.some(({ field }) => field.declared?.unit);
  const mayAddPaths = files.inPlaceLength < evolution.context.settings.memoryLimit * IN_PLACE_SHARE;
  const canReadInPlace = isFlat && page.files.length > 0 && !hasUnits && mayAddPaths;
  // Nothing tells beforehand how large a nested copy will be, and the row path writes in steps of a known size.
  const isCopyAffordable = evolution.context.settings.storageLimit === Infinity || (isFlat && hasRoom);
  if (!canReadInPlace && !isCopyAffordable) throw new Misfit('storage');
  if (!canReadInPlace && leaves.length * COPY_BYTES_PER_COLUMN > budget.duckDB) throw new Misfit('columns');

  const wideIntegers = new Map(members.map((member, index) => [member, page.fields[index]?.hasWideIntegers]));
  const parts: TablePart[] = [];
  try {
    for (const { table, sql, columns, placements } of queries) {
      const part: Part = canReadInPlace
        ? { sql, columns, sources: page.files, rows: page.rowCount }
        : await files.copy(connection, table.name, columns, sql);
      const ids = table === root ? Math.max(part.rows, unfilteredRows) : part.rows;
      parts.push({ table, part: isFlat ? withPlainBytes(part, page) : part, ids });
      const checks = placements.flatMap((leaf) => planChecks(leaf, wideIntegers.get(leaf), page, evolution));
      await runChecks(connection, checks, readPartSql(files.folder, part));
    }
    if (canReadInPlace) files.inPlaceLength += page.files.reduce((sum, { path }) => sum + path.length, page.sql.length);
    return parts;
  } catch (error) {
    await output.discardParts(parts);
    throw await explainFailure(error, page, signal);
  }
}

/** Gives the misfit that a failed query stands for, or else the error to report. */
async function explainFailure(error: unknown, page: ScanPage, signal: AbortSignal): Promise<Error> {
  signal.throwIfAborted();
  const misfit = recognizeMisfit(error);
  if (misfit) return misfit;
  const failure = toFastPathError(error, 'the files');
  if (failure.code !== 'SOURCE_FAILED') return failure;
  // DuckDB may not say which file is damaged. The reader does, and throws here, when it is asked for the same rows.
  for await (const _ of page.rows()) signal.throwIfAborted();
  return failure;
}
