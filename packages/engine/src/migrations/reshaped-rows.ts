// A cursor knows the rows at its boundary by their hashes, and a migration changes those. A table that appends must
// still recognize the rows, or it would take them twice.
import { LoadedRows, toGroupId, type ByValue } from '../incremental/loaded-rows.js';
import { compare, type OrderedValue } from '../incremental/ordered-value.js';
import type { SeenSection } from '../incremental/seen.js';
import { JsonMap } from '../spill/collections.js';
import { cannotFollow } from './followed-table.js';

/** The rows that have loaded, known by the columns that the migration left alone. */
export interface StoredBoundary {
  /** Each cursor value, with the fingerprints of its rows. */
  readonly groups: ByValue<Iterable<string>>;
  /** Gives the fingerprint of a row from the source. */
  fingerprint(row: unknown): string;
}

export interface Reshaping {
  readonly resource: string;
  /** Without it, only a row whose hash is unchanged is recognized. */
  readonly boundary: StoredBoundary | undefined;
  /** Whether a row that is not recognized is surely new. */
  readonly isReliable: boolean;
  /** Whether the cursor's own values may have changed. They have not if all its rows come again where they were. */
  readonly isCursorStale: boolean;
  /** A cure for a failure that keeps the table's rows, if there is one. */
  readonly cure: string | undefined;
}

/** Stands for the hashes of rows that differ, and have one fingerprint. It equals no hash. */
const SEVERAL_HASHES = '*';

export class ReshapedRows extends LoadedRows {
  /** The earlier cursor values at which a row came that was not recognized. */
  private readonly grownGroups: JsonMap<true>;
  /** By group and fingerprint, the hash of the rows that were recognized, or `SEVERAL_HASHES`. */
  private readonly recognized: JsonMap<string>;
  /** Whether rows that had not come at the last `save` are needed: any, and any with a value other than the cursor's. */
  private awaited = { isAny: false, isAnyElsewhere: false };

  constructor(
    seen: SeenSection,
    boundary: OrderedValue | undefined,
    private readonly reshaping: Reshaping,
  ) {
    super(seen, '', boundary);
    if (reshaping.boundary) this.expectInstead(reshaping.boundary.groups);
    this.grownGroups = new JsonMap(seen.area);
    this.recognized = new JsonMap(seen.area);
  }

  override expects(value: OrderedValue | undefined): boolean {
    return this.hadRowsAt(value);
  }

  override meet(value: OrderedValue | undefined, hash: string, key: string | undefined, row: unknown): boolean {
    const fingerprint = this.reshaping.boundary?.fingerprint(row) ?? hash;
    const id = `${toGroupId(value)} ${fingerprint}`;
    const hasLookalike = (this.recognized.get(id) ?? hash) !== hash;
    if (this.crossOff(value, fingerprint)) {
      this.recognized.set(id, hasLookalike ? SEVERAL_HASHES : hash);
      this.add(value, hash, key);
      return true;
    }
    // This row may be the old one, and the one that was taken for it may be new.
    if (hasLookalike) throw this.cannotTell();
    this.grownGroups.set(toGroupId(value), true);
    return false;
  }

  override save(
    boundary: OrderedValue | undefined,
    isNeeded: (value: OrderedValue | undefined) => boolean,
    keepsUnmet: boolean,
  ): void {
    const { isReliable, isCursorStale } = this.reshaping;
    const mayHaveChanged = (value: OrderedValue | undefined): boolean =>
      isCursorStale || (!isReliable && this.grownGroups.has(toGroupId(value)));
    const awaited = { isAny: false, isAnyElsewhere: false };
    for (const [value] of this.countUnmet()) {
      if (mayHaveChanged(value)) throw this.cannotTell();
      if (!isNeeded(value)) continue;
      awaited.isAny = true;
      awaited.isAnyElsewhere ||= value !== undefined && (!boundary || compare(value, boundary) !== 0);
    }
    this.awaited = awaited;
    super.save(boundary, isNeeded, keepsUnmet);
  }

  /** Whether a later reading may bring a row that this one has not. A whole one has had all at the cursor's value. */
  awaitsRows(hasReadingEnded: boolean): boolean {
    return hasReadingEnded ? this.awaited.isAnyElsewhere : this.awaited.isAny;
  }

  private cannotTell(): Error {
    const { resource, cure } = this.reshaping;
    const problem =
      "the columns have changed, and nothing shows which of the rows at the cursor's last value have loaded, " +
      'so one could be appended twice';
    return cannotFollow(resource, problem, cure);
  }
}
