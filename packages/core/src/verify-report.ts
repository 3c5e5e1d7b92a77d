import type { RunOptions } from './options.js';

export interface VerifyOptions extends Pick<RunOptions, 'signal'> {
  /** The names of the resources and transformers to compare. Default: all that have a key. */
  resources?: readonly string[];
  /** Loads the missing and different rows again. Extra rows go only if the resource's `deletes` says so. */
  repair?: boolean;
}

/** Some rows of a table. */
export interface RowSample {
  count: number;
  /** The keys of up to 20 of them, by their paths in the source. A masked key is shown as it is stored. */
  keys: Record<string, unknown>[];
}

/** How a root table and its nested tables compare with their source. */
export interface TableVerdict {
  /** How many rows the source gave. */
  rows: number;
  /** Rows that only the source has. */
  missing: RowSample;
  /** Rows that only the destination has. */
  extra: RowSample;
  /** Rows of which some value differs. */
  different: RowSample;
  /** Rows that differ because they have come or changed since the last run. The next run loads them. */
  newer: RowSample;
  /** The stored columns and nested tables that the source no longer has. */
  uncompared: string[];
  /** Under `repair`: the rows that differed before it. The others above say how the table is now. */
  repairs?: RowSample;
  /** Under `repair`: why the table could not be repaired, and what to do. */
  repairObstacle?: string;
}

export interface VerifyReport {
  /** Whether no table that was compared has a missing, extra or different row. */
  matches: boolean;
  tables: Record<string, TableVerdict>;
  /** The resources and tables that could not be compared, each with the reason. */
  skipped: Record<string, string>;
}
