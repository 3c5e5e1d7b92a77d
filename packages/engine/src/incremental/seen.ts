// `_mr_seen` holds what is too long for a resource's state: hashes of rows, records of files, and a transformer's
// cursors. Each entry is a text, filed under a scope. A run works on a copy, which moves to disk if it is large.
import { SeenPager, type SeenChange, type SeenEntry, type SeenPage } from '@millrace/core';
import { TextCounts, TextList } from '../spill/collections.js';
import { IN_MEMORY, type SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';

/** Some scopes of `_mr_seen`, each with its entries. */
export type SeenScopes = readonly (readonly [scope: string, entries: readonly string[]])[];

/** The scope of what `undo/earlier-state.ts` keeps. No run needs it, so a run's copy leaves it out. */
export const UNDO_SCOPE = 'undo';

/** A step that takes back part of a commit: a scope is emptied, gets an entry back, or loses one that it gained. */
export type SeenReversal =
  readonly [action: 'clear', scope: string] | readonly [action: 'add' | 'remove', scope: string, entry: string];

/** Counts characters. */
export const measureScopes = (scopes: SeenScopes): number =>
  scopes.reduce((sum, [scope, entries]) => entries.reduce((own, entry) => own + entry.length, sum + scope.length), 0);

/** The copy is rebuilt once its history is this many times as long as it need be, and about 8 MiB more. */
const REBUILD_FACTOR = 3;
const REBUILD_MARGIN = 2 ** 20;

/** One resource's entries in `_mr_seen`, and what has changed since its last commit. */
export class SeenEntries {
  private scopes: SpillMap;
  /** The mark of `scopes` at the last commit. */
  private committed: number;
  /** Its mark when it last held just what is stored. `forget` does not move it. */
  private stored: number;
  /** Its mark when it last held nothing that was outdated, plus what new scopes have taken since. */
  private neededLength: number;
  /** Whether the stored entries are other than these, so that the next commit must write them all. */
  private isRewritten = false;
  /** Whether the stored entries are in an earlier format, so that these do not show what they were. */
  isUpgraded = false;

  constructor(readonly area: SpillArea = IN_MEMORY) {
    this.scopes = new SpillMap(area);
    this.stored = this.committed = this.neededLength = this.scopes.mark;
  }

  /** Takes in a page of what is stored. Call it before any `set`. */
  load({ clear, add }: SeenPage): void {
    for (const scope of clear) if (scope !== UNDO_SCOPE) this.scopes.set(scope, []);
    let entries: string[] = [];
    for (const [index, [scope, entry]] of add.entries()) {
      if (scope === UNDO_SCOPE) continue;
      entries.push(entry);
      if (add[index + 1]?.[0] === scope) continue;
      this.scopes.add(scope, entries);
      entries = [];
    }
    this.stored = this.committed = this.neededLength = this.scopes.mark;
  }

  /** Notes that entries were loaded from elsewhere, as an earlier format had them. The next commit then writes all. */
  noteUpgraded(): void {
    this.isUpgraded = true;
    this.isRewritten = true;
  }

  get(scope: string): readonly string[] {
    return this.scopes.get(scope);
  }

  /** Like `get`, for a scope that may be large. */
  iterate(scope: string): Iterable<string> {
    return this.scopes.values(scope);
  }

  has(scope: string): boolean {
    return this.scopes.has(scope);
  }

  /** `entries` may be iterated twice. A scope that only gains entries costs the commit only those. */
  set(scope: string, entries: Iterable<string>): void {
    const { scopes, area } = this;
    if (!scopes.has(scope)) return this.addScope(scope, entries);
    const unmatched = new TextCounts(area);
    const added = new TextList(area);
    for (const entry of scopes.values(scope)) unmatched.add(entry);
    for (const entry of entries) if (!unmatched.take(entry)) added.push(entry);
    if (unmatched.total > 0) scopes.set(scope, entries);
    else if (added.length > 0 || !scopes.isChangedSince(scope, this.committed)) scopes.add(scope, added);
    unmatched.clear();
    added.clear();
  }

  /** Drops scopes before any `set`. Unlike that, it is no part of a shard's delta, since every shard does it. */
  forget(isForgotten: (scope: string) => boolean): void {
    for (const scope of this.scopes.keys()) {
      if (!isForgotten(scope) || !this.has(scope)) continue;
      this.scopes.set(scope, []);
      this.isRewritten = true;
    }
    this.committed = this.scopes.mark;
  }

  /** The caller may set the scope that it was given last, and no other. */
  *scopesStartingWith(prefix: string): Generator<string> {
    for (const scope of this.scopes.keys()) if (scope.startsWith(prefix) && this.has(scope)) yield scope;
  }

  /** The scopes that have been set since the last commit. */
  get touched(): SeenScopes {
    let length = 0;
    return Array.from(this.scopes.keys(this.committed), (scope) => {
      const touched = [scope, this.get(scope)] as const;
      length += measureScopes([touched]);
      this.area.checkPortable(length);
      return touched;
    });
  }

  /** Takes over what a shard set. Gives false if an earlier shard set one of its scopes too. */
  absorb(scopes: SeenScopes): boolean {
    if (scopes.some(([scope]) => this.scopes.isChangedSince(scope, this.committed))) return false;
    for (const [scope, entries] of scopes) this.set(scope, entries);
    return true;
  }

  /** Gives `save` what has changed since the last commit, and takes that as committed. */
  takeChange<Saved>(rewritesAll: boolean, save: (change: SeenChange) => Saved): Saved {
    const clearsAll = rewritesAll || this.isRewritten;
    const saved = save({ clearsAll, pages: this.pageChanges(clearsAll ? undefined : this.committed) });
    if (this.scopes.mark > REBUILD_FACTOR * this.neededLength + REBUILD_MARGIN) this.rebuild();
    this.stored = this.committed = this.scopes.mark;
    this.isRewritten = this.isUpgraded = false;
    return saved;
  }

  /** Gives the steps that take back what has changed since the last commit. */
  *listReversals(): Generator<SeenReversal> {
    const { scopes, stored } = this;
    for (const scope of scopes.keys(stored)) {
      const [earlierEntry] = scopes.valuesAt(scope, stored);
      if (earlierEntry === undefined) {
        if (scopes.has(scope)) yield ['clear', scope];
      } else if (scopes.isReplacedSince(scope, stored)) {
        yield ['clear', scope];
        for (const entry of scopes.valuesAt(scope, stored)) yield ['add', scope, entry];
      } else {
        for (const entry of scopes.values(scope, stored)) yield ['remove', scope, entry];
      }
    }
  }

  private addScope(scope: string, entries: Iterable<string>): void {
    const { mark, keyCount } = this.scopes;
    this.scopes.add(scope, entries);
    if (this.scopes.keyCount > keyCount) this.neededLength += this.scopes.mark - mark;
  }

  private *pageChanges(since: number | undefined): Generator<SeenPage> {
    const { scopes } = this;
    const pager = new SeenPager();
    const takePage = (): SeenPage => {
      this.area.collectGarbage();
      return pager.take();
    };
    for (const scope of scopes.keys(since)) {
      if (since !== undefined && scopes.isReplacedSince(scope, since)) pager.clear(scope);
      for (const entry of scopes.values(scope, since)) {
        pager.add([scope, entry]);
        if (pager.isFull) yield takePage();
      }
      if (pager.isFull) yield takePage();
    }
    if (!pager.isEmpty) yield pager.take();
  }

  /** Frees the room of outdated entries, which a run with many commits would otherwise pile up. */
  private rebuild(): void {
    const old = this.scopes;
    this.scopes = new SpillMap(this.area);
    for (const scope of old.keys()) if (old.has(scope)) this.scopes.add(scope, old.values(scope));
    old.discard();
    this.neededLength = this.scopes.mark;
  }
}

/** The scopes of `SeenEntries` that start with one prefix. */
export class SeenSection {
  constructor(
    private readonly seen: SeenEntries,
    private readonly prefix: string,
  ) {}

  get area(): SpillArea {
    return this.seen.area;
  }

  get(scope: string): readonly string[] {
    return this.seen.get(this.prefix + scope);
  }

  /** Gives a scope's entries under its whole name. */
  listEntries(scope: string): SeenEntry[] {
    return this.get(scope).map((entry) => [this.prefix + scope, entry]);
  }

  iterate(scope: string): Iterable<string> {
    return this.seen.iterate(this.prefix + scope);
  }

  set(scope: string, entries: Iterable<string>): void {
    const [first] = entries;
    if (first !== undefined || this.seen.has(this.prefix + scope)) this.seen.set(this.prefix + scope, entries);
  }

  section(prefix: string): SeenSection {
    return new SeenSection(this.seen, this.prefix + prefix);
  }

  forgetAll(): void {
    this.seen.forget((scope) => scope.startsWith(this.prefix));
  }

  *scopes(): Generator<string> {
    for (const scope of this.seen.scopesStartingWith(this.prefix)) yield scope.slice(this.prefix.length);
  }
}

/** What the scopes of `_mr_seen` start with. That of a cursor's boundary rows is empty or starts with a bracket. */
export const SEEN_PREFIX = {
  /** A position in an ancestor's rows has this before any of the other prefixes. */
  ancestor: (name: string): string => `from ${JSON.stringify(name)} `,
  otherRows: 'rows ',
  nullRows: 'null ',
  parentCursor: 'cursor ',
  file: 'file ',
  revision: 'revision ',
  badRow: 'bad ',
} as const;

/** Whether a scope is that of a file, in any of a resource's positions. */
export const isFileScope = (scope: string): boolean =>
  scope.replace(/^from "(?:[^"\\]|\\.)*" /, '').startsWith(SEEN_PREFIX.file);
