// The rows that a cursor's value alone cannot rule out: those at its boundary, past it, or without a value. A `lag` may
// cover millions of rows and as many values, so all are in collections that move to disk.
import { parseJson } from '@millrace/core';
import { JsonMap, TextList } from '../spill/collections.js';
import { compare, orderedValueId, toOrderedValue, type OrderedValue, type StoredCursorValue } from './ordered-value.js';
import { SEEN_PREFIX, type SeenSection } from './seen.js';

/** Rows by their values, as JSON, for a shard. */
export type PortableRows = readonly (readonly [value: string, hashes: readonly string[]])[];

/** The lowest and the highest of some values. */
export type ValueRange = readonly [lowest: OrderedValue, highest: OrderedValue];

/** Cursor values, or `undefined` for null, each with something about its rows. It can be walked more than once. */
export type ByValue<Rows> = Iterable<readonly [cursorValue: OrderedValue | undefined, rows: Rows]>;

/** A value at which earlier runs loaded rows. A row is **unmet** until it comes again in this run. */
type EarlierValue = readonly [printed: string, unmet: number, hadKeylessRow: 0 | 1];
/** Equal rows of earlier runs. Only a table that appends from a database has the hash of their key. */
type EarlierRows = readonly [unmet: number, key?: string];

/** About how many characters a row has in a shard's result. */
const PORTABLE_ROW_LENGTH = 60;
const NULL_GROUP = 'null';
/** With more values than this, a query tests for their range and not for each. */
const MAX_LISTED_VALUES = 5000;

/** A stored entry is a row's hash, and may have the hash of its key after a dot. */
export function parseEntry(entry: string): { hash: string; key: string | undefined } {
  const [hash = '', key] = entry.split('.');
  return { hash, key };
}

const printEntry = (hash: string, key: string | undefined): string => (key === undefined ? hash : `${hash}.${key}`);

export const printValue = (value: StoredCursorValue | undefined): string =>
  typeof value === 'bigint' ? String(value) : JSON.stringify(value ?? null);

export const parseOrderedValue = (text: string): OrderedValue | undefined => toOrderedValue(parseJson(text));

export const toGroupId = (cursorValue: OrderedValue | undefined): string =>
  cursorValue ? orderedValueId(cursorValue) : NULL_GROUP;

/** Splits a text after its first word. An entry or a hash has no space, and a value may. */
function splitPair(text: string): [first: string, rest: string] {
  const space = text.indexOf(' ');
  return [text.slice(0, space), text.slice(space + 1)];
}

/** The stored form of a number past 2^53 reads back as a nearby integer, which would no longer equal the cursor. */
const printExactly = (cursorValue: OrderedValue | undefined): string =>
  typeof cursorValue?.value === 'number' ? `#${cursorValue.value}` : printValue(cursorValue?.value);

/** Reads what `printExactly` or `printValue` gave. */
const parseExactly = (text: string): OrderedValue | undefined =>
  text.startsWith('#') ? toOrderedValue(Number(text.slice(1))) : parseOrderedValue(text);

interface ParsedRow {
  readonly entry: string;
  readonly printed: string;
  readonly value: OrderedValue | undefined;
}

/** Parses rows that are each an entry and a printed value. Neighbours with one value share its object. */
function* parseRows(rows: Iterable<string>): Generator<ParsedRow> {
  let last: ParsedRow | undefined;
  for (const row of rows) {
    const [entry, printed] = splitPair(row);
    last = { entry, printed, value: printed === last?.printed ? last.value : parseExactly(printed) };
    yield last;
  }
}

function widenRange(range: ValueRange | undefined, value: OrderedValue): ValueRange {
  const [lowest, highest] = range ?? [value, value];
  return [compare(value, lowest) < 0 ? value : lowest, compare(value, highest) > 0 ? value : highest];
}

/** The loaded rows of one cursor, by the hashes of their content. Equal rows are counted, not merged. */
export class LoadedRows {
  /** By group id. */
  private readonly earlierValues: JsonMap<EarlierValue>;
  /** By a row's hash and its group id. */
  private readonly earlierRows: JsonMap<EarlierRows>;
  /** By a key's hash and its group id. */
  private readonly earlierKeys: JsonMap<1>;
  private readonly earlierRanges = new Map<OrderedValue['kind'], ValueRange>();
  private unmetCount = 0;
  /** The rows that have come again, and those that this run has loaded: each as its entry and its value. */
  private current: TextList;
  private currentRange: ValueRange | undefined;
  /** The rows that were left out as repeats, each as its hash and its value. */
  private repeats: TextList | undefined;

