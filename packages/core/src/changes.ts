// What a source of changes gives: operations on the rows of several tables, and checkpoints between them.
import type { RecordBatch } from 'apache-arrow';
import type { ColumnOptions, ResourceOptions } from './options.js';
import type { ReadContext } from './read-context.js';
import type { ColumnType, NativeType, SourceField } from './types.js';

/** A table that a change log writes. Keys are in the source's spelling. */
export interface ChangeTable extends Pick<
  ResourceOptions,
  'mask' | 'deletes' | 'maxTableNesting' | 'schemaContract' | 'partitionBy' | 'clusterBy'
> {
  readonly name: string;
  /** What tells its rows apart. A table without one takes only inserts and truncations. */
  readonly primaryKey?: string | readonly string[];
  /** Under `'scd2'`, each change of a row is a version of it, and a delete ends the last. Default `'merge'`. */
  readonly writeDisposition?: 'merge' | 'scd2';
  readonly columns?: Readonly<Record<string, ChangeColumn>>;
  /** The top-level keys that are a `uuid` or `jsonb` in the source. A new Postgres column then gets that type. */
  readonly nativeTypes?: Readonly<Record<string, NativeType>>;
}

/** What may be declared of a column in a change log. */
export interface ChangeColumn extends Pick<ColumnOptions, 'type' | 'precision' | 'scale' | 'unit'> {
  /** Lets a part of the primary key be null. Null then matches null. */
  readonly nullable?: true;
}

/** One operation on some rows of a table. They apply one after another. */
export interface RowChanges {
  /**
   * - `insert` and `update` give whole rows, each of which takes the place of any row with its key.
   * - `patch` gives the primary key and some top-level keys. The row keeps its values for the keys that are left out or
   *   `undefined`. A patch of a row that the table lacks is a bad row.
   * - `delete` needs only the primary key.
   */
  readonly operation: 'insert' | 'update' | 'patch' | 'delete';
  readonly table: ChangeTable;
  readonly rows: readonly object[];
  /** For an `update` or a `patch`: by row, an object with the primary key that it had before, if that has changed. */
  readonly previousKeys?: readonly (object | undefined)[];
  /** The types that the source states for the rows' keys. Without them, types are inferred from the values. */
  readonly fields?: readonly SourceField[];
}

/** One change within a `ChangeBatch`. It means what a `RowChanges` page of that one row would. */
export interface BatchedChange {
  readonly operation: RowChanges['operation'];
  readonly row: object;
  readonly previousKey?: object;
  /** How many of the batch's `rows` come before it. Default: all. */
  readonly after?: number;
}

/** Many changes of any kinds to one table. It is the fast way for a log whose operations alternate. */
export interface ChangeBatch {
  readonly operation: 'batch';
  readonly table: ChangeTable;
  /** Whole rows in Arrow's columns. Each is an insert, or an update that keeps its key. */
  readonly rows?: RecordBatch;
  /** The other changes, in their order. */
  readonly changes?: readonly BatchedChange[];
  /** The types that the source states for the keys in `changes`. */
  readonly fields?: readonly SourceField[];
}

/** A migration of the source's table. Give it before any row that has the new types. */
export interface Alteration {
  readonly operation: 'alter';
  readonly table: ChangeTable;
  /** By top-level key, the source's new types. Each column gets a type that holds its old values too, or the run stops. */
  readonly types?: Readonly<Record<string, ColumnType>>;
  /** What else has happened, for the run's report. It changes no table. */
  readonly changes?: readonly {
    readonly change: 'dropped column' | 'renamed column' | 'new key';
    readonly column?: string;
    readonly from?: string;
    readonly to?: string;
  }[];
}

/** Deletes all the rows that the change log has given a table, as its `deletes` says. */
export interface Truncation {
  readonly operation: 'truncate';
  readonly table: ChangeTable;
  /** From `peek`: why the next run will read the table again, as a clause such as `its key has changed`. */
  readonly reason?: string;
}

/** Marks a place where a commit may fall, such as the end of a source transaction. */
export interface Checkpoint<Position> {
  readonly operation: 'checkpoint';
  /** JSON data from which the source can read on. It is stored in the same commit as the changes before it. */
  readonly position: Position;
  /**
   * For reporting lag: all that the source committed before this time has been given. It is the last transaction's
   * commit time, or at the log's end the time at which that end was asked for.
   */
  readonly time?: Date;
}

export type ChangePage<Position = unknown> = RowChanges | ChangeBatch | Alteration | Truncation | Checkpoint<Position>;

