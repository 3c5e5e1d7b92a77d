import { isInDryRun, PipelineError } from '@millrace/core';
import { isFileItem, findStore, type FileItem } from '@millrace/storage';

/** The place that files were listed from, signed in. Names are paths below its `bucketUrl`, as in `FileItem.name`. */
export interface FileStorage {
  /** The `bucketUrl`, without credentials. */
  readonly location: string;
  /** The files that match a glob, in the order of their names. */
  list(glob?: string): AsyncIterable<FileItem>;
  file(name: string): Promise<FileItem | undefined>;
  /** Replaces a file of that name. Readers see the old file or the whole new one. */
  write(name: string, content: string | Uint8Array | FileItem): Promise<void>;
  copy(from: string, to: string): Promise<void>;
  /** A file that is not there is no error. */
  delete(names: string | readonly string[]): Promise<void>;
  /**
   * Lends the SDK's own client for as long as `work` runs: an `S3` client, Google's `Storage`, Azure's
   * `ContainerClient`
   * or ssh2's `SFTPWrapper`. Give its type as that of the parameter. Disk and web servers have none.
   */
  withClient<Client = unknown, Result = unknown>(
    work: (client: Client) => Result | PromiseLike<Result>,
  ): Promise<Result>;
}

async function unlessDryRun(change: () => Promise<void>): Promise<void> {
  if (!isInDryRun()) await change();
}

/** The storage behind a file item, or a page of them. */
export function storageOf(files: FileItem | readonly FileItem[]): FileStorage {
  const stores = new Set([files].flat().map((file) => (isFileItem(file) ? findStore(file) : undefined)));
  const [store] = stores;
  if (!store || stores.size > 1) {
    const wanted = 'a file item that filesystem() gave, or a page of them from one filesystem()';
    throw new PipelineError(
      'INVALID_SOURCE',
      `storageOf() takes ${wanted}. It takes no Flow, copy of an item or empty page.`,
    );
  }
  return {
    location: store.location,
    list: (glob = '*') => store.list(glob),
    file: (name) => store.file(name),
    async write(name, content) {
      if (typeof content === 'string' || content instanceof Uint8Array || isFileItem(content))
        return unlessDryRun(() => store.write(name, content));
      throw new PipelineError(
        'INVALID_OPTION',
        'write() takes a name, and then a string, a Uint8Array or a file item.',
      );
    },
    copy: (from, to) => unlessDryRun(() => store.copy(from, to)),
    // Someone may be about to put the next file into an inbox that this empties.
    delete: (names) => unlessDryRun(() => store.delete([names].flat(), undefined, { keepFolders: true })),
    withClient: (work) => store.withClient(async (client) => work(client as Parameters<typeof work>[0])),
  };
}
