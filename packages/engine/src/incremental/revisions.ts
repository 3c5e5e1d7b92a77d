// Under `dedupSort`, a stored row turns away its older revisions. Two cases have no stored row to do that: a row that
// was deleted, and the tables that follow a row, whose calls are made before the destination has a say. For those, the
// latest revision of each key is remembered here.
import { parseOrderedValue, printValue } from './loaded-rows.js';
import { compare, type OrderedValue } from './ordered-value.js';
import { hashText } from './row-hash.js';
import type { SeenSection } from './seen.js';

/** An entry starts with the time when its row was deleted, or else with this. */
const LIVE = 'live';

function parseEntry(entry: string): { deletedMs: number; revision: OrderedValue | undefined } {
  const space = entry.indexOf(' ');
  const time = entry.slice(0, space);
  return { deletedMs: time === LIVE ? Infinity : Number(time), revision: parseOrderedValue(entry.slice(space + 1)) };
}

export class Revisions {
  private isPruned = false;

  constructor(
    private readonly seen: SeenSection,
    private readonly order: 'asc' | 'desc',
    /** False for the resource's own table, whose live rows speak for themselves. */
    private readonly remembersLiveRows: boolean,
    private readonly nowMs: number,
    private readonly retentionMs: number,
  ) {}

  /** Whether a later revision of the row has come before. Null loses, and a tie goes to the new row. */
  isOutranked(key: string, revision: OrderedValue | undefined): boolean {
    const [entry] = this.seen.get(hashText(key));
    const known = entry === undefined ? undefined : parseEntry(entry);
    if (!known?.revision || this.hasExpired(known.deletedMs)) return false;
    return !revision || compare(known.revision, revision) * (this.order === 'desc' ? 1 : -1) > 0;
  }

  note(key: string, revision: OrderedValue | undefined, isDeleted: boolean): void {
    const isKept = revision && (isDeleted || this.remembersLiveRows);
    const deletedAt = isDeleted ? this.nowMs : LIVE;
    this.seen.set(hashText(key), isKept ? [`${deletedAt} ${printValue(revision.value)}`] : []);
  }

  /** Forgets the rows that were deleted longer ago than `retention`. */
  prune(): void {
    // The clock stands still during a run, so nothing more expires after its first commit.
    if (this.isPruned) return;
    this.isPruned = true;
    for (const scope of this.seen.scopes()) {
      if (this.seen.get(scope).some((entry) => this.hasExpired(parseEntry(entry).deletedMs))) this.seen.set(scope, []);
    }
  }

  private hasExpired(deletedMs: number): boolean {
    return deletedMs < this.nowMs - this.retentionMs;
  }
}
