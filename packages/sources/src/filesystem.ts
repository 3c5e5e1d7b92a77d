import { checkOptions, PipelineError, rules, wholeNumber, type Page, type ReadContext } from '@millrace/core';
import { CREDENTIALS_RULE, isFileItem, openStore, type Credentials, type FileItem } from '@millrace/storage';
import { flowOf, type Flow } from '@millrace/streams';
import { pagesOrShards } from './file-shards.js';

export interface FilesystemOptions {
  /** A path, or a `file://`, `s3://`, `gs://`, `az://`, `sftp://` or `https://` URL. A relative path starts from the working directory. */
  bucketUrl: string;
  /** Which files below it: `*`, `**`, `?`, `[abc]` and `{a,b}` are patterns. Default `'*'`. */
  fileGlob?: string;
  /** File items in a page. Default 100. */
  filesPerPage?: number;
  /** Skips the files that the resource has loaded, unless they have changed: by their ETag or generation, or else their size or modified time. */
  incremental?: boolean;
  /** Default: the store's own chain, such as its environment variables. */
  credentials?: Credentials;
}

const RULES = {
  bucketUrl: rules.text,
  fileGlob: rules.text,
  filesPerPage: wholeNumber(1),
  incremental: rules.flag,
  credentials: CREDENTIALS_RULE,
};

/** Lists files in path order, lazily. Pipe it into a reader such as `readCsv()`, or load the listing itself. */
export function filesystem(options: FilesystemOptions): Flow<FileItem> {
  checkOptions('filesystem()', options, RULES, ['bucketUrl']);
  const { bucketUrl, fileGlob = '*', filesPerPage = 100, incremental = false, credentials } = options;
  const storage = openStore(bucketUrl, credentials);

  async function* listed(signal: AbortSignal, { tally, loadedFiles }: ReadContext): AsyncGenerator<FileItem> {
    let isEmpty = true;
    for await (const file of storage.list(fileGlob, signal, tally)) {
      tally?.('filesMatched', 1);
      isEmpty = false;
      yield file;
    }
    // Once files have loaded from here, an empty folder is no slip in the options: they have been cleared away.
    if (!isEmpty || (incremental && loadedFiles?.hasAny)) return;
    const cure = 'Check that "bucketUrl" is the folder and "fileGlob" the files in it; "**/" looks in subfolders too.';
    throw new PipelineError('NO_FILES', `No file matches "${fileGlob}" in ${storage.location}. ${cure}`);
  }

  function wanted(context: ReadContext): AsyncIterable<FileItem> {
    if (!incremental) return listed(context.signal, context);
    if (context.loadedFiles)
      return context.loadedFiles.pickNew(JSON.stringify([storage.location, fileGlob]), (signal) =>
        listed(signal, context),
      );
    throw new PipelineError(
      'INVALID_SOURCE',
      'filesystem({ incremental: true }) remembers files in a pipeline. Return its Flow from the resource, and do not iterate it yourself.',
    );
  }

  async function* pages(context: ReadContext): AsyncGenerator<FileItem[]> {
    const files: FileItem[] = [];
    for await (const file of wanted(context)) if (files.push(file) === filesPerPage) yield files.splice(0);
    if (files.length > 0) yield files;
  }

  return flowOf(async function* (context: ReadContext): AsyncGenerator<Page> {
    for await (const rows of pagesOrShards(storage, pages(context), context)) yield { kind: 'rows', rows };
  });
}

/** The files of the pages that reach a reader, one by one. */
export async function* filesOf(reader: string, pages: AsyncIterable<readonly unknown[]>): AsyncGenerator<FileItem> {
  for await (const page of pages) {
    for (const item of page) {
      if (isFileItem(item)) yield item;
      else
        throw new PipelineError(
          'INVALID_SOURCE',
          `${reader} reads the file items that filesystem() yields. Filter them if you like, but do not copy or replace them.`,
        );
    }
  }
}
