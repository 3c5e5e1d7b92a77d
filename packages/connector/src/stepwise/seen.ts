// A resource's seen entries, kept like an LSM tree: a few in the journal, and the rest in attachments that at least
// halve in size from one to the next. So a commit writes about what it adds, and only that resource's runs read them.
import type { SeenEntry, StateChange } from '@millrace/core';
import type { JsonAttachments } from './json-attachments.js';

const MAX_ENTRIES_IN_JOURNAL = 100;

interface SeenLayer {
  /** The scopes whose entries in older layers no longer count. */
  readonly clear: readonly string[];
  readonly add: readonly SeenEntry[];
}

export interface StoredSeen {
  /** The attachments that hold the older layers, oldest first. */
  readonly parts: readonly { readonly name: string; readonly size: number }[];
  /** The newest layer, which is in the journal. */
  readonly latest: SeenLayer;
}

const EMPTY_LAYER: SeenLayer = { clear: [], add: [] };
const NOTHING_SEEN: StoredSeen = { parts: [], latest: EMPTY_LAYER };

const layerSize = ({ clear, add }: SeenLayer): number => clear.length + add.length;

function mergeLayers(older: SeenLayer, newer: SeenLayer): SeenLayer {
  const cleared = new Set(newer.clear);
  return {
    clear: [...new Set([...older.clear, ...cleared])],
    add: older.add.filter(([scope]) => !cleared.has(scope)).concat(newer.add),
  };
}

export async function readSeenEntries(seen: StoredSeen, attachments: JsonAttachments): Promise<SeenEntry[]> {
  const olderLayers = await Promise.all(seen.parts.map(({ name }) => attachments.get<SeenLayer>(name)));
  const merged = [...olderLayers, seen.latest].reduce(mergeLayers, EMPTY_LAYER);
  return [...merged.add];
}

/** Gives what to store after the change, and writes any attachment that this refers to. */
export async function applySeenChange(
  stored: StoredSeen | undefined,
  { clearSeen, addSeen }: StateChange,
  attachments: JsonAttachments,
  attemptId: string,
): Promise<StoredSeen> {
  const kept = clearSeen === 'all' ? NOTHING_SEEN : (stored ?? NOTHING_SEEN);
  const parts = [...kept.parts];
  let latest = mergeLayers(kept.latest, { clear: clearSeen === 'all' ? [] : clearSeen, add: addSeen });
  // A layer that is too large for the journal absorbs the attachments that are not more than twice its size.
  for (const part of kept.parts.toReversed()) {
    if (layerSize(latest) <= MAX_ENTRIES_IN_JOURNAL || part.size > 2 * layerSize(latest)) break;
    latest = mergeLayers(await attachments.get<SeenLayer>(part.name), latest);
    parts.pop();
  }
  // The oldest layer has nothing to clear.
  if (parts.length === 0) latest = { clear: [], add: latest.add };
  if (layerSize(latest) <= MAX_ENTRIES_IN_JOURNAL) return { parts, latest };
  parts.push({ name: await attachments.put(attemptId, latest), size: layerSize(latest) });
  return { parts, latest: EMPTY_LAYER };
}