  constructor(
    private readonly seen: SeenSection,
    private readonly scope: string,
    boundary: OrderedValue | undefined,
  ) {
    this.earlierValues = new JsonMap(seen.area);
    this.earlierRows = new JsonMap(seen.area);
    this.earlierKeys = new JsonMap(seen.area);
    this.current = new TextList(seen.area);
    for (const entry of seen.iterate(scope)) this.expectEntry(boundary, entry);
    for (const entry of seen.iterate(SEEN_PREFIX.nullRows + scope)) this.expectEntry(undefined, entry);
    for (const { entry, value } of parseRows(seen.iterate(SEEN_PREFIX.otherRows + scope)))
      this.expectEntry(value, entry);
  }

  /** The number of rows, not counting the unmet ones. */
  get size(): number {
    return this.current.length;
  }

  /** Gives the values of one kind that have unmet rows. If they are many, it gives a range that holds them. */
  findUnmetValues(kind: OrderedValue['kind']): { values: OrderedValue[]; range?: ValueRange } {
    if (this.unmetCount === 0) return { values: [] };
    if (this.earlierValues.size > MAX_LISTED_VALUES) return { values: [], range: this.earlierRanges.get(kind) };
    return { values: [...this.countUnmet()].flatMap(([value]) => (value?.kind === kind ? [value] : [])) };
  }

  /** Gives each value with the number of its rows that have not come again. */
  countUnmet(): ByValue<number> {
    const { earlierValues } = this;
    return {
      *[Symbol.iterator]() {
        for (const [, [printed, unmet]] of earlierValues) if (unmet > 0) yield [parseExactly(printed), unmet];
      },
    };
  }

  /** Counts the rows at a value that loaded in earlier runs, and have not come again. */
  countUnmetAt(cursorValue: OrderedValue | undefined): number {
    return this.earlierValues.get(toGroupId(cursorValue))?.[1] ?? 0;
  }

  /** Whether a row with this value may have loaded before. It spares the hashing of all others. */
  expects(cursorValue: OrderedValue | undefined): boolean {
    return this.unmetCount > 0 && this.countUnmetAt(cursorValue) > 0;
  }

  /** Tells whether the row loaded in an earlier run, and then counts it as met. */
  meet(cursorValue: OrderedValue | undefined, hash: string, key: string | undefined, _row: unknown): boolean {
    const isRepeat = this.crossOff(cursorValue, hash);
    if (isRepeat) this.add(cursorValue, hash, key);
    return isRepeat;
  }

  /** Crosses a row off those that are expected, and tells whether it was one. */
  crossOff(cursorValue: OrderedValue | undefined, hash: string): boolean {
    const id = toGroupId(cursorValue);
    const rows = this.earlierRows.get(`${hash} ${id}`);
    if (!rows?.[0]) return false;
    this.reduceUnmet(id, hash, rows, 1);
    return true;
  }

  /** Without the hash of its key, a row keeps the one that it was stored with. */
  add(cursorValue: OrderedValue | undefined, hash: string, key?: string): void {
    const mayHaveStoredKey = key === undefined && this.earlierKeys.size > 0;
    const known = mayHaveStoredKey ? this.earlierRows.get(`${hash} ${toGroupId(cursorValue)}`)?.[1] : key;
    this.current.push(`${printEntry(hash, known)} ${printExactly(cursorValue)}`);
    if (cursorValue) this.currentRange = widenRange(this.currentRange, cursorValue);
  }

  noteRepeat(cursorValue: OrderedValue | undefined, hash: string): void {
    this.repeats ??= new TextList(this.seen.area);
    this.repeats.push(`${hash} ${printValue(cursorValue?.value)}`);
  }

  /** The repeats as JSON, for a shard. */
  get portableRepeats(): [value: string, hash: string][] {
    return Array.from(this.repeats ?? [], (repeat) => {
      const [hash, printed] = splitPair(repeat);
      return [printed, hash];
    });
  }

  /** Whether a row with this key loaded at this value in an earlier run. Gives `undefined` if nothing shows that. */
  hadKey(cursorValue: OrderedValue | undefined, key: string): boolean | undefined {
    const id = toGroupId(cursorValue);
    if (this.earlierKeys.has(`${key} ${id}`)) return true;
    return this.earlierValues.get(id)?.[2] ? undefined : false;
  }

  /** Counts this run's rows back from the last in `order`, and gives the value at which they pass `count`. */
  findValueBehind(count: number, order: (a: OrderedValue, b: OrderedValue) => number): OrderedValue | undefined {
    const latest: OrderedValue[] = [];
    const dropEarlier = (): unknown => latest.sort((a, b) => order(b, a)).splice(count + 1);
    for (const { value } of parseRows(this.current)) if (value && latest.push(value) > 1.5 * count) dropEarlier();
    dropEarlier();
    return latest[count];
  }

  /**
   * Lets go of this run's rows that no later run will ask about. The unmet ones may still come in this run. `isNeeded`
   * must hold for null, and for all values on one side of some value.
   */
  prune(isNeeded: (cursorValue: OrderedValue | undefined) => boolean): void {
    if (this.currentRange?.every((value) => isNeeded(value)) ?? true) return;
    const all = this.current;
    this.current = new TextList(this.seen.area);
    this.currentRange = undefined;
    for (const { entry, printed, value } of parseRows(all)) {
      if (!isNeeded(value)) continue;
      this.current.push(`${entry} ${printed}`);
      if (value) this.currentRange = widenRange(this.currentRange, value);
    }
    all.clear();
  }

