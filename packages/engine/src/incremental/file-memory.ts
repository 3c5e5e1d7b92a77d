import {
  keyList,
  PipelineError,
  type ListedFile,
  type LoadedFiles,
  type ResourceOptions,
  type SeenEntry,
} from '@millrace/core';

/** In `_mr_seen`, a file's scope is this and its URL. A cursor's scope is empty or starts with a bracket. */
const FILE_SCOPE = 'file ';
/** So few that the first commit, which measures the real figure, errs on the small side. */
const FIRST_BYTES_PER_ROW = 4;

export const isFileEntry = ([scope]: SeenEntry): boolean => scope.startsWith(FILE_SCOPE);

function otherListing(): PipelineError {
  const cure =
    'Return one filesystem() with the same "bucketUrl" and "fileGlob" each time, and share() it between RxJS branches.';
  return new PipelineError(
    'INVALID_SOURCE',
    `Under "commitEvery" the resource is called again for each commit, and must go on with the listing that it began. ${cure}`,
  );
}

const versionOf = ({ size, modifiedAt, version }: ListedFile): string =>
  version ?? `${size} ${modifiedAt.toISOString()}`;

/**
 * Remembers a resource's files by URL and version. No one can tell which rows came from which file once user code
 * has been at them, so files count as loaded only when the whole flow has drained. Under `commitEvery` the listing
 * therefore pauses, the flow ends and commits, and the resource is started again on the rest: each time is a round.
 */
export class FileMemory implements LoadedFiles {
  readonly hasAny: boolean;
  isUsed = false;
  private readonly versions: Map<string, string>;
  private paused: { key: string; files: AsyncIterator<ListedFile>; next: ListedFile } | undefined;
  private hasListedInRound = false;
  private picked: SeenEntry[] = [];
  private read: SeenEntry[] = [];
  private wasCutShort = false;
  private readonly total = { bytes: 0, rows: 0 };

  /** Without `isKept`, every file is new and none is remembered. */
  constructor(
    private readonly options: ResourceOptions,
    seen: readonly SeenEntry[],
    private readonly isKept: boolean,
    private readonly signal: AbortSignal,
    private readonly warn: (message: string) => void,
  ) {
    this.versions = new Map(seen.filter(isFileEntry));
    this.hasAny = this.versions.size > 0;
  }

  /** Whether commits fall between rounds, and not after a count of rows. */
  get hasRounds(): boolean {
    const { incremental } = this.options;
    return incremental !== undefined && incremental.cursor === undefined;
  }

  get hasMore(): boolean {
    return this.paused !== undefined;
  }

  async *pickNew<File extends ListedFile>(
    key: string,
    list: (signal: AbortSignal) => AsyncIterable<File>,
  ): AsyncGenerator<File> {
    this.checkOptions();
    this.isUsed = true;
    const resumed = this.paused;
    // Another listing would repeat the files of earlier rounds, and two readers of one would each miss the other's.
    if (this.hasRounds && (this.hasListedInRound || (resumed && resumed.key !== key))) throw otherListing();
    this.hasListedInRound = true;
    this.paused = undefined;
    const files = resumed?.files ?? this.newAmong(list(this.signal));
    const until = this.total.bytes + this.roundBytes();
    try {
      for (let next = resumed ? { value: resumed.next } : await files.next(); !next.done; next = await files.next()) {
        const file = next.value as File;
        if (this.total.bytes >= until) return void (this.paused = { key, files, next: file });
        this.total.bytes += file.size;
        if (this.isKept) this.picked.push([FILE_SCOPE + file.url, versionOf(file)]);
        yield file;
      }
    } finally {
      if (!this.paused) await files.return?.(undefined);
    }
  }

  noteCutShort(): void {
    this.wasCutShort ||= this.picked.length > 0;
  }

  /** The flow has drained, having given this many rows. */
  noteRead(rows: number): void {
    if (this.wasCutShort) {
      const cure = 'Remove the step that stops early, such as .limit() or take(), or leave out incremental: true.';
      throw new PipelineError(
        'INVALID_SOURCE',
        `Incremental files were not read to their end, and would be skipped by every later run. ${cure}`,
      );
    }
    if (this.paused && !this.hasListedInRound) throw otherListing();
    this.hasListedInRound = false;
    this.total.rows += rows;
    this.read = this.read.concat(this.picked);
    this.picked = [];
  }

  /** What has been read since the last call. `stale` has the scopes of the versions that it replaces. */
  takeChanges(): { added: SeenEntry[]; stale: string[] } {
    const added = [...new Map(this.read)];
    this.read = [];
    return { added, stale: added.map(([scope]) => scope).filter((scope) => this.versions.has(scope)) };
  }

  /** Takes over the files that a shard read. */
  absorb(read: readonly SeenEntry[]): void {
    this.isUsed = true;
    for (const entry of read) this.read.push(entry);
  }

  async close(): Promise<void> {
    await this.paused?.files.return?.(undefined);
    this.paused = undefined;
  }

  private async *newAmong(files: AsyncIterable<ListedFile>): AsyncGenerator<ListedFile> {
    const repeats =
      (this.options.writeDisposition ?? 'append') === 'append' && this.options.incremental?.cursor === undefined;
    for await (const file of files) {
      const loaded = this.versions.get(FILE_SCOPE + file.url);
      if (loaded === versionOf(file)) continue;
      if (loaded !== undefined && repeats) {
        this.warn(
          `${file.url} has changed since it loaded, and is appended again. To replace its old rows, merge with the reader's "fileColumn" as the "mergeKey".`,
        );
      }
      yield file;
    }
  }

  private roundBytes(): number {
    if (!this.hasRounds) return Infinity;
    const { bytes, rows } = this.total;
    const wanted = this.options.incremental!.commitEvery!;
    // Files without rows tell nothing, so the rounds double until one has some.
    return Math.max(1, rows > 0 ? (wanted * bytes) / rows : Math.max(bytes, wanted * FIRST_BYTES_PER_ROW));
  }

  private checkOptions(): void {
    if (this.options.writeDisposition !== 'scd2' || keyList(this.options.mergeKey).length > 0) return;
    throw new PipelineError(
      'INVALID_OPTION',
      'scd2 over incremental files needs a "mergeKey", or it would retire the rows of every file that it did not read again.',
    );
  }
}
