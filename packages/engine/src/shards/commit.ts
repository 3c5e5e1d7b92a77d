// Commits an assembled package, by the code that a local run uses.
import { PipelineError, rootTableName, type DestinationClient } from '@millrace/core';
import { join } from 'node:path';
import { findObsolete, loadPackage } from '../load/load-package.js';
import { reconcilePackage } from '../reconcile/reconcile-package.js';
import { mapParts, listParts, type Manifest, type Part } from '../packages/manifest.js';
import type { LoadPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import type { SharedStorage } from './documents.js';

/** Of the working folder's room. The rest is for the files that come one at a time, and for what the destination makes of them. */
const FETCHED_SHARE = 1 / 3;

/** Files on disk load many to a query, so as many as fit come first. */
async function fetchWhatFits(
  manifest: Manifest,
  { folder }: LoadPackage,
  { scratch, signal }: Session,
  shelf: SharedStorage,
): Promise<Manifest> {
  let room = scratch.room * FETCHED_SHARE;
  const fetched = new Map<Part, Part>();
  const files: [string, string][] = [];
  for (const part of listParts(manifest)) {
    if (!('stagedFile' in part) || (room -= part.bytes) < 0) break;
    const { stagedFile, ...rest } = part;
    const file = `${files.length}.parquet`;
    files.push([stagedFile, join(folder, file)]);
    fetched.set(part, { ...rest, file });
  }
  await shelf.files.getEach(files, signal);
  const writes = await Promise.all(
    manifest.writes.map((write) => mapParts(write, (part) => fetched.get(part) ?? part)),
  );
  return { ...manifest, writes };
}

/** The client, with the shelf in place of its own staging. */
function readingFrom({ files }: SharedStorage, client: DestinationClient): DestinationClient {
  return {
    place: client.place,
    staging: files,
    readSchemas: () => client.readSchemas(),
    readStates: () => client.readStates(),
    readSeen: (resource) => client.readSeen(resource),
    readLoads: (filter) => client.readLoads(filter),
    commit: (load, signal) => client.commit({ ...load, isStaged: false }, signal),
    drop: (roots, resources) => client.drop(roots, resources),
    describe: (only) => client.describe(only),
    close: () => client.close(),
  };
}

/** Gives false, having changed nothing, if another run has moved the state that the package was extracted from. */
export async function commitShards(manifest: Manifest, session: Session, shelf: SharedStorage): Promise<boolean> {
  const { store, recorder, client, emptied } = session;
  if (manifest.place !== client.place) {
    throw new PipelineError(
      'INVALID_OPTION',
      `One worker connects to ${manifest.place}, and another to ${client.place}. Give every worker the same destination.`,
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
    const own = { ...session, client: readingFrom(shelf, client) };
    const extracted = await store.seal(draft, await fetchWhatFits(manifest, draft, session, shelf), 'extracted');
    await loadPackage(await reconcilePackage(extracted, own, []), own);
  }
  for (const { truncate, schema } of manifest.writes)
    if (truncate) emptied.set(rootTableName(schema).toLowerCase(), `${manifest.source}.${manifest.resource}`);
  return true;
}
