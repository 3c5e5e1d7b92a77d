// A resource's seen entries, kept as layers of changes: the newest in the journal, and the rest in attachments of a
// bounded size. So a commit writes about what it changes, and only that resource's runs read them, a layer at a time.
import { pageSeenChange, SeenPager, type SeenEntry, type SeenPage, type StateChange } from '@millrace/core';
import type { JsonAttachments } from './json-attachments.js';

const MAX_ENTRIES_IN_JOURNAL = 100;
/** Small attachments of like size are merged while they have fewer entries than this together. */
const MAX_MERGED_ENTRIES = 8000;

interface SeenPart {
  readonly name: string;
  readonly size: number;
  /** The scope of all its entries, if they have the same and it clears none. Clearing that scope drops the part. */
  readonly scope?: string;
  /** Whether it is known to clear no scope. */
  readonly onlyAdds?: true;
}

export interface StoredSeen {
  /** The attachments that hold the older layers, oldest first. */
  readonly parts: readonly SeenPart[];
  /** The newest layer, which is in the journal. */
  readonly latest: SeenPage;
  /** The size of the parts when they last held nothing that was cleared. */
  readonly cleanSize?: number;
}

const EMPTY_LAYER: SeenPage = { clear: [], add: [] };
const NOTHING_SEEN: StoredSeen = { parts: [], latest: EMPTY_LAYER };

const layerSize = ({ clear, add }: SeenPage): number => clear.length + add.length;
const sumSizes = (parts: readonly SeenPart[]): number => parts.reduce((sum, { size }) => sum + size, 0);

function mergeLayers(older: SeenPage, newer: SeenPage): SeenPage {
  const cleared = new Set(newer.clear);
  return {
    clear: [...new Set([...older.clear, ...cleared])],
    add: older.add.filter(([scope]) => !cleared.has(scope)).concat(newer.add),
  };
}

/** Gives the entries that still count, a layer at a time, newest first. */
export async function* readSeenLayers(seen: StoredSeen, attachments: JsonAttachments): AsyncGenerator<SeenEntry[]> {
  const cleared = new Set(seen.latest.clear);
  yield [...seen.latest.add];
  for (const { name } of seen.parts.toReversed()) {
    const { clear, add } = await attachments.get<SeenPage>(name);
    yield add.filter(([scope]) => !cleared.has(scope));
    for (const scope of clear) cleared.add(scope);
  }
}

export async function readSeenEntries(seen: StoredSeen, attachments: JsonAttachments): Promise<SeenEntry[]> {
  const layers: SeenEntry[][] = [];
  for await (const entries of readSeenLayers(seen, attachments)) layers.push(entries);
  return layers.reverse().flat();
}

/** Writes one commit's attachments. */
class SeenWriter {
  constructor(
    private readonly attachments: JsonAttachments,
    private readonly attemptId: string,
  ) {}

  async addLayer(stored: StoredSeen, layer: SeenPage): Promise<StoredSeen> {
    const cleared = new Set(layer.clear);
    const parts = stored.parts.filter(({ scope }) => scope === undefined || !cleared.has(scope));
    let latest = mergeLayers(stored.latest, layer);
    // A layer that is too large for the journal absorbs the small attachments that are not more than twice its size.
    for (const { name, size } of parts.toReversed()) {
      const ownSize = layerSize(latest);
      if (ownSize <= MAX_ENTRIES_IN_JOURNAL || size > 2 * ownSize || size + ownSize > MAX_MERGED_ENTRIES) break;
      latest = mergeLayers(await this.attachments.get<SeenPage>(name), latest);
      parts.pop();
    }
    // The oldest layer has nothing to clear.
    if (parts.length === 0) latest = { clear: [], add: latest.add };
    if (layerSize(latest) <= MAX_ENTRIES_IN_JOURNAL) return { ...stored, parts, latest };
    return { ...stored, parts: [...parts, await this.writePart(latest)], latest: EMPTY_LAYER };
  }

  /** Writes the entries that still count into new parts. */
  async rewrite(stored: StoredSeen): Promise<StoredSeen> {
    const parts: SeenPart[] = [];
    const pager = new SeenPager();
    for await (const entries of readSeenLayers(stored, this.attachments)) {
      for (const entry of entries) {
        pager.add(entry);
        if (pager.isFull) parts.push(await this.writePart(pager.take()));
      }
    }
    if (!pager.isEmpty) parts.push(await this.writePart(pager.take()));
    return { parts, latest: EMPTY_LAYER, cleanSize: sumSizes(parts) };
  }

  private async writePart(layer: SeenPage): Promise<SeenPart> {
    const part = { name: await this.attachments.put(this.attemptId, layer), size: layerSize(layer) };
    if (layer.clear.length > 0) return part;
    const scope = layer.add[0]?.[0];
    return { ...part, onlyAdds: true, scope: layer.add.every(([other]) => other === scope) ? scope : undefined };
  }
}

/** Gives what to store after the change, and writes any attachment that this refers to. */
export async function applySeenChange(
  stored: StoredSeen | undefined,
  change: StateChange,
  attachments: JsonAttachments,
  attemptId: string,
): Promise<StoredSeen> {
  const writer = new SeenWriter(attachments, attemptId);
  const { clearsAll, pages } = pageSeenChange(change);
  let seen = clearsAll ? NOTHING_SEEN : (stored ?? NOTHING_SEEN);
  for (const page of pages) seen = await writer.addLayer(seen, page);
  const size = sumSizes(seen.parts);
  if (seen.latest.clear.length === 0 && seen.parts.every(({ onlyAdds }) => onlyAdds))
    return size > 0 ? { ...seen, cleanSize: size } : { parts: seen.parts, latest: seen.latest };
  // Rewriting only once the size has doubled costs each entry at most two more writes.
  return size > 2 * (seen.cleanSize ?? 0) + MAX_MERGED_ENTRIES ? writer.rewrite(seen) : seen;
}
