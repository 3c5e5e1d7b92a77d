// What the steps of a distributed run hand each other. Each document is JSON, and is written once under a name of its
// own, so a step that is run twice cannot change what the first attempt wrote.
import type { ErrorCode, FileStaging, ResourceId, ResourceState, Schema, SeenEntry, StoredTable } from '@millrace/core';
import type { UnitDelta } from '../extract/scheduling/running-unit.js';
import type { PackageWrite, RowCounts } from '../packages/manifest.js';
import type { RecordedReport } from '../run/recorder.js';
import type { Peaks } from '../trace/sampler.js';

/** The name of a document. It says nothing of what the document holds. */
export type Ref<Document> = string & { readonly document?: Document };

/** The storage that all workers share. */
export interface SharedStorage {
  put<Document extends object>(document: Document): Promise<Ref<Document>>;
  get<Document>(ref: Ref<Document>): Promise<Document>;
  /** In order, and only a few at a time. */
  getEach<Document>(refs: readonly Ref<Document>[]): Promise<Document[]>;
  readonly files: FileStaging & {
    getEach(files: readonly (readonly [name: string, path: string])[], signal: AbortSignal): Promise<void>;
  };
}

export interface RunPlan {
  readonly units: readonly ResourceId[];
  /** Sizes of the stretches of `units` that may be extracted at once. */
  readonly groups: readonly number[];
}

export interface StoredFailure {
  readonly code: ErrorCode;
  readonly message: string;
}

export interface StepMetrics extends Peaks {
  readonly recorded: RecordedReport;
}

/** The run's report so far. */
export interface RunTotals extends StepMetrics {
  readonly failures: readonly (StoredFailure & { readonly resource: string })[];
  /** As in `Session`. */
  readonly emptied: readonly (readonly [table: string, resource: string])[];
}

/** The destination's records when a group of units began. */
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
  /** `done` has committed under the run's idempotency key. `piecewise` has `commitEvery`, so one worker runs it as a local run does. */
  readonly mode: 'shards' | 'done' | 'piecewise';
  readonly snapshot: Ref<DestinationSnapshot>;
  /** By resource, without `loadedFiles`. */
  readonly seen: SeenByResource;
  /** The incremental files of the unit's resource. Its shards do not need them. */
  readonly loadedFiles?: Ref<SeenByResource>;
  /** Whether it is extracted at once with earlier units, and has no `after` to say that it needs none of them. */
  readonly startsEarly?: true;
  /** Why it must not start. */
  readonly refusal?: StoredFailure;
}

export type SeenByResource = readonly (readonly [resource: string, entries: readonly SeenEntry[]])[];

export const SHARDS_PER_CHUNK = 32;

export interface ShardPlan {
  readonly chunks: readonly Ref<readonly unknown[]>[];
}

/** The schemas of the root tables that the accepted shards have written. */
export type BaseSchemas = readonly Schema[];

export interface ShardWrite extends Omit<PackageWrite, 'base'> {
  /** The schema as the rows left it: with its idle keys, and without the empty columns that the end of a load adds. */
  readonly grown?: Schema;
  /** How many row ids each table used. */
  readonly ids: readonly number[];
}

export interface ShardResult extends StepMetrics {
  /** What it was extracted from. */
  readonly basis?: Ref<BaseSchemas>;
  readonly verdicts: readonly (readonly [subject: string, verdict: string])[];
  /** A failure that may not arise from another schema. */
  readonly failure?: StoredFailure;
  readonly writes: readonly ShardWrite[];
  readonly resources: readonly {
    readonly name: string;
    readonly counts: RowCounts;
    readonly tables: readonly string[];
  }[];
  /** Absent after a failure. */
  readonly portion?: UnitDelta;
  /** Whether it left out deletions from a table that it did not know. */
  readonly hasIdleDeletions?: boolean;
}

/** The shards of a unit that have been accepted, in order. */
export interface AcceptedShards {
  readonly accepted: readonly Ref<ShardResult>[];
  readonly basis?: Ref<BaseSchemas>;
  readonly verdicts: ShardResult['verdicts'];
  /** By resource. */
  readonly badRows: readonly (readonly [resource: string, count: number])[];
}

/** Why a unit that was split must be read again in one piece. */
export interface SplitRejection {
  readonly reason: string;
}
