// One pipeline's folder in the shared store:
//   runs/<run>/run.json            there for as long as the run is wanted
//   runs/<run>/<attempt>/<number>  what one attempt at a step wrote
//   reports/<id>.json              how a run ended, until its caller has read it
import { checkFormatVersion, PipelineError } from '@millrace/core';
import type { Outcome, Ref, Shelf } from '@millrace/engine';
import { forEachConcurrently, openStore, type FileItem, type Store } from '@millrace/storage';
import { createHash, randomBytes } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { Fleet } from './options.js';

const STAGING_FORMAT_VERSION = 2;
const READS_AT_ONCE = 16;
const DELETES_IN_A_BATCH = 1000;
const REMEMBERED_LENGTH = 4 << 20;
/** A report whose caller has gone is kept this long. */
const REPORT_MS = 86_400_000;

const textOf = (content: object): string => JSON.stringify({ formatVersion: STAGING_FORMAT_VERSION, content });

function parse<Content>(name: string, text: string): Content {
  const { formatVersion, content } = JSON.parse(text) as { formatVersion: number; content: Content };
  checkFormatVersion(`The staged file ${name}`, formatVersion, STAGING_FORMAT_VERSION);
  return content;
}

const contentOf = async <Content>(file: FileItem): Promise<Content> =>
  parse(file.url, (await file.readBytes()).toString());

/** Every shard reads the same few documents, and none ever changes. */
class Remembered {
  private readonly texts = new Map<string, string>();
  private length = 0;

  get(name: string): string | undefined {
    return this.texts.get(name);
  }

  add(name: string, text: string): string {
    if ((this.length += text.length) > REMEMBERED_LENGTH) {
      this.texts.clear();
      this.length = 0;
    } else this.texts.set(name, text);
    return text;
  }
}

/** What one attempt at a step reads and writes. Its names are its own, so it cannot touch what another attempt wrote. */
export class Attempt implements Shelf {
  private readonly id = randomBytes(8).toString('hex');
  private readonly written: string[] = [];

  constructor(
    private readonly store: Store,
    private readonly folder: string,
    private readonly remembered: Remembered,
  ) {}

  readonly files: Shelf['files'] = {
    put: async (_loadId, path, signal) => {
      const name = this.newName();
      await this.store.write(
        this.folder + name,
        { size: (await stat(path)).size, open: () => createReadStream(path) },
        signal,
      );
      return name;
    },
    get: async (name, path, signal) => pipeline((await this.find(name)).open(), createWriteStream(path), { signal }),
    getEach: (files, signal) =>
      forEachConcurrently(files, READS_AT_ONCE, ([name, path]) => this.files.get(name, path, signal)),
    clear: () => this.discard(),
  };

  async put<Document extends object>(document: Document): Promise<Ref<Document>> {
    const name = this.newName();
    await this.store.write(this.folder + name, this.remembered.add(this.folder + name, textOf(document)));
    return name;
  }

  async get<Document>(ref: Ref<Document>): Promise<Document> {
    const name = this.folder + ref;
    return parse(
      name,
      this.remembered.get(name) ?? this.remembered.add(name, (await (await this.find(ref)).readBytes()).toString()),
    );
  }

  async getEach<Document>(refs: readonly Ref<Document>[]): Promise<Document[]> {
    const documents = new Array<Document>(refs.length);
    await forEachConcurrently(refs, READS_AT_ONCE, async (ref, index) => (documents[index] = await this.get(ref)));
    return documents;
  }

  discard(): Promise<void> {
    return this.store.delete(this.written.map((name) => this.folder + name));
  }

  private newName(): string {
    const name = `${this.id}/${this.written.length}`;
    this.written.push(name);
    return name;
  }

  private async find(name: string): Promise<FileItem> {
    const file = await this.store.file(this.folder + name);
    if (file) return file;
    throw new PipelineError(
      'PACKAGE_UNUSABLE',
      `The staged file ${this.folder}${name} is not in ${this.store.location}. Let nothing else delete from there during a run, and run again.`,
    );
  }
}

export class Staging {
  private readonly store: Store;
  private readonly folder: string;
  private readonly remembered = new Remembered();

  constructor({ stagingUrl, stagingCredentials, engine, namespace, workflowId }: Fleet) {
    const hash = createHash('sha256')
      .update(JSON.stringify([namespace, workflowId, engine.dataset]))
      .digest('hex');
    this.store = openStore(stagingUrl, stagingCredentials);
    this.folder = `${engine.name.replace(/[^\w-]+/g, '_').slice(0, 60)}-${hash.slice(0, 12)}/`;
  }

  get location(): string {
    return this.store.location;
  }

  attempt(run: string): Attempt {
    return new Attempt(this.store, this.folderOf(run), this.remembered);
  }

  async open(run: string, record: object): Promise<void> {
    await this.store.write(this.markOf(run), textOf(record));
  }

  /** `undefined` once the run is over. */
  async recordOf<Content>(run: string): Promise<Content | undefined> {
    const file = await this.store.file(this.markOf(run));
    return file && contentOf(file);
  }

  async isOpen(run: string): Promise<boolean> {
    return (await this.store.file(this.markOf(run))) !== undefined;
  }

  /** The mark goes first: an attempt that writes later finds it gone, and deletes its own files. */
  async sweep(run: string): Promise<void> {
    await this.store.delete([this.markOf(run)]);
    await this.deleteIn(this.folderOf(run), () => true);
  }

  /** What runs that were terminated, and callers that died, have left. A run's name starts with its time, so a worker that wakes up late spares newer ones. */
  async sweepBefore(run: string): Promise<void> {
    for (const other of await this.store.folders(`${this.folder}runs/`)) if (other < run) await this.sweep(other);
    await this.deleteIn(`${this.folder}reports/`, ({ modifiedAt }) => modifiedAt.getTime() < Date.now() - REPORT_MS);
  }

  putOutcome(id: string, outcome: Outcome): Promise<void> {
    return this.store.write(this.reportOf(id), textOf(outcome));
  }

  async takeOutcome(id: string): Promise<Outcome | undefined> {
    const file = await this.store.file(this.reportOf(id));
    if (!file) return undefined;
    const outcome = await contentOf<Outcome>(file);
    // The run has not failed if this does, and a later one sweeps it up.
    await this.store.delete([file.name]).catch(() => {});
    return outcome;
  }

  private async deleteIn(folder: string, isDoomed: (file: FileItem) => boolean): Promise<void> {
    const names: string[] = [];
    for await (const file of this.store.filesIn(folder))
      if (isDoomed(file) && names.push(file.name) === DELETES_IN_A_BATCH) await this.store.delete(names.splice(0));
    await this.store.delete(names);
  }

  private folderOf(run: string): string {
    return `${this.folder}runs/${run}/`;
  }

  private markOf(run: string): string {
    return `${this.folderOf(run)}run.json`;
  }

  private reportOf(id: string): string {
    return `${this.folder}reports/${id}.json`;
  }
}
