// The statements of one commit, in their order. Every SQL destination runs them inside its own transaction.
import type { Load, Write } from '@millrace/core';
import { rootTable } from './columns.js';
import type { SqlConnection } from './connection.js';
import { migrateTable } from './ddl.js';
import type { OpenIncoming } from './incoming.js';
import { checkSchemas, type RecordTables } from './records.js';
import type { SqlDataset } from './session.js';
import { applyWrite, type WriteContext } from './write.js';

export interface PublishTarget {
  readonly dataset: SqlDataset & Pick<SqlConnection, 'lockDataset' | 'lockTables' | 'aroundWrite'>;
  readonly records: RecordTables;
  readonly openIncoming: OpenIncoming;
  /** Publishes a write that was applied ahead of the transaction, and tells whether this one was. */
  publishPrepared?(write: Write): Promise<boolean>;
  removeStaged(loadId: string): Promise<void>;
  /** `action` completes "Cannot …". */
  explainError(action: string, error: unknown): unknown;
}

async function publishWrite(write: Write, context: WriteContext, target: PublishTarget): Promise<void> {
  const { dataset } = target;
  const apply = (applied: Write = write): Promise<void> => applyWrite(applied, context);
  try {
    if (await target.publishPrepared?.(write)) return;
    // Migrations come first, since DuckDB cannot alter a table after changing its rows in the same transaction.
    for (const table of write.tables) await migrateTable(dataset, write, table, context.existing);
    await (dataset.aroundWrite ? dataset.aroundWrite(write, apply) : apply());
  } catch (error) {
    throw target.explainError(`load the table "${rootTable(write).name}"`, error);
  }
}

/** Gives the names of the stored tables that it emptied, or `undefined` for a load that has committed before. */
export async function publishLoad(
  load: Load,
  target: PublishTarget,
  signal: AbortSignal,
): Promise<string[] | undefined> {
  const { dataset, records, openIncoming } = target;
  // `records` are the `_mr_*` tables. The first load into a dataset makes them, and locks out others that would too.
  if (!(await records.exist())) await dataset.lockDataset?.();
  else if (await records.hasLoad(load.loadId)) return undefined;
  const roots = load.writes.map((write) => rootTable(write).name);
  await dataset.lockTables?.(roots);
  checkSchemas(load.writes, await records.schemas(roots.map((root) => root.toLowerCase())));

  const existing = await dataset.tableNames(load.writes.flatMap(({ tables }) => tables.map(({ name }) => name)));
  const context: WriteContext = { dataset, openIncoming, existing, load, now: new Date() };
  await records.create();
  for (const write of load.writes) {
    signal.throwIfAborted();
    await publishWrite(write, context, target);
  }
  if (load.isStaged) await target.removeStaged(load.loadId);
  await records.save(load, context.now);
  // The user's files may have been read in place. If one has changed meanwhile, this throws and nothing commits.
  await load.verify();
  signal.throwIfAborted();

  const truncated = load.writes.flatMap(({ truncate, tables }) => (truncate ? tables.map(({ name }) => name) : []));
  return truncated.filter((name) => existing.has(dataset.dialect.foldName(name)));
}
