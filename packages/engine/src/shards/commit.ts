// The second half of a distributed run's `commit` step: fetches an assembled package's files from the shared storage,
// and commits it with the code that a local run uses.
import { PipelineError, rootTableName, type DestinationClient } from '@millrace/core';
import { join } from 'node:path';
import { findObsolete, loadPackage, type LoadDependencies } from '../load/load-package.js';
import { reconcilePackage, type ReconcileDependencies } from '../reconcile/reconcile-package.js';
import { mapParts, listParts, type Manifest, type Part } from '../packages/manifest.js';
import type { LoadPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import type { SharedStorage } from './documents.js';

type CommitDependencies = ReconcileDependencies & LoadDependencies & Pick<Session, 'emptied'>;

/**
 * The share of the working folder's free space for files that are fetched up front. The rest is for the files that are
 * fetched one at a time, and for what the destination makes of them.
 */
const FETCHED_SHARE = 1 / 3;

/** Fetches as many of the package's files as fit, because one query can load many local files. */
async function fetchWhatFits(
  manifest: Manifest,
  { folder }: LoadPackage,
  { scratch, signal }: Pick<Session, 'scratch' | 'signal'>,
  storage: SharedStorage,
): Promise<Manifest> {
  let freeBytes = scratch.room * FETCHED_SHARE;
  const fetched = new Map<Part, Part>();
  const files: [string, string][] = [];
  for (const part of listParts(manifest)) {
    if (!('stagedFile' in part) || part.bytes > freeBytes) break;
    freeBytes -= part.bytes;
    const { stagedFile, ...rest } = part;
    const file = `${files.length}.parquet`;
    files.push([stagedFile, join(folder, file)]);
    fetched.set(part, { ...rest, file });
  }
  await storage.files.getEach(files, signal);
  const writes = await Promise.all(
    manifest.writes.map((write) => mapParts(write, (part) => fetched.get(part) ?? part)),
  );
  return { ...manifest, writes };
}

/** Wraps a client so that staged files are read from the shared storage instead of the destination's own staging. */
function withSharedStaging({ files }: SharedStorage, client: DestinationClient): DestinationClient {
  return {
    place: client.place,
    staging: files,
    compaction: client.compaction,
    readSchemas: (only) => client.readSchemas(only),
    readStates: (only) => client.readStates(only),
    readSeen: (resource) => client.readSeen(resource),
    readSeenInPages: client.readSeenInPages?.bind(client),
    readLoads: (filter) => client.readLoads(filter),
    commit: (load, signal) => client.commit({ ...load, isStaged: false }, signal),
    drop: (roots, resources) => client.drop(roots, resources),
    describe: (only) => client.describe(only),
    query: client.query?.bind(client),
    close: () => client.close(),
  };
}

/**
 * Commits the package. Returns false, having changed nothing, if another run has moved the state that it started from.
 */
export async function commitShards(
  manifest: Manifest,
  session: CommitDependencies,
  storage: SharedStorage,
): Promise<boolean> {
  const { store, recorder, client, emptied } = session;
  if (manifest.place !== client.place) {
    throw new PipelineError(
      'INVALID_OPTION',
      `One worker connects to ${manifest.place}, and another to ${client.place}. ` +
        `Give every worker the same destination.`,
    );
  }
  if (manifest.writes.length === 0 && manifest.states.length === 0 && !manifest.idempotencyKey) {
    recorder.count(manifest);
    return true;
  }
  const draft = await store.create(manifest.loadId);
  const obsolete = await withRetries(session, manifest.resource, () => findObsolete({ ...draft, manifest }, session));
  if (obsolete === 'superseded') return false;
  if (obsolete === 'committed') recorder.reach(manifest, 'loaded');
  else {
    const loading = { ...session, client: withSharedStaging(storage, client) };
    const fetched = await fetchWhatFits(manifest, draft, session, storage);
    const extracted = await store.seal(draft, fetched, 'extracted');
    const normalized = await reconcilePackage(extracted, loading, []);
    await loadPackage(normalized, loading);
  }
  for (const { truncate, schema } of manifest.writes)
    if (truncate) emptied.set(rootTableName(schema).toLowerCase(), `${manifest.source}.${manifest.resource}`);
  return true;
}
