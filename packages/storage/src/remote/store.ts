import { forEachConcurrently } from '../concurrency.js';
import { contentChunks, joinChunks, contentSize } from '../content.js';
import { nothingToCopy } from '../failures.js';
import { compileGlob, everythingIn, type FileGlob } from '../glob.js';
import { checkFolder, checkName, parentFolder } from '../names.js';
import type { ByteRange, FileItem, ListingHints, Store, TraceCounter } from '../storage.js';
import { createFileItem, clampRange, countFirstRead } from '../file-item.js';
import type { StoreDriver, RemoteEntry } from './driver.js';
import { ignoreAbsent } from './errors.js';
import { listEntries, listFolders } from './listing.js';
import { readEntry, abortableStream } from './read.js';
import { RequestRunner, type RequestPolicy, type StoreAction } from './requests.js';
import type { SendRequest } from './attempt.js';

const DELETES_AT_ONCE = 16;
const MAX_BULK_KEYS = 1000;

/** The store below `root`, a key that is `''` or ends in `/`. */
export function remoteStore(driver: StoreDriver, root: string, policy: RequestPolicy): Store {
  const requests = new RequestRunner(driver, policy);
  const toKey = (name: string): string => root + checkName(name);
  const undefinedIfAbsent = ignoreAbsent((error) => requests.classifyError(error));
  const stat = (key: string, send: SendRequest): Promise<RemoteEntry | undefined> =>
    send((attempt) => driver.stat(key, attempt)).catch(undefinedIfAbsent);

  async function runExplainingErrors<Result>(
    action: StoreAction,
    key: string,
    signal: AbortSignal | undefined,
    work: (key: string, send: SendRequest) => Promise<Result>,
  ): Promise<Result> {
    try {
      return await work(key, requests.sender(signal));
    } catch (error) {
      signal?.throwIfAborted();
      throw requests.explain(error, action, key);
    }
  }

  function toFileItem(entry: RemoteEntry, tally?: TraceCounter): FileItem {
    const facts = {
      url: driver.formatUrl(entry.key),
      name: entry.key.slice(root.length),
      size: entry.size,
      modifiedAt: entry.modifiedAt,
    };
    const countRead = countFirstRead(facts, tally);
    const read = (range?: ByteRange, signal?: AbortSignal): AsyncGenerator<Uint8Array> => {
      countRead();
      return readEntry(driver, requests, entry, clampRange(entry.size, range), signal);
    };
    const file = createFileItem(store, facts, {
      open: (range) => abortableStream((signal) => read(range, signal)),
      readBytes: () => joinChunks(read(), entry.size),
    });
    // Incremental loads go by the version.
    // A store's time may move while the bytes stay, or stay for a second while they change.
    return Object.defineProperty(file, 'version', { value: entry.version });
  }

  async function* listMatching(
    glob: FileGlob,
    signal?: AbortSignal,
    tally?: TraceCounter,
    { mayLeaveOut }: ListingHints = {},
  ): AsyncGenerator<FileItem> {
    try {
      for await (const entry of listEntries(driver, requests.sender(signal), root, glob, tally)) {
        const { key, size, modifiedAt, version } = entry;
        if (!mayLeaveOut?.({ url: driver.formatUrl(key), size, modifiedAt, version })) yield toFileItem(entry, tally);
      }
    } catch (error) {
      signal?.throwIfAborted();
      throw requests.explain(error, 'list', root + glob.prefix);
    }
  }

  async function removeIfEmpty(folder: string, send: SendRequest): Promise<void> {
    const isGone = folder !== '' && (await send(async (attempt) => driver.removeIfEmpty?.(root + folder, attempt)));
    if (isGone) await removeIfEmpty(parentFolder(folder.slice(0, -1)), send);
  }

  /** Gives the keys that are left. Not every server takes such a request, so a failure leaves all of its keys. */
  async function deleteInBulk(keys: readonly string[], send: SendRequest): Promise<string[]> {
    const left: string[] = [];
    for (let start = 0; start < keys.length; start += MAX_BULK_KEYS) {
      const batch = keys.slice(start, start + MAX_BULK_KEYS);
      const deleting = send(async (attempt) => driver.deleteMany?.(batch, attempt), { isCleanUp: true });
      left.push(...((await deleting.catch(() => undefined)) ?? batch));
    }
    return left;
  }

  const store: Store = {
    location: driver.formatUrl(root),
    list: (pattern, signal, tally, hints) => listMatching(compileGlob(pattern), signal, tally, hints),
    filesIn: (folder, signal) => listMatching(everythingIn(checkFolder(folder)), signal),
    async folders(folder, signal) {
      const prefix = root + checkFolder(folder);
      const keys = await runExplainingErrors('list', prefix, signal, (key, send) => listFolders(driver, send, key));
      return keys.map((key) => key.slice(prefix.length, -1));
    },
    async file(name, signal, tally) {
      const entry = await runExplainingErrors('read', toKey(name), signal, stat);
      return entry && toFileItem(entry, tally);
    },
    recall: ({ name, size, modifiedMs, version }, tally) =>
      toFileItem({ key: toKey(name), size, modifiedAt: new Date(modifiedMs), version }, tally),
    write: async (name, content, signal) =>
      runExplainingErrors('write', toKey(name), signal, (key, send) =>
        driver.write(key, { size: contentSize(content), chunks: () => contentChunks(content, signal) }, send),
      ),
    create: async (name, content, signal) =>
      runExplainingErrors('write', toKey(name), signal, (key, send) => driver.create(key, Buffer.from(content), send)),
    async copy(from, to, signal) {
      const entry = await runExplainingErrors('read', toKey(from), signal, stat);
      if (!entry) throw nothingToCopy(driver.formatUrl(toKey(from)));
      const copyOnServer = (key: string, send: SendRequest): Promise<boolean> => driver.copy(entry, key, send);
      const isCopied = await runExplainingErrors('write', toKey(to), signal, copyOnServer);
      if (!isCopied) await store.write(to, toFileItem(entry), signal);
    },
    async delete(names, signal, { keepFolders, inBulk } = {}) {
      const remove = (key: string, send: SendRequest): Promise<void> =>
        send((attempt) => driver.delete(key, attempt)).catch(undefinedIfAbsent);
      const keys = names.map(toKey);
      const left = inBulk && keys.length > 1 ? await deleteInBulk(keys, requests.sender(signal)) : keys;
      await forEachConcurrently(left, DELETES_AT_ONCE, (key) => runExplainingErrors('delete', key, signal, remove));
      if (keepFolders) return;
      for (const folder of new Set(names.map(parentFolder)))
        await runExplainingErrors('delete', root + folder, signal, (_key, send) => removeIfEmpty(folder, send));
    },
    withClient: (work) =>
      driver.withClient(work, (request) => runExplainingErrors('read', root, undefined, (_key, send) => send(request))),
  };
  return store;
}
