// A round may have millions of files, and a file's item takes kilobytes. So the round keeps only a few facts of each,
// and holds on to an item only from its first reading until its checksum is taken.
import type { IncrementalFiles, ListedFile } from '@millrace/core';
import type { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import { fileVersion } from './file-memory.js';
import type { Position } from './position.js';

/** A file has long been read by the time that this many later ones are opened, so its checksum needs no download. */
const MAX_OPEN_FILES = 2000;
const CHECKSUMS_AT_ONCE = 8;

/** A file, and the tables that need the same part of it. */
export interface PickedFile {
  readonly file: ListedFile;
  readonly files: IncrementalFiles<ListedFile>;
  readonly positions: readonly Position[];
  readonly loadedBytes: number;
}

/** What is left of a picked file. */
export interface FileFacts {
  readonly url: string;
  readonly version: string;
  readonly size: number;
  readonly checksum: string | undefined;
  readonly positions: readonly Position[];
}

/** The positions are indices into those of the listing. */
type StoredFacts = readonly [url: string, version: string, size: number, positions: readonly number[]];

/** What may follow a file's facts, besides its checksum. */
const TAKEN = '+';
const LEFT_OUT = '-';

export class PickedFiles {
  /** How many files have been picked, and not left out. */
  count = 0;
  private nextNumber = 0;
  private readonly items = new WeakMap<object, { key: string; loadedBytes: number }>();
  /** By a file's number: its facts, and then what has happened to it. */
  private readonly history: SpillMap;
  /** The files that something has begun to read, and whose checksums are still to be taken. */
  private readonly opened: { key: string; pick: PickedFile }[] = [];

  constructor(
    private readonly positions: readonly Position[],
    area: SpillArea,
  ) {
    this.history = new SpillMap(area);
  }

  add(pick: PickedFile): void {
    const { file, files, positions, loadedBytes } = pick;
    const key = String(this.nextNumber++);
    const indices = positions.map((position) => this.positions.indexOf(position));
    const facts: StoredFacts = [file.url, fileVersion(file), file.size, indices];
    this.leaveOut(file);
    this.count++;
    this.items.set(file, { key, loadedBytes });
    this.history.add(key, [JSON.stringify(facts)]);
    files.whenRead(file, () => this.opened.push({ key, pick }));
  }

  leaveOut(row: unknown): void {
    const item = this.items.get(row as object);
    if (!item) return;
    this.items.delete(row as object);
    this.history.add(item.key, [LEFT_OUT]);
    this.count--;
  }

  /** Notes that a reader has taken the file, and gives how many of its first bytes have loaded before. */
  noteTaken(file: ListedFile): number {
    const item = this.items.get(file);
    if (item) this.history.add(item.key, [TAKEN]);
    return item?.loadedBytes ?? 0;
  }

  /** Takes the checksums of the files that were opened long ago, or of all. */
  async takeChecksums(which: 'old' | 'all'): Promise<void> {
    const kept = which === 'old' ? MAX_OPEN_FILES + CHECKSUMS_AT_ONCE : 0;
    while (this.opened.length > kept) {
      const checksums = this.opened.splice(0, CHECKSUMS_AT_ONCE).map(async ({ key, pick: { file, files } }) => {
        const checksum = this.items.has(file) ? await files.checksumIfRead(file) : undefined;
        if (checksum !== undefined) this.history.add(key, [checksum]);
      });
      await Promise.all(checksums);
    }
  }

  /** Gives the files that were not left out, in their order. With `onlyTaken`, only those that a reader has taken. */
  *list(onlyTaken: boolean): Generator<FileFacts> {
    for (let number = 0; number < this.nextNumber; number++) {
      const [facts = '', ...events] = this.history.get(String(number));
      if (events.includes(LEFT_OUT) || (onlyTaken && !events.includes(TAKEN))) continue;
      const [url, version, size, indices] = JSON.parse(facts) as StoredFacts;
      const positions = indices.flatMap((index) => this.positions[index] ?? []);
      yield { url, version, size, checksum: events.find((event) => event !== TAKEN), positions };
    }
  }

  discard(): void {
    this.history.discard();
  }
}
