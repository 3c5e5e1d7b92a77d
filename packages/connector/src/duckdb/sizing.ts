import { splitBudget, errorMessage, type DataSize, type Settings } from '@millrace/core';

const MIB = 2 ** 20;
export const USUAL_ROW_GROUP = 122_880;
const LEAST_ROW_GROUP = 2048;
/** Each thread holds a block for every column, and another for its nulls. */
const BYTES_PER_COLUMN = 0.5 * MIB;
const BYTES_PER_THREAD = 32 * MIB;
const LEAST_BYTES = 128 * MIB;
/** A thread's row group is in memory several times over while it is read, filled and compressed. */
const ROW_GROUP_COPIES = 4;
/** A smaller table fills too few row groups to share out, so it may as well keep its order. */
const LEAST_UNORDERED_GROUPS = 2;
/** Less than this loads in about the time that it takes to stop and start DuckDB's threads. */
const LEAST_SOLO_BYTES = 4 * MIB;
/** Of the budget, for a merge's joins. They spill what does not fit, and would fill any more that they were given. */
const MATCHING_SHARE = 0.6;

export const isOutOfMemory = (error: unknown): boolean =>
  /Out of Memory|failed to (?:allocate|pin)/i.test(errorMessage(error));

/** How DuckDB must be set for some rows to load within the memory budget. */
export interface Sizing {
  readonly memoryBytes: number;
  /** The most that it may have if `memoryBytes` turns out too little. */
  readonly budgetBytes: number;
  /** Of all the rows. */
  readonly dataBytes: number;
  readonly threads: number;
  readonly rowGroupRows: number;
  readonly keepsOrder: boolean;
  readonly matchesRows: boolean;
}

/** `matchesRows` is for a merge. */
export function sizingFor(tables: readonly DataSize[], matchesRows: boolean, settings: Settings): Sizing {
  const budget = splitBudget(settings).duckDB;
  const most = (measure: 'columnCount' | 'rowBytes'): number =>
    tables.reduce((found, table) => Math.max(found, table[measure]), 1);
  const fixedBytes = BYTES_PER_THREAD + most('columnCount') * BYTES_PER_COLUMN;
  const bytesPerRow = most('rowBytes') * ROW_GROUP_COPIES;
  const mostThreads = Math.max(
    1,
    Math.min(
      settings.loadWorkers,
      Math.floor(budget / (fixedBytes + LEAST_ROW_GROUP * bytesPerRow + BYTES_PER_THREAD)),
    ),
  );
  const fitting = Math.max(LEAST_ROW_GROUP, (budget / mostThreads - fixedBytes) / bytesPerRow);
  // In powers of two, so that like loads agree on the size.
  const rowGroupRows = fitting >= USUAL_ROW_GROUP ? USUAL_ROW_GROUP : 2 ** Math.floor(Math.log2(fitting));
  const dataBytes = tables.reduce((sum, { rowCount, rowBytes }) => sum + rowCount * rowBytes, 0);
  // One thread fills a row group. A second would spin meanwhile, on a core that the next resource can use.
  const isSolo =
    !matchesRows &&
    dataBytes >= LEAST_SOLO_BYTES &&
    tables.reduce((sum, { rowCount }) => sum + rowCount, 0) <= rowGroupRows;
  const threads = isSolo ? 1 : mostThreads;
  return {
    // DuckDB fills whatever it is given with blocks that it has already written, so an insert gets only what it needs.
    memoryBytes: Math.min(
      budget,
      Math.max(
        LEAST_BYTES,
        matchesRows ? budget * MATCHING_SHARE : 0,
        threads * (fixedBytes + rowGroupRows * bytesPerRow),
      ),
    ),
    budgetBytes: budget,
    dataBytes,
    threads,
    rowGroupRows,
    matchesRows,
    // To keep their order, DuckDB inserts most rows on one thread.
    keepsOrder: threads === 1 || tables.every(({ rowCount }) => rowCount < LEAST_UNORDERED_GROUPS * rowGroupRows),
  };
}
