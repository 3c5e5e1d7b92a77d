// Mends the rows of a change log's table that differ although the log has no change to them. Such a row is now as it
// was at the stored position, so the log goes on from there as before.
import { PipelineError } from '@millrace/core';
import { ChangeWriter } from '../changes/change-writer.js';
import { ResourceWriter } from '../extract/routes/resource-writer.js';
import type { SealedPackage } from '../packages/store.js';
import type { ComparedRows } from './compared-rows.js';
import { toKeyId, type Difference } from './key-tally.js';
import type { LogComparison } from './log-comparison.js';
import { writePackage } from './mending.js';
import type { CompareDependencies } from './reread.js';

const REFRESH = 'Load the tables anew with refresh: true.';

/** Says why single rows cannot load into a table, and what to do instead. */
export function findLogRepairObstacle(comparison: LogComparison, table: ComparedRows): string | undefined {
  if (!table.stored) return 'It has not loaded, or its table is gone. Run the pipeline.';
  if (!comparison.knowsNewerRows) return `Its log cannot say which rows have changed since the last run. ${REFRESH}`;
  if (table.stored.lookalike) return `Nothing tells its rows from those of another resource. ${REFRESH}`;
  if (table.keyedRows === 0) return `The source shows no rows at all, as it may when a permission is lost. ${REFRESH}`;
  return undefined;
}

/** A row that changed while it was read again would be ahead of the position, and a later patch would build on it. */
async function checkUnchanged(comparison: LogComparison, table: ComparedRows, ids: ReadonlySet<number>): Promise<void> {
  let hasChanged = false;
  const truncated = await comparison.readChangedKeys([table], (_, { kinds, keys }) => {
    hasChanged ||= kinds.some((_kind, row) => ids.has(toKeyId(keys, row)));
  });
  if (!hasChanged && truncated.size === 0) return;
  throw new PipelineError(
    'SOURCE_FAILED',
    `A row of "${table.name}" changed just as it was being repaired. Run the pipeline, and repair again.`,
  );
}

/** Yields the package that mends some differences. */
export function repairLogRows(
  comparison: LogComparison,
  table: ComparedRows,
  repairs: readonly Difference[],
  services: CompareDependencies,
): AsyncGenerator<SealedPackage> {
  const definition = comparison.findDefinition(table);
  const goneKeys = repairs.filter(({ kind }) => kind === 'extra').map(({ key }) => key);
  const ids = new Set(repairs.filter(({ kind }) => kind !== 'extra').map(({ id }) => id));
  return writePackage(comparison.unit, services, async ({ root }, output) => {
    const resourceWriter = new ResourceWriter(root, output);
    const writer = new ChangeWriter(root, output, resourceWriter, services);
    await writer.deleteStoredKeys(definition, goneKeys);
    if (ids.size > 0) {
      for await (const { given, masked } of comparison.readSource(table)) {
        const { keys } = table.enterChangedKeys(masked.rows);
        const rows = given.rows.filter((_, row) => ids.has(toKeyId(keys, row)));
        if (rows.length > 0) await writer.write({ operation: 'update', table: definition, rows, fields: given.fields });
      }
      await checkUnchanged(comparison, table, ids);
    }
    await writer.finish();
    return { [root.spec.name]: resourceWriter.counts };
  });
}
