import type { Table } from 'apache-arrow';
import type { Compaction } from './compaction.js';
import type { ExportedTable, FileExporter } from './file-export.js';
import type { PartitionTransform, WriteDisposition } from './options.js';
import type { SourcePage } from './page.js';
import type { RunHistory } from './run-history.js';
import type { ColumnSchema, Schema } from './schema.js';
import type { Settings } from './settings.js';
import type { ColumnType, NativeType } from './types.js';
import type { UnfinishedLoads } from './unfinished-loads.js';

/** Where a pipeline's tables live. It holds the truth: rows, schemas, state and the loads that committed. */
export interface Destination {
  /** Identifies this destination, in messages and in load packages. It must hold no secret. */
  readonly id: string;
  readonly abilities: Abilities;
  connect(options: ConnectOptions): Promise<DestinationClient>;
  /** Whether the same call may succeed a little later. */
  isTransient(error: unknown): boolean;
}

/**
 * What a destination can do. The engine refuses anything else before it extracts, and `destinationSuite` picks its
 * cases by these.
 */
export interface Abilities {
  /** The longest name of a table or column, in bytes. */
  readonly maxNameBytes: number;
  /** Whether a `bigint` column can become `double`. */
  readonly widensIntegers: boolean;
  readonly dispositions: readonly WriteDisposition[];
  /** Whether readers see all the tables of a load change at one moment. */
  readonly commitsTogether: boolean;
  /**
   * Whether a `merge` or `scd2` write may have `deletions`, `spared`, `nullableKeys` and `keepsEachVersion`.
   * Where it may not, a load that
   * needs them is refused. Default false.
   */
  readonly matchesKeySets?: boolean;
  /** @internal Whether a table's earlier versions stay for a while. The client then has `findRollbackObstacle`. */
  readonly keepsVersions?: boolean;
  /** Whether `text` can hold U+0000. Where it cannot, such a value is a bad row. Default true. */
  readonly holdsNul?: boolean;
  /** Columns in a table, Millrace's own included. Default: no limit. */
  readonly maxColumns?: number;
  /** Names that a column cannot have, in lower case. Such a column gets `_2`, with a warning. */
  readonly reservedColumns?: readonly string[];
  /**
   * The first and last year of a date or time. One outside goes to a text variant, or is a bad row if its column can
   * have none. Default: no limit.
   */
  readonly years?: readonly [first: number, last: number];
  /** The same for a `date`, where that holds fewer years than a time does. Default: `years`. */
  readonly dateYears?: readonly [first: number, last: number];
  /**
   * Whether a query can compare a `timestamp` with a parameter that ends in `Z`. Where it cannot, Millrace's own
   * queries give the time in UTC without it. Default true.
   */
  readonly parsesZonedParameters?: boolean;
  /**
   * SQL for the first four bytes of the SHA-256 of the text `$1`, as an unsigned number with the highest byte first.
   * With it, `deletes` compares text keys by checksums, and need not list them all.
   */
  readonly textHashSql?: string;
  /** What `partitionBy` may ask for. A destination that has no partitions leaves it out, and ignores the option. */
  readonly partitionTransforms?: readonly PartitionTransform[];
}

export interface ConnectOptions {
  readonly pipeline: string;
  readonly dataset: string | undefined;
  readonly settings: Settings;
  /**
   * Two clients that write for one pipeline must never both commit. One fails with `ALREADY_RUNNING`, when it connects
   * or when it commits.
   */
  readonly access: 'read' | 'write';
  /** @internal Whether connecting leaves unfinished loads as they are, since they may be about to be given up. */
  readonly keepsUnfinished?: boolean;
  /** @internal Whether a reader takes a database that does not exist yet for an empty one. */
  readonly mayBeMissing?: boolean;
  /** @internal Measures how much of `storageLimit` the working folder leaves for more files. */
  readonly measureRoom?: () => number;
}

export type QueryParameter = string | number | bigint | boolean | Uint8Array | null;

/** SQL with `$1` parameters and double-quoted names, in which the dataset's tables need no prefix. */
export interface QueryRunner {
  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]>;
  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table>;
  /**
   * Hands over a large result in pages of about this many rows, each once `take` is done with the last. Without it,
   * `deletes` and `verify` read a table with a query for each page.
   */
  queryInPages?(sql: string, pageRows: number, take: (page: SourcePage) => Promise<void>): Promise<void>;
}

