import { PipelineError } from '@millrace/core';
import { openStore, type Credentials, type FileItem, type Store } from '@millrace/storage';
import type { Catalog } from './catalog.js';
import { credentialsFor, propertiesFor, planRenewal, type Place, type StorageGrant } from './vended.js';

/** Iceberg takes a location literally, with no percent-decoding. */
export function parseLocation(location: string): Place {
  const [, path] = /^(?:file:(?:\/\/)?)?\/(.*)$/s.exec(location) ?? [];
  if (path !== undefined) return { scheme: 'file', bucketUrl: '/', name: path };
  const [, scheme = '', authority = '', name = ''] = /^(\w+):\/\/([^/]+)\/(.*)$/s.exec(location) ?? [];
  if (/^s3[an]?$/.test(scheme)) return { scheme: 's3', bucketUrl: `s3://${authority}`, name };
  if (/^gc?s$/.test(scheme)) return { scheme: 'gs', bucketUrl: `gs://${authority}`, name };
  const [container, host] = authority.split('@');
  if (/^(abfs|wasb)s?$/.test(scheme) && host) return { scheme: 'az', bucketUrl: `az://${container}`, name, host };
  throw new PipelineError(
    'DESTINATION_FAILED',
    `The Iceberg catalog keeps files at ${location}, which Millrace cannot reach. It knows s3://, s3a://, gs://, abfss:// and file: locations.`,
  );
}

const MOST_CLIENTS = 32;
const MOST_REMEMBERED_BYTES = 4 * 2 ** 20;

/** What a destination's tables share from run to run: a client for each set of keys, and the latest manifests, which never change. */
export class Stores {
  private readonly opened = new Map<string, Store>();
  private readonly remembered = new Map<string, Buffer>();
  private rememberedBytes = 0;

  constructor(readonly catalog: Catalog) {}

  open(bucketUrl: string, credentials: Credentials): Store {
    const key = JSON.stringify([bucketUrl, credentials]);
    if (!this.opened.has(key) && this.opened.size === MOST_CLIENTS) this.opened.clear();
    return this.opened.get(key) ?? this.opened.set(key, openStore(bucketUrl, credentials)).get(key)!;
  }

  recall(location: string): Buffer | undefined {
    return this.remembered.get(location);
  }

  remember(location: string, bytes: Buffer): Buffer {
    if (!this.remembered.has(location))
      this.rememberedBytes += this.remembered.set(location, bytes).get(location)!.length;
    for (const [oldest, { length }] of this.remembered) {
      if (this.rememberedBytes <= MOST_REMEMBERED_BYTES) break;
      this.remembered.delete(oldest);
      this.rememberedBytes -= length;
    }
    return bytes;
  }
}

/** A table's files by their full locations, with keys that are renewed before they run out. */
export class TableFiles {
  private renewAt: number;
  private renewing: Promise<void> | undefined;

  constructor(
    private readonly stores: Stores,
    private grant: StorageGrant,
    private readonly renew: () => Promise<StorageGrant | undefined>,
  ) {
    this.renewAt = planRenewal(grant, Date.now());
  }

  async locate(location: string): Promise<[store: Store, name: string]> {
    if (Date.now() >= this.renewAt)
      await (this.renewing ??= this.takeNewKeys().finally(() => (this.renewing = undefined)));
    const { catalog } = this.stores;
    const place = parseLocation(location);
    const credentials = credentialsFor(
      place,
      propertiesFor(location, await catalog.config(), this.grant),
      catalog.options.credentials,
    );
    return [this.stores.open(place.bucketUrl, credentials), place.name];
  }

  async find(location: string, signal?: AbortSignal): Promise<FileItem | undefined> {
    const [store, name] = await this.locate(location);
    return store.file(name, signal);
  }

  async open(location: string, signal?: AbortSignal): Promise<FileItem> {
    const file = await this.find(location, signal);
    if (file) return file;
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The Iceberg file ${location} is missing. If the table's snapshots were expired just now, try again.`,
    );
  }

  async read(location: string, signal?: AbortSignal): Promise<Buffer> {
    return (
      this.stores.recall(location) ??
      this.stores.remember(location, await (await this.open(location, signal)).readBytes())
    );
  }

  async write(location: string, content: Buffer, signal?: AbortSignal): Promise<void> {
    const [store, name] = await this.locate(location);
    await store.write(name, content, signal);
    this.stores.remember(location, content);
  }

  /** The locations below a folder, which ends in `/`. */
  async list(folder: string): Promise<string[]> {
    const [store, name] = await this.locate(folder);
    const found: string[] = [];
    for await (const file of store.filesIn(name)) found.push(folder + file.name.slice(name.length));
    return found;
  }

  async delete(locations: Iterable<string>): Promise<void> {
    const names = new Map<Store, string[]>();
    for (const location of locations) {
      const [store, name] = await this.locate(location);
      (names.get(store) ?? names.set(store, []).get(store)!).push(name);
    }
    for (const [store, own] of names) await store.delete(own);
  }

  private async takeNewKeys(): Promise<void> {
    this.grant = (await this.renew()) ?? this.grant;
    this.renewAt = planRenewal(this.grant, Date.now());
  }
}
