// An attempt writes its files straight to the tables' locations. A note in the dataset's own folder says which, for the sweep.
import { checkFormatVersion, PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { download, listFiles, listChildNames, readListedText, upload } from '@millrace/connector/stepwise/stores';
import type { TableFiles } from './catalog/table-files.js';
import { getLocation } from './format/metadata.js';
import type { DatasetFolder } from './dataset-folder.js';
import type { Namespace, IcebergTable } from './namespace.js';
import { attemptDataFolder, attemptUuidPrefix } from './write/change.js';
import { listLiveFiles, readManifests } from './write/expiry.js';

const NOTE_VERSION = 1;

interface NotedTable {
  readonly name: string;
  readonly catalogName: string;
  readonly location: string;
  /** The table's last sequence number before the attempt. Only later snapshots can use its files. */
  readonly sequence: number;
}

/** What this client knows of an attempt of its own, which spares it requests. */
interface OwnAttempt {
  readonly targets: NotedTable[];
  readonly names: string[];
  /** Tables whose steps have not been sent yet. */
  readonly fresh: Set<string>;
  /** Tables that use none of its files, or all. */
  readonly clean: Set<string>;
}

export class Attempts {
  private readonly own = new Map<string, OwnAttempt>();

  constructor(
    private readonly namespace: Namespace,
    private readonly home: DatasetFolder,
  ) {}

  list(): Promise<string[]> {
    return this.home.reading([], (store, folder) => listChildNames(store, `${folder}attempts/`));
  }

  /** Before any file is written to these tables. */
  async announce(id: string, tables: readonly IcebergTable[], signal: AbortSignal): Promise<void> {
    const targets = tables.map(({ name, catalogName, metadata }): NotedTable => ({
      name,
      catalogName,
      location: getLocation(metadata),
      sequence: metadata['last-sequence-number'] ?? 0,
    }));
    const name = this.newName(id, 'note');
    this.own.get(id)!.targets.push(...targets);
    await this.home.writing((store, folder) =>
      store.write(folder + name, JSON.stringify({ version: NOTE_VERSION, targets }), signal),
    );
  }

  /** Stores a local file until the sweep, and gives its name for `fetch`. */
  async keep(id: string, path: string, signal: AbortSignal): Promise<string> {
    const name = this.newName(id, 'rows');
    await this.home.writing((store, folder) => upload(store, folder + name, path, signal));
    return name;
  }

  fetch(name: string, path: string, signal: AbortSignal): Promise<void> {
    return this.home.writing(async (store, folder) => {
      const file = await store.file(folder + name, signal);
      if (!file)
        throw new PipelineError(
          'DESTINATION_FAILED',
          `${folder}${name}, which a recorded load needs, is no longer in ${store.location}. Restore it.`,
        );
      await download(file, path, signal);
    });
  }

  /** Of the tables in `announced`, those in `changed` have steps, and the others got no files. */
  prepared(id: string, announced: readonly string[], changed: readonly string[]): void {
    const { fresh, clean } = this.own.get(id)!;
    for (const table of announced) (changed.includes(table) ? fresh : clean).add(table);
  }

  takeFresh(id: string, table: string): boolean {
    return this.own.get(id)?.fresh.delete(table) ?? false;
  }

  /** The table's step was committed just as it was prepared. */
  landed(id: string, table: string): void {
    this.own.get(id)?.clean.add(table);
  }

  async sweep(id: string): Promise<void> {
    const own = this.own.get(id);
    this.own.delete(id);
    const { targets, names } = own ?? (await this.readNotes(id));
    for (const target of targets) if (!own?.clean.has(target.name)) await this.sweepTable(id, target);
    if (names.length > 0)
      await this.home.reading(undefined, (store, folder) => store.delete(names.map((name) => folder + name)));
  }

  private newName(id: string, kind: string): string {
    const name = `attempts/${id}/${kind}-${randomUUID()}`;
    (
      this.own.get(id) ?? this.own.set(id, { targets: [], names: [], fresh: new Set(), clean: new Set() }).get(id)!
    ).names.push(name);
    return name;
  }

  private readNotes(id: string): Promise<Pick<OwnAttempt, 'targets' | 'names'>> {
    return this.home.reading({ targets: [], names: [] }, async (store, folder) => {
      const files = await listFiles(store, `${folder}attempts/${id}/`);
      const targets: NotedTable[] = [];
      for (const file of files.filter(({ name }) => /\/note-[\da-f-]+$/.test(name))) {
        const note = JSON.parse((await readListedText(file)) ?? '{}') as { version?: number; targets?: NotedTable[] };
        checkFormatVersion(file.url, note.version ?? 0, NOTE_VERSION);
        targets.push(...(note.targets ?? []));
      }
      return { targets, names: files.map(({ name }) => name.slice(folder.length)) };
    });
  }

  private async sweepTable(id: string, { name, catalogName, location, sequence }: NotedTable): Promise<void> {
    const table = await this.namespace.load(name, catalogName);
    const files: TableFiles = table?.files ?? (await this.namespace.filesAt(catalogName, location));
    const metadata = await files.list(`${location}/metadata/`);
    // A table has been here, and may have been renamed with the attempt's files in it.
    if (
      (!table || getLocation(table.metadata) !== location) &&
      metadata.some((path) => path.includes('.metadata.json'))
    )
      return;
    const unused = new Set([
      ...(await files.list(attemptDataFolder(location, id))),
      ...metadata.filter((path) => path.includes(attemptUuidPrefix(id))),
    ]);
    if (table && unused.size > 0) {
      const lists = (table.metadata.snapshots ?? [])
        .filter((snapshot) => (snapshot['sequence-number'] ?? 0) > sequence)
        .map((snapshot) => snapshot['manifest-list']);
      const manifests = [...(await readManifests(table, lists)).values()].filter(
        (manifest) => manifest.sequence_number > sequence,
      );
      for (const path of [...lists, ...manifests.map((manifest) => manifest.manifest_path)]) unused.delete(path);
      for await (const path of listLiveFiles(table, manifests)) unused.delete(path);
    }
    await files.delete(unused);
  }
}
