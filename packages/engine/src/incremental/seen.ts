// `_mr_seen` holds what is too long for a resource's state: hashes of rows, and records of files. Each entry is a text,
// filed under a scope.
import type { SeenEntry, StateChange } from '@millrace/core';

export type SeenChange = Pick<StateChange, 'clearSeen' | 'addSeen'>;

/** Some scopes of `_mr_seen`, each with its entries. */
export type SeenScopes = readonly (readonly [scope: string, entries: readonly string[]])[];

const NONE: readonly string[] = [];

/** The entries that `after` has beyond `before`, counting repeats. `undefined` if it lacks one of those. */
function additions(before: readonly string[], after: readonly string[]): readonly string[] | undefined {
  if (before.length === 0) return after;
  const unmatched = new Map<string, number>();
  for (const entry of before) unmatched.set(entry, (unmatched.get(entry) ?? 0) + 1);
  const added = after.filter((entry) => {
    const count = unmatched.get(entry) ?? 0;
    if (count > 0) unmatched.set(entry, count - 1);
    return count === 0;
  });
  return after.length - added.length === before.length ? added : undefined;
}

/** One resource's entries in `_mr_seen`, and what has changed since its last commit. */
export class SeenEntries {
  private readonly scopes = new Map<string, readonly string[]>();
  /** What the scopes that have been set held at the last commit. */
  private readonly committed = new Map<string, readonly string[]>();

  constructor(
    entries: readonly SeenEntry[],
    /** Whether the stored entries are other than these, so that the next commit must write them all. */
    private isRewritten: boolean = false,
  ) {
    for (const [scope, entry] of entries) {
      const list = this.scopes.get(scope) as string[] | undefined;
      if (list) list.push(entry);
      else this.scopes.set(scope, [entry]);
    }
  }

  get(scope: string): readonly string[] {
    return this.scopes.get(scope) ?? NONE;
  }

  set(scope: string, entries: readonly string[]): void {
    if (!this.committed.has(scope)) this.committed.set(scope, this.get(scope));
    if (entries.length > 0) this.scopes.set(scope, entries);
    else this.scopes.delete(scope);
  }

  /** Drops scopes at the start of a run. Unlike `set`, it is no part of a shard's delta, since every shard does it. */
  forget(isForgotten: (scope: string) => boolean): void {
    for (const scope of this.scopes.keys()) {
      if (!isForgotten(scope)) continue;
      this.scopes.delete(scope);
      this.isRewritten = true;
    }
  }

  *scopesStartingWith(prefix: string): Generator<string> {
    for (const scope of this.scopes.keys()) if (scope.startsWith(prefix)) yield scope;
  }

  /** The scopes that have been set since the last commit. */
  get touched(): SeenScopes {
    return [...this.committed.keys()].map((scope) => [scope, this.get(scope)]);
  }

  /** Takes over what a shard set. Gives false if an earlier shard set one of its scopes too. */
  absorb(scopes: SeenScopes): boolean {
    if (scopes.some(([scope]) => this.committed.has(scope))) return false;
    for (const [scope, entries] of scopes) this.set(scope, entries);
    return true;
  }

  /** Gives what has changed since the last commit, and takes that as committed. */
  takeChange(rewritesAll: boolean): SeenChange {
    const clearSeen: string[] = [];
    const addSeen: SeenEntry[] = [];
    const isCleared = rewritesAll || this.isRewritten;
    for (const scope of (isCleared ? this.scopes : this.committed).keys()) {
      const before = isCleared ? undefined : this.committed.get(scope);
      const added = additions(before ?? NONE, this.get(scope));
      if (!added) clearSeen.push(scope);
      for (const entry of added ?? this.get(scope)) addSeen.push([scope, entry]);
    }
    this.committed.clear();
    this.isRewritten = false;
    return { clearSeen: isCleared ? 'all' : clearSeen, addSeen };
  }
}

/** The scopes of `SeenEntries` that start with one prefix. */
export class SeenSection {
  constructor(
    private readonly seen: SeenEntries,
    private readonly prefix: string,
  ) {}

  get(scope: string): readonly string[] {
    return this.seen.get(this.prefix + scope);
  }

  set(scope: string, entries: readonly string[]): void {
    if (entries.length > 0 || this.get(scope).length > 0) this.seen.set(this.prefix + scope, entries);
  }

  section(prefix: string): SeenSection {
    return new SeenSection(this.seen, this.prefix + prefix);
  }

  forgetAll(): void {
    this.seen.forget((scope) => scope.startsWith(this.prefix));
  }

  scopes(): string[] {
    return [...this.seen.scopesStartingWith(this.prefix)].map((scope) => scope.slice(this.prefix.length));
  }
}

/** What the scopes of `_mr_seen` start with. That of a cursor's boundary rows is empty or starts with a bracket. */
export const SEEN_PREFIX = {
  /** A position in an ancestor's rows has this before any of the other prefixes. */
  ancestor: (name: string): string => `from ${JSON.stringify(name)} `,
  otherRows: 'rows ',
  nullRows: 'null ',
  file: 'file ',
  revision: 'revision ',
  badRow: 'bad ',
} as const;
