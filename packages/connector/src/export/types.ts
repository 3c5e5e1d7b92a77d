import type { DataSize, RowQuery, Settings } from '@millrace/core';

export type ExportFormat = 'parquet' | 'jsonl' | 'csv';

/** Rows to export, such as a `TableData`. Its queries all give the same columns, and read only local files. */
export interface Exportable extends DataSize {
  queries(): AsyncIterable<RowQuery>;
}

/** What reading a load's rows may use. */
export interface ExportLimits {
  /** The settings of `ConnectOptions`. */
  readonly settings: Settings;
  /** How many bytes of the working folder may be used: the load's `spillBytes`. */
  readonly spillBytes: number;
  readonly signal: AbortSignal;
}

export interface ExportOptions extends ExportLimits {
  readonly format: ExportFormat;
  /** The columns to write, as a SELECT list in DuckDB's SQL. Default `*`. */
  readonly select?: string;
  /** Parquet's field ids, by output column. */
  readonly fieldIds?: Readonly<Record<string, number>>;
  /** Expressions in DuckDB's SQL over the input columns. The rows of a file agree in all of them. */
  readonly partitionBy?: readonly string[];
  /** Output columns to sort each file by. */
  readonly sortBy?: readonly string[];
}

export interface ExportedFile {
  readonly path: string;
  /** The file's number within its export, from 0. */
  readonly index: number;
  readonly bytes: number;
  readonly rowCount: number;
  /** The value of each of `partitionBy`, cast to text in UTC. */
  readonly partition: readonly (string | null)[];
  /** The bytes in the longest record, for JSONL and CSV. */
  readonly longestRecord?: number;
}
