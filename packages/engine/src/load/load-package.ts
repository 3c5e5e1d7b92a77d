import {
  splitBudget,
  PipelineError,
  QUARANTINE_TABLE,
  rootTableName,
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
  countRowsByTable,
  type Manifest,
  type PackageState,
  type PackageWriter,
} from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import { collectIfTight } from '../run/garbage.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { toDestinationWrite } from './table-data.js';

const isStale = (change: PackageState, stored: readonly ResourceState[]): boolean =>
  change.basedOn !== undefined &&
  change.basedOn !== (stored.find((state) => isSameResource(state, change))?.loadId ?? null);

/** Whether the package has only whole snapshots, of which a later one has committed. It would turn their tables back. */
async function isOldSnapshot(manifest: Manifest, client: DestinationClient): Promise<boolean> {
  const { source, resource, loadId } = manifest;
  const writes = manifest.writes.filter(({ schema }) => rootTableName(schema) !== QUARANTINE_TABLE);
  if (
    writes.length === 0 ||
    !writes.every(
      ({ disposition, mergeKey }) => disposition === 'replace' || (disposition === 'scd2' && mergeKey.length === 0),
    )
  )
    return false;
  const [latest] = await client.readLoads({ source, resource, limit: 1 });
  return (
    latest !== undefined &&
    latest.loadId > loadId &&
    listRootTables(manifest).every((root) => Object.hasOwn(latest.tables, root))
  );
}

/** Whether the package adds to rows that a table has lost since. Once it had loaded, nothing would show that loss. */
async function hasLostItsBase({ writes, states }: Manifest, client: DestinationClient): Promise<boolean> {
  if (!states.some(({ basedOn, isOptional }) => basedOn && !isOptional)) return false;
  const schemas = await client.readSchemas();
  return writes.some(({ schema, base, truncate, writers = [] }) => {
    if (!base || truncate) return false;
    const stored = schemas.find((other) => rootTableName(other) === rootTableName(schema));
    if (!stored) return true;
    const isIn = ({ writers: listed = [] }: Schema, writer: PackageWriter): boolean =>
      listed.some((other) => isSameWriter(other, writer));
    return writers.some((writer) => isIn(base, writer) && !isIn(stored, writer));
  });
}

/** Whether the package merges rows that may be older than the stored ones. */
export async function isOvertakenMerge(
  { source, resource, loadId, writes }: Manifest,
  client: DestinationClient,
): Promise<boolean> {
  if (!writes.some(({ disposition, dedupSort }) => (disposition === 'merge' || disposition === 'scd2') && !dedupSort))
    return false;
  return (await client.readLoads({ source, resource, limit: 1 })).some((latest) => latest.loadId > loadId);
}

/** Why a package need not load, if so: its load id has committed, or another load has done its work. */
export async function findObsolete(
  { manifest, loadId }: SealedPackage,
  { client }: Session,
): Promise<'committed' | 'superseded' | undefined> {
  const { source, resource, idempotencyKey } = manifest;
  if ((await client.readLoads({ loadId, limit: 1 })).length > 0) return 'committed';
  if (idempotencyKey && (await client.readLoads({ source, resource, idempotencyKey, limit: 1 })).length > 0)
    return 'superseded';
  const stored = await client.readStates();
  const isSuperseded =
    manifest.states.some((change) => !change.isOptional && isStale(change, stored)) ||
    (await isOldSnapshot(manifest, client)) ||
    (await hasLostItsBase(manifest, client));
  return isSuperseded ? 'superseded' : undefined;
}

async function commit(normalized: SealedPackage, session: Session): Promise<void> {
  const { client, settings, signal, scratch, meter } = session;
  const { loadId, source, resource, idempotencyKey, companions = [] } = normalized.manifest;
  const stored = normalized.manifest.states.some(({ isOptional }) => isOptional) ? await client.readStates() : [];
  const states = normalized.manifest.states.filter((change) => !change.isOptional || !isStale(change, stored));
  for (;;) {
    const schemas = await client.readSchemas();
    const writes = reconcileWrites(normalized.manifest, schemas).map((write) =>
      toDestinationWrite(normalized, write, session),
    );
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
      tables: countRowsByTable(normalized.manifest),
      isStaged: listParts(normalized.manifest).some(isStaged),
      spillBytes: scratch.room + splitBudget(settings).spill,
      verify: () => checkFiles(normalized),
      noteTime: (table, seconds) => meter.loadSeconds.set(table, (meter.loadSeconds.get(table) ?? 0) + seconds),
    };
    try {
      return await client.commit(load, signal);
    } catch (error) {
      // A pipeline that shares the table committed first. Each such race has a winner, so they end.
      if (
        error instanceof PipelineError &&
        error.code === 'SCHEMA_CONFLICT' &&
        !isDeepStrictEqual(schemas, await client.readSchemas())
      )
        continue;
      // A file that is being rewritten looks damaged, and the change is the cause to name.
      await checkFiles(normalized);
      throw error;
    }
  }
}

/** Commits a package and removes it. */
export function loadPackage(normalized: SealedPackage, session: Session): Promise<void> {
  const { manifest, loadId } = normalized;
  const { recorder, store, settings } = session;
  return recorder.timed('load', manifest, loadId, async () => {
    // DuckDB is about to take its share, beside what the source left behind.
    await collectIfTight(settings.memoryLimit - splitBudget(settings).duckDB);
    await withRetries(session, manifest.resource, () => commit(normalized, session));
    recorder.reach(manifest, 'loaded');
    recorder.emit({
      type: 'committed',
      resource: recorder.label(manifest),
      loadId,
      tables: countRowsByTable(manifest),
    });
    // The load stands whether or not this works, and the next run tries again.
    await store.remove(normalized).catch(() => {});
    recorder.release(loadId);
  });
}
