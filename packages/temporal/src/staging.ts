// One pipeline's folder in the shared store:
//   runs/<run>/run.json            there for as long as the run is wanted
//   runs/<run>/<attempt>/<number>  what one attempt at a step wrote
//   reports/<id>.json              how a run ended, until its caller has read it
import { checkFormatVersion, PipelineError } from '@millrace/core';
import type { RunOutcome, Ref, SharedStorage } from '@millrace/engine/shards';
import { forEachConcurrently, openStore, type FileItem, type Store } from '@millrace/storage';
import { createHash, randomBytes } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { DistributedConfig } from './options.js';

const STAGING_FORMAT_VERSION = 2;
const READS_AT_ONCE = 16;
const DELETE_BATCH_SIZE = 1000;
const MAX_CACHED_LENGTH = 4 << 20;
/** A report whose caller has gone is kept this long. */
const REPORT_RETENTION_MS = 86_400_000;

const serialize = (content: object): string => JSON.stringify({ formatVersion: STAGING_FORMAT_VERSION, content });

function parse<Content>(name: string, text: string): Content {
  const { formatVersion, content } = JSON.parse(text) as { formatVersion: number; content: Content };
  checkFormatVersion(`The staged file ${name}`, formatVersion, STAGING_FORMAT_VERSION);
  return content;
}

const readDocument = async <Content>(file: FileItem): Promise<Content> =>
  parse(file.url, (await file.readBytes()).toString());

/** Every shard reads the same few documents, and none ever changes. */
class DocumentCache {
  private readonly texts = new Map<string, string>();
  private length = 0;

  get(name: string): string | undefined {
    return this.texts.get(name);
  }

  add(name: string, text: string): void {
    this.length += text.length;
    if (this.length <= MAX_CACHED_LENGTH) {
      this.texts.set(name, text);
    } else {
      this.texts.clear();
      this.length = 0;
    }
  }
}

/**
 * What one attempt at a step reads and writes. Its names are its own, so it cannot touch what another attempt wrote.
 */
export class AttemptStorage implements SharedStorage {
  private readonly id = randomBytes(8).toString('hex');
  private readonly written: string[] = [];

  constructor(
    private readonly store: Store,
    private readonly folder: string,
    private readonly cache: DocumentCache,
  ) {}

  readonly files: SharedStorage['files'] = {
    put: async (_loadId, path, signal) => {
      const name = this.newName();
      const { size } = await stat(path);
      await this.store.write(this.folder + name, { size, open: () => createReadStream(path) }, signal);
      return name;
    },
    get: async (name, path, signal) => {
      const file = await this.find(name);
      await pipeline(file.open(), createWriteStream(path), { signal });
    },
    getEach: (files, signal) =>
      forEachConcurrently(files, READS_AT_ONCE, ([name, path]) => this.files.get(name, path, signal)),
    clear: () => this.discard(),
  };

  async put<Document extends object>(document: Document): Promise<Ref<Document>> {
    const name = this.newName();
    const text = serialize(document);
    this.cache.add(this.folder + name, text);
    await this.store.write(this.folder + name, text);
    return name;
  }

  async get<Document>(ref: Ref<Document>): Promise<Document> {
    const name = this.folder + ref;
    let text = this.cache.get(name);
    if (text === undefined) {
      const file = await this.find(ref);
      text = (await file.readBytes()).toString();
      this.cache.add(name, text);
    }
    return parse(name, text);
  }

  async getEach<Document>(refs: readonly Ref<Document>[]): Promise<Document[]> {
    const documents = new Array<Document>(refs.length);
    await forEachConcurrently(refs, READS_AT_ONCE, async (ref, index) => {
      documents[index] = await this.get(ref);
    });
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
      `The staged file ${this.folder}${name} is not in ${this.store.location}. ` +
        'Let nothing else delete from there during a run, and run again.',
    );
  }
}

export class SharedStaging {
  private readonly store: Store;
  private readonly folder: string;
  private readonly cache = new DocumentCache();

  constructor({ stagingUrl, stagingCredentials, engine, namespace, workflowId }: DistributedConfig) {
    const hash = createHash('sha256')
      .update(JSON.stringify([namespace, workflowId, engine.dataset]))
      .digest('hex');
    this.store = openStore(stagingUrl, stagingCredentials);
    this.folder = `${engine.name.replace(/[^\w-]+/g, '_').slice(0, 60)}-${hash.slice(0, 12)}/`;
  }

  get location(): string {
    return this.store.location;
  }

  attempt(run: string): AttemptStorage {
    return new AttemptStorage(this.store, this.runFolder(run), this.cache);
  }

  /** Writes the run's record. The run is open for as long as that exists. */
  async open(run: string, record: object): Promise<void> {
    await this.store.write(this.recordName(run), serialize(record));
  }

  /** Gives `undefined` once the run is over. */
  async readRecord<Content>(run: string): Promise<Content | undefined> {
    const file = await this.store.file(this.recordName(run));
    return file && readDocument(file);
  }

  async isOpen(run: string): Promise<boolean> {
    return (await this.store.file(this.recordName(run))) !== undefined;
  }

  /**
   * Deletes a run's files.
   * The record goes first: an attempt that writes later finds it gone, and deletes its own files.
   */
  async sweep(run: string): Promise<void> {
    await this.store.delete([this.recordName(run)]);
    await this.deleteIn(this.runFolder(run), () => true);
  }

  /**
   * Deletes what terminated runs and dead callers have left.
   * A run's name starts with its time, so a worker that wakes up late spares newer ones.
   */
  async sweepBefore(run: string): Promise<void> {
    for (const other of await this.store.folders(`${this.folder}runs/`)) if (other < run) await this.sweep(other);
    await this.deleteIn(
      `${this.folder}reports/`,
      ({ modifiedAt }) => modifiedAt.getTime() < Date.now() - REPORT_RETENTION_MS,
    );
  }

  putOutcome(id: string, outcome: RunOutcome): Promise<void> {
    return this.store.write(this.reportName(id), serialize(outcome));
  }

  async takeOutcome(id: string): Promise<RunOutcome | undefined> {
    const file = await this.store.file(this.reportName(id));
    if (!file) return undefined;
    const outcome = await readDocument<RunOutcome>(file);
    // The run has not failed if this does, and a later one sweeps it up.
    await this.store.delete([file.name]).catch(() => {});
    return outcome;
  }

  private async deleteIn(folder: string, shouldDelete: (file: FileItem) => boolean): Promise<void> {
    const names: string[] = [];
    for await (const file of this.store.filesIn(folder)) {
      if (shouldDelete(file)) names.push(file.name);
      if (names.length === DELETE_BATCH_SIZE) await this.store.delete(names.splice(0));
    }
    await this.store.delete(names);
  }

  private runFolder(run: string): string {
    return `${this.folder}runs/${run}/`;
  }

  private recordName(run: string): string {
    return `${this.runFolder(run)}run.json`;
  }

  private reportName(id: string): string {
    return `${this.folder}reports/${id}.json`;
  }
}
