import type { Settings } from './settings.js';

const MIB = 2 ** 20;
/**
 * The memory that Node, the libraries and an idle DuckDB hold before any data. A loader such as tsx nearly doubles it,
 * and is already loaded when this is measured.
 */
const BASE_BYTES = Math.max(140 * MIB, process.memoryUsage.rss() + 40 * MIB);

/** The least memory that a run plans with. DuckDB cannot work in much less than its share of this. */
const MIN_RUN_BYTES = 100 * MIB;

/** DuckDB works on this many rows at a time, whatever their size. It is also its smallest row group. */
export const VECTOR_ROWS = 2048;
/** DuckDB's row group, in its own files and in Parquet, unless it is told otherwise. */
export const DEFAULT_ROW_GROUP_ROWS = 122_880;

/** DuckDB may take this share of the memory that is free. The rest is for what it holds without counting. */
const SPARE_SHARE = 0.8;

/**
 * DuckDB counts room for a few whole vectors of each column. A table of very many columns comes in short chunks, which
 * never touch most of that room, so it takes no memory.
 */
const UNTOUCHED_BYTES_PER_COLUMN = 192 << 10;

let runs = 0;

/** Counts `work` among the runs that share the process's memory. */
export async function withSharedMemory<Result>(work: () => Promise<Result>): Promise<Result> {
  runs++;
  try {
    return await work();
  } finally {
    runs--;
  }
}

/** How `memoryLimit` and `storageLimit` are shared out, in bytes. */
export interface Budget {
  /** For the DuckDB instances that are at work. Extracting and loading take turns, so each may use it all. */
  readonly duckDB: number;
  /** Rows larger than this are **heavy**: a whole vector of them is more than DuckDB can work on. */
  readonly heavyRow: number;
  /** The heavy rows that DuckDB gets at a time. */
  readonly piece: number;
  /** Rows that are buffered before a flush. */
  readonly buffer: number;
  /** A page of rows that Millrace puts together for user code. Several are under way at once. */
  readonly page: number;
  /** A block of JSONL. */
  readonly block: number;
  /** The total for the pages that later resources prefetch. */
  readonly prefetch: number;
  /** Load files and other temporary files. */
  readonly files: number;
  /** What the embedded DuckDB may spill. */
  readonly spill: number;
}

/**
 * Splits the limits into a budget for each use.
 *
 * The parts add up to less than the limit: each buffer is copied once or twice on its way out, and garbage waits
 * for the collector. Runs that share the process share its memory, so ask again for each piece of work.
 */
export function splitBudget({ memoryLimit, storageLimit }: Pick<Settings, 'memoryLimit' | 'storageLimit'>): Budget {
  const available = Math.max((memoryLimit - BASE_BYTES) / Math.max(1, runs), MIN_RUN_BYTES);
  const duckDB = Math.floor(available * 0.5);
  return {
    duckDB,
    heavyRow: Math.floor(duckDB / 3 / VECTOR_ROWS),
    piece: Math.floor(duckDB / 8),
    buffer: Math.floor(Math.min(32 * MIB, available / 28, storageLimit / 8)),
    page: Math.floor(Math.min(4 * MIB, available / 200)),
    block: Math.floor(Math.min(8 * MIB, available / 100, storageLimit / 32)),
    prefetch: Math.floor(available / 20),
    files: storageLimit * (7 / 8),
    spill: storageLimit / 8,
  };
}

/** What DuckDB's limit may be raised by for a table of this many columns, at no cost in memory. */
export const untouchedBytes = (columnCount: number): number => columnCount * UNTOUCHED_BYTES_PER_COLUMN;

/** The most that DuckDB can have just now, by what the process really holds. It is for work that outgrows its share. */
export function measureSpareMemory(settings: Pick<Settings, 'memoryLimit' | 'storageLimit'>): number {
  const freeBytes = (settings.memoryLimit - process.memoryUsage.rss()) / Math.max(1, runs);
  return Math.max(splitBudget(settings).duckDB, Math.floor(freeBytes * SPARE_SHARE));
}