/** A connection for one pipeline and dataset. State and load records are those of that pipeline. */
export interface DestinationClient extends Partial<QueryRunner> {
  /**
   * @internal Identifies the database, where the destination's `id` cannot until it connects. A package loads only
   * into the database that it was extracted for.
   */
  readonly place?: string;
  /** Takes the place of `Abilities.years`, where the server turns out to hold more. */
  readonly years?: Abilities['years'];
  /** @internal For a destination that commits in steps. */
  readonly unfinished?: UnfinishedLoads;
  /** @internal Without it, the destination has no `_mr_runs`. */
  readonly runs?: RunHistory;
  /** With `only`, which names root tables in lower case, the schemas of the others may be left out. */
  readSchemas(only?: readonly string[]): Promise<Schema[]>;
  /** With `only`, the states of other resources may be left out. */
  readStates(only?: readonly ResourceId[]): Promise<ResourceState[]>;
  readSeen(resource: ResourceId): Promise<SeenEntry[]>;
  /** Hands over the same entries some thousands at a time. Without it, a run briefly holds them all in memory. */
  readSeenInPages?(resource: ResourceId, take: (entries: readonly SeenEntry[]) => void): Promise<void>;
  /** Gives the newest loads first. */
  readLoads(filter: LoadFilter): Promise<LoadRecord[]>;
  /** Publishes all of a load or none of it. Committing a load id a second time does nothing. */
  commit(load: Load, signal: AbortSignal): Promise<void>;
  /** Room for a load's rows ahead of its commit. Without it, a load that outgrows `storageLimit` fails. */
  readonly staging?: FileStaging | QueryStaging;
  /** For a destination whose tables would otherwise gain files with every load. */
  readonly compaction?: Compaction;
  /** @internal For a destination whose data files several processes can write. */
  readonly exporter?: FileExporter;
  /** Removes root tables with their nested tables and schemas, and the state of resources, in one commit. */
  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void>;
  /** Removes columns with their values, and stores the new schema, in one commit. It serves `millrace drop --column`. */
  dropColumns?(drop: ColumnDrop, signal: AbortSignal): Promise<void>;
  /** @internal Says why a write with this `rollback` would fail for these tables, if it would. */
  findRollbackObstacle?(tables: readonly string[], rollback: Rollback): Promise<string | undefined>;
  /**
   * The dataset's tables as the destination's own catalog has them, Millrace's tables and columns included.
   * With `only`, the other tables may be left out.
   */
  describe(only?: readonly string[]): Promise<StoredTable[]>;
  /** Gives the datasets that Millrace has written to, for the command line. */
  datasets?(): Promise<string[]>;
  close(): Promise<void>;
}

/** Columns to remove from a root table and its nested tables. */
export interface ColumnDrop {
  /** A table or a column that is gone already is no error. */
  readonly tables: readonly { readonly name: string; readonly columns: readonly string[] }[];
  /** The schema to store. */
  readonly schema: Schema;
  /** The stored schema. The commit fails with `SCHEMA_CONFLICT` if it has changed. */
  readonly previous: Schema;
}

export interface StoredTable {
  readonly name: string;
  /** The columns in their order. A UUID counts as `text`. */
  readonly columns: readonly (ColumnType & { readonly name: string })[];
}

/** Keeps a load's files until its commit, where no reader sees them, so that the working folder can stay small. */
export interface FileStaging {
  /** Stores a local file's bytes durably, and gives a name for them. */
  put(loadId: string, path: string, signal: AbortSignal): Promise<string>;
  /** Writes the bytes to a local file again. It is called during `commit`, while the load's rows are being read. */
  get(name: string, path: string, signal: AbortSignal): Promise<void>;
  /** Removes what this pipeline has staged, except for the loads in `keep`. A commit removes its own. */
  clear(keep: readonly string[]): Promise<void>;
}

/** Staging for a destination that is a DuckDB database, and so runs `TableData.queries` itself. */
export interface QueryStaging extends Pick<FileStaging, 'clear'> {
  /** Stores a query's rows, and gives what to read them by in a FROM clause. */
  putQuery(loadId: string, rows: RowQuery, signal: AbortSignal): Promise<string>;
}

export interface ResourceId {
  readonly source: string;
  readonly resource: string;
}

