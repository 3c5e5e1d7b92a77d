// The load stage: commits a package to the destination, unless another load has made it obsolete.
import { collectBeforeLoading } from '@millrace/columnar';
import {
  PipelineError,
  QUARANTINE_TABLE,
  rootTableName,
  splitBudget,
  type DestinationClient,
  type Load,
  type ResourceState,
  type Schema,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { isSameResource } from '../catalog.js';
import { checkFiles, reconcileWrites } from '../reconcile/reconcile-package.js';
import { isSameWriter } from '../ownership/writers.js';
import {
  isStaged,
  listParts,
  listRootTables,
  listStateIds,
  listWrittenRoots,
  countRowsByTable,
  type Manifest,
  type PackageState,
  type PackageWrite,
  type PackageWriter,
} from '../packages/manifest.js';
import { openStateChange } from '../packages/seen-files.js';
import type { SealedPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { describeLoadedTables } from '../undo/load-effects.js';
import { isKeyUsed } from '../undo/undone-loads.js';
import { checkMovedRows } from './moved-rows.js';
import { compactDueTables } from './compact.js';
import { toDestinationWrite, type TableDataDependencies } from './table-data.js';

/** What the load stage uses of a session. */
export type LoadDependencies = TableDataDependencies &
  Pick<Session, 'abilities' | 'destination' | 'store' | 'recorder' | 'meter' | 'scratch'>;

/** Whether the stored state has moved on from the one that a package's state started from. */
function isStale(change: PackageState, stored: readonly ResourceState[]): boolean {
  if (change.basedOn === undefined) return false;
  const current = stored.find((state) => isSameResource(state, change));
  return change.basedOn !== (current?.loadId ?? null);
}

/** Whether a write holds all the rows of its table. */
const isFullSnapshot = ({ disposition, mergeKey }: PackageWrite): boolean =>
  disposition === 'replace' || (disposition === 'scd2' && mergeKey.length === 0);

/** Whether the package has only full snapshots, and a newer one has committed. Loading it would bring back old data. */
async function isOldSnapshot(manifest: Manifest, client: DestinationClient): Promise<boolean> {
  const { source, resource, loadId } = manifest;
  const writes = manifest.writes.filter(({ schema }) => rootTableName(schema) !== QUARANTINE_TABLE);
  if (writes.length === 0 || !writes.every(isFullSnapshot)) return false;
  const [latest] = await client.readLoads({ source, resource, limit: 1 });
  return (
    latest !== undefined &&
    latest.loadId > loadId &&
    listRootTables(manifest).every((root) => Object.hasOwn(latest.tables, root))
  );
}

/** Whether the package continues from rows that its table has lost since. Loading it would hide that loss for good. */
function addsToLostRows({ writes, states }: Manifest, schemas: readonly Schema[]): boolean {
  if (!states.some(({ basedOn, isOptional }) => basedOn && !isOptional)) return false;
  return writes.some(({ schema, base, truncate, writers = [] }) => {
    if (!base || truncate) return false;
    const stored = schemas.find((other) => rootTableName(other) === rootTableName(schema));
    if (!stored) return true;
    const hasWriter = ({ writers: listed = [] }: Schema, writer: PackageWriter): boolean =>
      listed.some((other) => isSameWriter(other, writer));
    return writers.some((writer) => hasWriter(base, writer) && !hasWriter(stored, writer));
  });
}

/** Whether the package merges rows that may be older than the stored ones, or backfills rows that may have loaded. */
export async function isOvertakenMerge(
  { source, resource, loadId, writes, isBackfill }: Manifest,
  client: DestinationClient,
): Promise<boolean> {
  const dependsOnLoadOrder = writes.some(
    ({ disposition, dedupSort }) => (disposition === 'merge' || disposition === 'scd2') && !dedupSort,
  );
  if (!dependsOnLoadOrder && !isBackfill) return false;
  return (await client.readLoads({ source, resource, limit: 1 })).some((latest) => latest.loadId > loadId);
}

/** Returns why a package need not load, if so: it has committed, was given up, or another load has done its work. */
export async function findObsolete(
  { manifest, loadId }: SealedPackage,
  { client }: Pick<Session, 'client'>,
): Promise<'committed' | 'superseded' | undefined> {
  const { source, resource, idempotencyKey } = manifest;
  if ((await client.readLoads({ loadId, limit: 1 })).length > 0) return 'committed';
  if (await client.unfinished?.isGivenUp(loadId)) return 'superseded';
  if (idempotencyKey && (await isKeyUsed(client, { source, resource }, idempotencyKey))) return 'superseded';
  const stored = await client.readStates(listStateIds(manifest));
  const isSuperseded =
    manifest.states.some((change) => !change.isOptional && isStale(change, stored)) ||
    (await isOldSnapshot(manifest, client)) ||
    addsToLostRows(manifest, await client.readSchemas(listWrittenRoots(manifest)));
  return isSuperseded ? 'superseded' : undefined;
}

async function commit(normalized: SealedPackage, session: LoadDependencies): Promise<void> {
  const { client, settings, signal, scratch, meter } = session;
  const { manifest } = normalized;
  const { loadId, source, resource, idempotencyKey, companions = [] } = manifest;
  // A state that the rows do not depend on is left out if another load has changed it since.
  const stored = manifest.states.some(({ isOptional }) => isOptional)
    ? await client.readStates(listStateIds(manifest))
    : [];
  const states = manifest.states
    .filter((change) => !change.isOptional || !isStale(change, stored))
    .map((change) => openStateChange(change, normalized.folder));
  const roots = listWrittenRoots(manifest);
  for (;;) {
    const schemas = await client.readSchemas(roots);
    if (addsToLostRows(manifest, schemas)) {
      const problem = 'A table of this load was dropped or emptied after its rows were read.';
      throw new PipelineError('SCHEMA_CONFLICT', `${problem} Run again to load that table from the beginning.`);
    }
    const reconciled = reconcileWrites(manifest, schemas);
    const writes = reconciled.map((write) => toDestinationWrite(normalized, write, session));
    await checkMovedRows(manifest, writes, schemas, session);
    const pruneBefore = new Date(Math.max(0, Date.now() - settings.retention));
    const load: Load = {
      loadId,
      source,
      resource,
      companions,
      idempotencyKey,
      states,
      writes,
      pruneBefore,
      tables: describeLoadedTables(manifest, reconciled, session.abilities),
      isStaged: listParts(manifest).some(isStaged),
      spillBytes: scratch.room + splitBudget(settings).spill,
      verify: () => checkFiles(normalized),
      noteTime: (table, seconds) => meter.loadSeconds.set(table, (meter.loadSeconds.get(table) ?? 0) + seconds),
    };
    try {
      return await client.commit(load, signal);
    } catch (error) {
      // If a pipeline that shares the table committed first, try again. Each such race has a winner, so the loop ends.
      const isConflict = error instanceof PipelineError && error.code === 'SCHEMA_CONFLICT';
      if (isConflict && !isDeepStrictEqual(schemas, await client.readSchemas(roots))) continue;
      // A source file that is being rewritten looks damaged. If one has changed, report that as the cause.
      await checkFiles(normalized);
      throw error;
    }
  }
}

/** Commits a package and removes it. */
export function loadPackage(normalized: SealedPackage, session: LoadDependencies): Promise<void> {
  const { manifest, loadId } = normalized;
  const { recorder, store, settings } = session;
  return recorder.timed('load', manifest, loadId, async () => {
    await collectBeforeLoading(settings);
    await withRetries(session, manifest.resource, () => commit(normalized, session));
    recorder.reach(manifest, 'loaded');
    recorder.emit({
      type: 'committed',
      resource: recorder.label(manifest),
      loadId,
      tables: countRowsByTable(manifest),
    });
    // The load has committed even if the folder cannot be removed. The next run then removes it.
    await store.remove(normalized).catch(() => {});
    recorder.release(loadId);
    await compactDueTables(manifest.resource, session);
  });
}
