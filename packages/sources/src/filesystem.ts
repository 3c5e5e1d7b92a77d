import { checkOptions, PipelineError, rules, wholeNumber, type Page, type ReadContext } from '@millrace/core';
import { isFileItem, openStorage, type FileItem } from '@millrace/storage';
import { flowOf, type Flow } from '@millrace/streams';

export interface FilesystemOptions {
  /** A folder, as a path or a `file://` URL. A relative path starts from the working directory. */
  bucketUrl: string;
  /** Which files below it: `*`, `**`, `?`, `[abc]` and `{a,b}` are patterns. Default `'*'`. */
  fileGlob?: string;
  /** File items in a page. Default 100. */
  filesPerPage?: number;
}

const RULES = { bucketUrl: rules.text, fileGlob: rules.text, filesPerPage: wholeNumber(1) };

/** Lists files in path order, lazily. Pipe it into a reader such as `readCsv()`, or load the listing itself. */
export function filesystem(options: FilesystemOptions): Flow<FileItem> {
  checkOptions('filesystem()', options, RULES, ['bucketUrl']);
  const { bucketUrl, fileGlob = '*', filesPerPage = 100 } = options;
  const storage = openStorage(bucketUrl);
  return flowOf(async function* ({ signal, tally }: ReadContext): AsyncGenerator<Page> {
    let rows: FileItem[] = [];
    let isEmpty = true;
    for await (const file of storage.list(fileGlob, signal, tally)) {
      tally?.('filesMatched', 1);
      isEmpty = false;
      if (rows.push(file) < filesPerPage) continue;
      yield { kind: 'rows', rows };
      rows = [];
    }
    if (rows.length > 0) yield { kind: 'rows', rows };
    if (!isEmpty) return;
    const cure = 'Check that "bucketUrl" is the folder and "fileGlob" the files in it; "**/" looks in subfolders too.';
    throw new PipelineError('NO_FILES', `No file matches "${fileGlob}" in ${storage.location}. ${cure}`);
  });
}

/** The files of the pages that reach a reader, one by one. */
export async function* filesOf(reader: string, pages: AsyncIterable<readonly unknown[]>): AsyncGenerator<FileItem> {
  for await (const page of pages) {
    for (const item of page) {
      if (isFileItem(item)) yield item;
      else throw new PipelineError('INVALID_SOURCE', `${reader} reads the file items that filesystem() yields. Filter them if you like, but do not copy or replace them.`);
    }
  }
}
