import type { Table } from 'apache-arrow';
import type { WriteDisposition } from './options.js';
import type { ColumnSchema, Schema } from './schema.js';
import type { Settings } from './settings.js';

/** Where a pipeline's tables live. It holds the truth: rows, schemas, state and the loads that committed. */
export interface Destination {
  /** Tells this place from any other, in messages and in load packages. It must hold no secret. */
  readonly id: string;
  readonly abilities: Abilities;
  connect(options: ConnectOptions): Promise<DestinationClient>;
  /** Whether the same call may succeed a little later. */
  isTransient(error: unknown): boolean;
}

export interface Abilities {
  /** The longest name of a table or column, in bytes. */
  readonly maxNameBytes: number;
  /** Whether a `bigint` column can become `double`. */
  readonly widensIntegers: boolean;
}

export interface ConnectOptions {
  readonly pipeline: string;
  readonly dataset: string | undefined;
  readonly settings: Settings;
  /** `'write'` holds the pipeline's lock until `close`, and fails with `ALREADY_RUNNING` when a live run has it. */
  readonly access: 'read' | 'write';
}

export type QueryParameter = string | number | bigint | boolean | null;

/** A connection for one pipeline and dataset. State and load records are those of that pipeline. */
export interface DestinationClient {
  readSchemas(): Promise<Schema[]>;
  readStates(): Promise<ResourceState[]>;
  readSeen(resource: ResourceId): Promise<SeenEntry[]>;
  /** Newest first. */
  readLoads(filter: LoadFilter): Promise<LoadRecord[]>;
  /** Publishes all of a load or none of it. Committing a load id a second time does nothing. */
  commit(load: Load, signal: AbortSignal): Promise<void>;
  /** Takes rows ahead of their load's commit, where no reader sees them. Gives what to read them by in a query. */
  stage(loadId: string, rows: Rows & { readonly query: string }, signal: AbortSignal): Promise<string>;
  /** Removes what this pipeline has staged, bar that of the loads in `keep`. A commit removes its own. */
  clearStaging(keep: readonly string[]): Promise<void>;
  /** Removes root tables with their nested tables and schemas, and the state of resources, in one commit. */
  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void>;
  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]>;
  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table>;
  close(): Promise<void>;
}

export interface ResourceId {
  readonly source: string;
  readonly resource: string;
}

export interface ResourceState extends ResourceId {
  /** The load that wrote it. */
  readonly loadId: string;
  /** The engine's own text, to be kept as it is. */
  readonly state: string;
}

/** One row that was loaded at a cursor's boundary. `scope` tells a transformer's cursors apart. */
export type SeenEntry = readonly [scope: string, hash: string];

export interface StateChange extends ResourceId {
  readonly state: string;
  /** The scopes whose seen entries go, before `addSeen` is added. */
  readonly clearSeen: 'all' | readonly string[];
  readonly addSeen: readonly SeenEntry[];
}

export interface LoadFilter extends Partial<ResourceId> {
  readonly loadId?: string;
  readonly idempotencyKey?: string;
  readonly limit: number;
}

export interface LoadRecord extends ResourceId {
  readonly loadId: string;
  readonly idempotencyKey: string | undefined;
  readonly committedAt: Date;
  readonly tables: Readonly<Record<string, { rows: number }>>;
}

export interface Load extends Omit<LoadRecord, 'committedAt'> {
  /** Further resources that commit with it, each of which gets a load record too. */
  readonly companions: readonly ResourceId[];
  readonly writes: readonly Write[];
  /** Whether some of its rows were staged. */
  readonly isStaged: boolean;
  /** How much the destination may spill to the working folder. */
  readonly spillBytes: number;
  readonly states: readonly StateChange[];
  /** The pipeline's load records from before this time may go. */
  readonly pruneBefore: Date;
  /** Call it after reading the rows and before publishing them. It throws if a file changed meanwhile. */
  verify(): Promise<void>;
  /** Tells the trace what a table's rows took. */
  noteTime(table: string, seconds: number): void;
}

/** How a root table's rows are matched. All names are columns. */
export interface WriteRules {
  readonly disposition: WriteDisposition;
  /** Whether the stored rows go first, as under `replace` and `refresh`. */
  readonly truncate: boolean;
  readonly primaryKey: readonly string[];
  readonly mergeKey: readonly string[];
  readonly dedupSort?: { readonly column: string; readonly order: 'asc' | 'desc' };
  readonly hardDelete: readonly string[];
}

/** The new rows of a root table and its nested tables. */
export interface Write extends WriteRules {
  /** The schema to store. Absent for Millrace's own tables. */
  readonly schema?: Schema;
  /** The stored schema that `schema` grew from. The commit fails with `SCHEMA_CONFLICT` if it has changed since. */
  readonly previous?: Schema;
  /** In the order of the schema. */
  readonly tables: readonly TableData[];
}

/** How much data there is, for a destination to size its work by. */
export interface Rows {
  readonly rowCount: number;
  readonly columnCount: number;
  /** An estimate of one row in memory. */
  readonly rowBytes: number;
}

export interface TableData extends Rows {
  readonly name: string;
  readonly parent?: string;
  readonly columns: readonly ColumnSchema[];
  /**
   * DuckDB queries over local files that together give the new rows. Each has `columns`, then `_mr_load_id` and
   * `_mr_id` for a root table, or `_mr_id`, `_mr_parent_id`, `_mr_root_id` and `_mr_list_idx` for a nested one.
   * Ids are UUIDs that rise in source order.
   */
  readonly queries: readonly string[];
}
