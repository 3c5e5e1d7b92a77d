import type { Load, Settings, Write } from '@millrace/core';
import { UploadedRows } from '@millrace/connector/sql/incoming';
import { tablesAndKeySets } from '@millrace/connector/sql/key-sets';
import { checkSchemas, type RecordTables } from '@millrace/connector/sql/records';
import { applyWrite, type WriteContext } from '@millrace/connector/sql/write';
import { sendByCopy } from './copy.js';
import type { Dataset } from './dataset.js';
import { failureTo } from './errors.js';
import { PieceReader } from './piece-reader.js';
import type { Staging } from './staging.js';

/** What a client has while its connection lasts. */
export interface Link {
  readonly dataset: Dataset;
  readonly records: RecordTables;
  readonly staging: Staging;
}

/** Up to this many rows, a merge may look each one up in an index that the user has made. */
const MOST_LOOKUPS = 10_000;
/** A smaller table is left to autovacuum. */
const LEAST_VACUUMED_BYTES = 2 ** 20;

/** The planner takes a join to give one row when it cannot tell, and a nested loop over that is quadratic. */
function needsHashJoins(each: Write): boolean {
  if (each.disposition !== 'merge') return each.disposition === 'scd2';
  // The planner has no statistics for the arrays that nullable keys are compared as.
  const hasNullableKey = (each.nullableKeys ?? []).length > 0;
  return hasNullableKey || tablesAndKeySets(each).some(({ rowCount }) => rowCount > MOST_LOOKUPS);
}

async function write(each: Write, writing: WriteContext): Promise<void> {
  const { dataset } = writing;
  try {
    if (needsHashJoins(each)) await dataset.run('SET LOCAL enable_nestloop = off');
    await applyWrite(each, writing);
    if (needsHashJoins(each)) await dataset.run('SET LOCAL enable_nestloop TO DEFAULT');
  } catch (error) {
    throw failureTo(`load the table "${each.tables[0]!.name}"`, error);
  }
}

/** Gives the tables that it emptied. */
async function publish(load: Load, { dataset, records, staging }: Link, reader: PieceReader): Promise<string[]> {
  if (!(await records.exist())) await dataset.lock('dataset');
  else if ((await records.loads({ loadId: load.loadId, limit: 1 })).length > 0) return [];
  await dataset.lock(
    'table',
    load.writes.map(({ tables }) => tables[0]!.name),
  );
  checkSchemas(load.writes, await records.schemas());
  const existing = await dataset.tableNames();
  const send = sendByCopy(dataset.connection, reader);
  const writing: WriteContext = {
    dataset,
    existing,
    load,
    now: new Date(),
    openIncoming: (scratch) => new UploadedRows(dataset, scratch, send),
  };
  await records.create();
  for (const each of load.writes) await write(each, writing);
  if (load.isStaged) await staging.keep('others', [load.loadId]);
  await records.save(load, writing.now);
  await load.verify();
  return load.writes.flatMap(({ truncate, tables }) =>
    truncate ? tables.map(({ name }) => name).filter((name) => existing.has(name)) : [],
  );
}

/**
 * Rows are replaced by DELETE, since after TRUNCATE a reader with an older snapshot would see none. This lets the next
 * load use their space. It does not shorten the file, which would lock readers out.
 */
async function vacuum(dataset: Dataset, names: readonly string[]): Promise<void> {
  const sql = `SELECT name FROM ${dataset.dialect.listItems('$1')} AS name WHERE pg_table_size(CAST(name AS regclass)) >= ${LEAST_VACUUMED_BYTES}`;
  const large = await dataset.select<{ name: string }>(sql, [JSON.stringify(names.map((name) => dataset.table(name)))]);
  if (large.length > 0)
    await dataset.run(`VACUUM (SKIP_LOCKED, TRUNCATE false) ${large.map(({ name }) => name).join(', ')}`);
}

export async function commitLoad(load: Load, link: Link, settings: Settings, signal: AbortSignal): Promise<void> {
  const { dataset } = link;
  const reader = new PieceReader(settings, load.spillBytes, signal);
  const emptied = await dataset.inTransaction(() => publish(load, link, reader), signal).finally(() => reader.close());
  // The load stands whether or not this works.
  if (emptied.length > 0) await dataset.connection.abortably(() => vacuum(dataset, emptied), signal).catch(() => {});
}
