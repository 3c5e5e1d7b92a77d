// Where everything is. Names that start with `_` are passed over by Hive, Spark, Athena and Arrow.
import type { Store } from '@millrace/storage';
import { createHash } from 'node:crypto';
import type { ExportFormat } from '@millrace/connector';

/** File systems allow 255 bytes, and a partition's folder has a name and a value. */
const MAX_NAME_BYTES = 200;
const MAX_PARTITION_BYTES = 120;
const SHORTENED = '~';
const NULL_PARTITION = '__HIVE_DEFAULT_PARTITION__';
const DATA_FILE = /\/(\d{10})-\d{8}T\d{9}-[0-9a-f]+-\d+\.(parquet|jsonl|csv)$/;

export const WORK_FOLDER = '_mr_work';
export const VERSIONS_FOLDER = '_mr_table';

/** A dataset in its store. */
export interface DatasetStore {
  readonly store: Store;
  readonly layout: DatasetLayout;
}

const percentEncoded = (text: string): string =>
  [...Buffer.from(text)].map((byte) => `%${byte.toString(16).toUpperCase().padStart(2, '0')}`).join('');

/** Text as one step of a path, with Hive's `%XX` for all that could mean something there. Windows drops a dot at the end. */
function toPathSegment(text: string, mostBytes: number): string {
  const escaped = text.replace(/[^\p{L}\p{N}_.-]|^\.|\.$/gu, percentEncoded);
  if (Buffer.byteLength(escaped) <= mostBytes) return escaped;
  const tag = SHORTENED + createHash('sha256').update(text).digest('hex').slice(0, 16);
  const { read } = new TextEncoder().encodeInto(escaped, new Uint8Array(mostBytes - tag.length));
  return escaped.slice(0, read).replace(/%.?$/, '') + tag;
}

/** The name that a folder stands for. It is `undefined` if the folder's name was shortened, or is not one of ours. */
export function parseFolderName(folder: string): string | undefined {
  const name = new URLSearchParams(`name=${folder}`).get('name')!;
  return toPathSegment(name, MAX_NAME_BYTES) === folder ? name : undefined;
}

/** Such as `country=NO/day=2025-01-31/`. */
export function partitionFolder(names: readonly string[], values: readonly (string | null)[]): string {
  const valueOf = (value: string | null): string =>
    value === null ? NULL_PARTITION : toPathSegment(value, MAX_PARTITION_BYTES).replace(/^_(?=_HIVE_)/, percentEncoded);
  return names.map((name, index) => `${toPathSegment(name, MAX_PARTITION_BYTES)}=${valueOf(values[index]!)}/`).join('');
}

const padded = (sequence: number): string => String(sequence).padStart(10, '0');

/** The sequence comes first, so that names sort in the order of the commits. */
export const dataFileName = (sequence: number, loadId: string, index: number, format: ExportFormat): string =>
  `${padded(sequence)}-${loadId}-${String(index).padStart(5, '0')}.${format}`;

/** Gives `undefined` for a file that Millrace did not write. */
export function parseDataFileName(name: string): { sequence: number; format: ExportFormat } | undefined {
  const [, sequence, format] = DATA_FILE.exec(name) ?? [];
  return sequence === undefined ? undefined : { sequence: Number(sequence), format: format as ExportFormat };
}

/** All its folders end in `/`. */
export class DatasetLayout {
  readonly root: string;
  readonly journal: string;
  readonly attempts: string;
  readonly staging: string;

  constructor(readonly dataset: string = 'main') {
    this.root = `${toPathSegment(dataset, MAX_NAME_BYTES)}/`;
    this.journal = `${this.root}${WORK_FOLDER}/journal/`;
    this.attempts = `${this.root}${WORK_FOLDER}/attempts/`;
    this.staging = `${this.root}${WORK_FOLDER}/staging/`;
  }

  table(name: string): string {
    return `${this.root}${toPathSegment(name, MAX_NAME_BYTES)}/`;
  }

  version(table: string, sequence: number): string {
    return `${this.table(table)}${VERSIONS_FOLDER}/${padded(sequence)}`;
  }

  /** It has no extension, so that no reader's pattern matches it. */
  staged(attemptId: string, table: string, index: number): string {
    return `${this.attempts}${attemptId}/${toPathSegment(table, MAX_NAME_BYTES)}/${index}`;
  }

  marker(loadId: string): string {
    return `${this.root}_mr_loads/${loadId}.json`;
  }
}
