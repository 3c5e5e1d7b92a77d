import { forEachConcurrently } from '../concurrency.js';
import { contentChunks, joinChunks, contentSize } from '../content.js';
import { nothingToCopy } from '../failures.js';
import { compileGlob, everythingIn, type FileGlob } from '../glob.js';
import { checkFolder, checkName, parentFolder } from '../names.js';
import { fileItem, rangeWithin, tallyOnce, type ByteRange, type FileItem, type Store, type Tally } from '../storage.js';
import { ignoreAbsent, type StoreDriver, type RemoteEntry } from './driver.js';
import { listEntries, listFolders } from './listing.js';
import { readEntry, abortableStream } from './read.js';
import { RequestRunner, type RequestPolicy, type SendRequest, type StoreAction } from './requests.js';

const DELETES_AT_ONCE = 16;

/** The store below `root`, a key that is `''` or ends in `/`. */
export function remoteStore(driver: StoreDriver, root: string, policy: RequestPolicy): Store {
  const requests = new RequestRunner(driver, policy);
  const keyOf = (name: string): string => root + checkName(name);
  const orNothing = ignoreAbsent((error) => requests.classifyError(error));
  const stat = (key: string, send: SendRequest): Promise<RemoteEntry | undefined> =>
    send((attempt) => driver.stat(key, attempt)).catch(orNothing);

  async function explained<Result>(
    verb: StoreAction,
    key: string,
    signal: AbortSignal | undefined,
    work: (key: string, send: SendRequest) => Promise<Result>,
  ): Promise<Result> {
    try {
      return await work(key, requests.sender(signal));
    } catch (error) {
      signal?.throwIfAborted();
      throw requests.explain(error, verb, key);
    }
  }

  function itemOf(entry: RemoteEntry, tally?: Tally): FileItem {
    const facts = {
      url: driver.formatUrl(entry.key),
      name: entry.key.slice(root.length),
      size: entry.size,
      modifiedAt: entry.modifiedAt,
    };
    const count = tallyOnce(facts, tally);
    const read = (range?: ByteRange, signal?: AbortSignal): AsyncGenerator<Uint8Array> => {
      count();
      return readEntry(driver, requests, entry, rangeWithin(entry.size, range), signal);
    };
    const file = fileItem(store, facts, {
      open: (range) => abortableStream((signal) => read(range, signal)),
      readBytes: () => joinChunks(read(), entry.size),
    });
    // For incremental loads. A store's time may move while the bytes stay, or stay for a second while they change.
    return Object.defineProperty(file, 'version', { value: entry.version });
  }

  async function* matching(glob: FileGlob, signal?: AbortSignal, tally?: Tally): AsyncGenerator<FileItem> {
    try {
      for await (const entry of listEntries(driver, requests.sender(signal), root, glob, tally))
        yield itemOf(entry, tally);
    } catch (error) {
      signal?.throwIfAborted();
      throw requests.explain(error, 'list', root + glob.prefix);
    }
  }

  async function removeIfEmpty(folder: string, send: SendRequest): Promise<void> {
    const isGone = folder !== '' && (await send(async (attempt) => driver.removeIfEmpty?.(root + folder, attempt)));
    if (isGone) await removeIfEmpty(parentFolder(folder.slice(0, -1)), send);
  }

  const store: Store = {
    location: driver.formatUrl(root),
    list: (pattern, signal, tally) => matching(compileGlob(pattern), signal, tally),
    filesIn: (folder, signal) => matching(everythingIn(checkFolder(folder)), signal),
    async folders(folder, signal) {
      const prefix = root + checkFolder(folder);
      return (await explained('list', prefix, signal, (key, send) => listFolders(driver, send, key))).map((key) =>
        key.slice(prefix.length, -1),
      );
    },
    async file(name, signal, tally) {
      const entry = await explained('read', keyOf(name), signal, stat);
      return entry && itemOf(entry, tally);
    },
    recall: ({ name, size, modifiedMs, version }, tally) =>
      itemOf({ key: keyOf(name), size, modifiedAt: new Date(modifiedMs), version }, tally),
    write: async (name, content, signal) =>
      explained('write', keyOf(name), signal, (key, send) =>
        driver.write(key, { size: contentSize(content), chunks: () => contentChunks(content, signal) }, send),
      ),
    create: async (name, content, signal) =>
      explained('write', keyOf(name), signal, (key, send) => driver.create(key, Buffer.from(content), send)),
    async copy(from, to, signal) {
      const entry = await explained('read', keyOf(from), signal, stat);
      if (!entry) throw nothingToCopy(driver.formatUrl(keyOf(from)));
      if (!(await explained('write', keyOf(to), signal, (key, send) => driver.copy(entry, key, send))))
        await store.write(to, itemOf(entry), signal);
    },
    async delete(names, signal, { keepFolders } = {}) {
      const remove = (key: string, send: SendRequest): Promise<void> =>
        send((attempt) => driver.delete(key, attempt)).catch(orNothing);
      await forEachConcurrently(names.map(keyOf), DELETES_AT_ONCE, (key) => explained('delete', key, signal, remove));
      if (!keepFolders)
        for (const folder of new Set(names.map(parentFolder)))
          await explained('delete', root + folder, signal, (_key, send) => removeIfEmpty(folder, send));
    },
    withClient: (work) =>
      driver.withClient(work, (request) => explained('read', root, undefined, (_key, send) => send(request))),
  };
  return store;
}
