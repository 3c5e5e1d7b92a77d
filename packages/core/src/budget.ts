import type { Settings } from './settings.js';

const MIB = 2 ** 20;
/** What Node, the libraries and an idle DuckDB hold before any data. */
const BASE_BYTES = 140 * MIB;

/** How `memoryLimit` and `storageLimit` are shared out, in bytes. */
export interface Budget {
  /** For the DuckDB instances that are at work. Extracting and loading take turns, so each may use it all. */
  readonly duckDB: number;
  /** Rows that are buffered before a flush. */
  readonly buffer: number;
  /** A block of JSONL. */
  readonly block: number;
  /** Pages that later resources read ahead, in all. */
  readonly prefetch: number;
  /** Load files and other temporary files. */
  readonly files: number;
  /** What the embedded DuckDB may spill. */
  readonly spill: number;
}

/**
 * The parts add up to less than the limit: each buffer is copied once or twice on its way out, and garbage waits
 * for the collector. `runs` is how many pipelines share the process.
 */
export function budgetOf({ memoryLimit, storageLimit }: Pick<Settings, 'memoryLimit' | 'storageLimit'>, runs: number = 1): Budget {
  const room = (memoryLimit - BASE_BYTES) / runs;
  return {
    duckDB: Math.floor(room * 0.5),
    buffer: Math.floor(Math.min(32 * MIB, room / 28, storageLimit / 8)),
    block: Math.floor(Math.min(8 * MIB, room / 100, storageLimit / 32)),
    prefetch: Math.floor(room / 20),
    files: storageLimit * (7 / 8),
    spill: storageLimit / 8,
  };
}
