// Lets many processes write one load's data files, so that the commit only has to record them.
import type { TableData, Write } from './destination.js';

/** How one table's files are to be written. It is plain data, which passes from process to process. */
export interface ExportTarget {
  /** The attempt that owns the files until a commit takes them over. It is the same for all tables of a load. */
  readonly attemptId: string;
  readonly table: string;
  /** The destination's own text. It holds no secret. */
  readonly layout: string;
}

/** A data file that is in the destination's store, where no reader sees it yet. */
export interface ExportedDataFile {
  readonly rowCount: number;
  /** The destination's own text, with all that the commit must know of the file. */
  readonly description: string;
}

/** The files that hold all of a table's new rows. */
export interface ExportedTable {
  readonly target: ExportTarget;
  /** Gives the files in source order. */
  files(): AsyncIterable<ExportedDataFile>;
}

/** Some of a table's new rows, to write as data files. */
export interface ExportRequest {
  readonly loadId: string;
  readonly target: ExportTarget;
  readonly write: Write;
  readonly table: TableData;
  /** How many bytes the destination may write to the working folder. */
  readonly spillBytes: number;
  readonly signal: AbortSignal;
}

/** It serves only writes that store every incoming row as it is: appends and replaces. */
export interface FileExporter {
  /** Gives a target for each table that has rows, or `undefined` if the commit must write the files itself. */
  plan(writes: readonly Write[], signal: AbortSignal): Promise<ExportTarget[] | undefined>;
  /**
   * Needs no lock, and so works on a client that was opened to read. Each call writes files of its own, and those that
   * no commit takes over are deleted after the pipeline's next commit.
   */
  write(request: ExportRequest): Promise<ExportedDataFile[]>;
}
