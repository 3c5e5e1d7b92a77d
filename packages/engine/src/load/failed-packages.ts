// Packages that failed wait for the user. Past `retention`, those whose rows have been read again are removed.
import {
  pageSeenChange,
  pluralize,
  QUARANTINE_TABLE,
  rootTableName,
  type ResourceId,
  type SeenEntry,
} from '@millrace/core';
import { Catalog, isSameResource } from '../catalog.js';
import { parseFileRecord } from '../incremental/file-memory.js';
import { isFileScope } from '../incremental/seen.js';
import { parseState, type StoredPosition } from '../incremental/state-document.js';
import { LOOSE_SOURCE } from '../ownership/renames.js';
import { timeOfLoad } from '../packages/load-id.js';
import { listUnits, type Manifest, type PackageState, type PackageWrite } from '../packages/manifest.js';
import { openStateChange } from '../packages/seen-files.js';
import type { LoadPackage, SealedPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { TextCounts } from '../spill/collections.js';
import { SpillArea } from '../spill/spill-area.js';

const MAX_NAMED_LOADS = 3;

export const howToResolve = (loadId: string): string =>
  `Load it with "millrace retry ${loadId}", or delete it with "millrace drop --load ${loadId}".`;

function listPositions(state: PackageState): StoredPosition[] {
  const document = parseState(state);
  return [document, ...Object.values(document.ancestors ?? {})];
}

/**
 * Whether a cursor or incremental files picked a resource's rows, so that the next run asked for them again. Data that
 * was handed to `run` is not asked for, and `ctx.state` may stand for a queue that has let its rows go.
 */
function resumesFromDestination(state: PackageState): boolean {
  if (state.source === LOOSE_SOURCE || state.basedOn === undefined || state.isOptional) return false;
  const positions = listPositions(state);
  if (positions.some((position) => Object.keys(position.state).length > 0)) return false;
  return positions.some(({ cursor, hasFiles }) => cursor !== undefined || hasFiles);
}

function isReadByEachRun({ schema, disposition, writers = [] }: PackageWrite, { states }: Manifest): boolean {
  if (rootTableName(schema) === QUARANTINE_TABLE || disposition === 'replace') return true;
  const resumes = (id: ResourceId): boolean =>
    states.some((state) => isSameResource(state, id) && resumesFromDestination(state));
  return writers.length > 0 && writers.every(resumes);
}

/** Gives a text for each version of a file among the entries. */
const listFileVersions = (entries: readonly SeenEntry[]): string[] =>
  entries.flatMap(([scope, entry]) => (isFileScope(scope) ? `${scope} ${parseFileRecord(entry).version}` : []));

/** Whether each of the package's incremental files has loaded since, or is in `newer`. One that is gone is in neither. */
async function hasFilesElsewhere(
  { manifest, folder }: SealedPackage,
  newer: readonly SealedPackage[],
  session: Session,
): Promise<boolean> {
  const catalog = Catalog.over({ schemas: [], states: [] }, session.pipeline, session.client, newer);
  const area = new SpillArea(manifest.resource, session);
  try {
    for (const state of manifest.states.filter((each) => listPositions(each).some(({ hasFiles }) => hasFiles))) {
      const missing = new TextCounts(area);
      for (const { add } of pageSeenChange(openStateChange(state, folder)).pages)
        for (const version of listFileVersions(add)) missing.add(version);
      await catalog.readSeen(state, ({ add }) => listFileVersions(add).forEach((version) => missing.take(version)));
      if (missing.total > 0) return false;
    }
    return true;
  } finally {
    area.release();
  }
}

/** `newest` holds each unit's latest package that failed. */
async function wasReadAgain(
  old: SealedPackage,
  newest: ReadonlyMap<string, SealedPackage>,
  session: Session,
): Promise<boolean> {
  const { manifest, loadId } = old;
  if (manifest.place !== session.client.place) return false;
  if (!manifest.writes.every((write) => isReadByEachRun(write, manifest))) return false;
  const newer = new Set<SealedPackage>();
  for (const { source, resource } of listUnits(manifest)) {
    const failed = newest.get(unitKey({ source, resource }));
    const [committed] = await session.client.readLoads({ source, resource, limit: 1 });
    if (failed && failed.loadId > loadId) newer.add(failed);
    else if (!committed || committed.loadId < loadId) return false;
  }
  return hasFilesElsewhere(old, [...newer], session);
}

const unitKey = ({ source, resource }: ResourceId): string => JSON.stringify([source, resource]);

/** Gives the ids of the packages that it removed. One that cannot be read or judged stays. */
async function removeExpired(failed: readonly LoadPackage[], session: Session): Promise<string[]> {
  const { store, settings, client, pipeline, signal } = session;
  const expired = failed.filter(({ loadId }) => timeOfLoad(loadId) < Date.now() - settings.retention);
  if (expired.length === 0) return [];
  const newest = new Map<string, SealedPackage>();
  for (const found of failed) {
    const sealed = await store.read(found).catch(() => undefined);
    if (!sealed || sealed.manifest.place !== client.place) continue;
    for (const unit of listUnits(sealed.manifest)) newest.set(unitKey(unit), sealed);
  }
  const removed: string[] = [];
  for (const found of expired) {
    const judge = async (): Promise<boolean> => wasReadAgain(await store.read(found), newest, session);
    const isNeeded = !(await withRetries(session, pipeline, judge).catch(() => false));
    signal.throwIfAborted();
    if (isNeeded) continue;
    await store.remove(found);
    removed.push(found.loadId);
  }
  return removed;
}

/** Removes the failed packages that are no longer needed, and warns of those and of the rest. */
export async function reviewFailedPackages(session: Session): Promise<void> {
  const { store, recorder, pipeline } = session;
  const failed = await store.list('failed');
  const removed = await removeExpired(failed, session);
  if (removed.length > 0) {
    const what = `${pluralize(removed.length, 'failed load')} older than "retention"`;
    recorder.warn(pipeline, `Removed ${what}, whose rows a later run has read again: ${removed.join(', ')}.`);
  }
  const kept = failed.filter(({ loadId }) => !removed.includes(loadId));
  const unnamed = kept.length - MAX_NAMED_LOADS;
  for (const { loadId } of kept.slice(-MAX_NAMED_LOADS))
    recorder.warn(pipeline, `Load ${loadId} failed in an earlier run and is kept. ${howToResolve(loadId)}`);
  if (unnamed > 0) {
    const advice = 'List them with "millrace status", or delete all with "millrace drop --failed".';
    recorder.warn(pipeline, `The working folder also keeps ${pluralize(unnamed, 'older failed load')}. ${advice}`);
  }
}
