// No one can tell which rows came from which file once user code has been at them. So files are handed out in rounds:
// one invocation of the resource, whose files all go to the same tables, and count as loaded once it has drained.
import { collectIfTight } from '@millrace/columnar';
import {
  PipelineError,
  type FileReaderFacts,
  type IncrementalFiles,
  type ListedFile,
  type LoadedFiles,
} from '@millrace/core';
import type { TableSet, TablePlan } from '../lineage/table-plan.js';
import { JsonQueue } from '../spill/collections.js';
import { IN_MEMORY, type SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import { FileChanges } from './file-changes.js';
import type { FileRecord } from './file-memory.js';
import { PickedFiles, type FileFacts, type PickedFile } from './picked-files.js';
import { toTableSet, type Position } from './position.js';

/** A guess at a row's size. It is so low that the first commit, which measures the real size, comes out small. */
const FIRST_BYTES_PER_ROW = 4;
const FILES_PER_COLLECTION = 500;

/** A file that loads again, and whose URL is the resource's `mergeKey`. It replaces its group in the `targets`. */
export interface ReloadedGroup {
  readonly url: string;
  readonly targets: TableSet;
}

type QueuedGroup = readonly [url: string, targets: string];

function* takeGroups(groups: JsonQueue<QueuedGroup>): Generator<ReloadedGroup> {
  for (const [url, targets] of groups.take()) yield { url, targets: BigInt(targets) };
}

function otherListingError(): PipelineError {
  return new PipelineError(
    'INVALID_SOURCE',
    'Under "commitEvery" the resource is called again for each commit, and must go on with the listing that it ' +
      'began. Return one filesystem() with the same "bucketUrl" and "fileGlob" each time, ' +
      'and share() it between RxJS branches.',
  );
}

/** A listing that stopped when its round had a commit's worth of files. */
interface PausedListing {
  readonly key: string;
  readonly picks: AsyncIterator<PickedFile>;
  /** The file that did not fit in that round. */
  readonly next: PickedFile;
  readonly targets: TableSet | undefined;
}

/** What the rounds of one call share. */
export class FileListing {
  /** Under `commitEvery`: the listing that the next round goes on with. */
  paused: PausedListing | undefined;
  /** Whether the last round passed over files that other tables need. */
  hasDeferred = false;
  readonly total = { bytes: 0, rows: 0 };
  /** By URL, the tables that earlier rounds have given a file to. It is kept only where there are several tables. */
  private served: SpillMap | undefined;

  constructor(
    readonly owner: TablePlan,
    readonly positions: readonly Position[],
    readonly signal: AbortSignal,
    readonly memoryLimit: number,
  ) {}

  get area(): SpillArea {
    return this.positions[0]?.area ?? IN_MEMORY;
  }

  /** Whether each round is a commit. */
  get commitsRounds(): boolean {
    const { incremental } = this.owner.spec.options;
    return incremental !== undefined && incremental.cursor === undefined;
  }

  get hasMore(): boolean {
    return this.paused !== undefined || this.hasDeferred;
  }

  /** How many bytes of files make about `commitEvery` rows. */
  get roundBytes(): number {
    const wanted = this.owner.spec.options.incremental?.commitEvery;
    if (!this.commitsRounds || wanted === undefined) return Infinity;
    const { bytes, rows } = this.total;
    // Files without rows tell nothing, so the rounds double until one has some.
    return Math.max(1, rows > 0 ? (wanted * bytes) / rows : Math.max(bytes, wanted * FIRST_BYTES_PER_ROW));
  }

  findServed(url: string): TableSet {
    return BigInt(this.served?.get(url)[0] ?? 0);
  }

  noteServed(url: string, targets: TableSet): void {
    if (this.positions.length <= 1) return;
    this.served ??= new SpillMap(this.area);
    this.served.set(url, [String(this.findServed(url) | targets)]);
  }

  async close(): Promise<void> {
    await this.paused?.picks.return?.(undefined);
    this.paused = undefined;
  }
}

/** The files that one invocation of the resource is given. */
export class FileRound implements LoadedFiles {
  /** Whether the invocation has listed incremental files. */
  isUsed = false;
  /** The tables that this round's rows are for. The first file decides. */
  targets: TableSet | undefined;
  /** Whether a shard could read any of its files without knowing more than their names. */
  isShardable = true;
  /** A transformer has a round for each row, so this is made only for the first file. */
  private picks: PickedFiles | undefined;
  private reader: FileReaderFacts | undefined;

  constructor(private readonly listing: FileListing) {
    this.targets = listing.paused?.targets;
    if (!listing.paused) listing.hasDeferred = false;
  }

  get hasAny(): boolean {
    return this.listing.positions.some(({ files }) => files.hasAny);
  }

  /** The URLs that are values of the resource's `mergeKey`, of the files that load again. They may have no rows now. */
  listReloadedGroups(): Iterable<ReloadedGroup> {
    const { owner, area } = this.listing;
    const [mergeKey, ...others] = owner.key('mergeKey');
    if (mergeKey === undefined || mergeKey !== this.reader?.fileColumn || others.length > 0) return [];
    // The picks are gone by the time that the groups are read.
    const groups = new JsonQueue<QueuedGroup>(area);
    for (const { url, positions } of this.loadedPicks()) {
      const getsAllRows = ({ rules }: Position): boolean => !owner.hasCursor || rules.takesEarlierRows;
      const targets = toTableSet(positions.filter((each) => each.files.get(url) && getsAllRows(each)));
      if (targets) groups.push([url, String(targets)]);
    }
    return takeGroups(groups);
  }

  async *pickNew<File extends ListedFile>(files: IncrementalFiles<File>): AsyncGenerator<File> {
    const { listing } = this;
    const resumed = listing.paused;
    // Another listing would repeat the files of earlier rounds, and two readers of one would each miss the other's.
    if (listing.commitsRounds && (this.isUsed || (resumed && resumed.key !== files.key))) throw otherListingError();
    this.noteUse();
    listing.paused = undefined;
    const picks = resumed?.picks ?? this.pickAmong(files);
    const until = listing.total.bytes + listing.roundBytes;
    try {
      for (let next = resumed ? { value: resumed.next } : await picks.next(); !next.done; next = await picks.next()) {
        const pick = next.value as PickedFile;
        if (listing.total.bytes >= until) {
          listing.paused = { key: files.key, picks, next: pick, targets: this.targets };
          return;
        }
        listing.total.bytes += pick.file.size - pick.loadedBytes;
        if (pick.positions.some(({ rules }) => rules.isResumed)) this.addPick(pick);
        await this.picks?.takeChecksums('old');
        yield pick.file as File;
      }
    } finally {
      if (!listing.paused) await picks.return?.(undefined);
    }
  }

  handOver(): void {
    this.clearPicks();
  }

  adopt<File extends ListedFile>(files: IncrementalFiles<File>, picked: readonly File[]): void {
    const { positions } = this.listing;
    this.noteUse();
    for (const file of picked) this.addPick({ file, files, positions, loadedBytes: 0 });
  }

  leaveOut(row: unknown): void {
    this.picks?.leaveOut(row);
  }

  useReader(reader: FileReaderFacts): void {
    this.reader = reader;
  }

  noteReading(file: ListedFile): number {
    return this.picks?.noteTaken(file) ?? 0;
  }

  /** Call it once the invocation's pages have ended. `isCutShort` says that a step stopped reading the one above it. */
  checkEnd(isCutShort: boolean): void {
    if (this.listing.paused && !this.isUsed) throw otherListingError();
    if (!isCutShort || !this.picks?.count) return;
    const advice = 'Remove the step that stops early, such as .limit() or take(), or leave out incremental: true.';
    throw new PipelineError(
      'INVALID_SOURCE',
      `Incremental files were not read to their end, and would be skipped by every later run. ${advice}`,
    );
  }

  /** Call it once nothing more will read the round's files, since only those that were read get a checksum. */
  async remember(loadId: string): Promise<void> {
    await this.picks?.takeChecksums('all');
    for (const file of this.loadedPicks()) this.rememberFile(file, loadId);
    this.clearPicks();
  }

  private addPick(pick: PickedFile): void {
    this.picks ??= new PickedFiles(this.listing.positions, this.listing.area);
    this.picks.add(pick);
  }

  private clearPicks(): void {
    this.picks?.discard();
    this.picks = undefined;
  }

  private rememberFile({ url, version, size, checksum, positions }: FileFacts, loadId: string): void {
    const fileColumn = this.reader?.isDirect ? this.reader.fileColumn : undefined;
    for (const { files: memory, rules } of positions) {
      if (!rules.isResumed) continue;
      const earlier: FileRecord | undefined = rules.appends ? memory.get(url) : undefined;
      memory.remember(url, {
        version,
        size,
        checksum,
        loads: earlier ? earlier.loads && [...new Set([...earlier.loads, loadId])] : [loadId],
        fileColumn: !earlier || earlier.fileColumn === fileColumn ? fileColumn : undefined,
      });
    }
  }

  private loadedPicks(): Iterable<FileFacts> {
    return this.picks?.list(this.reader !== undefined) ?? [];
  }

  private noteUse(): void {
    const { owner, positions } = this.listing;
    if (owner.disposition === 'scd2' && owner.isSnapshot) {
      throw new PipelineError(
        'INVALID_OPTION',
        'scd2 over incremental files needs a "mergeKey", ' +
          'or it would retire the rows of every file that it did not read again.',
      );
    }
    this.isUsed = true;
    for (const { files } of positions) files.isUsed = true;
  }

  private async *pickAmong<File extends ListedFile>(files: IncrementalFiles<File>): AsyncGenerator<PickedFile> {
    const { positions, signal } = this.listing;
    const changes = new FileChanges(files, this.reader);
    let count = 0;
    for await (const file of await this.listAfterReplacing(files, changes, signal)) {
      // Many files may pass before the resource gives a page, which is when garbage is otherwise collected.
      if (++count % FILES_PER_COLLECTION === 0) await collectIfTight(this.listing.memoryLimit);
      // The tables that need some of the file, by how many of its first bytes they have already.
      const needs = new Map<number, Position[]>();
      for (const position of positions) {
        if (this.listing.findServed(file.url) & position.table.bit) continue;
        const loadedBytes = await changes.loadedBytes(file, position);
        if (loadedBytes !== undefined) needs.set(loadedBytes, [...(needs.get(loadedBytes) ?? []), position]);
      }
      for (const [loadedBytes, needing] of needs) {
        const targets = toTableSet(needing);
        this.targets ??= targets;
        if (needing.length < positions.length || needing.some(({ files }) => files.get(file.url)))
          this.isShardable = false;
        if (targets !== this.targets) {
          this.listing.hasDeferred = true;
          continue;
        }
        this.listing.noteServed(file.url, targets);
        yield { file, files, positions: needing, loadedBytes };
      }
    }
  }

  /** Replacing one file's rows may make others load again, so then the whole listing is compared first. */
  private async listAfterReplacing<File extends ListedFile>(
    files: IncrementalFiles<File>,
    changes: FileChanges<File>,
    signal: AbortSignal,
  ): Promise<AsyncIterable<File> | File[]> {
    const { positions, area } = this.listing;
    const replacing = positions.filter((each) => each.appendsFiles && each.files.hasAny);
    if (files.onChange !== 'replace' || replacing.length === 0) return changes.list(positions, signal);
    const listing = await changes.listReplacing(positions, replacing, area, signal);
    if (replacing.some(({ files: memory }) => memory.hasStaleRows)) this.isShardable = false;
    return listing;
  }
}
