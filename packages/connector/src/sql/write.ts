// Applies a write to a dataset's tables in place, with DELETE, UPDATE and INSERT, inside the caller's transaction.
import type { Load, Write } from '@millrace/core';
import { insertVersionsSql } from './change-history.js';
import { rootTable } from './columns.js';
import { decideHistory } from './history.js';
import type { OpenIncoming } from './incoming.js';
import { planIndexes } from './indexes.js';
import { STORED_ROW } from './key-comparison.js';
import type { WriteRows } from './matching.js';
import { decideMerge } from './merge.js';
import { ScratchTables } from './scratch.js';
import type { SqlDataset } from './session.js';

/** What the writes of one commit share. */
export interface WriteContext {
  readonly dataset: SqlDataset;
  readonly openIncoming: OpenIncoming;
  /** The folded names of the dataset's tables before the commit. */
  readonly existing: ReadonlySet<string>;
  readonly load: Load;
  readonly now: Date;
}

/** What is left to do once the stored rows have made way. */
interface Insertion {
  /** A table with the `_mr_id` of the incoming root rows to leave out. */
  readonly skipped?: string;
  /** Further columns of the root table, with their values as SQL. */
  readonly rootConstants?: Readonly<Record<string, string>>;
  /** As in `HistoryDecision`. It takes the place of `rootConstants`. */
  readonly validity?: string;
}

/** `merge`: deletes the stored rows that are replaced or deleted, with their rows in the nested tables. */
async function deleteReplaced(write: Write, scratch: ScratchTables, rows: WriteRows): Promise<Insertion> {
  const { session } = scratch;
  const { skipped, replaced } = await decideMerge(write, scratch, rows);
  const selections = replaced.map(
    (condition) => `${rows.stored(rootTable(write))} AS ${STORED_ROW} WHERE ${condition}`,
  );
  const nestedTables = write.tables.slice(1);
  if (nestedTables.length > 0) {
    const rootIds = await scratch.keep(selections.map((from) => `SELECT _mr_id FROM ${from}`).join(' UNION ALL '));
    for (const table of nestedTables)
      await session.run(`DELETE FROM ${rows.stored(table)} WHERE _mr_root_id IN (SELECT _mr_id FROM ${rootIds})`);
  }
  for (const from of selections) await session.run(`DELETE FROM ${from}`);
  return { skipped };
}

/** `scd2`: ends the validity of the stored versions that are no longer current. */
async function retireVersions(write: Write, scratch: ScratchTables, rows: WriteRows, now: Date): Promise<Insertion> {
  const { skipped, retired, moment, validity } = await decideHistory(write, scratch, rows, now);
  const root = rows.stored(rootTable(write));
  for (const condition of retired)
    await scratch.session.run(`UPDATE ${root} AS ${STORED_ROW} SET _mr_valid_to = ${moment} WHERE ${condition}`);
  return { skipped, rootConstants: { _mr_valid_from: moment }, validity };
}

/** Removes or retires the stored rows that the write replaces, and inserts its rows. Its tables have been migrated. */
export async function applyWrite(write: Write, context: WriteContext): Promise<void> {
  const { dataset, openIncoming, load, now } = context;
  let startedAt = performance.now();
  const scratch = new ScratchTables(dataset);
  const incoming = openIncoming(scratch, write);
  const rows: WriteRows = {
    incoming: (table) => incoming.incoming(table),
    keySet: (keySet) => incoming.keySet(keySet, write.uuidColumns),
    stored: ({ name }) => dataset.table(name),
  };

  if (write.truncate || write.disposition !== 'append')
    await dataset.allowDeletes?.(write.tables.map(({ name }) => name));
  if (write.truncate) for (const table of write.tables) await dataset.run(`DELETE FROM ${rows.stored(table)}`);

  let insertion: Insertion = {};
  if (write.disposition === 'merge') insertion = await deleteReplaced(write, scratch, rows);
  if (write.disposition === 'scd2') insertion = await retireVersions(write, scratch, rows, now);

  for (const table of write.tables) {
    const { skipped, rootConstants, validity } = insertion;
    if (table.parent) await incoming.insert(table, skipped);
    else if (validity) await dataset.run(insertVersionsSql(dataset, table, await incoming.incoming(table), validity));
    else await incoming.insert(table, skipped, rootConstants);
    // The time spent before the inserts counts for the root table.
    load.noteTime(table.name, (performance.now() - startedAt) / 1000);
    startedAt = performance.now();
  }
  await scratch.drop();
  // An index is built faster over rows than kept up while they go in.
  await dataset.ensureIndexes?.(planIndexes(dataset.dialect, write));
}