  /** Writes the rows that `isNeeded` picks, with or without the unmet ones. */
  save(
    boundary: OrderedValue | undefined,
    isNeeded: (cursorValue: OrderedValue | undefined) => boolean,
    keepsUnmet: boolean,
  ): void {
    const { seen, scope } = this;
    const atBoundary = new TextList(seen.area);
    const nulls = new TextList(seen.area);
    const others = new TextList(seen.area);
    for (const rows of keepsUnmet ? [this.listUnmet(), this.current] : [this.current]) {
      for (const { entry, value } of parseRows(rows)) {
        if (!isNeeded(value)) continue;
        if (!value) nulls.push(entry);
        else if (boundary && compare(value, boundary) === 0) atBoundary.push(entry);
        else others.push(`${entry} ${printValue(value.value)}`);
      }
    }
    seen.set(scope, atBoundary);
    seen.set(SEEN_PREFIX.nullRows + scope, nulls);
    seen.set(SEEN_PREFIX.otherRows + scope, others);
    for (const list of [atBoundary, nulls, others]) list.clear();
  }

  /** This run's rows, met and new. */
  get portable(): PortableRows {
    this.seen.area.checkPortable((this.size + (this.repeats?.length ?? 0)) * PORTABLE_ROW_LENGTH);
    const byValue = new Map<string, string[]>();
    for (const { entry, value } of parseRows(this.current)) {
      const printed = printValue(value?.value);
      const entries = byValue.get(printed) ?? [];
      entries.push(entry);
      byValue.set(printed, entries);
    }
    return [...byValue];
  }

  /** Whether earlier runs loaded rows at a value, even if all have come again. */
  protected hadRowsAt(cursorValue: OrderedValue | undefined): boolean {
    return this.earlierValues.has(toGroupId(cursorValue));
  }

  /** Expects these hashes at their values, in place of the stored ones. */
  protected expectInstead(groups: ByValue<Iterable<string>>): void {
    const ids = new JsonMap<true>(this.seen.area);
    for (const [cursorValue] of groups) ids.set(toGroupId(cursorValue), true);
    for (const [name, rows] of this.earlierRows) {
      const [hash, id] = splitPair(name);
      if (ids.has(id)) this.reduceUnmet(id, hash, rows, rows[0]);
    }
    for (const [cursorValue, hashes] of groups) for (const hash of hashes) this.expect(cursorValue, hash);
  }

  /** Gives the unmet rows in the form of `current`. */
  private *listUnmet(): Generator<string> {
    if (this.unmetCount === 0) return;
    for (const [name, [unmet, key]] of this.earlierRows) {
      if (unmet === 0) continue;
      const [hash, id] = splitPair(name);
      const row = `${printEntry(hash, key)} ${this.earlierValues.get(id)![0]}`;
      for (let copy = 0; copy < unmet; copy++) yield row;
    }
  }

  private expectEntry(cursorValue: OrderedValue | undefined, entry: string): void {
    const { hash, key } = parseEntry(entry);
    this.expect(cursorValue, hash, key, key === undefined);
    if (key !== undefined) this.earlierKeys.set(`${key} ${toGroupId(cursorValue)}`, 1);
  }

  private expect(cursorValue: OrderedValue | undefined, hash: string, key?: string, isKeyless = false): void {
    const id = toGroupId(cursorValue);
    const [printed, unmet, hadKeylessRow] = this.earlierValues.get(id) ?? [printExactly(cursorValue), 0, 0];
    this.earlierValues.set(id, [printed, unmet + 1, isKeyless ? 1 : hadKeylessRow]);
    const [copies, storedKey] = this.earlierRows.get(`${hash} ${id}`) ?? [0];
    this.setEarlierRows(id, hash, copies + 1, key ?? storedKey);
    this.unmetCount++;
    if (!cursorValue) return;
    this.earlierRanges.set(cursorValue.kind, widenRange(this.earlierRanges.get(cursorValue.kind), cursorValue));
  }

  private reduceUnmet(id: string, hash: string, [copies, key]: EarlierRows, by: number): void {
    const [printed, unmet, hadKeylessRow] = this.earlierValues.get(id)!;
    this.earlierValues.set(id, [printed, unmet - by, hadKeylessRow]);
    this.setEarlierRows(id, hash, copies - by, key);
    this.unmetCount -= by;
  }

  private setEarlierRows(id: string, hash: string, unmet: number, key: string | undefined): void {
    this.earlierRows.set(`${hash} ${id}`, key === undefined ? [unmet] : [unmet, key]);
  }
}
