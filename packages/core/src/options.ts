import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { KeyOf, PathOf } from './keys.js';
import type { Masks } from './mask.js';
import type { ResourceSettingOptions } from './settings.js';
import type { DataType } from './types.js';

export const WRITE_DISPOSITIONS = ['append', 'replace', 'merge', 'scd2'] as const;
export type WriteDisposition = (typeof WRITE_DISPOSITIONS)[number];

export const DELETE_MODES = ['remove', 'mark', 'keep'] as const;
export type DeleteMode = (typeof DELETE_MODES)[number];

export const CONTRACT_MODES = ['evolve', 'freeze', 'discard-row', 'discard-value'] as const;
export type ContractMode = (typeof CONTRACT_MODES)[number];

/** In a `hardDelete` column, the texts that keep a row, in lower case. */
export const FALSE_MARKERS: readonly string[] = ['', '0', 'false', 'f', 'no', 'n'];

export const PARTITION_TRANSFORMS = ['identity', 'year', 'month', 'day', 'hour', 'bucket'] as const;
export type PartitionTransform = (typeof PARTITION_TRANSFORMS)[number];

/** What to partition by: a key in the source's spelling, or a transform of one. Times are truncated in UTC. */
export type PartitionKey<Row = unknown> =
  | PathOf<Row>
  | { column: PathOf<Row>; transform: Exclude<PartitionTransform, 'bucket'> }
  | { column: PathOf<Row>; transform: 'bucket'; buckets: number };

export interface ColumnOptions {
  /** Wins over inference. A value that does not fit it is a bad row. */
  type?: DataType;
  /** `false` makes a null or missing value a bad row. `true` lets a key be null, and null then matches null. */
  nullable?: boolean;
  /** Digits of a `decimal` (default 38). */
  precision?: number;
  /** Digits of a `decimal` after the point (default 9). */
  scale?: number;
  /** Reads numbers as time since 1970, for a `timestamp` or `datetime`. */
  unit?: 's' | 'ms' | 'us';
  /** Among rows with one primary key, the highest (`'desc'`) or lowest (`'asc'`) value wins. */
  dedupSort?: 'asc' | 'desc';
  /** `true`, 1, `'yes'` or a time deletes the row's key. Null, `false`, 0, `''` and `'no'` keep it. */
  hardDelete?: boolean;
}

export interface SchemaContract {
  /** New tables, root and nested. */
  tables?: ContractMode;
  /** New columns of tables that exist. */
  columns?: ContractMode;
  /** Widening and variant columns. */
  dataType?: ContractMode;
}

export type CursorValue = string | number | bigint | Date;

export interface IncrementalOptions<Row = unknown> {
  /** A dotted path in the source's spelling. Only `commitEvery` over incremental files needs none. */
  cursor?: PathOf<Row>;
  /** Where the first run starts. Inclusive. */
  initialValue?: CursorValue;
  /** Where to stop, exclusive. A run that has one is a backfill, and leaves the stored cursor alone. */
  endValue?: CursorValue;
  /** How far back to read again: a number, or a duration such as `'90s'`. Needs `merge` or `scd2`. */
  lag?: number | string;
  /** `'desc'` moves the cursor down. */
  direction?: 'asc' | 'desc';
  /** What to do with a row whose cursor is null. By default it is a bad row. */
  onNull?: 'fail' | 'include' | 'exclude';
  /** Promises that rows come sorted by the cursor, so that reading can stop at the end of the range. */
  rowOrder?: 'asc' | 'desc';
  /**
   * Commits rows and cursor after about this many rows. Needs a `rowOrder` that follows `direction`, or incremental
   * files.
   */
  commitEvery?: number;
}

export interface ResourceOptions<Row = unknown> extends ResourceSettingOptions {
  /** The table's name (default: the resource's), or a function that picks one for each row. */
  table?: string | { pick(row: Row): string }['pick'];
  /** Default `'append'`. By default a transformer's rows follow their parent row. */
  writeDisposition?: WriteDisposition;
  /** The key or keys that identify a row, in the source's spelling. */
  primaryKey?: PathOf<Row> | readonly PathOf<Row>[];
  /** Names groups of rows that a load replaces whole. */
  mergeKey?: PathOf<Row> | readonly PathOf<Row>[];
  /** Options for columns, by source key. A dotted path reaches into objects and lists. */
  columns?: { readonly [Key in KeyOf<Row>]?: ColumnOptions };
  /** Replaces values before anything is written, by source key: with `hashed(secret)`, `null` or a function. */
  mask?: Masks<Row>;
  /** Objects and lists deeper than this stay JSON. */
  maxTableNesting?: number;
  schemaContract?: SchemaContract;
  /** For a source with a catalog, such as a SQL table: `'fail'` stops when its columns or key change. */
  onSchemaChange?: 'follow' | 'fail';
  /** Any Standard Schema validator. Its output is what loads; a row that it rejects is a bad row. */
  validate?: StandardSchemaV1;
  /** `'quarantine'` sends bad rows to `_mr_quarantine` instead of failing the load. */
  onBadRow?: 'fail' | 'quarantine';
  /** `'quarantine'` records a file that cannot be read in `_mr_quarantine`, and loads the others. Default `'fail'`. */
  onBadFile?: 'fail' | 'quarantine';
  /** More quarantined rows than this fail the load. */
  maxBadRows?: number;
  incremental?: IncrementalOptions<Row>;
  /**
   * What becomes of a merged row that the source no longer has. `'mark'` sets its `_mr_deleted_at`. Default `'keep'`.
   * The other two have each run compare the keys.
   */
  deletes?: DeleteMode;
  /** Splits the table into partitions, in a destination that has them. */
  partitionBy?: PartitionKey<Row> | readonly PartitionKey<Row>[];
  /** Sorts the table's storage by these keys, in a destination that can. */
  clusterBy?: PathOf<Row> | readonly PathOf<Row>[];
  /** `false` feeds transformers without loading a table. */
  selected?: boolean;
  /** The names of resources of the same source that must have committed before this one's code starts. */
  after?: string | readonly string[];
}

/** Some values of a cursor. `from` is inclusive, and `to` exclusive. */
export interface BackfillRange {
  from: CursorValue;
  to: CursorValue;
}

/** The options of any run, on one machine or many. */
export interface CommonRunOptions {
  /** Forgets the cursors and state, and replaces the tables. */
  refresh?: boolean;
  /** A resource that has committed under this key is skipped. */
  idempotencyKey?: string;
  signal?: AbortSignal;
}

export interface RunOptions extends CommonRunOptions {
  /** Reads this range of the cursor again. It leaves the stored cursor alone, and doubles no row. */
  backfill?: BackfillRange;
  /** Reads a sample, and reports the tables and schema changes that it would make. It writes nothing. */
  dryRun?: boolean;
}
