// A pipeline's load records: the latest in the journal, and the rest in attachments, so that checkpoints stay small
// however often it runs.
import type { Load, LoadFilter, LoadRecord, ResourceId } from '@millrace/core';
import type { Attached } from './attached.js';

const MOST_IN_JOURNAL = 200;

interface NewLoad extends Pick<LoadRecord, 'loadId' | 'tables'> {
  readonly idempotencyKey?: string;
  readonly resources: readonly ResourceId[];
  readonly committedAt: number;
}

interface StoredLoad extends NewLoad {
  readonly sequence: number;
}

/** It tells enough to be left unread by most searches. */
interface Archive {
  readonly name: string;
  readonly highestLoadId: string;
  readonly latestAt: number;
  readonly hasKeys: boolean;
}

export interface History {
  /** Oldest first, as is `recent`. */
  readonly archives: readonly Archive[];
  readonly recent: readonly StoredLoad[];
  readonly prunedBefore: number;
  /** A dropped resource's earlier idempotency keys no longer count, or a run with one of them would not bring the rows back. */
  readonly drops: readonly (ResourceId & { readonly sequence: number })[];
}

export interface HistoryChange {
  readonly record: NewLoad;
  readonly pruneBefore: number;
  /** It holds what was `recent`. */
  readonly archive?: Archive;
}

export const NO_HISTORY: History = { archives: [], recent: [], prunedBefore: 0, drops: [] };

const keyOf = ({ source, resource }: ResourceId): string => JSON.stringify([source, resource]);

export async function historyChangeOf(
  load: Load,
  now: Date,
  { recent }: History,
  attached: Attached,
  attemptId: string,
): Promise<HistoryChange> {
  const { loadId, tables, idempotencyKey } = load;
  const resources = [load, ...load.companions].map(({ source, resource }) => ({ source, resource }));
  const change = {
    record: { loadId, tables, idempotencyKey, resources, committedAt: now.getTime() },
    pruneBefore: load.pruneBefore.getTime(),
  };
  if (recent.length < MOST_IN_JOURNAL) return change;
  const archive = {
    name: await attached.put(attemptId, recent),
    highestLoadId: recent
      .map((each) => each.loadId)
      .sort()
      .at(-1)!,
    latestAt: Math.max(...recent.map((each) => each.committedAt)),
    hasKeys: recent.some((each) => each.idempotencyKey !== undefined),
  };
  return { ...change, archive };
}

export function historyAfter(
  history: History,
  sequence: number,
  change: HistoryChange | undefined,
  dropped: readonly ResourceId[],
): History {
  const all = [...history.drops, ...dropped.map(({ source, resource }) => ({ source, resource, sequence }))];
  const drops = [...new Map(all.map((drop) => [keyOf(drop), drop])).values()];
  if (!change) return { ...history, drops };
  const { record, archive, pruneBefore } = change;
  return {
    archives: [...history.archives, ...(archive ? [archive] : [])].filter(({ latestAt }) => latestAt >= pruneBefore),
    recent: [
      ...(archive ? [] : history.recent.filter(({ committedAt }) => committedAt >= pruneBefore)),
      { ...record, sequence },
    ],
    prunedBefore: pruneBefore,
    drops,
  };
}

/** Newest first. */
export async function findLoads(history: History, filter: LoadFilter, attached: Attached): Promise<LoadRecord[]> {
  const droppedAt = new Map(history.drops.map((drop) => [keyOf(drop), drop.sequence]));
  const given = (['loadId', 'source', 'resource', 'idempotencyKey'] as const).filter(
    (name) => filter[name] !== undefined,
  );
  const matchesIn = (loads: readonly StoredLoad[]): LoadRecord[] =>
    loads
      .toReversed()
      .flatMap(({ loadId, tables, idempotencyKey, resources, committedAt, sequence }) =>
        resources.map((id) => ({
          ...id,
          loadId,
          tables,
          committedAt: new Date(committedAt),
          idempotencyKey: sequence > (droppedAt.get(keyOf(id)) ?? 0) ? idempotencyKey : undefined,
        })),
      )
      .filter((record) => given.every((name) => record[name] === filter[name]));
  const found = matchesIn(history.recent);
  for (const { name, highestLoadId, hasKeys } of history.archives.toReversed()) {
    if (found.length >= filter.limit) break;
    if ((filter.loadId ?? '') > highestLoadId || (filter.idempotencyKey !== undefined && !hasKeys)) continue;
    found.push(
      ...matchesIn(
        (await attached.get<StoredLoad[]>(name)).filter(({ committedAt }) => committedAt >= history.prunedBefore),
      ),
    );
  }
  return found.slice(0, filter.limit);
}
