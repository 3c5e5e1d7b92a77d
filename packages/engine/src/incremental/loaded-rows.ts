// The rows that a cursor's value alone cannot rule out: those at its boundary, past it, or without a value.
import { parseJson } from '@millrace/core';
import { TextCounts, TextList } from '../spill/collections.js';
import { compare, orderedValueId, toOrderedValue, type OrderedValue, type StoredCursorValue } from './ordered-value.js';
import { SEEN_PREFIX, type SeenSection } from './seen.js';

/** The hashes of the rows that have one cursor value. The group of null has no `cursorValue`. */
interface HashGroup {
  readonly cursorValue: OrderedValue | undefined;
  /** How many rows with each hash loaded in earlier runs, and have not come again in this one. */
  readonly unmet: TextCounts;
  /** The hashes of the rows that have come again, and of those that this run has loaded. */
  readonly current: TextList;
  /** By a row's hash, the hash of its key. Only a table that appends from a database has these. */
  keys?: Map<string, string>;
  /** The hashes of the keys that loaded in earlier runs. */
  earlierKeys?: Set<string>;
  hadKeylessRow?: boolean;
}

/** The groups as JSON, for a shard. */
export type PortableRows = readonly (readonly [value: string, hashes: readonly string[]])[];

const NULL_GROUP = 'null';

/** A stored entry is a row's hash, and may have the hash of its key after a dot. */
export function parseEntry(entry: string): { hash: string; key: string | undefined } {
  const [hash = '', key] = entry.split('.');
  return { hash, key };
}

function printEntry({ keys }: HashGroup, hash: string): string {
  const key = keys?.get(hash);
  return key === undefined ? hash : `${hash}.${key}`;
}

export const printValue = (value: StoredCursorValue | undefined): string =>
  typeof value === 'bigint' ? String(value) : JSON.stringify(value ?? null);

function* printGroups(groups: readonly HashGroup[], withUnmet: boolean, withValues: boolean): Generator<string> {
  for (const group of groups) {
    const ending = withValues ? ` ${printValue(group.cursorValue?.value)}` : '';
    if (withUnmet) for (const hash of group.unmet) yield printEntry(group, hash) + ending;
    for (const hash of group.current) yield printEntry(group, hash) + ending;
  }
}

export const parseOrderedValue = (text: string): OrderedValue | undefined => toOrderedValue(parseJson(text));

export const toGroupId = (cursorValue: OrderedValue | undefined): string =>
  cursorValue ? orderedValueId(cursorValue) : NULL_GROUP;

/** The loaded rows of one cursor, by the hashes of their content. Equal rows are counted, not merged. */
export class LoadedRows {
  /** The number of hashes in all groups, not counting the unmet ones. */
  size = 0;
  private unmetCount = 0;
  private readonly groups = new Map<string, HashGroup>();
  /** The rows that were left out as repeats, each as its hash and its value. */
  private repeats: TextList | undefined;

  constructor(
    private readonly seen: SeenSection,
    private readonly scope: string,
    boundary: OrderedValue | undefined,
  ) {
    for (const entry of seen.iterate(scope)) this.expectEntry(boundary, entry);
    for (const entry of seen.iterate(SEEN_PREFIX.nullRows + scope)) this.expectEntry(undefined, entry);
    for (const entry of seen.iterate(SEEN_PREFIX.otherRows + scope)) {
      const space = entry.indexOf(' ');
      this.expectEntry(parseOrderedValue(entry.slice(space + 1)), entry.slice(0, space));
    }
  }

  /** The values, bar null, of the rows from earlier runs that have not come again. */
  get unmetValues(): OrderedValue[] {
    return [...this.groups.values()].flatMap(({ cursorValue, unmet }) =>
      cursorValue && unmet.total > 0 ? [cursorValue] : [],
    );
  }

  /** Gives each value, or `undefined` for null, with the number of its rows that have not come again. */
  countUnmet(): [cursorValue: OrderedValue | undefined, count: number][] {
    const groups = [...this.groups.values()].filter(({ unmet }) => unmet.total > 0);
    return groups.map(({ cursorValue, unmet }) => [cursorValue, unmet.total]);
  }

  /** Counts the rows at a value that loaded in earlier runs, and have not come again. */
  countUnmetAt(cursorValue: OrderedValue | undefined): number {
    return this.groups.get(toGroupId(cursorValue))?.unmet.total ?? 0;
  }

  /** Whether a row with this value may have loaded before. It spares the hashing of all others. */
  expects(cursorValue: OrderedValue | undefined): boolean {
    return this.unmetCount > 0 && this.countUnmetAt(cursorValue) > 0;
  }

  /** Tells whether the row loaded in an earlier run, and then counts it as met. */
  meet(cursorValue: OrderedValue | undefined, hash: string, _row: unknown): boolean {
    const isRepeat = this.crossOff(cursorValue, hash);
    if (isRepeat) this.add(cursorValue, hash);
    return isRepeat;
  }

  /** Crosses a row off those that are expected, and tells whether it was one. */
  crossOff(cursorValue: OrderedValue | undefined, hash: string): boolean {
    if (!this.groups.get(toGroupId(cursorValue))?.unmet.take(hash)) return false;
    this.unmetCount--;
    return true;
  }

