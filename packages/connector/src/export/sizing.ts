import {
  DEFAULT_ROW_GROUP_ROWS,
  measureSpareMemory,
  splitBudget,
  untouchedBytes,
  VECTOR_ROWS,
  type DataSize,
} from '@millrace/core';
import type { ExportFormat, ExportOptions } from './types.js';

const MIB = 2 ** 20;
/** What a thread's readers and writers hold before any rows. */
const BYTES_PER_THREAD = 16 * MIB;
const BYTES_PER_COLUMN = 0.125 * MIB;
/**
 * A row group is in memory several times over while it is read, gathered, encoded and compressed, and DuckDB does not
 * count it all.
 */
const ROW_GROUP_COPIES = 6;
/** Heavy rows make buffers that double as they grow, and whose memory is slow to come back. */
const HEAVY_ROW_GROUP_COPIES = 12;
/** A file's footer stays in memory until the file ends. It has about this much for each column of each row group. */
const FOOTER_BYTES_PER_CHUNK = 1024;
/** The share of the memory that the footers of open files may take. */
const FOOTER_SHARE = { usual: 1 / 8, crowded: 1 / 32 };
/** A row that is being sorted takes this many times its usual size. */
const SORT_GROWTH = 2;
/** Without a `storageLimit`, an export may use the disk for about this many files. */
const FILES_ON_DISK = 6;
const MIN_DISK_BYTES = 512 * MIB;
/** Rows that are sorted or partitioned get more disk, since each batch makes a file in each partition. */
const MIN_SORTING_DISK_BYTES = 4096 * MIB;
const MIN_SHARE_TO_COMBINE = 16 * MIB;
/** Roughly what a key and its punctuation take in JSONL. */
const JSON_KEY_BYTES = 24;

function guessDiskBytesPerRow({ rowBytes, columnCount }: DataSize, format: ExportFormat): number {
  if (format === 'parquet') return rowBytes;
  return 2 * rowBytes + (format === 'jsonl' ? JSON_KEY_BYTES * columnCount : 0);
}

/** Keeps an export within its memory and disk. It learns what a row takes on disk as files are written. */
export class ExportSizing {
  /** Whether DuckDB must see all of a statement's rows before it writes any. */
  readonly sorts: boolean;
  readonly memoryBytes: number;
  /** DuckDB's own limit. Only a sort fills it, so any other export may have all that is spare. */
  readonly limitBytes: number;
  readonly threads: number;
  readonly rowGroupRows: number;
  /** A third of the disk. Files that are being written, files that wait and DuckDB's spills have one share each. */
  readonly diskShareBytes: number;
  private diskBytesPerRow: number;
  /** What the first rows take in a file. It sizes only footers, since later rows may be far larger. */
  sampledBytesPerRow: number | undefined;

  constructor(
    readonly rows: DataSize,
    private readonly options: ExportOptions,
  ) {
    const { settings, spillBytes, format, partitionBy = [], sortBy = [] } = options;
    this.sorts = partitionBy.length + sortBy.length > 0 || rows.rowCount > settings.loaderFileSize;
    this.memoryBytes = splitBudget(settings).duckDB;
    // Each step of a query counts its own vectors, and a crowded export's row groups are too small to fill the rest.
    const vectorBytes = untouchedBytes(rows.columnCount) * (this.isCrowded && !this.sorts ? 2 : 1);
    this.limitBytes = (this.sorts ? this.memoryBytes : measureSpareMemory(settings)) + vectorBytes;

    const minDiskBytes = this.sorts ? MIN_SORTING_DISK_BYTES : MIN_DISK_BYTES;
    const wantedDiskBytes = Math.max(minDiskBytes, FILES_ON_DISK * settings.fileMaxBytes);
    this.diskShareBytes = Math.min(spillBytes, wantedDiskBytes) / 3;
    this.diskBytesPerRow = guessDiskBytesPerRow(rows, format);

    // A thread needs a fixed amount of memory, and more for each row of its row group.
    const writingBytes = this.sorts ? this.memoryBytes / 2 : this.memoryBytes;
    const fixedBytes = BYTES_PER_THREAD + this.columnBytes;
    const areHeavy = rows.heavyBytes !== undefined || rows.rowBytes > splitBudget(settings).heavyRow;
    const copies = rows.rowBytes > splitBudget(settings).heavyRow ? HEAVY_ROW_GROUP_COPIES : ROW_GROUP_COPIES;
    const bytesPerRow = rows.rowBytes * copies;
    // One thread keeps the rows in order, and a second has nothing to do for a single row group.
    const wantedThreads = rows.rowCount <= DEFAULT_ROW_GROUP_ROWS || areHeavy ? 1 : settings.loadWorkers;
    const fittingThreads = Math.floor(writingBytes / (fixedBytes + 3 * VECTOR_ROWS * bytesPerRow));
    this.threads = Math.max(1, Math.min(wantedThreads, fittingThreads));

    const threadBytes = writingBytes / this.threads;
    const rowsInMemory = Math.max(threadBytes - fixedBytes, threadBytes / 4) / bytesPerRow;
    // A file ends only between row groups, so each must be a small part of one.
    const rowsInQuarterFile = Math.max(areHeavy ? 1 : VECTOR_ROWS, this.fileBytes / 4 / rows.rowBytes);
    const groupRows = Math.max(1, Math.floor(Math.min(DEFAULT_ROW_GROUP_ROWS, rowsInMemory, rowsInQuarterFile)));
    this.rowGroupRows = groupRows < VECTOR_ROWS ? groupRows : groupRows - (groupRows % VECTOR_ROWS);
  }

