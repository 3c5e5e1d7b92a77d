// What finding stored rows takes, for a merge, for scd2, and again after another writer has moved them.
import { leaseEmbedded, quoteName } from '@millrace/columnar';
import type { RowQuery } from '@millrace/core';
import { DUCKDB_DIALECT, duckDBSession } from '@millrace/connector/sql/duckdb-dialect';
import { ScratchTables } from '@millrace/connector/sql/scratch';
import type { SqlValue } from '@millrace/connector';
import type { PrimitiveField } from '../format/metadata.js';
import { toColumnType } from '../format/types.js';
import { filesThatMayMatch } from '../read/pruning.js';
import { FILE, emptyScanSql, POSITION, scan } from '../read/scan.js';
import { listStoredFiles } from '../read/stored-files.js';
import type { SnapshotDraft, WriteJob } from './change.js';
import { deleteRows } from './deletes.js';

/** It ends before any rows are exported, since each of the two may use all of DuckDB's memory. */
export async function withScratch<Result>(
  { settings, signal }: WriteJob,
  work: (scratch: ScratchTables) => Promise<Result>,
): Promise<Result> {
  const lease = await leaseEmbedded(settings, signal);
  try {
    return await work(new ScratchTables(duckDBSession(lease.connection)));
  } finally {
    lease.release();
  }
}

/** A table of what `select` takes from each piece. `empty` is a query with the pieces' columns and no rows. */
export async function copyToScratch(
  scratch: ScratchTables,
  pieces: AsyncIterable<RowQuery>,
  empty: string,
  select: (rows: string) => string,
): Promise<string> {
  const table = await scratch.keep(select(`(${empty})`));
  for await (const { query } of pieces) await scratch.add(table, select(`(${query})`));
  return table;
}

/** The text comes first because DuckDB cannot hash the key that it makes of a few narrow values. */
export const digestSql = (fields: readonly PrimitiveField[]): string =>
  fields.length > 0
    ? DUCKDB_DIALECT.hash([
        ["''", 'text'],
        ...fields.map((field): SqlValue => [quoteName(field.name), toColumnType(field).type]),
      ])
    : '0';

/** A root row's id. Rows that something else wrote have none, so one is made from the values that decide their fate. */
export const rootIdSql = (deciding: readonly PrimitiveField[]): string =>
  `coalesce(_mr_id, CAST(CAST(${digestSql(deciding)} AS UHUGEINT) AS UUID))`;

/**
 * Deletes the rows whose root is in the table `ids`, by its column `_mr_id`. `link` is the field that holds the root's id,
 * and `deciding` is as for `rootIdSql`, for a root table.
 */
export async function deleteByRoot(
  change: SnapshotDraft,
  scratch: ScratchTables,
  ids: string,
  link: PrimitiveField,
  deciding?: readonly PrimitiveField[],
): Promise<void> {
  const { session } = scratch;
  const all = await listStoredFiles(change.table, [link.id], change.signal);
  const stored = deciding
    ? all
    : await filesThatMayMatch(
        session,
        change.metadata,
        all,
        [link],
        `(SELECT _mr_id AS ${quoteName(link.name)} FROM ${ids})`,
      );
  const fields = [link, ...(deciding ?? [])];
  const select = (rows: string): string =>
    `SELECT ${FILE}, ${POSITION} FROM ${rows} WHERE ${deciding ? rootIdSql(deciding) : quoteName(link.name)} IN (SELECT _mr_id FROM ${ids})`;
  await deleteRows(
    change,
    session,
    stored,
    await copyToScratch(scratch, scan(change, stored, fields, change.job), emptyScanSql(fields), select),
  );
}
