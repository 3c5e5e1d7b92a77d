// A pipeline's load records. The latest are in the journal and the rest in attachments, so that checkpoints stay small
// however often the pipeline runs. Times are milliseconds since 1970.
import type { Load, LoadFilter, LoadRecord, ResourceId } from '@millrace/core';
import type { JsonAttachments } from './json-attachments.js';

const MAX_LOADS_IN_JOURNAL = 32;
/** Archives of like size are merged until they hold this many loads, so that there are few to list. */
const FULL_ARCHIVE_LOADS = 1024;
const FILTER_KEYS = ['loadId', 'source', 'resource', 'idempotencyKey'] as const;

interface NewLoad extends Pick<LoadRecord, 'loadId' | 'tables'> {
  readonly idempotencyKey?: string;
  readonly resources: readonly ResourceId[];
  readonly committedAt: number;
}

interface StoredLoad extends NewLoad {
  /** The number of the load's intent. */
  readonly sequence: number;
}

/** An attachment of older loads, with a summary that lets most searches skip it. */
interface LoadArchive {
  readonly name: string;
  readonly highestLoadId: string;
  readonly latestAt: number;
  /** Whether any of its loads has an idempotency key. */
  readonly hasKeys: boolean;
  /** How many loads it has. An archive from an earlier release does not say, and is never merged. */
  readonly count?: number;
}

export interface LoadHistory {
  /** Both lists have the oldest first. */
  readonly archives: readonly LoadArchive[];
  readonly recent: readonly StoredLoad[];
  readonly prunedBefore: number;
  /**
   * When each resource was last dropped. Its earlier idempotency keys no longer count, or a run with one of them would
   * not bring the rows back.
   */
  readonly drops: readonly (ResourceId & { readonly sequence: number })[];
}

export interface LoadHistoryChange {
  readonly record: NewLoad;
  readonly pruneBefore: number;
  /** Where the loads that were `recent` have moved, if they have. */
  readonly archive?: LoadArchive;
  /** The names of the earlier archives whose loads `archive` has too. */
  readonly merged?: readonly string[];
}

export const EMPTY_HISTORY: LoadHistory = { archives: [], recent: [], prunedBefore: 0, drops: [] };

const resourceKey = ({ source, resource }: ResourceId): string => JSON.stringify([source, resource]);

async function archiveLoads(
  loads: readonly StoredLoad[],
  attachments: JsonAttachments,
  attemptId: string,
): Promise<LoadArchive> {
  return {
    name: await attachments.put(attemptId, loads),
    highestLoadId: loads.reduce((highest, { loadId }) => (loadId > highest ? loadId : highest), ''),
    latestAt: Math.max(...loads.map(({ committedAt }) => committedAt)),
    hasKeys: loads.some(({ idempotencyKey }) => idempotencyKey !== undefined),
    count: loads.length,
  };
}

/**
 * Gives the change that records a load, and writes any archive that this refers to. `mayArchive` must be false while
 * another load of the pipeline is unfinished, since that one may be archiving the same loads.
 */
export async function prepareHistoryChange(
  load: Load,
  { recent, archives }: LoadHistory,
  attachments: JsonAttachments,
  attemptId: string,
  mayArchive: boolean,
): Promise<LoadHistoryChange> {
  const { loadId, tables, idempotencyKey } = load;
  const resources = [load, ...load.companions].map(({ source, resource }) => ({ source, resource }));
  const change = {
    record: { loadId, tables, idempotencyKey, resources, committedAt: Date.now() },
    pruneBefore: load.pruneBefore.getTime(),
  };
  if (!mayArchive || recent.length < MAX_LOADS_IN_JOURNAL) return change;

  let loads = recent;
  const merged: string[] = [];
  for (const { name, count = Infinity } of archives.toReversed()) {
    if (count > loads.length || count >= FULL_ARCHIVE_LOADS) break;
    const archived = await attachments.getOften<StoredLoad[]>(name);
    loads = [...archived.filter(({ committedAt }) => committedAt >= change.pruneBefore), ...loads];
    merged.push(name);
  }
  return { ...change, archive: await archiveLoads(loads, attachments, attemptId), merged };
}

/** Gives the history after the intent with this number. */
export function applyHistoryChange(
  history: LoadHistory,
  sequence: number,
  change: LoadHistoryChange | undefined,
  dropped: readonly ResourceId[],
): LoadHistory {
  const latestDrops = new Map(history.drops.map((drop) => [resourceKey(drop), drop]));
  for (const { source, resource } of dropped)
    latestDrops.set(resourceKey({ source, resource }), { source, resource, sequence });
  const drops = [...latestDrops.values()];
  if (!change) return { ...history, drops };

  const { record, archive, merged = [], pruneBefore } = change;
  const unmerged = history.archives.filter(({ name }) => !merged.includes(name));
  const archives = archive ? [...unmerged, archive] : unmerged;
  // Later loads may have finished while this one could not, and its archive lacks those.
  const unarchived = archive ? history.recent.filter((load) => load.sequence > sequence) : history.recent;
  const stillRecent = unarchived.filter(({ committedAt }) => committedAt >= pruneBefore);
  return {
    archives: archives.filter(({ latestAt }) => latestAt >= pruneBefore),
    recent: [...stillRecent, { ...record, sequence }],
    prunedBefore: pruneBefore,
    drops,
  };
}

function mayHaveMatch({ highestLoadId, hasKeys }: LoadArchive, { loadId, idempotencyKey }: LoadFilter): boolean {
  return (loadId === undefined || loadId <= highestLoadId) && (idempotencyKey === undefined || hasKeys);
}

/** Gives the matching load records, newest first. */
export async function findLoads(
  history: LoadHistory,
  filter: LoadFilter,
  attachments: JsonAttachments,
): Promise<LoadRecord[]> {
  const droppedAt = new Map(history.drops.map((drop) => [resourceKey(drop), drop.sequence]));
  const toRecords = ({ loadId, tables, idempotencyKey, resources, committedAt, sequence }: StoredLoad): LoadRecord[] =>
    resources.map((id) => {
      const isDroppedSince = sequence <= (droppedAt.get(resourceKey(id)) ?? 0);
      const key = isDroppedSince ? undefined : idempotencyKey;
      return { ...id, loadId, tables, committedAt: new Date(committedAt), idempotencyKey: key };
    });
  const isMatch = (record: LoadRecord): boolean =>
    FILTER_KEYS.every((key) => filter[key] === undefined || record[key] === filter[key]);
  const search = (loads: readonly StoredLoad[]): LoadRecord[] => loads.toReversed().flatMap(toRecords).filter(isMatch);

  const found = search(history.recent);
  for (const archive of history.archives.toReversed()) {
    if (found.length >= filter.limit) break;
    if (!mayHaveMatch(archive, filter)) continue;
    const archived = await attachments.getOften<StoredLoad[]>(archive.name);
    found.push(...search(archived.filter(({ committedAt }) => committedAt >= history.prunedBefore)));
  }
  return found.slice(0, filter.limit);
}
