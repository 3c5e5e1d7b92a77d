import type { ErrorCode } from './error-codes.js';
import type { WriteDisposition } from './options.js';
import type { Stage, Warning } from './report.js';
import type { RowCounts } from './row-counts.js';

export const TRACE_FORMAT_VERSION = 1;

/** What some stretch of a run used. CPU and memory are the whole process's. */
export interface Usage {
  seconds: number;
  cpuSeconds: number;
  peakMemoryBytes: number;
  peakStorageBytes: number;
}

/** One stage of one load. */
export interface TraceSpan extends Usage {
  stage: Stage;
  resource: string;
  loadId: string;
  /** Seconds into the run. */
  start: number;
  failed: boolean;
  rows: number;
  bytes: number;
  files: number;
  retries: number;
  /** The time spent waiting for the source to give a page. */
  sourceSeconds: number;
  /** The time for which the source was held back: by transformers, by flushes, or by the storage budget. */
  backpressureSeconds: number;
  /** The time for which the main thread had nothing to run. */
  idleSeconds?: number;
  /** What the process held when the stage began. */
  startMemoryBytes?: number;
}

/** Pages that a fast route could not take, and that went by rows instead. That is slower, and gives the same tables. */
export interface TraceFallback {
  /** `scan` is for CSV and Parquet files, and `jsonl` for blocks of JSON lines. */
  route: 'arrow' | 'scan' | 'jsonl';
  reason: string;
  pages: number;
}

/** How a resource was read, with its transformers. */
export interface TraceResource {
  name: string;
  /** The settings and options that shape its files, as they applied. One without a limit is left out. */
  pageSize: number;
  extractParallelism: number;
  fileMaxBytes: number;
  loaderFileSize?: number;
  commitEvery?: number;
  /** The most rows that were written at once. */
  largestPageRows: number;
  /** What its readers counted, such as `filesListed`. */
  counts: Record<string, number>;
  /** The files that it read, by the day of their last change. Equal entries in two runs stand for the same files. */
  fileDays: [day: number, bytes: number, checksum: number][];
  /** Absent if there were none. */
  fallbacks?: TraceFallback[];
}

export interface TraceTable {
  name: string;
  resource: string;
  /** The name of a nested table's parent. */
  parent?: string;
  disposition: WriteDisposition;
  columns: number;
  rows: number;
  /** The size of its load files, or of the user's files that it was read from in place. */
  bytes: number;
  files: number;
  /** What the destination spent on its rows. */
  loadSeconds: number;
  /** How many of `files` are the user's own. */
  filesInPlace?: number;
  /** Whether the destination did not have it yet. */
  isNew?: boolean;
  /**
   * The largest column, with its size before compression and its share of the table. It is known only for rows that
   * passed through JavaScript.
   */
  largestColumn?: { name: string; bytes: number; share: number };
}

export interface SchemaChange {
  table: string;
  column?: string;
  /** The last three happened in the source. A dropped or renamed column stays in the destination. */
  change: 'new table' | 'new column' | 'new variant' | 'new type' | 'dropped column' | 'renamed column' | 'new key';
  from?: string;
  to?: string;
}

export interface Advice {
  /** A name that does not change between versions, such as `'memory-in-extract'`. */
  kind: string;
  resource?: string;
  /** What holds the run back, with the figure that shows it. */
  finding: string;
  /** The one change to try first. */
  change: string;
}

/** Everything measured in one run. It is kept on disk as JSON, and holds no row and no secret. */
export interface Trace extends Usage {
  formatVersion: number;
  runId: string;
  pipeline: string;
  destination: string;
  startedAt: string;
  /** The settings as they applied. Sizes are bytes, and a setting without a limit is left out. */
  settings: Record<string, string | number | boolean>;
  spans: TraceSpan[];
  tables: TraceTable[];
  resources?: TraceResource[];
  /** The container's limits, and in how many of the scheduler's periods of this run it was held to its quota. */
  container?: { cpuQuota?: number; memoryBytes?: number; periods: number; throttledPeriods: number };
  /** Whether the run had `refresh: true`. */
  refresh?: boolean;
  /** Evenly spread over the run, and at most a few hundred. Each has the peaks since the one before. */
  samples: { at: number; memoryBytes: number; storageBytes: number; cpuSeconds: number }[];
  schemaChanges: SchemaChange[];
  /** By resource, the rows that were quarantined, deleted or discarded. Absent if there were none. */
  rowCounts?: Record<string, RowCounts>;
  warnings: Warning[];
  /** What stopped the whole run comes last, under the pipeline's name. */
  failures: { resource: string; code: ErrorCode; message: string }[];
  /** The advice, with the most important first. It is empty for a healthy run. */
  advice: Advice[];
  /** What to ask for to run this again, with headroom. */
  pod: { cpu: number; memoryBytes: number; storageBytes: number };
}

/** The tallies that make `TraceResource.fileDays`. Each is followed by `:` and the day, counted from 1970. */
export const FILE_DAY_TALLY = { bytes: 'bytesOfDay', checksum: 'checksumOfDay' } as const;
