// A resource's seen entries: a few in the journal, and the rest in attachments that halve in size from one to the next.
// So a commit writes about what it adds, and only a run of that resource reads them.
import type { SeenEntry, StateChange } from '@millrace/core';
import type { Attached } from './attached.js';

const MOST_IN_JOURNAL = 100;

/** Scopes to clear in the layers before it, and then entries to add. */
interface Layer {
  readonly clear: readonly string[];
  readonly add: readonly SeenEntry[];
}

export interface Seen {
  /** Oldest first. */
  readonly parts: readonly { readonly name: string; readonly size: number }[];
  readonly latest: Layer;
}

const EMPTY: Layer = { clear: [], add: [] };

const sizeOf = ({ clear, add }: Layer): number => clear.length + add.length;

function stacked(older: Layer, newer: Layer): Layer {
  const cleared = new Set(newer.clear);
  return {
    clear: [...new Set([...older.clear, ...cleared])],
    add: older.add.filter(([scope]) => !cleared.has(scope)).concat(newer.add),
  };
}

export async function entriesOf({ parts, latest }: Seen, attached: Attached): Promise<SeenEntry[]> {
  const layers = await Promise.all(parts.map(({ name }) => attached.get<Layer>(name)));
  return [...[...layers, latest].reduce(stacked, EMPTY).add];
}

export async function seenAfter(
  stored: Seen | undefined,
  { clearSeen, addSeen }: StateChange,
  attached: Attached,
  attemptId: string,
): Promise<Seen> {
  const kept = clearSeen === 'all' ? undefined : stored;
  const parts = [...(kept?.parts ?? [])];
  let latest = stacked(kept?.latest ?? EMPTY, { clear: clearSeen === 'all' ? [] : clearSeen, add: addSeen });
  while (sizeOf(latest) > MOST_IN_JOURNAL && parts.length > 0 && parts.at(-1)!.size <= 2 * sizeOf(latest))
    latest = stacked(await attached.get<Layer>(parts.pop()!.name), latest);
  if (parts.length === 0) latest = { clear: [], add: latest.add };
  if (sizeOf(latest) <= MOST_IN_JOURNAL) return { parts, latest };
  return { parts: [...parts, { name: await attached.put(attemptId, latest), size: sizeOf(latest) }], latest: EMPTY };
}
