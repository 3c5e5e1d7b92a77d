// Undoes a load with one commit. Its package is never sealed, so a crash leaves nothing that a later run could load
// after the tables have moved on.
import { quoteText } from '@millrace/columnar';
import { rootTableName, splitBudget, type Load, type Schema, type StateChange, type Write } from '@millrace/core';
import { isSameResource } from '../catalog.js';
import { askDestination } from '../compare/reread.js';
import { PackageFiles } from '../extract/output/package-files.js';
import { PackageOutput } from '../extract/output/package-output.js';
import { StorageRoom } from '../extract/output/storage-room.js';
import { APPENDING_RULES } from '../extract/output/write-rules.js';
import { toDestinationWrite } from '../load/table-data.js';
import { newLoadId } from '../packages/load-id.js';
import type { PackageKeys, PackageWrite } from '../packages/manifest.js';
import type { LoadPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { forgetBadRows } from './forget-bad-rows.js';
import { restoreState } from './restore-state.js';
import { findEffect, toRollback, type Undo } from './undo-plan.js';
import { toUndoId } from './undone-loads.js';

/** A key set that matches the rows of one load. */
function toLoadKeys(loadId: string): PackageKeys {
  const sql = `SELECT 0 AS _mr_id, ${quoteText(loadId)} AS _mr_load_id`;
  const columns = [{ name: '_mr_load_id', type: 'text' as const }];
  return { key: ['_mr_load_id'], parts: [{ sql, sources: [], rows: 1, columns }] };
}

/** A resource that got its first rows in a table from the load must not count as having rows there afterwards. */
function withoutNewWriters(schema: Schema, { load, plan }: Undo, pipeline: string): Schema {
  const newWriters = load.tables[rootTableName(schema)]?.newWriters;
  if (!plan.isLatest || !newWriters || !schema.writers) return schema;
  const writers = schema.writers.filter(
    (writer) => writer.pipeline !== pipeline || !newWriters.some((id) => isSameResource(id, writer)),
  );
  return { ...schema, writers };
}

function undoTable(base: Schema, undo: Undo, draft: LoadPackage, session: Session): Write {
  const { loadId } = undo.load;
  const schema = withoutNewWriters(base, undo, session.pipeline);
  const parts = schema.tables.map(() => []);
  const write: PackageWrite = { ...APPENDING_RULES, disposition: 'merge', truncate: false, schema, base, parts };
  if (findEffect(undo.load, base) === 'append')
    return toDestinationWrite(draft, { ...write, deletions: [toLoadKeys(loadId)] }, session);
  return { ...toDestinationWrite(draft, write, session), rollback: toRollback(loadId) };
}

async function undoQuarantine({ load }: Undo, draft: LoadPackage, session: Session): Promise<Write[]> {
  const files = new PackageFiles(draft.folder, session.meter, session.settings);
  const { settings, abilities } = session;
  const context = { settings, abilities, catalog: load.catalog, refresh: false, warn: (): void => {} };
  const output = new PackageOutput(files, new StorageRoom(draft.loadId, files, session, false), context);
  await output.clearQuarantined({ _mr_load_id: load.loadId });
  return (await output.finish()).map((write) => toDestinationWrite(draft, write, session));
}

async function undoStates(undo: Undo, draft: LoadPackage, session: Session): Promise<StateChange[]> {
  const checkRoom = (bytes: number): void => session.scratch.checkFits('The earlier state', bytes);
  const target = { folder: draft.folder, checkRoom };
  const states: StateChange[] = [];
  for (const { current, earlier } of undo.restorations)
    states.push(await restoreState(current, earlier, target, session));
  for (const quarantined of undo.quarantined) {
    const current = undo.load.catalog.findState(quarantined);
    if (!current || states.some((restored) => isSameResource(restored, current))) continue;
    const change = await forgetBadRows(quarantined, current, target, session);
    if (change) states.push(change);
  }
  return states;
}

async function buildLoad(undo: Undo, draft: LoadPackage, session: Session): Promise<Load> {
  const { plan, load, neighbours } = undo;
  const { scratch, settings } = session;
  const writes = load.schemas.map((schema) => undoTable(schema, undo, draft, session));
  if (plan.quarantinedRows > 0) writes.push(...(await undoQuarantine(undo, draft, session)));
  return {
    loadId: draft.loadId,
    ...toUndoId(load.loadId),
    companions: neighbours.laterKeyLoads.map(({ loadId }) => toUndoId(loadId)),
    idempotencyKey: undefined,
    tables: {},
    writes,
    states: await undoStates(undo, draft, session),
    isStaged: false,
    spillBytes: scratch.room + splitBudget(settings).spill,
    // Only the user's program knows how long its load records must stay.
    pruneBefore: new Date(0),
    verify: async () => {},
    noteTime: () => {},
  };
}

export async function commitUndo(undo: Undo, session: Session): Promise<void> {
  const { client, store, signal, pipeline } = session;
  const [latest] = await askDestination(session, () => client.readLoads({ limit: 1 }));
  // The states get this id. So a package elsewhere that was extracted from the undone state no longer loads.
  const draft = await store.create(
    newLoadId(latest && latest.loadId > undo.load.loadId ? latest.loadId : undo.load.loadId),
  );
  try {
    const load = await buildLoad(undo, draft, session);
    await withRetries(session, pipeline, () => client.commit(load, signal));
  } finally {
    // The next run sweeps up what cannot be removed now.
    await store.remove(draft).catch(() => {});
  }
}