export interface ResourceState extends ResourceId {
  /** The load that wrote this state. */
  readonly loadId: string;
  /** The engine's own text, to be kept as it is. */
  readonly state: string;
}

/** One row that was loaded at a cursor's boundary. `scope` tells a transformer's cursors apart. */
export type SeenEntry = readonly [scope: string, hash: string];

/** A resource's new state, which commits with a load. */
export interface StateChange extends ResourceId {
  readonly state: string;
  /** The scopes whose seen entries are deleted before `addSeen` is added. */
  readonly clearSeen: 'all' | readonly string[];
  readonly addSeen: readonly SeenEntry[];
  /** A large change has this too. It gives the same in pages, where reading the two lists puts all of it in memory. */
  seenChange?(): SeenChange;
}

export interface SeenChange {
  /** Whether all the resource's seen entries are deleted first. */
  readonly clearsAll: boolean;
  /** To be applied in their order. */
  readonly pages: Iterable<SeenPage>;
}

export interface SeenPage {
  /** The scopes whose entries are deleted before `add` is added. */
  readonly clear: readonly string[];
  readonly add: readonly SeenEntry[];
}

/** Picks the load records that match every member that is given. */
export interface LoadFilter extends Partial<ResourceId> {
  readonly loadId?: string;
  readonly idempotencyKey?: string;
  readonly limit: number;
}

export interface LoadRecord extends ResourceId {
  readonly loadId: string;
  readonly idempotencyKey: string | undefined;
  readonly committedAt: Date;
  /** To be kept as it is, with all its members. */
  readonly tables: Readonly<Record<string, LoadedTable>>;
}

/**
 * What a load did to a root table.
 * - `append`: it only added rows.
 * - `overwrite`: it may have changed or deleted stored rows.
 * - `rebuild`: it also changed the table's columns, or deleted the rows of other resources.
 * - `replay`: its rows came out of the quarantine.
 */
export type LoadEffect = 'append' | 'overwrite' | 'rebuild' | 'replay';

export interface LoadedTable {
  readonly rows: number;
  /** For `millrace undo`. Only a root table has it, and records from before that command do not. */
  readonly effect?: LoadEffect;
  /** The resources that had no rows in the table before the load. */
  readonly newWriters?: readonly ResourceId[];
}

/** @internal Names the load whose changes a write takes back. */
export interface Rollback {
  readonly loadId: string;
  /** When that load began, in milliseconds since 1970. */
  readonly startedMs: number;
}

/** Everything that one commit publishes. */
export interface Load extends Omit<LoadRecord, 'committedAt'> {
  /** Further resources that commit with this load, each of which gets a load record too. */
  readonly companions: readonly ResourceId[];
  readonly writes: readonly Write[];
  /** Whether some of its rows are in the client's `staging`. */
  readonly isStaged: boolean;
  /** How many bytes the destination may write to the working folder. */
  readonly spillBytes: number;
  readonly states: readonly StateChange[];
  /** The pipeline's load records from before this time may be deleted. */
  readonly pruneBefore: Date;
  /** Call it after reading the rows and before publishing them. It throws if a file changed meanwhile. */
  verify(): Promise<void>;
  /** Tells the trace how long a table took to load. */
  noteTime(table: string, seconds: number): void;
}

/** How a root table's rows are matched. All names are columns. */
export interface WriteRules {
  readonly disposition: WriteDisposition;
  /** Whether the stored rows are deleted first, as under `replace` and `refresh`. */
  readonly truncate: boolean;
  readonly primaryKey: readonly string[];
  readonly mergeKey: readonly string[];
  readonly dedupSort?: { readonly column: string; readonly order: 'asc' | 'desc' };
  /**
   * An incoming row is a delete marker if one of these holds a value that is not null and not a false form. The false
   * forms are `false`, 0, the time 1970-01-01T00:00:00, and the texts in `FALSE_MARKERS`, in any case.
   */
  readonly hardDelete: readonly string[];
  /** The key columns in which null matches null. In any other, a null matches nothing. */
  readonly nullableKeys?: readonly string[];
  /**
   * For `scd2` with a `primaryKey`, from a change log. A key's rows and `deletions` are its events, in the order of their
   * ids. Each row that differs from the version before it is a new version, which the key's next change ends. Within a
   * load, those times are a microsecond apart. Without a `mergeKey`, the versions whose key has no event retire too.
   */
  readonly keepsEachVersion?: boolean;
  /** The root table's layout, where the resource asks for one. */
  readonly partitionBy?: readonly PartitionField[];
  readonly clusterBy?: readonly string[];
  /** What some root columns were in the source. User code may have changed their values since, so check them. */
  readonly nativeTypes?: Readonly<Record<string, NativeType>>;
  /** For a destination that writes files, where the resource has limits of its own. They win over the pipeline's. */
  readonly fileLimits?: { readonly fileMaxBytes?: number; readonly loaderFileSize?: number };
}

