// The paths of a dataset's files, which are a stored format. Millrace's own folders start with `_`, so Hive, Spark,
// Athena and Arrow pass over them.
import type { Store } from '@millrace/storage';
import { createHash } from 'node:crypto';
import type { ExportFormat } from '@millrace/connector';

// File systems allow 255 bytes in a name. A partition's folder has to fit both a column's name and a value.
const MAX_NAME_BYTES = 200;
const MAX_PARTITION_BYTES = 120;
/** In a name that was too long, this comes before the hash that replaces its end. */
const SHORTENED_MARK = '~';
const NULL_PARTITION = '__HIVE_DEFAULT_PARTITION__';
const DATA_FILE = /\/(\d{10})-(\d{8}T\d{9}-[0-9a-f]+)-\d+\.(parquet|jsonl|csv)$/;

const WORK_FOLDER = '_mr_work';
export const VERSIONS_FOLDER = '_mr_table';

/** A dataset in its store. */
export interface DatasetStore {
  readonly store: Store;
  readonly layout: DatasetLayout;
}

function percentEncode(text: string): string {
  return Array.from(Buffer.from(text), (byte) => `%${byte.toString(16).toUpperCase().padStart(2, '0')}`).join('');
}

/**
 * Turns text into the name of a folder, with Hive's `%XX` for every character that could mean something in a path.
 * That includes a dot at the end, which Windows drops.
 */
function toPathSegment(text: string, maxBytes: number): string {
  const escaped = text.replace(/[^\p{L}\p{N}_.-]|^\.|\.$/gu, percentEncode);
  if (Buffer.byteLength(escaped) <= maxBytes) return escaped;
  const suffix = SHORTENED_MARK + createHash('sha256').update(text).digest('hex').slice(0, 16);
  // The cut may split neither a character nor a `%XX`.
  const { read: fittingLength } = new TextEncoder().encodeInto(escaped, new Uint8Array(maxBytes - suffix.length));
  return escaped.slice(0, fittingLength).replace(/%.?$/, '') + suffix;
}

/** The name that a folder stands for. It is `undefined` if the folder's name was shortened, or is not one of ours. */
export function parseFolderName(folder: string): string | undefined {
  // Unlike `decodeURIComponent`, this does not throw on a malformed `%`.
  const name = new URLSearchParams(`name=${folder}`).get('name');
  return name !== null && toPathSegment(name, MAX_NAME_BYTES) === folder ? name : undefined;
}

function formatPartitionValue(value: string | null): string {
  if (value === null) return NULL_PARTITION;
  // A text that looks like Hive's name for null must not be read as null.
  return toPathSegment(value, MAX_PARTITION_BYTES).replace(/^_(?=_HIVE_)/, percentEncode);
}

/** Makes a path such as `country=NO/day=2025-01-31/`, from one value for each name. */
export function partitionFolder(names: readonly string[], values: readonly (string | null)[]): string {
  const levels = names.map(
    (name, index) => `${toPathSegment(name, MAX_PARTITION_BYTES)}=${formatPartitionValue(values[index]!)}/`,
  );
  return levels.join('');
}

/** Reads the partition folders in a path below a table's folder. It leaves out those that were shortened. */
export function parsePartitionFolders(path: string): [name: string, value: string | null][] {
  const levels = path.split('/').slice(0, -1);
  return levels.flatMap((level): [string, string | null][] => {
    const [[name, text] = ['', '']] = new URLSearchParams(level);
    const value = level.endsWith(`=${NULL_PARTITION}`) ? null : text;
    return partitionFolder([name], [value]) === `${level}/` ? [[name, value]] : [];
  });
}

const padSequence = (sequence: number): string => String(sequence).padStart(10, '0');

/** The sequence comes first, so that names sort in the order of the commits. */
export const dataFileName = (sequence: number, loadId: string, index: number, format: ExportFormat): string =>
  `${padSequence(sequence)}-${loadId}-${String(index).padStart(5, '0')}.${format}`;

export interface DataFileName {
  readonly sequence: number;
  readonly loadId: string;
  readonly format: ExportFormat;
}

/** Returns `undefined` for a file that Millrace did not write. */
export function parseDataFileName(name: string): DataFileName | undefined {
  const [, sequence, loadId, format] = DATA_FILE.exec(name) ?? [];
  return loadId === undefined ? undefined : { sequence: Number(sequence), loadId, format: format as ExportFormat };
}

/** The paths of one dataset, relative to its store. Those of folders end in `/`. */
export class DatasetLayout {
  readonly root: string;
  readonly journal: string;
  readonly attempts: string;
  readonly staging: string;
  readonly markers: string;

  constructor(readonly dataset: string = 'main') {
    this.root = `${toPathSegment(dataset, MAX_NAME_BYTES)}/`;
    this.journal = `${this.root}${WORK_FOLDER}/journal/`;
    this.attempts = `${this.root}${WORK_FOLDER}/attempts/`;
    this.staging = `${this.root}${WORK_FOLDER}/staging/`;
    this.markers = `${this.root}_mr_loads/`;
  }

  table(name: string): string {
    return `${this.root}${toPathSegment(name, MAX_NAME_BYTES)}/`;
  }

  versions(table: string): string {
    return `${this.table(table)}${VERSIONS_FOLDER}/`;
  }

  version(table: string, sequence: number): string {
    return this.versions(table) + padSequence(sequence);
  }

  /**
   * Where a data file waits until its load is applied. `folder` is an attempt's id, or a path below it. The file has no
   * extension, so that no reader's pattern matches.
   */
  staged(folder: string, table: string, index: number): string {
    return `${this.attempts}${folder}/${toPathSegment(table, MAX_NAME_BYTES)}/${index}`;
  }

  marker(loadId: string): string {
    return `${this.markers}${loadId}.json`;
  }
}
