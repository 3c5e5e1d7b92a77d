import type { ErrorCode } from './error-codes.js';
import type { SchemaChange } from './trace.js';

export type Stage = 'extract' | 'normalize' | 'load';

export interface ResourceReport {
  /**
   * `extracted` and `normalized` wait in the working folder for the next stage.
   * `skipped` had nothing to write, or its `idempotencyKey` had committed before. `sampled` is from a dry run.
   */
  status: 'extracted' | 'normalized' | 'loaded' | 'sampled' | 'skipped' | 'failed';
  error?: { code: ErrorCode; message: string };
  /** Rows that went to `_mr_quarantine`. */
  quarantinedRows?: number;
  /** Rows that the source has deleted, as `deletes` found, a change log gave or a `hardDelete` marker said. */
  deletedRows?: number;
  /** What a `schemaContract` left out. */
  discardedRows?: number;
  discardedValues?: number;
}

export interface Warning {
  resource: string;
  message: string;
  /** How often it arose; a warning is listed once. */
  count: number;
}

export interface RunReport {
  /** Set after a dry run, whose rows and changes are those of its sample, and were not written. */
  dryRun?: true;
  loadIds: string[];
  resources: Record<string, ResourceReport>;
  /** Rows that this run brought, by table. Those that only delete are not among them. */
  tables: Record<string, { rows: number }>;
  /** What changed in tables that existed, or in their sources' catalogs. A dry run lists new tables too. Absent if empty. */
  schemaChanges?: SchemaChange[];
  warnings: Warning[];
  stages: Record<Stage, { seconds: number }>;
  /** The most resident memory that the process held during this run. */
  peakMemoryBytes: number;
  /** The most that the pipeline's working folder held at once. */
  peakStorageBytes: number;
  /** What holds the run back and what to change, the most telling first. Empty for a healthy run. */
  advice: string[];
}

export type PipelineEvent =
  /** `resources` lists those that the call was given, without their transformers. */
  | { type: 'started'; pipeline: string; destination: string; resources: string[] }
  | { type: 'stage-started' | 'stage-finished'; stage: Stage; resource: string; loadId: string }
  /** `rows` counts the resource's rows extracted so far. */
  | { type: 'progress'; resource: string; rows: number }
  | { type: 'warning'; resource: string; message: string }
  | { type: 'log'; resource: string; message: string }
  | { type: 'retry'; resource: string; attempt: number; message: string }
  | { type: 'committed'; resource: string; loadId: string; tables: Record<string, { rows: number }> }
  /** The destination shows a change log's source as it was `seconds` ago. */
  | { type: 'lag'; resource: string; seconds: number }
  | { type: 'failed'; resource: string; code: ErrorCode; message: string }
  /** `error` is what stopped the whole run. Resources that failed alone are in the report. */
  | { type: 'finished'; report: RunReport; seconds: number; error?: { code: ErrorCode; message: string } };
