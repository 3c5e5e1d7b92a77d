// A map from texts to lists of texts. Every change is a record in a log, linked to its key's record before. A hash
// table holds only the address of each key's latest record, at 11 to 21 bytes a key. Both move to disk when large.
import { SlotTable } from './slot-table.js';
import type { SpillArea } from './spill-area.js';
import { FIRST_RECORD, NO_RECORD, SpillLog } from './spill-log.js';

const MAX_RECORD_VALUES = 500;
const MAX_LOAD_FACTOR = 0.75;

/** With `replaces`, the key's earlier values no longer count. */
type StoredChange = readonly [key: string, replaces: 0 | 1, values: readonly string[]];

interface Change {
  readonly key: string;
  readonly replaces: boolean;
  readonly values: readonly string[];
  readonly previous: number;
  readonly next: number;
}

/** FNV-1a, with the high bits folded into the low ones that pick a slot. */
function hashKey(key: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193);
  return (hash ^ (hash >>> 15)) >>> 0;
}

export class SpillMap {
  /** It counts the keys that have no values now too. */
  keyCount = 0;
  private readonly log: SpillLog;
  private slots: SlotTable;
  /** The record that was read last, since a lookup reads it to compare keys and then again for its values. */
  private lastRead: { address: number; change: Change } | undefined;

  constructor(private readonly area: SpillArea) {
    this.log = new SpillLog(area);
    this.slots = new SlotTable(8, area);
  }

  /** A point in the map's history: all later changes come at or after it. It grows with the bytes that are stored. */
  get mark(): number {
    return this.log.end;
  }

  /** Gives a key's values, in the order in which they were added. */
  get(key: string): readonly string[] {
    const address = this.findAddress(key);
    if (address === NO_RECORD) return [];
    const { replaces, previous, values } = this.read(address);
    if (replaces || previous === NO_RECORD) return values;
    return [...this.walk(address, FIRST_RECORD)].reverse().flatMap((change) => change.values);
  }

  /** Gives a key's values in any order, without holding them all. With `since`, only those added after that mark. */
  *values(key: string, since: number = FIRST_RECORD): Generator<string> {
    for (const { values } of this.walk(this.findAddress(key), since)) yield* values;
  }

  /** Gives the values that a key had at a mark, in any order. */
  *valuesAt(key: string, mark: number): Generator<string> {
    let address = this.findAddress(key);
    while (address >= mark) address = this.read(address).previous;
    for (const { values } of this.walk(address, FIRST_RECORD)) yield* values;
  }

  count(key: string): number {
    let count = 0;
    for (const { values } of this.walk(this.findAddress(key), FIRST_RECORD)) count += values.length;
    return count;
  }

  has(key: string): boolean {
    return this.hasValuesAt(this.findAddress(key));
  }

  /** Adds values to a key. Adding none still counts as a change. */
  add(key: string, values: Iterable<string>): void {
    this.write(key, values, false);
  }

  set(key: string, values: Iterable<string>): void {
    this.write(key, values, true);
  }

  /** Gives each key that has been changed since a mark, even if it has no values now. The caller may change that key. */
  *keys(since: number = FIRST_RECORD): Generator<string> {
    const { end } = this.log;
    for (let address = since; address < end;) {
      const { key, next } = this.read(address);
      if (this.isLatest(key, address)) yield key;
      address = next;
    }
  }

  isChangedSince(key: string, mark: number): boolean {
    return this.findAddress(key) >= mark;
  }

  /** Whether the key had values at a mark, and `set` has dropped them since. */
  isReplacedSince(key: string, mark: number): boolean {
    let isReplaced = false;
    let address = this.findAddress(key);
    while (address >= mark) {
      const { replaces, previous } = this.read(address);
      isReplaced ||= replaces;
      address = previous;
    }
    return isReplaced && this.hasValuesAt(address);
  }

  /** Deletes its files. The map must not be used again. */
  discard(): void {
    this.log.discard();
    this.slots.discard();
  }

  private write(key: string, values: Iterable<string>, replaces: boolean): void {
    const hash = hashKey(key);
    const slot = this.findSlot(key, hash);
    const before = this.slots.getAddress(slot);
    let latest = before;
    const append = (some: readonly string[]): void => {
      const stored: StoredChange = [key, replaces && latest === before ? 1 : 0, some];
      latest = this.log.append(JSON.stringify(stored), latest);
    };
    const waiting: string[] = [];
    for (const value of values) if (waiting.push(value) === MAX_RECORD_VALUES) append(waiting.splice(0));
    if (waiting.length > 0 || latest === before) append(waiting);
    this.slots.set(slot, hash, latest);
    if (before === NO_RECORD && ++this.keyCount > this.slots.length * MAX_LOAD_FACTOR) this.grow();
  }

  /** Gives the changes that still count, from this one back to a mark. */
  private *walk(latest: number, since: number): Generator<Change> {
    for (let address = latest; address >= since;) {
      const change = this.read(address);
      yield change;
      address = change.replaces ? NO_RECORD : change.previous;
    }
  }

  private hasValuesAt(address: number): boolean {
    for (const { values } of this.walk(address, FIRST_RECORD)) if (values.length > 0) return true;
    return false;
  }

  private read(address: number): Change {
    if (this.lastRead?.address === address) return this.lastRead.change;
    const { text, link: previous, next } = this.log.read(address);
    const [key, replaces, values] = JSON.parse(text) as StoredChange;
    const change = { key, replaces: replaces === 1, values, previous, next };
    this.lastRead = { address, change };
    return change;
  }

  private findAddress(key: string): number {
    return this.keyCount === 0 ? NO_RECORD : this.slots.getAddress(this.findSlot(key, hashKey(key)));
  }

  /** Gives the key's slot, or the free one that it would take. */
  private findSlot(key: string, hash: number): number {
    const { slots } = this;
    const mask = slots.length - 1;
    for (let slot = hash & mask; ; slot = (slot + 1) & mask) {
      const address = slots.getAddress(slot);
      if (address === NO_RECORD || (slots.getHash(slot) === hash && this.read(address).key === key)) return slot;
    }
  }

  /** Unlike `findAddress`, it reads no record. */
  private isLatest(key: string, address: number): boolean {
    const { slots } = this;
    const mask = slots.length - 1;
    for (let slot = hashKey(key) & mask; slots.getAddress(slot) !== NO_RECORD; slot = (slot + 1) & mask)
      if (slots.getAddress(slot) === address) return true;
    return false;
  }

  private grow(): void {
    const old = this.slots;
    const grown = new SlotTable(2 * old.length, this.area);
    const mask = grown.length - 1;
    for (let oldSlot = 0; oldSlot < old.length; oldSlot++) {
      const address = old.getAddress(oldSlot);
      if (address === NO_RECORD) continue;
      const hash = old.getHash(oldSlot);
      let slot = hash & mask;
      while (grown.getAddress(slot) !== NO_RECORD) slot = (slot + 1) & mask;
      grown.set(slot, hash, address);
    }
    this.slots = grown;
    old.discard();
  }
}
