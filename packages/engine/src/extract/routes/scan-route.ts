// Typed files into tables without leaving DuckDB. A flat file is not even copied: the package refers to it.
import type { DuckDBConnection } from '@duckdb/node-api';
import { duckDBType, queryRows } from '@millrace/columnar';
import { errorMessage, PipelineError, type ScanPage } from '@millrace/core';
import type { Part } from '../../packages/manifest.js';
import { partColumnSql, readPartSql } from '../../packages/part-sql.js';
import { castsWithoutLoss, MICROS_PER_UNIT } from '../../normalize/values/convert.js';
import {
  listLeaves,
  coversRequired,
  isContainer,
  placeFields,
  type ColumnPlacement,
  type Placement,
} from '../../normalize/placement.js';
import { Misfit, misfit, MISFIT } from './fast-path.js';
import type { TablePart, RootOutput } from '../output/root-output.js';
import { tableQueries, type TableQuery } from '../../normalize/unnest-sql.js';

/** SQL for a time from a whole number of the declared unit. Null where the row path would refuse it. */
export function epochSql({ slot, column }: ColumnPlacement, integer: string): string | undefined {
  const unit = slot.declared?.unit;
  if (!unit) return undefined;
  const make = column.kind === 'timestamp' ? 'make_timestamptz' : 'make_timestamp';
  const limit = 10n ** 18n / BigInt(MICROS_PER_UNIT[unit]) - 1n;
  return `CASE WHEN ${integer} BETWEEN -${limit} AND ${limit} THEN ${make}(${integer} * ${MICROS_PER_UNIT[unit]}) END`;
}

function leafSql(placement: ColumnPlacement, value: string): string {
  const { from, column } = placement;
  if (from.type === 'empty') return `CAST(NULL AS ${duckDBType(column.type)})`;
  if (isContainer(from)) throw new Misfit();
  const typed = `CAST(${value} AS ${duckDBType(from)})`;
  if (castsWithoutLoss(from, column.type, false)) return `CAST(${typed} AS ${duckDBType(column.type)})`;
  const time = from.type === 'bigint' ? epochSql(placement, typed) : undefined;
  if (time) return time;
  throw new Misfit();
}

interface ValueCheck {
  readonly sql: string;
  onTrue(): void;
}

/** What only the values can tell: nulls where none may be, values that the destination cannot hold, and integers that a double cannot. */
function checksOf(
  output: RootOutput,
  page: ScanPage,
  { placements }: TableQuery,
  known: ReadonlyMap<Placement, boolean | undefined>,
): ValueCheck[] {
  return placements.flatMap((placement): ValueCheck[] => {
    const { slot, column, from } = placement;
    const name = partColumnSql(column.name);
    const checks: ValueCheck[] = slot.declared?.isRequired
      ? [{ sql: `count(${name}) < count(*)`, onTrue: misfit }]
      : [];
    const { limits } = output.evolution;
    const isSafe =
      column.kind === 'text'
        ? page.isFreeOfNul || from.type !== 'text'
        : page.isFromText && limits.holdsWrittenYears && !slot.declared?.unit;
    const unholdable = !isSafe && limits.problemSql(column.kind, name);
    if (unholdable) checks.push({ sql: `bool_or(${unholdable})`, onTrue: misfit });
    if (from.type !== 'bigint' || column.hasWideIntegers || (column.kind !== 'bigint' && column.kind !== 'double'))
      return checks;
    const onTrue = column.kind === 'bigint' ? (): void => output.evolution.markWide(column) : misfit;
    if (known.get(placement)) onTrue();
    if (known.get(placement) !== undefined) return checks;
    return [
      ...checks,
      { sql: `max(${name}) > ${Number.MAX_SAFE_INTEGER} OR min(${name}) < ${Number.MIN_SAFE_INTEGER}`, onTrue },
    ];
  });
}

async function runChecks(connection: DuckDBConnection, checks: readonly ValueCheck[], from: string): Promise<void> {
  if (checks.length === 0) return;
  const [row] = await queryRows<{ results: (boolean | null)[] }>(
    connection,
    `SELECT [${checks.map(({ sql }) => sql).join(', ')}] AS results FROM ${from}`,
  );
  checks.forEach((check, index) => row!.results[index] && check.onTrue());
}

/** Epoch numbers out of range would become null in `epochSql`, so they are looked for first. */
function withEpochCheck(placement: ColumnPlacement, value: string): string {
  const sql = leafSql(placement, value);
  return placement.from.type === 'bigint' && placement.slot.declared?.unit
    ? `CASE WHEN ${value} IS NOT NULL THEN coalesce(${sql}, error('${MISFIT}')) END`
    : sql;
}

/** Throws `Misfit`, leaving no file, for a page that needs the row path. `hasRoom` says that a flat copy of it fits the `storageLimit`. */
export async function scanToParts(
  output: RootOutput,
  page: ScanPage,
  hasRoom: boolean,
  connection: DuckDBConnection,
): Promise<TablePart[]> {
  const { evolution, files } = output;
  const root = evolution.root();
  const placement = placeFields(evolution, root.scope, page.fields, 0);
  const members = placement.kind === 'struct' ? placement.members : [];
  const columns = listLeaves(placement);
  if (
    !coversRequired(
      evolution,
      columns.filter(({ column }) => !column.untyped).map(({ slot }) => slot),
    )
  )
    throw new Misfit();
  const queries = tableQueries(root, members, `(${page.sql})`, withEpochCheck);
  const known = new Map(members.map((member, index) => [member, page.fields[index]!.hasWideIntegers]));
  const canRefer = queries.length === 1 && page.files.length > 0 && !columns.some(({ slot }) => slot.declared?.unit);
  // Nothing tells beforehand how large a nested copy will be, and the row path writes in steps of a known size.
  if (!canRefer && !(hasRoom && queries.length === 1) && evolution.context.settings.storageLimit < Infinity)
    throw new Misfit();
  const pieces: TablePart[] = [];
  try {
    for (const query of queries) {
      const { table, sql } = query;
      const part: Part = canRefer
        ? { sql, columns: query.columns, sources: page.files, rows: page.rowCount }
        : await files.copy(connection, table.name, query.columns, sql);
      pieces.push({ table, part, ids: part.rows });
      await runChecks(connection, checksOf(output, page, query, known), readPartSql(files.folder, part));
    }
    return pieces;
  } catch (error) {
    await files.discard(pieces.map(({ part }) => part));
    // The reader's own rows give a damaged file its proper error.
    throw error instanceof PipelineError || /No space left/i.test(errorMessage(error)) ? error : new Misfit();
  }
}
