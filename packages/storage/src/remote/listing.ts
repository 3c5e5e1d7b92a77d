import type { FileGlob } from '../glob.js';
import { parentFolder } from '../names.js';
import type { Tally } from '../storage.js';
import type { StoreDriver, RemoteEntry, ListPage } from './driver.js';
import type { SendRequest } from './requests.js';

/** Up to this many wanted subfolders get a request each without more thought. */
const FEW_FOLDERS = 8;
/** A flat listing is the cheaper one if a page of it covers this many wanted subfolders. */
const FOLDERS_IN_A_PAGE = 3;

/** Hadoop marks a folder with the second kind. */
const isFolderMarker = ({ key, size }: RemoteEntry): boolean =>
  key.endsWith('/') || (size === 0 && key.endsWith('_$folder$'));

function inByteOrder(files: readonly RemoteEntry[], folders: readonly string[]): (RemoteEntry | string)[] {
  const keyed = [...files, ...folders].map((item) => ({
    item,
    order: Buffer.from(typeof item === 'string' ? item : item.key),
  }));
  return keyed.sort((a, b) => Buffer.compare(a.order, b.order)).map(({ item }) => item);
}

/** The keys of the folders directly in one. */
export async function listFolders(driver: StoreDriver, send: SendRequest, prefix: string): Promise<string[]> {
  const found = new Set<string>();
  let token: string | undefined;
  do {
    const page = await send((attempt) => driver.list({ prefix, isFlat: false, token }, attempt));
    for (const folder of page.folders) if (folder.length > prefix.length + 1) found.add(folder);
    token = page.token;
  } while (token);
  return inByteOrder([], [...found]) as string[];
}

/** The files below `root` that match, a page at a time. Folders are names, as the glob has them, and not keys. */
export function listEntries(
  driver: StoreDriver,
  send: SendRequest,
  root: string,
  glob: FileGlob,
  tally?: Tally,
): AsyncGenerator<RemoteEntry> {
  const nameOf = (key: string): string => key.slice(root.length);
  const isWanted = (folder: string): boolean => glob.mayMatchBelow(nameOf(folder).slice(0, -1));

  async function pageOf(prefix: string, isFlat: boolean, token?: string): Promise<ListPage> {
    const page = await send((attempt) => driver.list({ prefix, isFlat, token }, attempt));
    if (token === undefined) tally?.('foldersListed', 1);
    tally?.('namesListed', page.files.length + page.folders.length);
    return page;
  }

  /** Asks for a flat page only where many subfolders are wanted, and gives it if they prove small. */
  async function cheaperFlatPage(prefix: string, { folders }: ListPage): Promise<ListPage | undefined> {
    const wanted = new Set(folders.filter(isWanted));
    if (!driver.listsFlat || wanted.size <= FEW_FOLDERS) return undefined;
    const flat = await pageOf(prefix, true);
    const covered = new Set(
      flat.files
        .map(({ key }) => key.slice(0, key.indexOf('/', prefix.length) + 1))
        .filter((folder) => wanted.has(folder)),
    );
    return !flat.token || covered.size >= FOLDERS_IN_A_PAGE ? flat : undefined;
  }

  async function* walk(folder: string): AsyncGenerator<RemoteEntry> {
    const stem = glob.literalPrefixIn(folder);
    if (stem.includes('/')) return yield* walk(folder + parentFolder(stem));
    const prefix = root + folder + stem;
    let isFlat = driver.listsFlat && !glob.filtersFoldersIn(folder);
    let page = await pageOf(prefix, isFlat);
    const flat = await cheaperFlatPage(prefix, page);
    if (flat) [page, isFlat] = [flat, true];
    // Google's emulator names all the folders on every page. So one beyond the page's last file waits, and none is walked twice.
    for (let waiting: string[] = [], known = new Set<string>(); ; page = await pageOf(prefix, isFlat, page.token)) {
      const items = inByteOrder(page.files, [...waiting, ...page.folders.filter((each) => !known.has(each))]);
      const due =
        page.token && page.files.length > 0
          ? items.findLastIndex((item) => typeof item !== 'string') + 1
          : items.length;
      [waiting, known] = [items.splice(due) as string[], new Set(page.folders)];
      for (const item of items) {
        if (typeof item !== 'string') {
          if (!isFolderMarker(item) && glob.matches(nameOf(item.key))) yield item;
        } else if (item !== root + folder && isWanted(item)) yield* walk(nameOf(item));
      }
      if (!page.token) return;
    }
  }

  return walk(glob.prefix);
}
