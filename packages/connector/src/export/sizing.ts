import { splitBudget, type DataSize } from '@millrace/core';
import type { ExportOptions } from './types.js';

const MIB = 2 ** 20;
/** DuckDB works on this many rows at a time. */
const VECTOR_ROWS = 2048;
const USUAL_ROW_GROUP = 122_880;
/** What a thread's readers and writers hold before any rows. */
const BYTES_PER_THREAD = 16 * MIB;
const BYTES_PER_COLUMN = 0.125 * MIB;
/** A row group is in memory several times over while it is read, gathered, encoded and compressed, and DuckDB does not count it all. */
const ROW_GROUP_COPIES = 6;
/** A row that is being sorted takes this much more than it otherwise does. */
const SORT_GROWTH = 2;
/** Without a limit, scratch may hold about this many files. Rows that are split get more, since each batch makes a file in each partition. */
const FILES_OF_ROOM = 6;
const LEAST_SHARE_TO_JOIN = 16 * MIB;
const LEAST_ROOM = { plain: 512 * MIB, split: 4096 * MIB };

/** How an export stays within memory and scratch. It learns what a row takes on disk as files are written. */
export class Sizing {
  /** Whether DuckDB must see all of a statement's rows before it writes them. */
  readonly sorts: boolean;
  readonly memoryBytes: number;
  readonly threads: number;
  readonly rowGroupRows: number;
  /** A third of the scratch. Files that are being written, files that wait and DuckDB's spills have one each. */
  readonly shareBytes: number;
  private diskBytesPerRow: number;

  constructor(
    private readonly rows: DataSize,
    private readonly options: ExportOptions,
  ) {
    const { settings, spillBytes, format, partitionBy = [], sortBy = [] } = options;
    this.sorts = partitionBy.length + sortBy.length > 0 || rows.rowCount > settings.loaderFileSize;
    this.memoryBytes = splitBudget(settings).duckDB;
    this.shareBytes =
      Math.min(
        spillBytes,
        Math.max(LEAST_ROOM[this.sorts ? 'split' : 'plain'], FILES_OF_ROOM * settings.fileMaxBytes),
      ) / 3;
    this.diskBytesPerRow =
      format === 'parquet' ? rows.rowBytes : 2 * rows.rowBytes + (format === 'jsonl' ? 24 * rows.columnCount : 0);
    const budget = this.sorts ? this.memoryBytes / 2 : this.memoryBytes;
    const fixedBytes = BYTES_PER_THREAD + rows.columnCount * BYTES_PER_COLUMN;
    const bytesPerRow = rows.rowBytes * ROW_GROUP_COPIES;
    // One thread keeps the rows in order, and a second has nothing to do for a single row group.
    const wanted = rows.rowCount <= USUAL_ROW_GROUP ? 1 : settings.loadWorkers;
    this.threads = Math.max(1, Math.min(wanted, Math.floor(budget / (fixedBytes + 3 * VECTOR_ROWS * bytesPerRow))));
    const fitting = Math.max(budget / this.threads - fixedBytes, budget / this.threads / 4) / bytesPerRow;
    // A file ends only between row groups.
    const withinFile = this.fileBytes / 4 / rows.rowBytes;
    const rowGroupRows = Math.max(1, Math.floor(Math.min(USUAL_ROW_GROUP, fitting, Math.max(VECTOR_ROWS, withinFile))));
    this.rowGroupRows = rowGroupRows < VECTOR_ROWS ? rowGroupRows : rowGroupRows - (rowGroupRows % VECTOR_ROWS);
  }

  /** Joining keeps a further copy of the rows, which a tight `storageLimit` has no room for. */
  get joinsPieces(): boolean {
    return this.shareBytes >= LEAST_SHARE_TO_JOIN;
  }

  /** The most rows that a statement may write without ever waiting for its consumer. */
  get writableRows(): number {
    const sortable = this.sorts
      ? (this.memoryBytes / 4 + this.shareBytes / 2) / (SORT_GROWTH * this.rows.rowBytes)
      : Infinity;
    return Math.max(1, Math.floor(Math.min(sortable, this.shareBytes / this.diskBytesPerRow)));
  }

  /** How many rows are worth gathering before they are written: a file's worth, or all that there is room for if they will be sorted. */
  get batchRows(): number {
    return this.sorts ? this.writableRows : Math.ceil(this.fileBytes / this.diskBytesPerRow);
  }

  /** The size past which a file takes no further row group. */
  get rollBytes(): number {
    const stepRows = this.options.format === 'parquet' ? this.rowGroupRows : VECTOR_ROWS;
    return Math.ceil(Math.max(this.fileBytes / 2, this.fileBytes - this.threads * stepRows * this.diskBytesPerRow));
  }

  learn(rowCount: number, bytes: number): void {
    // A file of few rows is mostly footer.
    if (rowCount >= VECTOR_ROWS) this.diskBytesPerRow = Math.max(1, bytes / rowCount);
  }

  private get fileBytes(): number {
    return Math.min(this.options.settings.fileMaxBytes, this.shareBytes / 2);
  }
}
