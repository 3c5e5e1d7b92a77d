// The documents that the steps of a distributed run pass to each other. Each is JSON, and is written once under a name
// of its own, so a step that runs twice cannot change what its first attempt wrote. Workers of different versions may
// read them, so their property names must not change.
import type {
  ErrorCode,
  ExportedDataFile,
  ExportTarget,
  FileStaging,
  ResourceId,
  ResourceState,
  RowCounts,
  Schema,
  SeenEntry,
  StoredTable,
} from '@millrace/core';
import type { UnitDelta } from '../extract/scheduling/running-unit.js';
import type { PackageWrite } from '../packages/manifest.js';
import type { RecordedReport } from '../run/recorder.js';
import type { Peaks } from '../trace/sampler.js';

/** The name of a document in the shared storage. Only the name passes through the workflow engine. */
export type Ref<Document> = string & { readonly document?: Document };

/** The storage that all workers share. */
export interface SharedStorage {
  put<Document extends object>(document: Document): Promise<Ref<Document>>;
  get<Document>(ref: Ref<Document>): Promise<Document>;
  /** Reads the documents a few at a time, and returns them in order. */
  getEach<Document>(refs: readonly Ref<Document>[]): Promise<Document[]>;
  readonly files: FileStaging & {
    getEach(files: readonly (readonly [name: string, path: string])[], signal: AbortSignal): Promise<void>;
  };
}

/** The units of a run, in the order in which they commit. */
export interface RunPlan {
  readonly units: readonly ResourceId[];
  /** The sizes of the consecutive groups of `units`. The units of one group may be extracted at once. */
  readonly groups: readonly number[];
}

export interface StoredFailure {
  readonly code: ErrorCode;
  readonly message: string;
}

/** What one step reported, with its peak use of memory and disk. */
export interface StepMetrics extends Peaks {
  readonly recorded: RecordedReport;
}

/** The run's report so far. Steps pass its name along as `tally`. */
export interface RunTotals extends StepMetrics {
  readonly failures: readonly (StoredFailure & { readonly resource: string })[];
  /** The root tables that this run has emptied, each with the resource that did. */
  readonly emptied: readonly (readonly [table: string, resource: string])[];
}

/** The destination's schemas and state as they were when a group of units began. */
export interface DestinationSnapshot {
  readonly place?: string;
  readonly schemas: readonly Schema[];
  readonly states: readonly ResourceState[];
  /** The tables that the units have written, as the destination has them. */
  readonly described: readonly StoredTable[];
  readonly emptied: RunTotals['emptied'];
}

/** One unit's load, before any of it is extracted. */
export interface Assignment {
  readonly unit: ResourceId;
  readonly loadId: string;
  /**
   * How the unit runs. `shards` is the normal way. `done` means that it has already committed under the run's
   * idempotency key. One worker runs it as a local run does if it is `piecewise`, and commits several times, or if it is
   * `oversized`, and remembers too much to pass between steps.
   */
  readonly mode: 'shards' | 'done' | 'piecewise' | 'oversized';
  readonly snapshot: Ref<DestinationSnapshot>;
  /** What each resource has already loaded, apart from the entries in `loadedFiles`. */
  readonly seen: SeenByResource;
  /** The incremental files that the unit has loaded. They are stored apart because shards do not need them. */
  readonly loadedFiles?: Ref<SeenByResource>;
  /** Whether the unit is extracted alongside earlier units, with no `after` to say that it needs none of them. */
  readonly startsEarly?: true;
  /** Why the unit must not start, if a unit that it waits for has failed. */
  readonly refusal?: StoredFailure;
}

export type SeenByResource = readonly (readonly [resource: string, entries: readonly SeenEntry[]])[];

export const SHARDS_PER_CHUNK = 32;

/** The source's own descriptions of a unit's shards, in documents of `SHARDS_PER_CHUNK` each. */
export interface ShardPlan {
  readonly chunks: readonly Ref<readonly unknown[]>[];
}

/** The schemas that the accepted shards have written, one for each root table. Further shards start from these. */
export type BaseSchemas = readonly Schema[];

export interface ShardWrite extends Omit<PackageWrite, 'base'> {
  /** The schema as the rows left it: with its idle keys, and without the empty columns that the end of a load adds. */
  readonly grown?: Schema;
  /** Whether a shard that starts from the stored schema gives the columns their types anew, though it is no refresh. */
  readonly retypesColumns?: boolean;
  /** How many row ids each table used. */
  readonly ids: readonly number[];
}

/** What the extraction of one shard produced. */
export interface ShardResult extends StepMetrics {
  /** The schemas that the shard started from. */
  readonly basis?: Ref<BaseSchemas>;
  /** The decisions that the reader made from this shard's data alone. All shards must agree on them. */
  readonly verdicts: readonly (readonly [subject: string, verdict: string])[];
  /** A failure that depends on the schema, and so may not recur when the shard starts from another. */
  readonly failure?: StoredFailure;
  readonly writes: readonly ShardWrite[];
  readonly resources: readonly {
    readonly name: string;
    readonly counts: RowCounts;
    readonly tables: readonly string[];
  }[];
  /** What the shard adds to the unit's cursors and state. It is absent after a failure. */
  readonly portion?: UnitDelta;
  /** Whether the shard left out deletions from a table that it did not know. */
  readonly hasIdleDeletions?: boolean;
}

/** The shards of a unit that have been accepted so far, in order. Steps pass its name along as `ledger`. */
export interface AcceptedShards {
  readonly accepted: readonly Ref<ShardResult>[];
  readonly basis?: Ref<BaseSchemas>;
  readonly verdicts: ShardResult['verdicts'];
  /** How many bad rows each resource has quarantined. */
  readonly badRows: readonly (readonly [resource: string, count: number])[];
}

/** Why a unit that was split must be read again in one piece. Steps pass its name along as `objection`. */
export interface SplitRejection {
  readonly reason: string;
}

/** How the workers are to write a load's final data files. */
export interface ExportPlan {
  readonly loadId: string;
  /** The schemas that the files are written in, one for each root table. */
  readonly schemas: readonly Schema[];
  readonly targets: readonly ExportTarget[];
  /** In source order. */
  readonly tasks: readonly Ref<ExportTask>[];
}

/** One worker's share of an export. */
export interface ExportTask {
  /** The load's writes in their final schemas, with only this task's parts. */
  readonly writes: readonly PackageWrite[];
  readonly targets: readonly ExportTarget[];
}

/** The data files that one task has written. */
export interface ExportResult extends StepMetrics {
  readonly tables: readonly {
    readonly name: string;
    readonly rowCount: number;
    /** The list is stored apart, so that the commit holds only one in memory at a time. */
    readonly files: Ref<readonly ExportedDataFile[]>;
  }[];
}
