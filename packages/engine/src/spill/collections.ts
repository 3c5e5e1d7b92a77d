// Collections of texts that are plain ones while they are small, and move to a `SpillMap` once they are not.
import type { SpillArea } from './spill-area.js';
import { FIRST_RECORD, SpillLog } from './spill-log.js';
import { SpillMap } from './spill-map.js';

const MAX_IN_MEMORY = 20_000;

/** A multiset. */
export class TextCounts {
  /** The sum of the counts. */
  total = 0;
  private readonly counts = new Map<string, number>();
  /** The texts that came once `counts` was full. */
  private spilled: SpillMap | undefined;

  constructor(private readonly area: SpillArea) {}

  add(text: string): void {
    this.total++;
    const count = this.counts.get(text);
    if (count !== undefined || (!this.spilled && this.counts.size < MAX_IN_MEMORY)) {
      this.counts.set(text, (count ?? 0) + 1);
      return;
    }
    this.spilled ??= new SpillMap(this.area);
    this.spilled.set(text, [String(this.countSpilled(text) + 1)]);
  }

  has(text: string): boolean {
    return this.counts.has(text) || this.countSpilled(text) > 0;
  }

  /** Removes one copy of a text, and tells whether there was one. */
  take(text: string): boolean {
    const inMemory = this.counts.get(text);
    const count = inMemory ?? this.countSpilled(text);
    if (count === 0) return false;
    if (inMemory === undefined) this.spilled?.set(text, count > 1 ? [String(count - 1)] : []);
    else if (count > 1) this.counts.set(text, count - 1);
    else this.counts.delete(text);
    if (--this.total === 0) this.clear();
    return true;
  }

  clear(): void {
    this.total = 0;
    this.counts.clear();
    this.spilled?.discard();
    this.spilled = undefined;
  }

  /** Gives each text as often as it is counted. */
  *[Symbol.iterator](): Generator<string> {
    for (const [text, count] of this.counts) for (let copy = 0; copy < count; copy++) yield text;
    for (const text of this.spilled?.keys() ?? [])
      for (let left = this.countSpilled(text); left > 0; left--) yield text;
  }

  private countSpilled(text: string): number {
    return Number(this.spilled?.get(text)[0] ?? 0);
  }
}

/** A map whose values are JSON, and are never changed in place. */
export class JsonMap<Value> {
  private readonly first = new Map<string, Value>();
  /** The keys that came once `first` was full. */
  private spilled: SpillMap | undefined;

  constructor(private readonly area: SpillArea) {}

  get size(): number {
    return this.first.size + (this.spilled?.keyCount ?? 0);
  }

  get(key: string): Value | undefined {
    const value = this.first.get(key);
    if (value !== undefined) return value;
    const text = this.spilled?.get(key)[0];
    return text === undefined ? undefined : (JSON.parse(text) as Value);
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  set(key: string, value: Value): void {
    if (this.first.size < MAX_IN_MEMORY || this.first.has(key)) {
      this.first.set(key, value);
    } else {
      this.spilled ??= new SpillMap(this.area);
      this.spilled.set(key, [JSON.stringify(value)]);
    }
  }

  /** The caller may set the key that it was given last, and no other. */
  *[Symbol.iterator](): Generator<[key: string, value: Value]> {
    yield* this.first;
    for (const key of this.spilled?.keys() ?? []) yield [key, this.get(key)!];
  }
}

/** A queue of values that are JSON. It moves to disk by their bytes, so they may be large. */
export class JsonQueue<Value> {
  private log: SpillLog | undefined;

  constructor(private readonly area: SpillArea) {}

  push(value: Value): void {
    this.log ??= new SpillLog(this.area);
    this.log.append(JSON.stringify(value));
  }

  /** Takes the values so far, in their order. Those that are pushed meanwhile wait for the next call. */
  *take(): Generator<Value> {
    const { log } = this;
    if (!log) return;
    this.log = undefined;
    for (let address = FIRST_RECORD; address < log.end;) {
      const { text, next } = log.read(address);
      address = next;
      yield JSON.parse(text) as Value;
    }
    log.discard();
  }
}

/** A list that gives its texts back in any order. */
export class TextList {
  length = 0;
  private latest: string[] = [];
  private spilled: SpillMap | undefined;

  constructor(private readonly area: SpillArea) {}

  push(text: string): void {
    this.length++;
    if (this.latest.push(text) < MAX_IN_MEMORY) return;
    this.spilled ??= new SpillMap(this.area);
    this.spilled.add('', this.latest);
    this.latest = [];
  }

  clear(): void {
    this.length = 0;
    this.latest = [];
    this.spilled?.discard();
    this.spilled = undefined;
  }

  *[Symbol.iterator](): Generator<string> {
    yield* this.spilled?.values('') ?? [];
    yield* this.latest;
  }
}
