// Chooses DuckDB's memory limit, threads and row group size, so that a load stays within the memory budget.
import {
  DEFAULT_ROW_GROUP_ROWS,
  measureSpareMemory,
  splitBudget,
  untouchedBytes,
  type DataSize,
  type Settings,
} from '@millrace/core';

const MIB = 2 ** 20;
const MIN_ROW_GROUP_ROWS = 2048;
/** Each thread holds a block for every column, and another for its nulls. */
const BYTES_PER_COLUMN = 0.5 * MIB;
const BYTES_PER_THREAD = 32 * MIB;
const MIN_MEMORY_BYTES = 128 * MIB;
/** A thread's row group is in memory several times over while it is read, filled and compressed. */
const ROW_GROUP_COPIES = 4;
/** A table with fewer row groups gains nothing from several threads, so it may as well keep its order. */
const MIN_UNORDERED_GROUPS = 2;
/** Less than this loads in about the time that it takes to stop and start DuckDB's threads. */
const MIN_SINGLE_THREAD_BYTES = 4 * MIB;
/** The share of the budget for a merge's joins. They spill what does not fit, and would fill any more than this. */
const MATCHING_SHARE = 0.6;
/** The share of `memoryLimit` that leaves room for what DuckDB can fill between two looks at the process. */
const TIGHT_SHARE = 0.75;

/** DuckDB takes milliseconds to learn how to compress a column of a row group, which less text than this does not repay. */
const MIN_COMPRESSED_TEXT_BYTES = 256 << 10;

/** How DuckDB must be set for one load. */
export interface LoadSizing {
  readonly memoryBytes: number;
  /** DuckDB's share of the budget. */
  readonly budgetBytes: number;
  /** The limit to fall back on if `memoryBytes` turns out too small. */
  readonly spareBytes: number;
  /** Once the process holds this much, DuckDB must give up whatever it holds past its share. */
  readonly tightBytes: number;
  readonly hasHeavyRows: boolean;
  readonly compressesText: boolean;
  /** An estimate of all the load's rows in memory. */
  readonly dataBytes: number;
  readonly threads: number;
  readonly rowGroupRows: number;
  readonly keepsOrder: boolean;
  /** Whether the load compares its rows with stored ones, as `merge` and `scd2` do. */
  readonly matchesRows: boolean;
}

/** Rounds down to a power of two, so that similar loads agree on the size. */
function chooseRowGroupRows(fittingRows: number): number {
  if (fittingRows >= DEFAULT_ROW_GROUP_ROWS) return DEFAULT_ROW_GROUP_ROWS;
  return 2 ** Math.floor(Math.log2(Math.max(MIN_ROW_GROUP_ROWS, fittingRows)));
}

export function sizeLoad(tables: readonly DataSize[], matchesRows: boolean, settings: Settings): LoadSizing {
  const budgetBytes = splitBudget(settings).duckDB;
  const maxColumns = tables.reduce((max, { columnCount }) => Math.max(max, columnCount), 1);
  const maxRowBytes = tables.reduce((max, { rowBytes }) => Math.max(max, rowBytes), 1);
  const totalRows = tables.reduce((sum, { rowCount }) => sum + rowCount, 0);
  const dataBytes = tables.reduce((sum, { rowCount, rowBytes }) => sum + rowCount * rowBytes, 0);

  // A thread needs a fixed amount, and more for each row of its row group.
  const fixedBytes = BYTES_PER_THREAD + maxColumns * BYTES_PER_COLUMN;
  const bytesPerRow = maxRowBytes * ROW_GROUP_COPIES;
  const minThreadBytes = fixedBytes + MIN_ROW_GROUP_ROWS * bytesPerRow + BYTES_PER_THREAD;
  const hasHeavyRows = tables.some(({ heavyBytes }) => heavyBytes);
  const fittingThreads = hasHeavyRows ? 1 : Math.floor(budgetBytes / minThreadBytes);
  const maxThreads = Math.max(1, Math.min(settings.loadWorkers, fittingThreads));
  const rowGroupRows = chooseRowGroupRows((budgetBytes / maxThreads - fixedBytes) / bytesPerRow);

  // One thread fills a row group. A second would spin meanwhile, on a core that the next resource can use.
  const isSingleThreaded = !matchesRows && dataBytes >= MIN_SINGLE_THREAD_BYTES && totalRows <= rowGroupRows;
  const threads = isSingleThreaded ? 1 : maxThreads;

  // DuckDB fills whatever it is given with blocks that it has already written, so an insert gets only what it needs.
  const insertBytes = threads * (fixedBytes + rowGroupRows * bytesPerRow);
  const matchingBytes = matchesRows ? budgetBytes * MATCHING_SHARE : 0;
  const wideBytes = fixedBytes > budgetBytes ? untouchedBytes(maxColumns) : 0;
  const memoryBytes = Math.min(budgetBytes + wideBytes, Math.max(MIN_MEMORY_BYTES, matchingBytes, insertBytes));

  // To keep their order, DuckDB inserts most rows on one thread.
  const keepsOrder = threads === 1 || tables.every(({ rowCount }) => rowCount < MIN_UNORDERED_GROUPS * rowGroupRows);
  const spareBytes = measureSpareMemory(settings) + wideBytes;
  return {
    memoryBytes,
    budgetBytes,
    spareBytes,
    tightBytes: settings.memoryLimit * TIGHT_SHARE,
    hasHeavyRows,
    compressesText: !hasHeavyRows || splitBudget(settings).piece / maxColumns >= MIN_COMPRESSED_TEXT_BYTES,
    dataBytes,
    threads,
    rowGroupRows,
    matchesRows,
    keepsOrder,
  };
}
