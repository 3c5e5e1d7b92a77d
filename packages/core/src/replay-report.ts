import type { ResourceId } from './destination.js';
import type { Warning } from './report.js';

/** Where a quarantined row came from, and what was wrong with it. */
export interface QuarantineEntry extends ResourceId {
  readonly loadId: string;
  readonly position: string;
  readonly reason: string;
}

export interface ReplayOptions<Row = unknown> {
  /** The resources whose rows to load. Default: all. */
  resources?: readonly string[];
  /** Gives the row to load in place of a quarantined one, or `undefined` to leave that in the quarantine. */
  fix?: (row: Row, entry: QuarantineEntry) => unknown;
  signal?: AbortSignal;
}

export interface ReplayedResource {
  /** The rows that have loaded, and left the quarantine. */
  replayed: number;
  /** The rows that are still there. */
  kept: number;
  /** The first few reasons for that, each with the position of one such row. */
  reasons: { reason: string; position: string; rows: number }[];
}

export interface ReplayReport {
  /** Each resource that had quarantined rows. */
  resources: Record<string, ReplayedResource>;
  loadIds: string[];
  warnings: Warning[];
}
