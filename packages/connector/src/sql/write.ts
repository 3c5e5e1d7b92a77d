// Changes a dataset's tables as the decisions say. All of it runs inside the caller's transaction.
import type { Load, Write } from '@millrace/core';
import { migrationOf } from './ddl.js';
import { decideHistory } from './history.js';
import type { OpenIncoming } from './incoming.js';
import type { Sides } from './matching.js';
import { decideMerge } from './merge.js';
import { Scratch } from './scratch.js';
import type { SqlDataset } from './session.js';

export interface Writing {
  readonly dataset: SqlDataset;
  readonly openIncoming: OpenIncoming;
  /** The dataset's tables before the commit, folded. */
  readonly existing: ReadonlySet<string>;
  readonly load: Load;
  readonly now: Date;
}

/** Gives the table of skipped ids, if any are. */
async function deleteReplaced(
  dataset: SqlDataset,
  write: Write,
  scratch: Scratch,
  sides: Sides,
): Promise<string | undefined> {
  const [root, ...nested] = write.tables;
  const { skipped, replaced } = await decideMerge(write, scratch, sides);
  const doomed = replaced.map((condition) => `${dataset.table(root!.name)} AS stored WHERE ${condition}`);
  if (nested.length > 0) {
    const ids = await scratch.keep(doomed.map((rows) => `SELECT _mr_id FROM ${rows}`).join(' UNION ALL '));
    for (const { name } of nested)
      await dataset.run(`DELETE FROM ${dataset.table(name)} WHERE _mr_root_id IN (SELECT _mr_id FROM ${ids})`);
  }
  for (const rows of doomed) await dataset.run(`DELETE FROM ${rows}`);
  return skipped;
}

export async function applyWrite(write: Write, { dataset, openIncoming, existing, load, now }: Writing): Promise<void> {
  let since = performance.now();
  const scratch = new Scratch(dataset);
  const incoming = openIncoming(scratch);
  const sides: Sides = {
    incoming: (table) => incoming.incoming(table),
    keySet: (keySet) => incoming.keySet(keySet),
    stored: ({ name }) => dataset.table(name),
  };
  // DuckDB cannot alter a table after changing its rows in the same transaction.
  for (const table of write.tables)
    for (const statement of await migrationOf(dataset, write, table, existing)) await dataset.run(statement);
  if (write.truncate) for (const { name } of write.tables) await dataset.run(`DELETE FROM ${dataset.table(name)}`);
  const history = write.disposition === 'scd2' ? await decideHistory(write, scratch, sides, now) : undefined;
  if (history)
    for (const condition of history.retired)
      await dataset.run(
        `UPDATE ${sides.stored(write.tables[0]!)} AS stored SET _mr_valid_to = ${history.moment} WHERE ${condition}`,
      );
  const skipped =
    write.disposition === 'merge' ? await deleteReplaced(dataset, write, scratch, sides) : history?.skipped;
  for (const table of write.tables) {
    await incoming.insert(table, skipped, history && !table.parent ? { _mr_valid_from: history.moment } : {});
    // What came before the inserts counts for the root.
    load.noteTime(table.name, (performance.now() - since) / 1000);
    since = performance.now();
  }
  await scratch.drop();
}