  /** What a thread's readers and writers hold for the columns, however few the rows. */
  get columnBytes(): number {
    return this.rows.columnCount * BYTES_PER_COLUMN;
  }

  /** Whether the columns alone take DuckDB's share of the memory. */
  get isCrowded(): boolean {
    return this.columnBytes > this.memoryBytes;
  }

  /** The most row groups in a Parquet file whose footer still fits in memory. */
  get maxRowGroupsPerFile(): number {
    // The count leaves out Millrace's own columns, which may be all that a table has.
    const footerBytesPerGroup = Math.max(1, this.rows.columnCount) * FOOTER_BYTES_PER_CHUNK;
    const share = this.isCrowded ? FOOTER_SHARE.crowded : FOOTER_SHARE.usual;
    return Math.ceil((this.memoryBytes * share) / footerBytesPerGroup);
  }

  private get maxFileRows(): number {
    return this.options.format === 'parquet' ? this.maxRowGroupsPerFile * this.rowGroupRows : Infinity;
  }

  /** Whether these rows could outgrow a footer, while it is still a guess how many of them fill a file. */
  needsSample(rowCount: number): boolean {
    return this.sampledBytesPerRow === undefined && rowCount > this.maxFileRows;
  }

  /** Whether small queries share files. That takes a further copy of the rows, which a tight limit has no room for. */
  get combinesQueries(): boolean {
    return this.diskShareBytes >= MIN_SHARE_TO_COMBINE && !this.isCrowded;
  }

  /** The most rows that a statement may write without ever waiting for its consumer. */
  get maxUnpacedRows(): number {
    const sortingBytes = this.memoryBytes / 4 + this.diskShareBytes / 2;
    const sortableRows = this.sorts ? sortingBytes / (SORT_GROWTH * this.rows.rowBytes) : Infinity;
    return Math.max(1, Math.floor(Math.min(sortableRows, this.diskShareBytes / this.diskBytesPerRow)));
  }

  /** How many rows to buffer before writing them: a file's worth, or as many as fit if they will be sorted. */
  get batchRows(): number {
    return this.sorts ? this.maxUnpacedRows : Math.ceil(this.fileBytes / this.diskBytesPerRow);
  }

  /**
   * The size past which a file takes no further row group. It bounds the footer too, since DuckDB ignores
   * `ROW_GROUPS_PER_FILE` when it is also given a size.
   */
  get rolloverBytes(): number {
    const stepRows = this.options.format === 'parquet' ? this.rowGroupRows : VECTOR_ROWS;
    const overshootBytes = this.threads * stepRows * this.diskBytesPerRow;
    const fullBytes = Math.max(this.fileBytes / 2, this.fileBytes - overshootBytes);
    return Math.ceil(Math.min(fullBytes, this.maxFileRows * (this.sampledBytesPerRow ?? Infinity)));
  }

  noteWritten(rowCount: number, bytes: number): void {
    // A file of few rows is mostly footer, and says little about a row.
    if (rowCount >= VECTOR_ROWS) this.diskBytesPerRow = Math.max(1, bytes / rowCount);
  }

  private get fileBytes(): number {
    return Math.min(this.options.settings.fileMaxBytes, this.diskShareBytes / 2);
  }
}
