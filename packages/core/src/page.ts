import type { RecordBatch } from 'apache-arrow';
import type { SourceField } from './types.js';

/** What a connector's source yields. */
export type SourcePage = RowsPage | ArrowPage;

/** What flows from a source to the engine. Only built-in readers make `scan` and `jsonl` pages. */
export type Page = SourcePage | ScanPage | JsonLinesPage;

/** Rows as JavaScript values. Do not change the array or its rows after yielding it: pages are read ahead. */
export interface RowsPage {
  readonly kind: 'rows';
  readonly rows: readonly unknown[];
  /**
   * The types of the rows' keys, where the source knows them. They apply to each value that still fits them after user
   * code. A value that does not fit is kept in a variant column, and a key that is not listed has its type inferred.
   */
  readonly fields?: readonly SourceField[];
  /** Says where the row at an index came from, such as `a.csv, line 7`. It is called only for errors. */
  readonly locate?: (index: number) => string;
}

/** An Arrow batch. Its columns keep their types, and load without a JavaScript object being made for each row. */
export interface ArrowPage {
  readonly kind: 'arrow';
  readonly batch: RecordBatch;
  /** Says where the row at an index came from. It is called only for errors. */
  readonly locate?: (index: number) => string;
}

export const pageLength = (page: RowsPage | ArrowPage): number =>
  page.kind === 'rows' ? page.rows.length : page.batch.numRows;

/** A local file as it was when listed. A load that refers to it checks that it has not changed. */
export interface FileStamp {
  readonly path: string;
  readonly size: number;
  readonly modifiedMs: number;
}

/** Local files that DuckDB can read into typed columns, every value of which is known to survive the cast. */
export interface ScanPage {
  readonly kind: 'scan';
  /** Empty when the files are temporary: the engine then copies the rows before it asks for the next page. */
  readonly files: readonly FileStamp[];
  /**
   * For temporary files, an upper bound on the rows' bytes as plain values. Under a `storageLimit`, a page without it
   * takes the row path.
   */
  readonly plainBytes?: number;
  /** @internal An estimate of the files' size once they are unpacked. */
  readonly unpackedBytes?: number;
  /** Whether it is known to hold no U+0000. A destination that cannot store one then need not search for it. */
  readonly isFreeOfNul?: boolean;
  /** Whether its times were read from text, so that their years have four digits. */
  readonly isFromText?: boolean;
  readonly fields: readonly SourceField[];
  readonly rowCount: number;
  /** For a filtered scan, the number of rows before the filter. Its `n` then has gaps. */
  readonly unfilteredRows?: number;
  /**
   * A query that runs on any DuckDB connection. Field `i` is its column `c<i>`, which casts without loss to the
   * field's type (struct members go by position), and `n` is the row's place in source order, from 0.
   */
  readonly sql: string;
  /**
   * The same rows for the row path, which takes over when the page does not fit the schema as it stands.
   * `only` is a query that gives the `n` of the rows wanted.
   */
  rows(only?: string): AsyncIterable<RowsPage>;
  /** The same rows outside DuckDB, as Arrow batches where those hold them exactly. */
  batches(): AsyncIterable<SourcePage>;
  /** Gives the scan of the rows for which `test` gives a truthy value. It is shown pages whose rows have only `keys`. */
  filter(keys: readonly string[], test: (page: RowsPage) => Promise<readonly unknown[]>): Promise<ScanPage>;
}

/** Whole lines of a JSONL file, as valid UTF-8 without a byte-order mark. */
export interface JsonLinesPage {
  readonly kind: 'jsonl';
  readonly bytes: Uint8Array;
  /** Keys to add to every row, such as the `fileColumn`. */
  readonly constants?: Readonly<Record<string, string>>;
  /** The same rows for the row path. Blank lines are not rows. */
  rows(): Iterable<RowsPage>;
}
