import type { RowQuery, DataSize, Settings } from '@millrace/core';

export type ExportFormat = 'parquet' | 'jsonl' | 'csv';

/** Rows to export, such as a `TableData`. Its pieces all have the same columns, and may read local files only. */
export interface Exportable extends DataSize {
  queries(): AsyncIterable<RowQuery>;
}

export interface ExportOptions {
  readonly format: ExportFormat;
  /** A SELECT list over the pieces' columns. Default `*`. */
  readonly select?: string;
  /** Parquet's field ids, by output column. */
  readonly fieldIds?: Readonly<Record<string, number>>;
  /** Expressions over the pieces' columns. The rows of a file agree in all of them. */
  readonly partitionBy?: readonly string[];
  /** Output columns to sort each file by. */
  readonly sortBy?: readonly string[];
  readonly settings: Settings;
  /** How much of the working folder may be used. */
  readonly spillBytes: number;
  readonly signal: AbortSignal;
}

export interface ExportedFile {
  readonly path: string;
  /** Unique within one export, and rising from 0. */
  readonly index: number;
  readonly bytes: number;
  readonly rowCount: number;
  /** Each of `partitionBy`, cast to text in UTC. */
  readonly partition: readonly (string | null)[];
  /** In bytes, for JSONL and CSV. */
  readonly longestRecord?: number;
}
