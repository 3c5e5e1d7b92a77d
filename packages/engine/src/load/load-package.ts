import { PipelineError, type Load } from '@millrace/core';
import { isSameResource } from '../catalog.js';
import { checkFiles, settleWrites } from '../normalize/normalize-package.js';
import { tableRowsOf } from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { writeOf } from './table-data.js';

/** Pipelines that share a table can change its schema between our reading it and our commit. */
const SCHEMA_RACES = 5;

/** Why a package need not load, if so: its load id has committed, or another load has done its work. */
export async function findObsolete({ manifest, loadId }: SealedPackage, { client }: Session): Promise<'committed' | 'superseded' | undefined> {
  const { source, resource, idempotencyKey } = manifest;
  if ((await client.readLoads({ loadId, limit: 1 })).length > 0) return 'committed';
  if (idempotencyKey && (await client.readLoads({ source, resource, idempotencyKey, limit: 1 })).length > 0) return 'superseded';
  const stored = await client.readStates();
  const isStale = manifest.states.some((change) => change.basedOn !== undefined && change.basedOn !== (stored.find((state) => isSameResource(state, change))?.loadId ?? null));
  return isStale ? 'superseded' : undefined;
}

async function commit(normalized: SealedPackage, { client, settings, signal }: Session): Promise<void> {
  const { loadId, source, resource, idempotencyKey, states } = normalized.manifest;
  for (let race = 1; ; race++) {
    const writes = settleWrites(normalized.manifest, await client.readSchemas()).map((write) => writeOf(normalized, write));
    const pruneBefore = new Date(Math.max(0, Date.now() - settings.retention));
    const load: Load = { loadId, source, resource, idempotencyKey, states, writes, tables: tableRowsOf(normalized.manifest), pruneBefore, verify: () => checkFiles(normalized) };
    try {
      return await client.commit(load, signal);
    } catch (error) {
      if (error instanceof PipelineError && error.code === 'SCHEMA_CONFLICT' && race < SCHEMA_RACES) continue;
      // A file that is being rewritten looks damaged, and the change is the cause to name.
      await checkFiles(normalized);
      throw error;
    }
  }
}

/** Commits a package and removes it. */
export function loadPackage(normalized: SealedPackage, session: Session): Promise<void> {
  const { manifest, loadId } = normalized;
  const { recorder, store } = session;
  return recorder.timed('load', manifest, loadId, async () => {
    await withRetries(session, manifest.resource, () => commit(normalized, session));
    recorder.reach(manifest, 'loaded');
    recorder.emit({ type: 'committed', resource: recorder.labelOf(manifest), loadId, tables: tableRowsOf(manifest) });
    // The load stands whether or not this works, and the next run tries again.
    await store.remove(normalized).catch(() => {});
    recorder.release(loadId);
  });
}