  add(cursorValue: OrderedValue | undefined, hash: string): void {
    this.ensureGroup(cursorValue).current.push(hash);
    this.size++;
  }

  noteRepeat(cursorValue: OrderedValue | undefined, hash: string): void {
    this.repeats ??= new TextList(this.seen.area);
    this.repeats.push(`${hash} ${printValue(cursorValue?.value)}`);
  }

  /** The repeats as JSON, for a shard. */
  get portableRepeats(): [value: string, hash: string][] {
    return Array.from(this.repeats ?? [], (repeat) => {
      const space = repeat.indexOf(' ');
      return [repeat.slice(space + 1), repeat.slice(0, space)];
    });
  }

  noteKey(cursorValue: OrderedValue | undefined, hash: string, key: string): void {
    const group = this.ensureGroup(cursorValue);
    group.keys ??= new Map();
    group.keys.set(hash, key);
  }

  /** Whether a row with this key loaded at this value in an earlier run. Gives `undefined` if nothing shows that. */
  hadKey(cursorValue: OrderedValue | undefined, key: string): boolean | undefined {
    const group = this.groups.get(toGroupId(cursorValue));
    if (group?.earlierKeys?.has(key)) return true;
    return group?.hadKeylessRow ? undefined : false;
  }

  /** Counts this run's rows back from the last in `order`, and gives the value at which they pass `count`. */
  findValueBehind(count: number, order: (a: OrderedValue, b: OrderedValue) => number): OrderedValue | undefined {
    const sizes = [...this.groups.values()].flatMap(({ cursorValue: value, current }) =>
      value ? { value, size: current.length } : [],
    );
    let counted = 0;
    return sizes.sort((a, b) => order(b.value, a.value)).find(({ size }) => (counted += size) > count)?.value;
  }

  /** Lets go of this run's rows that no later run will ask about. The unmet ones may still come in this run. */
  prune(isNeeded: (cursorValue: OrderedValue | undefined) => boolean): void {
    for (const [id, group] of this.groups) {
      if (isNeeded(group.cursorValue)) continue;
      this.size -= group.current.length;
      group.current.clear();
      if (group.unmet.total === 0) this.groups.delete(id);
    }
  }

  /** Writes the groups that `isNeeded` picks, with or without their unmet rows. */
  save(
    boundary: OrderedValue | undefined,
    isNeeded: (cursorValue: OrderedValue | undefined) => boolean,
    keepsUnmet: boolean,
  ): void {
    const atBoundary: HashGroup[] = [];
    const nulls: HashGroup[] = [];
    const others: HashGroup[] = [];
    for (const group of this.groups.values()) {
      const { cursorValue } = group;
      if (!isNeeded(cursorValue)) continue;
      if (!cursorValue) nulls.push(group);
      else if (boundary && compare(cursorValue, boundary) === 0) atBoundary.push(group);
      else others.push(group);
    }
    const toEntries = (groups: readonly HashGroup[], withValues: boolean): Iterable<string> =>
      groups.length === 0 ? [] : { [Symbol.iterator]: () => printGroups(groups, keepsUnmet, withValues) };
    this.seen.set(this.scope, toEntries(atBoundary, false));
    this.seen.set(SEEN_PREFIX.nullRows + this.scope, toEntries(nulls, false));
    this.seen.set(SEEN_PREFIX.otherRows + this.scope, toEntries(others, true));
  }

  /** This run's rows, met and new. */
  get portable(): PortableRows {
    return [...this.groups.values()].map((group) => [
      printValue(group.cursorValue?.value),
      Array.from(group.current, (hash) => printEntry(group, hash)),
    ]);
  }

  /** Expects these hashes at a value, in place of as many stored ones. */
  protected expectInstead(cursorValue: OrderedValue | undefined, hashes: readonly string[]): void {
    const group = this.ensureGroup(cursorValue);
    group.unmet.clear();
    this.unmetCount -= hashes.length;
    for (const hash of hashes) this.expect(cursorValue, hash);
  }

  private expectEntry(cursorValue: OrderedValue | undefined, entry: string): void {
    const { hash, key } = parseEntry(entry);
    const group = this.ensureGroup(cursorValue);
    this.expect(cursorValue, hash);
    if (key !== undefined) this.noteKey(cursorValue, hash, key);
    if (key === undefined) group.hadKeylessRow = true;
    else group.earlierKeys = (group.earlierKeys ?? new Set<string>()).add(key);
  }

  private expect(cursorValue: OrderedValue | undefined, hash: string): void {
    this.ensureGroup(cursorValue).unmet.add(hash);
    this.unmetCount++;
  }

  private ensureGroup(cursorValue: OrderedValue | undefined): HashGroup {
    const id = toGroupId(cursorValue);
    let group = this.groups.get(id);
    if (!group) {
      group = { cursorValue, unmet: new TextCounts(this.seen.area), current: new TextList(this.seen.area) };
      this.groups.set(id, group);
    }
    return group;
  }
}