export interface PartitionField {
  readonly column: string;
  readonly transform: PartitionTransform;
  /** For `'bucket'`. */
  readonly buckets?: number;
}

/** The new rows of a root table and its nested tables. */
export interface Write extends WriteRules {
  /** The schema to store. Absent for Millrace's own tables. */
  readonly schema?: Schema;
  /** The stored schema that `schema` grew from. The commit fails with `SCHEMA_CONFLICT` if it has changed since. */
  readonly previous?: Schema;
  /** The root table, and then its nested tables, each after its parent. */
  readonly tables: readonly TableData[];
  /**
   * Keys whose rows are deleted, although no new row has them. A `merge` with deletions may have no other key.
   *
   * - An incoming root row is left out, as if never sent, if a deletion has its key and a higher `_mr_id`.
   * - Under `merge`, the stored root rows with these keys go, with their children, and compete with no incoming row.
   * - Under `scd2` with a `mergeKey`, the current versions with these keys can retire too.
   */
  readonly deletions?: readonly KeySet[];
  /**
   * Under `scd2`: a current version with one of these keys stays, unless an incoming row or a deletion has that key
   * too, or an incoming row has the version's primary key.
   */
  readonly spared?: KeySet;
  /** @internal Under `keepsVersions`: the write has no rows, and the tables go back to what they were before a load. */
  readonly rollback?: Rollback;
  /** The root's `text` columns that are stored as UUIDs, and so are compared as such. A SQL destination sets it. */
  readonly uuidColumns?: readonly string[];
}

/** Values of some columns of a root table. */
export interface KeySet {
  /** Columns of the root table, which `table` has too, in the same types. One may be `_mr_load_id`. */
  readonly key: readonly string[];
  /** Shaped as a root table's rows. It has at least one row, a key may repeat, and it is not stored. */
  readonly table: TableData;
  /**
   * Under `keepsEachVersion`, these deletions stand for a truncation. One counts only as its key's last event, so a row
   * that is given again unchanged keeps its version.
   */
  readonly isTruncation?: boolean;
}

/** How much data there is, for a destination to size its work by. */
export interface DataSize {
  readonly rowCount: number;
  readonly columnCount: number;
  /** An estimate of one row in memory. */
  readonly rowBytes: number;
  /** @internal The size of those rows that are heavy, if any are. A query has either only such rows, or none. */
  readonly heavyBytes?: number;
}

/** Some rows, as a DuckDB query over local files. They may be more than memory or the disk can hold. */
export interface RowQuery extends DataSize {
  readonly query: string;
}

/**
 * A table's new rows. Each has `columns`, then `_mr_load_id` and `_mr_id` for a root table, or `_mr_id`,
 * `_mr_parent_id`, `_mr_root_id` and `_mr_list_idx` for a nested one. Ids are UUIDs that rise in source order.
 */
export interface TableData extends DataSize {
  readonly name: string;
  readonly parent?: string;
  readonly columns: readonly ColumnSchema[];
  /** The rows in pages, with values as `query` gives them. `ColumnReader` and `exportFiles` are faster. */
  rows(): AsyncIterable<Record<string, unknown>[]>;
  /**
   * The same rows as DuckDB queries, which `ColumnReader` and `exportFiles` run. Finish with each query before asking
   * for the next: a file that was fetched from `FileStaging` is deleted then.
   */
  queries(): AsyncIterable<RowQuery>;
  /** @internal Like `queries`, but a query has no more rows than DuckDB can hold at once. */
  pieces?(): AsyncIterable<RowQuery>;
  /** @internal The same rows as files that the client's `exporter` wrote. The commit uses them if they still fit. */
  readonly exported?: ExportedTable;
}
