import {
  checkOptions,
  oneOf,
  PipelineError,
  rules,
  wholeNumber,
  type IncrementalFiles,
  type ListedFile,
  type OnFileChange,
  type Page,
  type InternalReadContext,
} from '@millrace/core';
import {
  checksum,
  checksumIfRead,
  CREDENTIALS_RULE,
  openStore,
  watchReads,
  whenRead,
  type Credentials,
  type FileItem,
} from '@millrace/storage';
import { createFlow, type Flow } from '@millrace/streams';
import { applySharding } from './file-shards.js';

export interface FilesystemOptions {
  /**
   * A path, or a `file://`, `s3://`, `gs://`, `az://`, `abfss://`, `sftp://` or `https://` URL. A relative path
   * starts from the working directory.
   */
  bucketUrl: string;
  /** Which files below it: `*`, `**`, `?`, `[abc]` and `{a,b}` are patterns. Default `'*'`. */
  fileGlob?: string;
  /** File items in a page. Default 100. */
  filesPerPage?: number;
  /** Skips the files that the resource has loaded, unless their bytes have changed. */
  incremental?: boolean;
  /**
   * For an incremental file that was rewritten, where its rows are appended: `'replace'` its old rows, or `'append'`
   * beside them. Without it, the run fails.
   */
  onChange?: OnFileChange;
  /** Default: the store's own chain, such as its environment variables. */
  credentials?: Credentials;
}

const RULES = {
  bucketUrl: rules.text,
  fileGlob: rules.text,
  filesPerPage: wholeNumber(1),
  incremental: rules.flag,
  onChange: oneOf('replace', 'append'),
  credentials: CREDENTIALS_RULE,
};

/** Lists files in path order, lazily. Pipe it into a reader such as `readCsv()`, or load the listing itself. */
export function filesystem(options: FilesystemOptions): Flow<FileItem> {
  checkOptions('filesystem()', options, RULES, ['bucketUrl']);
  const { bucketUrl, fileGlob = '*', filesPerPage = 100, incremental = false, onChange, credentials } = options;
  if (onChange && !incremental)
    throw new PipelineError('INVALID_OPTION', 'filesystem(): "onChange" needs incremental: true.');
  const storage = openStore(bucketUrl, credentials);

  async function* listFiles(
    signal: AbortSignal,
    { tally, files, settings }: InternalReadContext,
    isLoaded?: (file: ListedFile) => boolean,
  ): AsyncGenerator<FileItem> {
    let isEmpty = true;
    const countMatch = (): void => {
      tally('filesMatched', 1);
      isEmpty = false;
    };
    const mayLeaveOut = (file: ListedFile): boolean => {
      if (!isLoaded?.(file)) return false;
      countMatch();
      return true;
    };
    const hints = {
      mayLeaveOut: isLoaded && files.loaded?.hasAny ? mayLeaveOut : undefined,
      memoryLimit: settings.memoryLimit,
    };
    for await (const file of storage.list(fileGlob, signal, tally, hints)) {
      countMatch();
      if (incremental) watchReads(file);
      yield file;
    }
    // Once files have loaded from here, an empty folder is no mistake in the options: they have been cleared away.
    if (!isEmpty || (incremental && files.loaded?.hasAny)) return;
    const advice =
      'Check that "bucketUrl" is the folder and "fileGlob" the files in it; "**/" looks in subfolders too.';
    throw new PipelineError('NO_FILES', `No file matches "${fileGlob}" in ${storage.location}. ${advice}`);
  }

  const incrementalFiles = (context: InternalReadContext): IncrementalFiles<FileItem> => ({
    key: JSON.stringify([storage.location, fileGlob]),
    onChange,
    list: (signal, isLoaded) => listFiles(signal, context, isLoaded),
    checksum,
    whenRead,
    checksumIfRead,
  });

  function selectFiles(context: InternalReadContext): AsyncIterable<FileItem> {
    if (!incremental) return listFiles(context.signal, context);
    if (context.files.loaded) return context.files.loaded.pickNew(incrementalFiles(context));
    throw new PipelineError(
      'INVALID_SOURCE',
      'filesystem({ incremental: true }) remembers files in a pipeline. ' +
        'Return its Flow from the resource, and do not iterate it yourself.',
    );
  }

  async function* pageFiles(context: InternalReadContext): AsyncGenerator<FileItem[]> {
    const files: FileItem[] = [];
    for await (const file of selectFiles(context)) {
      files.push(file);
      if (files.length === filesPerPage) yield files.splice(0);
    }
    if (files.length > 0) yield files;
  }

  return createFlow(async function* (context: InternalReadContext): AsyncGenerator<Page> {
    for await (const rows of applySharding(storage, pageFiles(context), context)) {
      if (incremental && context.sharding.phase === 'read') {
        rows.forEach(watchReads);
        context.files.loaded?.adopt(incrementalFiles(context), rows);
      }
      yield { kind: 'rows', rows };
    }
  });
}
