// Finds the keys at which two sets of rows differ, in fixed memory. Each key falls in a bucket, whose balance the
// source's rows raise and the stored rows lower. Only the buckets that do not end at zero are looked at key by key.
import { encodeBlock, EntryFile, ENTRY, NEWER, pickEntries, type EntryBlock, type EntryHashes } from './entry-file.js';
import { KeyTally, toKeyId, type Difference, type KeyRules } from './key-tally.js';

const BUCKETS = 2 ** 14;
/** Past this many readings of a file, it is first split into this many smaller ones. */
const MAX_READINGS = 16;

export interface LedgerLimits {
  readonly folder: string;
  /** What the ledger's files may take on disk. */
  readonly bytes: number;
  /** How many entries may be looked at key by key at one time. */
  readonly entries: number;
}

const findBucket = (keys: Int32Array, row: number): number => keys[2 * row]! & (BUCKETS - 1);

/** Gives a function that picks the entries in some buckets. */
function selectBuckets(buckets: readonly number[]): (hashes: EntryHashes) => number[] {
  const isWanted = new Uint8Array(BUCKETS);
  for (const bucket of buckets) isWanted[bucket] = 1;
  return ({ kinds, keys }) => {
    const rows: number[] = [];
    for (let row = 0; row < kinds.length; row++) if (isWanted[findBucket(keys, row)]) rows.push(row);
    return rows;
  };
}

export class Ledger {
  /** Two words for each bucket. */
  private readonly balances = new Int32Array(2 * BUCKETS);
  private readonly counts = new Float64Array(BUCKETS);
  /** The buckets with an entry that a balance cannot account for. */
  private readonly irregular = new Set<number>();
  /** It is given up if it outgrows its limit. */
  private file: EntryFile | undefined;
  /** What the entries take in a file, whether or not they are still written. */
  private bytes = 0;
  private readonly select: ((hashes: EntryHashes) => number[]) | undefined;

  /** With `buckets`, it ignores the keys in all others. */
  constructor(
    private readonly rules: KeyRules,
    private readonly limits: LedgerLimits,
    buckets?: readonly number[],
  ) {
    this.select = buckets && selectBuckets(buckets);
  }

  /** Whether the entries did not fit on disk. The rows must then be read again, for each of `splitUnbalanced`. */
  get hasOverflowed(): boolean {
    return this.bytes > this.maxFileBytes;
  }

  /** Whether the two sides agree, as far as they have been added. */
  get isBalanced(): boolean {
    return this.findUnbalanced().length === 0;
  }

  add(given: EntryBlock): void {
    const block = this.select ? pickEntries(given, this.select(given)) : given;
    if (block.kinds.length === 0) return;
    this.post(block);
    const encoded = encodeBlock(block);
    for (const piece of encoded) this.bytes += piece.length;
    if (this.hasOverflowed) return this.close();
    this.file ??= new EntryFile(this.limits.folder);
    this.file.append(encoded);
  }

  /** Groups the buckets that differ, so that the entries of each group fit on disk. */
  splitUnbalanced(): number[][] {
    const entries = this.counts.reduce((sum, count) => sum + count, 0);
    // Blocks that hold only some of a page's rows take more for each.
    return this.groupBuckets(this.findUnbalanced(), (entries * this.maxFileBytes) / this.bytes / 2);
  }

  /** Yields the differences, in batches that fit in memory. */
  async *findDifferences(): AsyncGenerator<Difference[]> {
    if (this.file) yield* this.examine(this.file, this.findUnbalanced());
  }

  close(): void {
    this.file?.remove();
    this.file = undefined;
  }

  /** The rest of the room is for the smaller files that it may be split into. */
  private get maxFileBytes(): number {
    return this.limits.bytes * (3 / 4);
  }

  private post({ kinds, keys, contents }: EntryHashes): void {
    const { balances, counts } = this;
    for (let row = 0; row < kinds.length; row++) {
      const kind = kinds[row]! & ~NEWER;
      const bucket = findBucket(keys, row);
      counts[bucket]!++;
      if (kind === ENTRY.deleted || kind === ENTRY.bad) this.irregular.add(bucket);
      if (kind !== ENTRY.source && kind < ENTRY.stored) continue;
      // Weighing a row by its key keeps two keys that have swapped their values from cancelling out.
      const sign = kind === ENTRY.source ? 1 : -1;
      balances[2 * bucket]! += sign * Math.imul(contents[2 * row]!, keys[2 * row]! | 1);
      balances[2 * bucket + 1]! += sign * Math.imul(contents[2 * row + 1]!, keys[2 * row + 1]! | 1);
    }
  }

  private findUnbalanced(): number[] {
    const { balances, irregular } = this;
    const differs = (bucket: number): boolean => balances[2 * bucket] !== 0 || balances[2 * bucket + 1] !== 0;
    return [...this.counts.keys()].filter((bucket) => differs(bucket) || irregular.has(bucket));
  }

  private groupBuckets(buckets: readonly number[], maxEntries: number): number[][] {
    const groups: number[][] = [];
    let entries = Infinity;
    for (const bucket of buckets) {
      const count = this.counts[bucket] ?? 0;
      if (entries + count > maxEntries || groups.length === 0) {
        groups.push([]);
        entries = 0;
      }
      groups.at(-1)?.push(bucket);
      entries += count;
    }
    return groups;
  }

  private async *examine(file: EntryFile, buckets: readonly number[]): AsyncGenerator<Difference[]> {
    const groups = this.groupBuckets(buckets, this.limits.entries);
    if (groups.length <= MAX_READINGS) {
      for (const group of groups) yield await this.tally(file, group);
      return;
    }
    const groupsPerFile = Math.ceil(groups.length / MAX_READINGS);
    for (let first = 0; first < groups.length; first += groupsPerFile) {
      const share = groups.slice(first, first + groupsPerFile).flat();
      const smaller = new EntryFile(this.limits.folder);
      try {
        for await (const block of file.read(selectBuckets(share))) smaller.append(encodeBlock(block));
        yield* this.examine(smaller, share);
      } finally {
        smaller.remove();
      }
    }
  }

  private async tally(file: EntryFile, buckets: readonly number[]): Promise<Difference[]> {
    const tallies = new Map<number, KeyTally>();
    for await (const block of file.read(selectBuckets(buckets))) {
      for (let row = 0; row < block.kinds.length; row++) {
        const id = toKeyId(block.keys, row);
        const tally = tallies.get(id) ?? new KeyTally(id, this.rules);
        tallies.set(id, tally);
        tally.add(block, row);
      }
    }
    return [...tallies.values()].flatMap((tally) => tally.findDifference() ?? []);
  }
}
