import type { ListedFile, SeenEntry } from '@millrace/core';
import { JsonMap, TextList } from '../spill/collections.js';
import type { SeenSection } from './seen.js';

/** What is remembered of a file that has loaded. Format version 1 has only the `version`. */
export interface FileRecord {
  /** The store's own, or else the size and modified time. */
  readonly version: string;
  readonly size?: number;
  /** Absent if nothing read the file, or only parts of a large remote one. */
  readonly checksum?: string;
  /** The loads that brought its rows. */
  readonly loads?: readonly string[];
  /** The key that holds the file's URL in all those rows. */
  readonly fileColumn?: string;
}

/** A file whose rows name it in a column. */
interface StaleFile {
  readonly fileColumn: string;
  readonly url: string;
}

/** No store's version starts so. */
const RECORD_MARK = 'json ';

export const fileVersion = ({ size, modifiedAt, version }: ListedFile): string =>
  version ?? `${size} ${modifiedAt.toISOString()}`;

export const parseFileRecord = (entry: string): FileRecord =>
  entry.startsWith(RECORD_MARK) ? (JSON.parse(entry.slice(RECORD_MARK.length)) as FileRecord) : { version: entry };

/** The files whose rows one table has, by URL. */
export class FileMemory {
  /** Rows that must go before those of a rewritten file load. */
  readonly staleLoads = new Set<string>();
  /** Each is a `StaleFile` in JSON. */
  private readonly staleFiles: TextList;
  /** By URL, the files whose rewriting has made rows stale in this run. */
  readonly rewrittenFiles: JsonMap<true>;
  /** Whether this run has listed incremental files for the table. */
  isUsed = false;

  constructor(
    private readonly seen: SeenSection,
    public hasAny: boolean,
  ) {
    this.staleFiles = new TextList(seen.area);
    this.rewrittenFiles = new JsonMap(seen.area);
  }

  get hasStaleRows(): boolean {
    return this.staleLoads.size > 0 || this.staleFiles.length > 0;
  }

  /** Call it once the package has the deletions for them. */
  clearStaleRows(): void {
    this.staleLoads.clear();
    this.staleFiles.clear();
  }

  addStaleFile(file: StaleFile): void {
    this.staleFiles.push(JSON.stringify(file));
  }

  *listStaleFiles(): Generator<StaleFile> {
    for (const text of this.staleFiles) yield JSON.parse(text) as StaleFile;
  }

  get urls(): Iterable<string> {
    return this.seen.scopes();
  }

  get(url: string): FileRecord | undefined {
    const [entry] = this.seen.get(url);
    return entry === undefined ? undefined : parseFileRecord(entry);
  }

  listEntries(url: string): SeenEntry[] {
    return this.seen.listEntries(url);
  }

  remember(url: string, record: FileRecord): void {
    this.hasAny = true;
    this.seen.set(url, [RECORD_MARK + JSON.stringify(record)]);
  }

  forget(url: string): void {
    this.seen.set(url, []);
  }
}
