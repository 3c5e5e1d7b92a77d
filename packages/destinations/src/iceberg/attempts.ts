// An attempt at a load writes its files straight to the tables' locations. It first leaves a note of those tables in
// the dataset's folder, so that a later sweep can delete the files that no snapshot came to use.
import { StaleStepError } from '@millrace/connector';
import {
  download,
  findFile,
  listChildNames,
  listFiles,
  readListedText,
  upload,
} from '@millrace/connector/stepwise/stores';
import { checkFormatVersion, PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import type { DatasetFolder } from './dataset-folder.js';
import { listLiveFiles, readManifestLists } from './format/manifests.js';
import { getLocation } from './format/metadata.js';
import type { IcebergTable, Namespace } from './namespace.js';
import { attemptDataFolder, attemptUuidPrefix } from './write/draft.js';

const NOTE_VERSION = 1;
const NOTE_NAME = /\/note-[\da-f-]+$/;

/** A table that an attempt may have written to. This is a stored format. */
export interface NotedTable {
  readonly name: string;
  readonly catalogName: string;
  readonly location: string;
  /** The table's last sequence number before the attempt. Only later snapshots can use the attempt's files. */
  readonly sequence: number;
}

interface AttemptNote {
  readonly version: number;
  readonly targets: readonly NotedTable[];
}

/** What an attempt may have left behind. */
interface AttemptFiles {
  readonly tables: NotedTable[];
  /** Its notes and stored files, below the dataset's folder. */
  readonly fileNames: string[];
}

/** What this process knows of an attempt that it made itself. That saves it requests. */
interface OwnAttempt extends AttemptFiles {
  /** The tables whose steps have not been sent yet, as the attempt found them. */
  readonly unsent: Map<string, IcebergTable>;
  /** The tables that need no sweep, because they got no files or use all that they got. */
  readonly clean: Set<string>;
}

export function toNotedTable({ name, catalogName, metadata }: IcebergTable): NotedTable {
  return { name, catalogName, location: getLocation(metadata), sequence: metadata['last-sequence-number'] ?? 0 };
}

/** Takes out of `candidates` the files that the table's snapshots after `sequence` use. */
async function excludeUsedFiles(table: IcebergTable, sequence: number, candidates: Set<string>): Promise<void> {
  const snapshots = table.metadata.snapshots ?? [];
  const laterSnapshots = snapshots.filter((snapshot) => (snapshot['sequence-number'] ?? 0) > sequence);
  const lists = laterSnapshots.map((snapshot) => snapshot['manifest-list']);
  const manifests = await readManifestLists(table.files, lists);
  const laterManifests = manifests.filter((manifest) => manifest.sequence_number > sequence);
  for (const list of lists) candidates.delete(list);
  for (const manifest of laterManifests) candidates.delete(manifest.manifest_path);
  for await (const path of listLiveFiles(table, laterManifests)) candidates.delete(path);
}

export class Attempts {
  private readonly ownAttempts = new Map<string, OwnAttempt>();

  constructor(
    private readonly namespace: Namespace,
    private readonly datasetFolder: DatasetFolder,
  ) {}

  async list(): Promise<string[]> {
    const folder = await this.datasetFolder.find();
    return folder ? listChildNames(folder.store, `${folder.prefix}attempts/`) : [];
  }

  /** Leaves the note. Call this before any file is written to these tables. */
  async announce(id: string, tables: readonly IcebergTable[], signal: AbortSignal): Promise<void> {
    for (const table of tables) this.getOwn(id).unsent.set(table.name, table);
    await this.writeNote(id, tables.map(toNotedTable), signal);
  }

  /** Leaves a note without expecting steps, as for files that a later attempt is to commit. */
  async writeNote(id: string, targets: readonly NotedTable[], signal?: AbortSignal): Promise<void> {
    const name = this.newFileName(id, 'note');
    this.getOwn(id).tables.push(...targets);
    const note: AttemptNote = { version: NOTE_VERSION, targets };
    const { store, prefix } = await this.datasetFolder.open();
    await store.write(prefix + name, JSON.stringify(note), signal);
  }

  /** Stores a local file until the sweep, and returns its name for `fetchFile`. */
  async storeFile(id: string, path: string, signal: AbortSignal): Promise<string> {
    const name = this.newFileName(id, 'rows');
    const { store, prefix } = await this.datasetFolder.open();
    await upload(store, prefix + name, path, signal);
    return name;
  }

  async fetchFile(name: string, path: string, signal: AbortSignal): Promise<void> {
    const { store, prefix } = await this.datasetFolder.open();
    const file = await findFile(store, prefix + name, signal);
    if (!file) throw new StaleStepError(`The staged file ${prefix}${name} is no longer in ${store.location}.`);
    await download(file, path, signal);
  }

  /** Records which of the `announced` tables have steps. The others got no files. */
  markPrepared(id: string, announced: readonly string[], withSteps: readonly string[]): void {
    const { unsent, clean } = this.getOwn(id);
    for (const table of announced) {
      if (withSteps.includes(table)) continue;
      unsent.delete(table);
      clean.add(table);
    }
  }

  /** For a step that this process prepared and has not sent yet, gives the table that it builds on, once. */
  takeUnsent(id: string, name: string): IcebergTable | undefined {
    const unsent = this.ownAttempts.get(id)?.unsent;
    const table = unsent?.get(name);
    unsent?.delete(name);
    return table;
  }

  /** Records that the table's step is being undone, which leaves its files unused. */
  markUndone(id: string, table: string): void {
    this.ownAttempts.get(id)?.clean.delete(table);
  }

  /** Records that the table's step was committed just as it was prepared. */
  markCommitted(id: string, table: string): void {
    this.ownAttempts.get(id)?.clean.add(table);
  }

  /** Deletes the attempt's files that no snapshot uses, and then its notes. */
  async sweep(id: string): Promise<void> {
    const own = this.ownAttempts.get(id);
    this.ownAttempts.delete(id);
    const { tables, fileNames } = own ?? (await this.readNotes(id));
    for (const table of tables) {
      if (!own?.clean.has(table.name)) await this.sweepTable(id, table);
    }
    if (fileNames.length === 0) return;
    const folder = await this.datasetFolder.find();
    await folder?.store.delete(fileNames.map((name) => folder.prefix + name));
  }

  private getOwn(id: string): OwnAttempt {
    const own = this.ownAttempts.get(id) ?? { tables: [], fileNames: [], unsent: new Map(), clean: new Set() };
    this.ownAttempts.set(id, own);
    return own;
  }

  private newFileName(id: string, kind: 'note' | 'rows'): string {
    const name = `attempts/${id}/${kind}-${randomUUID()}`;
    this.getOwn(id).fileNames.push(name);
    return name;
  }

  private async readNotes(id: string): Promise<AttemptFiles> {
    const folder = await this.datasetFolder.find();
    if (!folder) return { tables: [], fileNames: [] };
    const files = await listFiles(folder.store, `${folder.prefix}attempts/${id}/`);
    const tables: NotedTable[] = [];
    for (const file of files.filter(({ name }) => NOTE_NAME.test(name))) {
      // Another sweep may have deleted the note since it was listed.
      const note = JSON.parse((await readListedText(file)) ?? '{}') as Partial<AttemptNote>;
      checkFormatVersion(file.url, note.version ?? 0, NOTE_VERSION);
      tables.push(...(note.targets ?? []));
    }
    return { tables, fileNames: files.map(({ name }) => name.slice(folder.prefix.length)) };
  }

  private async sweepTable(id: string, { name, catalogName, location, sequence }: NotedTable): Promise<void> {
    const table = await this.namespace.load(name, catalogName);
    const files = table?.files ?? (await this.namespace.filesAt(catalogName, location));
    const isStillHere = table !== undefined && getLocation(table.metadata) === location;
    const metadataFiles = await files.list(`${location}/metadata/`).catch((error: unknown) => {
      // The catalog vends keys to the table's own location only, so the files at an earlier one are out of reach.
      const isOutOfReach = table && !isStillHere && error instanceof PipelineError && error.code === 'ACCESS_DENIED';
      if (!isOutOfReach) throw error;
    });
    if (!metadataFiles) return;
    // A table that once was here may have been renamed, and still use the attempt's files.
    if (!isStillHere && metadataFiles.some((path) => path.includes('.metadata.json'))) return;
    const unused = new Set([
      ...(await files.list(attemptDataFolder(location, id))),
      ...metadataFiles.filter((path) => path.includes(attemptUuidPrefix(id))),
    ]);
    if (table && unused.size > 0) await excludeUsedFiles(table, sequence, unused);
    await files.delete(unused);
  }
}
