// What one table needs of a listed file, given what it has loaded of that file before.
import { PipelineError, type FileReaderFacts, type IncrementalFiles, type ListedFile } from '@millrace/core';
import { fileVersion, type FileMemory, type FileRecord } from './file-memory.js';
import type { Position } from './position.js';

/** How many of a file's first bytes the table has the rows of. `undefined` if it has them all. */
export type LoadedBytes = number | undefined;

/** With more files than this to load, listing them again costs less than holding them. */
const MAX_HELD_FILES = 5000;

function cannotReplace(url: string, cause: string): PipelineError {
  return new PipelineError(
    'FILE_CHANGED',
    `${url} was rewritten, and onChange: 'replace' cannot find its old rows: ${cause}. ` +
      `Load the table anew with refresh: true, or keep both versions with onChange: 'append'.`,
  );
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

  /**
   * Carries out `onChange: 'replace'` for the `replacing` tables. It marks the rows of the rewritten files as stale,
   * and forgets every file that had rows among those. Gives a listing with all the files that any table then needs.
   */
  async listReplacing(
    positions: readonly Position[],
    replacing: readonly Position[],
    signal: AbortSignal,
  ): Promise<AsyncIterable<File> | File[]> {
    const changed: File[] = [];
    for await (const file of this.files.list(signal)) {
      for (const position of replacing)
        if (!(await this.forgetIfTraced(file, position))) return this.listReplacingLoads(replacing, signal);
      const isChanged = positions.some(({ files }) => files.get(file.url)?.version !== fileVersion(file));
      if (isChanged && changed.length <= MAX_HELD_FILES) changed.push(file);
    }
    return changed.length > MAX_HELD_FILES ? this.files.list(signal) : changed;
  }

  /** Any listed file may have to load again here, and must not be missed, so this holds one whole listing. */
  private async listReplacingLoads(replacing: readonly Position[], signal: AbortSignal): Promise<File[]> {
    const listing: File[] = [];
    for await (const file of this.files.list(signal)) listing.push(file);
    const listed = new Set(listing.map(({ url }) => url));
    for (const position of replacing) {
      const untraced: string[] = [];
      for (const file of listing) if (!(await this.forgetIfTraced(file, position))) untraced.push(file.url);
      for (const url of untraced) forgetLoadsWith(url, position.files, listed);
    }
    return listing;
  }

  /** Marks the rows of a rewritten file as stale. Gives false if it is one whose rows do not name it. */
  private async forgetIfTraced(file: File, position: Position): Promise<boolean> {
    if ((await this.compare(file, position)) !== 'rewritten') return true;
    const memory = position.files;
    memory.rewrittenFiles.add(file.url);
    const fileColumn = memory.get(file.url)?.fileColumn;
    if (fileColumn === undefined) return false;
    memory.staleFiles.push({ fileColumn, url: file.url });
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

/**
 * A row does not name its file, but it names its load. So the loads of a rewritten file go whole, and the other files
 * that had rows in them load again.
 */
function forgetLoadsWith(rewritten: string, memory: FileMemory, listed: ReadonlySet<string>): void {
  const record = memory.get(rewritten);
  if (!record) return;
  if (!record.loads) throw cannotReplace(rewritten, 'an earlier version of Millrace loaded them');
  const urlsByLoad = new Map<string, string[]>();
  for (const url of memory.urls) {
    for (const load of memory.get(url)?.loads ?? []) {
      const urls = urlsByLoad.get(load) ?? [];
      urls.push(url);
      urlsByLoad.set(load, urls);
    }
  }
  // The set grows while it is walked, since a file that has grown has rows in several loads.
  const loads = new Set(record.loads);
  for (const load of loads) {
    memory.staleLoads.add(load);
    for (const url of urlsByLoad.get(load) ?? []) {
      if (!listed.has(url)) {
        const advice = `For the future, give the reader a "fileColumn"`;
        throw cannotReplace(rewritten, `they loaded together with those of ${url}, which is gone. ${advice}`);
      }
      for (const other of memory.get(url)?.loads ?? []) loads.add(other);
      memory.forget(url);
    }
  }
}
