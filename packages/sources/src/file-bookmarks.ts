// A file's item takes kilobytes. A reader that comes back to very many files keeps a bookmark for each, which is JSON.
import type { ReadContext } from '@millrace/core';
import { findStore, type FileItem, type Listed, type Store } from '@millrace/storage';
import { streamFile } from './downloads.js';
import { toListed } from './file-shards.js';
import { findZip, listMembers, type MemberExtensions } from './zip-members.js';

/** `origin` is an index into the origins. `member` is a place among the members of the zip that was listed. */
export type Bookmark = readonly [origin: number, listed: Listed | null, member: number | null];

export class FileBookmarks {
  /** The stores, and the items that no store has listed, which cannot be made again. */
  private readonly origins: ({ store: Store } | { item: FileItem })[] = [];
  private readonly storeIndices = new Map<Store, number>();
  /** The members of a zip are read one after another. */
  private lastZip: { key: string; members: Promise<FileItem[]> } | undefined;

  constructor(
    private readonly extensions: MemberExtensions,
    private readonly context: ReadContext,
  ) {}

  add(item: FileItem): Bookmark {
    const { zip: listed = item, index: member = null } = findZip(item) ?? {};
    const store = findStore(listed);
    if (!store) return [this.origins.push({ item }) - 1, null, null];
    const origin = this.storeIndices.get(store) ?? this.origins.push({ store }) - 1;
    this.storeIndices.set(store, origin);
    return [origin, toListed(listed), member];
  }

  /** Streams the bytes of a file. It fails with `FILE_CHANGED` if the file is no longer as it was listed. */
  async *stream(bookmark: Bookmark, signal: AbortSignal): AsyncGenerator<Buffer> {
    yield* streamFile(await this.recall(bookmark), signal);
  }

  private async recall([originIndex, listed, member]: Bookmark): Promise<FileItem> {
    const origin = this.origins[originIndex]!;
    if ('item' in origin) return origin.item;
    const file = origin.store.recall(listed!);
    if (member === null) return file;
    const key = JSON.stringify([originIndex, listed]);
    if (this.lastZip?.key !== key) {
      // The first reading has given the warnings.
      const silent = { ...this.context, report: { ...this.context.report, warn: () => {} } };
      this.lastZip = { key, members: listMembers(file, this.extensions, silent) };
    }
    return (await this.lastZip.members)[member]!;
  }
}
