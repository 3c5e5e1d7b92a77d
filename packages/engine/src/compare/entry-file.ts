// What a comparison notes of each row, and the temporary file that holds those notes.
import { randomUUID } from 'node:crypto';
import { appendFileSync, closeSync, mkdirSync, openSync, readSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';

/** What an entry stands for. */
export const ENTRY = {
  /** A row of the source. */
  source: 0,
  /** A row of the source with a delete marker. */
  deleted: 1,
  /** A row of the source that cannot load. */
  bad: 2,
  /** It only names a key: the source's row that a follower's rows come from, or a change in a log. */
  parent: 3,
  /** The key is not to be compared. */
  ignored: 4,
  /** A row of the stored root table. */
  stored: 5,
  /** Such a row outside the cursor's range, where the source is not read. */
  outside: 6,
  /** A row of a stored nested table. */
  nested: 7,
} as const;

/** Added to the kind of a source's row that has changed since the last run. */
export const NEWER = 8;

/** Values that are needed only for the rows that differ. Each list has one for each row. */
export interface EntryLabels {
  /** A list for each part of the key. */
  readonly key?: readonly (readonly unknown[])[];
  readonly cursor?: readonly unknown[];
  /** The values of the `dedupSort` column. */
  readonly rank?: readonly unknown[];
}

/** The entries for one page of rows. */
export interface EntryHashes {
  readonly kinds: Uint8Array;
  /** Two words for each row, as in `RowSums`. */
  readonly keys: Int32Array;
  readonly contents: Int32Array;
  /** Where one key may have several versions of several rows each: a number for each row's version. */
  readonly versions?: Int32Array;
}

export interface EntryBlock extends EntryHashes {
  readonly labels: EntryLabels;
}

/** Keeps the rows at some indices. */
export function pickEntries(
  { kinds, keys, contents, versions, labels }: EntryBlock,
  rows: readonly number[],
): EntryBlock {
  const pick = <Value>(values: ArrayLike<Value>): Value[] => rows.map((row) => values[row]!);
  const pickPairs = (words: Int32Array): Int32Array =>
    new Int32Array(2 * rows.length).map((_, at) => words[2 * rows[at >> 1]! + (at & 1)]!);
  return {
    kinds: Uint8Array.from(pick(kinds)),
    keys: pickPairs(keys),
    contents: pickPairs(contents),
    versions: versions && Int32Array.from(pick(versions)),
    labels: {
      key: labels.key?.map(pick),
      cursor: labels.cursor && pick(labels.cursor),
      rank: labels.rank && pick(labels.rank),
    },
  };
}

/** A block starts with its number of rows, whether it has versions, and the size of its labels. */
const HEADER_WORDS = 3;

const toBytes = ({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array =>
  new Uint8Array(buffer, byteOffset, byteLength);

/** Gives a block as the pieces to write. Words come before bytes, so that they can be read back in place. */
export function encodeBlock({ kinds, keys, contents, versions, labels }: EntryBlock): Uint8Array[] {
  const serialized = serialize(labels);
  const header = Uint32Array.of(kinds.length, versions ? 1 : 0, serialized.length);
  return [header, keys, contents, ...(versions ? [versions] : []), kinds, serialized].map(toBytes);
}

/** Its calls are synchronous: each is short, and cheaper than a turn through the thread pool. */
export class EntryFile {
  private bytes = 0;
  private readonly path: string;
  private readonly file: number;

  constructor(folder: string) {
    this.path = join(folder, `comparison-${randomUUID()}`);
    // A run that starts beside `verify` clears the folder.
    mkdirSync(folder, { recursive: true });
    this.file = openSync(this.path, 'wx+', 0o600);
  }

  append(pieces: readonly Uint8Array[]): void {
    for (const piece of pieces) {
      appendFileSync(this.file, piece);
      this.bytes += piece.length;
    }
  }

  /** Yields the entries that `select` picks from each block. Labels are read only for blocks that have some. */
  async *read(select: (hashes: EntryHashes) => number[]): AsyncGenerator<EntryBlock> {
    for (let position = 0; position < this.bytes;) {
      const [length = 0, hasVersions = 0, labelBytes = 0] = new Uint32Array(this.readAt(position, 4 * HEADER_WORDS));
      position += 4 * HEADER_WORDS;
      const wordBytes = 4 * length * (4 + hasVersions);
      const buffer = this.readAt(position, wordBytes + length);
      position += buffer.byteLength;
      const hashes: EntryHashes = {
        keys: new Int32Array(buffer, 0, 2 * length),
        contents: new Int32Array(buffer, 8 * length, 2 * length),
        versions: hasVersions ? new Int32Array(buffer, 16 * length, length) : undefined,
        kinds: new Uint8Array(buffer, wordBytes),
      };
      const rows = select(hashes);
      if (rows.length > 0) {
        const labels = deserialize(new Uint8Array(this.readAt(position, labelBytes))) as EntryLabels;
        yield pickEntries({ ...hashes, labels }, rows);
      }
      position += labelBytes;
      await setImmediate();
    }
  }

  remove(): void {
    closeSync(this.file);
    rmSync(this.path, { force: true });
  }

  private readAt(position: number, length: number): ArrayBuffer {
    const bytes = new Uint8Array(length);
    if (readSync(this.file, bytes, 0, length, position) < length)
      throw new Error(`The temporary file ${this.path} was cut short.`);
    return bytes.buffer;
  }
}