/** A table as the source has it now. */
export interface CurrentTable {
  readonly table: ChangeTable;
  /** Gives all its rows, with the values and types that an insert would have. It may be called several times. */
  read(): AsyncIterable<CurrentRows> | Iterable<CurrentRows>;
}

export type CurrentRows = Pick<RowChanges, 'rows' | 'fields'>;

/** How far a position is behind the end of its log. A source gives what it can tell. */
export interface ChangeLag {
  /** The size of the log after the position. */
  readonly bytes?: number;
  /** The age of the oldest change after the position. */
  readonly seconds?: number;
  /** The size of the log that the server keeps for this pipeline's sake. */
  readonly keptBytes?: number;
}

/** Something that a server keeps for one pipeline, such as a replication slot. Both texts are stored, and shown. */
export interface HeldObject {
  /** What it is, and where: `the replication slot "x" in the database "shop"`. */
  readonly description: string;
  /** The statement by which a person removes it. */
  readonly removal: string;
  /** Whether the user named it, so that `release` leaves it, and `millrace drop` only says that it stays. */
  readonly isGiven?: boolean;
}

/** A connection to a log of changes. It serves one run, one `verify`, or one command. */
export interface ChangeLog<Position = unknown> {
  /**
   * Gives the changes after a position, and ends with a checkpoint. The position is `undefined` in a first run and in a
   * refresh, when the tables are empty and need all their rows. Under `follow()` it is called again each time that it
   * has ended, with its last checkpoint's position, which may not have committed yet.
   */
  read(position: Position | undefined): AsyncIterable<ChangePage<Position>> | Iterable<ChangePage<Position>>;
  /**
   * Says that a position has committed, so the source may discard what comes before it. It is called after each commit,
   * and before `read` for the stored position, since the last run may have died before it could say so.
   */
  acknowledge?(position: Position): void | Promise<void>;
  /**
   * For `verify`: lists the tables. Neither this nor their reading may move the position or leave anything on the
   * server. The tables need not show one moment. `position` is the stored one, and a run may be going on meanwhile.
   */
  readTables?(position: Position | undefined): Promise<readonly CurrentTable[]> | readonly CurrentTable[];
  /**
   * For `verify`, after the tables have been read: gives the changes from the stored position up to now, as `read`
   * would, and moves nothing. Only their keys count. A truncation says that any row of its table may have changed, so
   * give one for a table that the next run will read again. It needs no checkpoints, and may be called several times.
   */
  peek?(position: Position): AsyncIterable<ChangePage<Position>> | Iterable<ChangePage<Position>>;
  /** For `millrace status`. It throws if the log can no longer be read from the position. */
  readLag?(position: Position): ChangeLag | Promise<ChangeLag>;
  /**
   * For `millrace drop`: removes what the server keeps for this pipeline, and nothing that the user made. What is gone
   * already is no failure. Without a position, a first run may have died before it committed.
   */
  release?(position: Position | undefined): void | Promise<void>;
  /** Called once, after the last `acknowledge`, however the run ends. */
  close?(): void | Promise<void>;
}

export interface ChangeLogContext extends Pick<ReadContext, 'signal' | 'settings' | 'report'> {
  /** Tells this pipeline, destination, dataset and resource from any other. Name what a server keeps for it by this. */
  readonly readerId: string;
  /** Gives the other resources of this source that had rows in a table when the log was opened. */
  readonly listOtherWriters: (table: string) => string[];
  /** Tells whether a table had a column for a top-level key when the log was opened. */
  readonly hasStoredColumn: (table: string, key: string) => boolean;
  /** Tells whether `millrace drop --column` had then taken a column from a table or a nested one, since its last load. */
  readonly hasDroppedColumn: (table: string) => boolean;
}

/** When to commit: at the first checkpoint by which either amount has gathered. */
export interface CommitInterval {
  /** Changed rows. Default 500,000. */
  readonly rows?: number;
  /** The time since the oldest change that has not committed, as a duration. Default `'30s'`. */
  readonly time?: string;
  /** The same for a position that has moved without any change. Default: `time`. */
  readonly idleTime?: string;
}

/** A resource that reads a log of changes. */
export interface ChangeLogResource<Position = unknown> {
  /** The resource's identity in state. */
  readonly name: string;
  readonly options?: Pick<ResourceOptions, 'onBadRow' | 'maxBadRows' | 'after'>;
  readonly commitEvery?: CommitInterval;
  /** Connects, and changes nothing on the server: `verify` and the commands open a log too. */
  open(context: ChangeLogContext): ChangeLog<Position> | Promise<ChangeLog<Position>>;
  /** Lists what the server keeps. It is stored with each commit, for commands that cannot reach the server. */
  listHeld?(position: Position): readonly HeldObject[];
}
