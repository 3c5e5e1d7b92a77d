// The engine's record of which incremental files have loaded, as `filesystem()` and the file readers use it.

export interface ListedFile {
  readonly url: string;
  readonly size: number;
  readonly modifiedAt: Date;
  /** Tells the file's versions apart, if its store gives no modification time. */
  readonly version?: string;
}

/** What to do with an incremental file that was rewritten, where its rows are appended. */
export type OnFileChange = 'replace' | 'append';

/** A listing whose files load once each. */
export interface IncrementalFiles<File extends ListedFile> {
  /** Tells this listing from any other. */
  readonly key: string;
  readonly onChange: OnFileChange | undefined;
  /** It may leave out the files that are `isLoaded`. */
  list(signal: AbortSignal, isLoaded: (file: ListedFile) => boolean): AsyncIterable<File>;
  /** Returns the checksum of the first `bytes` bytes of a file. */
  checksum(file: File, bytes: number): Promise<string>;
  /** Calls `listener` once something has begun to read a listed file, which may have happened already. */
  whenRead(file: File, listener: () => void): void;
  /** Gives the checksum of a whole file that has been read. There is none if getting it would take another download. */
  checksumIfRead(file: File): Promise<string | undefined>;
}

/** What the record of loaded files needs to know about a reader. */
export interface FileReaderFacts {
  readonly fileColumn: string | undefined;
  /** Whether its pages go straight to the engine, so that no code can change the `fileColumn`. */
  readonly isDirect: boolean;
  /** For a format to which rows can be added: whether the first `bytes` bytes of a file are whole rows. */
  endsRow?(file: ListedFile, bytes: number): Promise<boolean>;
}

/** The files that a resource has loaded, in this run and before. */
export interface LoadedFiles {
  /** Whether an earlier run loaded any file. */
  readonly hasAny: boolean;
  /**
   * Gives the listed files that are new or changed. They count as loaded once the resource has been read to its end.
   * It may give only some, such as one commit's worth, and the resource is then called again for the others.
   */
  pickNew<File extends ListedFile>(files: IncrementalFiles<File>): AsyncIterable<File>;
  /** For a distributed run: the picked files go to shards, and each shard adopts its own. */
  handOver(): void;
  adopt<File extends ListedFile>(files: IncrementalFiles<File>, picked: readonly File[]): void;
  /** Says that a filter has dropped this row. If it is a picked file, it does not count as loaded. */
  leaveOut(row: unknown): void;
  /**
   * Registers the reader. Call it before `pickNew`. From then on, only files given to `noteReading` count as loaded.
   */
  useReader(reader: FileReaderFacts): void;
  /**
   * Records that a reader has taken the file. Returns how many of its first bytes hold rows that have already loaded.
   */
  noteReading(file: ListedFile): number;
}
