// What one table needs of a listed file, given what it has loaded of that file before.
import { PipelineError, type FileReaderFacts, type IncrementalFiles, type ListedFile } from '@millrace/core';
import type { SpillArea } from '../spill/spill-area.js';
import { fileVersion, type FileRecord } from './file-memory.js';
import type { Position } from './position.js';
import { ReplacedLoads } from './replaced-loads.js';

/** How many of a file's first bytes the table has the rows of. `undefined` if it has them all. */
export type LoadedBytes = number | undefined;

/** With more files than this to load, listing them again costs less than holding them. */
const MAX_HELD_FILES = 5000;

function isLoaded(file: ListedFile, positions: readonly Position[]): boolean {
  const version = fileVersion(file);
  return positions.every(({ files }) => files.get(file.url)?.version === version);
}

/** Goes through a whole listing. Gives the files that a table needs once `visit` has seen them, unless they are many. */
async function holdIfFew<File extends ListedFile>(
  listing: AsyncIterable<File>,
  positions: readonly Position[],
  visit?: (file: File) => Promise<void>,
): Promise<File[] | undefined> {
  const needed: File[] = [];
  for await (const file of listing) {
    await visit?.(file);
    if (needed.length <= MAX_HELD_FILES && !isLoaded(file, positions)) needed.push(file);
  }
  return needed.length > MAX_HELD_FILES ? undefined : needed;
}

/** Compares the files of one listing with what the tables remember. */
export class FileChanges<File extends ListedFile> {
  /** The checksums of the last file, by length, since each table asks for the same. */
  private checksums: { file: File; byLength: Map<number, string> } | undefined;

  constructor(
    private readonly files: IncrementalFiles<File>,
    private readonly reader: FileReaderFacts | undefined,
  ) {}

  /** Throws for a rewritten file whose rows would be appended beside their old version unasked. */
  async loadedBytes(file: File, position: Position): Promise<LoadedBytes> {
    const loaded = await this.compare(file, position);
    if (loaded !== 'rewritten') return loaded;
    if (!position.appendsFiles || this.files.onChange === 'append') return 0;
    const doubt = position.files.get(file.url)?.checksum ? '' : ', or was touched and has no checksum to show that';
    throw new PipelineError(
      'FILE_CHANGED',
      `${file.url} has been rewritten since its rows were appended${doubt}. Give filesystem() ` +
        "onChange: 'replace' to load it in place of those rows, or onChange: 'append' to keep them too.",
    );
  }

  /** Gives a listing with at least the files that one of the tables does not have as they are. */
  list(positions: readonly Position[], signal: AbortSignal): AsyncIterable<File> {
    return this.files.list(signal, (file) => isLoaded(file, positions));
  }

  /**
   * Carries out `onChange: 'replace'` for the `replacing` tables. It marks the rows of the rewritten files as stale,
   * and forgets every file that had rows among those. Gives a listing with all the files that any table then needs.
   */
  async listReplacing(
    positions: readonly Position[],
    replacing: readonly Position[],
    area: SpillArea,
    signal: AbortSignal,
  ): Promise<AsyncIterable<File> | File[]> {
    const loads = new ReplacedLoads(area);
    const changed = await holdIfFew(this.list(positions, signal), positions, async (file) => {
      for (const position of replacing)
        if (!(await this.forgetIfTraced(file, position))) loads.addRewritten(file.url, position.files);
    });
    if (loads.isEmpty) return changed ?? this.list(positions, signal);
    loads.forgetFiles();
    // A missing file must stop the run before a first piece commits, and so before the listing that is read.
    const needed = await holdIfFew(loads.checkListing(this.list(positions, signal), 'before'), positions);
    return needed ?? loads.checkListing(this.list(positions, signal), 'read');
  }

  /** Marks the rows of a rewritten file as stale. Gives false if it is one whose rows do not name it. */
  private async forgetIfTraced(file: File, position: Position): Promise<boolean> {
    if ((await this.compare(file, position)) !== 'rewritten') return true;
    const memory = position.files;
    memory.rewrittenFiles.set(file.url, true);
    const fileColumn = memory.get(file.url)?.fileColumn;
    if (fileColumn === undefined) return false;
    memory.addStaleFile({ fileColumn, url: file.url });
    memory.forget(file.url);
    return true;
  }

  private async compare(file: File, { files: memory, rules }: Position): Promise<LoadedBytes | 'rewritten'> {
    const record = memory.get(file.url);
    if (!record) return 0;
    if (record.version === fileVersion(file)) return undefined;
    if (record.size === file.size && (await this.startsAsBefore(file, record))) {
      memory.remember(file.url, { ...record, version: fileVersion(file) });
      return undefined;
    }
    if (record.size === 0) return 0;
    // A group is replaced whole, so its table needs the old rows too.
    const endsRow = rules.hasGroups ? undefined : this.reader?.endsRow?.bind(this.reader);
    if (!endsRow || record.size === undefined || file.size < record.size) return 'rewritten';
    const hasOnlyGrown = (await this.startsAsBefore(file, record)) && (await endsRow(file, record.size));
    return hasOnlyGrown ? record.size : 'rewritten';
  }

  private async startsAsBefore(file: File, { size, checksum }: FileRecord): Promise<boolean> {
    if (size === undefined || checksum === undefined) return false;
    if (this.checksums?.file !== file) this.checksums = { file, byLength: new Map() };
    const { byLength } = this.checksums;
    if (!byLength.has(size)) byLength.set(size, await this.files.checksum(file, size));
    return byLength.get(size) === checksum;
  }
}
