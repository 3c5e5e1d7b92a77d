import type { RecordBatch } from 'apache-arrow';
import type { CursorValue } from './options.js';
import type { Settings } from './settings.js';
import type { ColumnType, SourceField } from './types.js';

/** What flows from a source to the engine. Only the first two kinds ever reach user code. */
export type Page = RowsPage | ArrowPage | ScanPage | JsonLinesPage;

export interface RowsPage {
  readonly kind: 'rows';
  readonly rows: readonly unknown[];
  /** The types that the source stated. They apply to each value that still fits them after user code. */
  readonly fields?: readonly SourceField[];
  /** Where the row at an index came from, such as `a.csv, line 7`. Asked only for errors. */
  readonly locate?: (index: number) => string;
}

export interface ArrowPage {
  readonly kind: 'arrow';
  readonly batch: RecordBatch;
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
  /** For temporary files: the most that the rows take as plain values. Under a `storageLimit`, a page without it goes by rows. */
  readonly plainBytes?: number;
  /** True spares a destination that cannot hold U+0000 a search for one. */
  readonly isFreeOfNul?: boolean;
  /** Its times were read from text, so their years have four digits. */
  readonly isFromText?: boolean;
  readonly fields: readonly SourceField[];
  readonly rowCount: number;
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

export interface BadRow {
  /** Such as `a.csv, line 7`. */
  readonly position: string;
  /** What is wrong and what to do, as whole sentences. */
  readonly reason: string;
  /** As much of the row as there is: its value, its cells or its text. */
  readonly row: unknown;
}

/** The rows that a resource's cursor will let through, for a source that can leave the others unread. Values are as user code sees them. */
export interface CursorRange {
  /** In the source's spelling. */
  readonly path: string;
  /** Inclusive, and with any `lag` taken off. */
  readonly start: CursorValue | undefined;
  /** The stored value, before any `lag`. */
  readonly last: CursorValue | undefined;
  /** Exclusive. */
  readonly end: CursorValue | undefined;
  readonly direction: 'asc' | 'desc';
  /** Only under `'exclude'` may rows with a null cursor be left out. */
  readonly onNull: 'fail' | 'include' | 'exclude';
  /** The order that the rows must come in, if any. */
  readonly rowOrder: 'asc' | 'desc' | undefined;
}

/** Where a source may keep temporary files, such as downloads. */
export interface ScratchShare {
  /** It exists, is the resource's own, and is removed with what is in it once the resource has been read. */
  readonly folder: string;
  /** What the files in it may take at one time. `Infinity` without a `storageLimit`. */
  readonly bytes: number;
}

export interface ListedFile {
  readonly url: string;
  readonly size: number;
  readonly modifiedAt: Date;
  /** What tells its versions apart, where its store gives no time. */
  readonly version?: string;
}

/** What to do with an incremental file that was rewritten, where its rows are appended. */
export type OnFileChange = 'replace' | 'append';

/** A listing whose files load once each. */
export interface IncrementalFiles<File extends ListedFile> {
  /** Tells this listing from any other. */
  readonly key: string;
  readonly onChange: OnFileChange | undefined;
  list(signal: AbortSignal): AsyncIterable<File>;
  /** Reads a file's first so many bytes, and gives their checksum. */
  checksum(file: File, bytes: number): Promise<string>;
  /** The checksum of a whole file that has been read. There is none if getting it would take another download. */
  checksumIfRead(file: File): Promise<string | undefined>;
}

/** A built-in reader, as the memory of files needs to know it. */
export interface FileReaderFacts {
  readonly fileColumn: string | undefined;
  /** Whether its pages go straight to the engine, so that no code can change the `fileColumn`. */
  readonly isDirect: boolean;
  /** For a format to which rows can be added: whether a file's first so many bytes are whole rows. */
  endsRow?(file: ListedFile, bytes: number): Promise<boolean>;
}

/** The files that a resource has loaded, in this run and before. */
export interface LoadedFiles {
  /** Whether an earlier run loaded any. */
  readonly hasAny: boolean;
  /**
   * The listed files that are new or changed. They count as loaded once the resource has been read to its end. It may
   * give only some, such as one commit's worth, and the resource is then called again for the others.
   */
  pickNew<File extends ListedFile>(files: IncrementalFiles<File>): AsyncIterable<File>;
  /** For a distributed run: the picked files go to shards, and each shard adopts its own. */
  handOver(): void;
  adopt<File extends ListedFile>(files: IncrementalFiles<File>, picked: readonly File[]): void;
  /** A filter has dropped this row. If it is a picked file, it does not count as loaded. */
  leaveOut(row: unknown): void;
  /** Call it before asking for files. From then on, only those given to `noteReading` count as loaded. */
  useReader(reader: FileReaderFacts): void;
  /** Gives the number of the file's first bytes whose rows have loaded before, and are to be skipped. */
  noteReading(file: ListedFile): number;
}

/** Lets a source be read in shards, on many machines. A shard is JSON, and the shards' rows in their order are the source's. */
export interface Sharding {
  /** Set for the first reading. A source that calls it then ends without rows, and is read once more for each shard. */
  readonly plan?: (shards: AsyncIterable<unknown> | Iterable<unknown>) => Promise<void>;
  /** Set for those later readings. */
  readonly takeShard?: () => unknown;
  /** How many rows a shard of a table should have. */
  readonly rowsPerShard: number;
  /** Whether the resource has a cursor, even if the source is not shown its range. */
  readonly hasCursor: boolean;
  /** Whether a `bigint` column becomes `double` when a later shard has fractions. */
  readonly mayWiden: boolean;
  /** For what a reader decides from all its files. If two shards decide differently, the resource is read again in one piece. */
  decide(subject: string, verdict: string): void;
}

/** What a source of pages is told about whoever reads it. */
export interface ReadContext {
  readonly signal: AbortSignal;
  readonly settings: Settings;
  /** True when the pages go straight to the engine, so that they may be `scan` or `jsonl` pages. */
  readonly direct: boolean;
  /** How many pages of files may be read at once: more than 1 below `.parallelize()`. */
  readonly parallelism: number;
  /** Warnings with equal text are counted and listed once. */
  readonly warn: (message: string) => void;
  /** Reports a row that could not be read. Throws, or under `onBadRow: 'quarantine'` keeps the row and returns. */
  reject(bad: BadRow): void;
  /** Adds to one of the resource's counts in the trace, such as the files listed. */
  readonly tally?: (name: string, amount: number) => void;
  /** Call before writing more bytes under `settings.scratchDir`. It throws if `storageLimit` has no room for them. */
  readonly reserve?: (what: string, bytes: number) => void;
  /** Resolves once the resources before this one have loaded. Until then it is only reading ahead. Absent outside a pipeline. */
  readonly turn?: () => Promise<void>;
  /** Sets part of the scratch budget aside. It resolves once it is the resource's turn to use the disk. Absent outside a pipeline. */
  readonly scratch?: () => Promise<ScratchShare>;
  /** A source's own facts, such as how a column spells its dates. They are saved with the commit, and a refresh starts without them. */
  readonly notes?: Map<string, string>;
  /** Absent outside a pipeline. */
  readonly loadedFiles?: LoadedFiles;
  /** A step has stopped reading the one above it early, so the source may have rows or files that were not seen. */
  readonly noteCutShort?: () => void;
  /** Absent above a step that may change rows, since the cursor applies to what that step gives. */
  readonly cursor?: CursorRange;
  /** Only in a distributed run, and absent above a step that must see all the rows. */
  readonly split?: Sharding;
  /** The declared or stored type of a top-level key, for sources whose files state none. */
  knownType(key: string): ColumnType | undefined;
}

export const READ_PAGES: unique symbol = Symbol.for('millrace.readPages');

/** Anything that makes its own pages, as a `Flow` does. */
export interface PageSource {
  [READ_PAGES](context: ReadContext): AsyncIterable<Page>;
}

export function isPageSource(data: unknown): data is PageSource {
  return typeof data === 'object' && data !== null && READ_PAGES in data;
}
