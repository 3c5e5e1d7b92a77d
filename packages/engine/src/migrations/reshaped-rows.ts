// A cursor knows the rows at its boundary by their hashes, and a migration changes those. A table that appends must
// still recognize the rows, or it would take them twice.
import { LoadedRows, toGroupId } from '../incremental/loaded-rows.js';
import { compare, type OrderedValue } from '../incremental/ordered-value.js';
import type { SeenSection } from '../incremental/seen.js';
import { cannotFollow } from './followed-table.js';

/** The rows that have loaded, known by the columns that the migration left alone. */
export interface StoredBoundary {
  /** Each cursor value, or `undefined` for null, with the fingerprints of its rows. */
  readonly groups: readonly (readonly [value: OrderedValue | undefined, fingerprints: readonly string[]])[];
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

export class ReshapedRows extends LoadedRows {
  /** The cursor values that had rows when the run began. */
  private readonly knownGroups: ReadonlySet<string>;
  /** Those of them at which a row came that was not recognized. */
  private readonly grownGroups = new Set<string>();
  /** By group and fingerprint, the hashes of the rows that were recognized. */
  private readonly recognized = new Map<string, Set<string>>();
  private savedBoundary: OrderedValue | undefined;
  private awaited: (OrderedValue | undefined)[] = [];

  constructor(
    seen: SeenSection,
    boundary: OrderedValue | undefined,
    private readonly reshaping: Reshaping,
  ) {
    super(seen, '', boundary);
    if (reshaping.boundary) this.expectInstead(reshaping.boundary.groups);
    this.knownGroups = new Set(this.countUnmet().map(([value]) => toGroupId(value)));
  }

  override expects(value: OrderedValue | undefined): boolean {
    return this.knownGroups.has(toGroupId(value));
  }

  override meet(value: OrderedValue | undefined, hash: string, key: string | undefined, row: unknown): boolean {
    const fingerprint = this.reshaping.boundary?.fingerprint(row) ?? hash;
    const id = `${toGroupId(value)} ${fingerprint}`;
    const lookalikes = this.recognized.get(id) ?? new Set();
    if (this.crossOff(value, fingerprint)) {
      this.recognized.set(id, lookalikes.add(hash));
      this.add(value, hash, key);
      return true;
    }
    // This row may be the old one, and the one that was taken for it may be new.
    if ([...lookalikes].some((other) => other !== hash)) throw this.cannotTell();
    this.grownGroups.add(toGroupId(value));
    return false;
  }

  override save(
    boundary: OrderedValue | undefined,
    isNeeded: (value: OrderedValue | undefined) => boolean,
    keepsUnmet: boolean,
  ): void {
    const { isReliable, isCursorStale } = this.reshaping;
    const unmet = this.countUnmet().map(([value]) => value);
    const mayHaveChanged = (value: OrderedValue | undefined): boolean =>
      isCursorStale || (!isReliable && this.grownGroups.has(toGroupId(value)));
    if (unmet.some(mayHaveChanged)) throw this.cannotTell();
    this.savedBoundary = boundary;
    this.awaited = unmet.filter(isNeeded);
    super.save(boundary, isNeeded, keepsUnmet);
  }

  /** Whether a later reading may bring a row that this one has not. A whole one has had all at the cursor's value. */
  awaitsRows(hasReadingEnded: boolean): boolean {
    const { savedBoundary } = this;
    const isElsewhere = (value: OrderedValue | undefined): boolean =>
      value !== undefined && (!savedBoundary || compare(value, savedBoundary) !== 0);
    return hasReadingEnded ? this.awaited.some(isElsewhere) : this.awaited.length > 0;
  }

  private cannotTell(): Error {
    const { resource, cure } = this.reshaping;
    const problem =
      "the columns have changed, and nothing shows which of the rows at the cursor's last value have loaded, " +
      'so one could be appended twice';
    return cannotFollow(resource, problem, cure);
  }
}
