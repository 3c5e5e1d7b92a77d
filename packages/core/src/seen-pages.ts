// Seen entries travel in pages, since a resource may have millions.
import type { SeenChange, SeenEntry, SeenPage, StateChange } from './destination.js';

/** In characters, with a few for each entry's punctuation. */
const PAGE_LENGTH = 2 ** 19;
const ENTRY_OVERHEAD = 32;

/** Gathers a page. */
export class SeenPager {
  private cleared: string[] = [];
  private added: SeenEntry[] = [];
  private length = 0;

  get isEmpty(): boolean {
    return this.length === 0;
  }

  get isFull(): boolean {
    return this.length >= PAGE_LENGTH;
  }

  clear(scope: string): void {
    this.cleared.push(scope);
    this.length += scope.length + ENTRY_OVERHEAD;
  }

  add(entry: SeenEntry): void {
    this.added.push(entry);
    this.length += entry[0].length + entry[1].length + ENTRY_OVERHEAD;
  }

  take(): SeenPage {
    const page = { clear: this.cleared, add: this.added };
    this.cleared = [];
    this.added = [];
    this.length = 0;
    return page;
  }
}

/** Cuts a page of any size into small ones. */
export function* splitSeenPage({ clear, add }: SeenPage): Generator<SeenPage> {
  const pager = new SeenPager();
  for (const scope of clear) {
    pager.clear(scope);
    if (pager.isFull) yield pager.take();
  }
  for (const entry of add) {
    pager.add(entry);
    if (pager.isFull) yield pager.take();
  }
  if (!pager.isEmpty) yield pager.take();
}

/** Gives any change's `seenChange`, also if it has only the lists. */
export function pageSeenChange(change: StateChange): SeenChange {
  if (change.seenChange) return change.seenChange();
  const { clearSeen, addSeen: add } = change;
  return { clearsAll: clearSeen === 'all', pages: splitSeenPage({ clear: clearSeen === 'all' ? [] : clearSeen, add }) };
}
