import {
  splitBudget,
  checkOptions,
  isInDryRun,
  PipelineError,
  rules,
  wholeNumber,
  type Page,
  type InternalReadContext,
} from '@millrace/core';
import {
  CREDENTIALS_RULE,
  isFileItem,
  openStore,
  findStore,
  type Credentials,
  type FileItem,
  type Store,
} from '@millrace/storage';
import { defineReader, flow, orderedFlatMap, type Flow } from '@millrace/streams';
import { eachFile } from '@millrace/connector/file-reader';

export interface CopyOptions {
  /** The credentials for `bucketUrl`. The files keep their own. */
  credentials?: Credentials;
  /** Files under way at once. Default `extractParallelism`, or fewer under a tight `memoryLimit`. */
  concurrency?: number;
}

type FilesToCopy = FileItem | Iterable<FileItem | readonly FileItem[]> | AsyncIterable<FileItem | readonly FileItem[]>;

const RULES = { credentials: CREDENTIALS_RULE, concurrency: wholeNumber(1) };
const FILES_PER_PAGE = 100;
/** The memory that one upload to a bucket takes for its parts. */
const BYTES_PER_UPLOAD = 24 << 20;
/** Finished copies that may wait for a slow one, for each worker. */
const FILES_AHEAD = 8;
/** This many names are remembered to find a clash. More would let memory grow with the listing. */
const MAX_REMEMBERED_NAMES = 50_000;

/** A listing is lazy, so it would go on to find the copies, and copies of those. */
function refuseOwnCopy(file: FileItem, target: Store): void {
  const asFolder = ({ location }: Store): string => location.replaceAll('\\', '/').replace(/\/?$/, '/');
  const origin = findStore(file);
  if (!origin) return;
  const sourceFolder = asFolder(origin);
  const targetFolder = asFolder(target);
  const isInTarget = targetFolder.length > sourceFolder.length && (sourceFolder + file.name).startsWith(targetFolder);
  if (!isInTarget) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `copyFiles(): ${file.url} is in the folder that the copies go to. ` +
      'Copy to another folder, or leave that one out of "fileGlob".',
  );
}

async function* copyEach(
  files: AsyncIterable<FileItem>,
  target: Store,
  concurrency: number,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  // Files of one listing differ in name, but those of several may not.
  const urlsByName = new Map<string, string>();
  async function* copy(file: FileItem, signal: AbortSignal): AsyncGenerator<FileItem> {
    refuseOwnCopy(file, target);
    const earlierUrl = urlsByName.get(file.name) ?? file.url;
    if (earlierUrl !== file.url)
      throw new PipelineError(
        'INVALID_SOURCE',
        `copyFiles(): ${earlierUrl} and ${file.url} would both become "${file.name}". Copy them to different folders.`,
      );
    if (urlsByName.size < MAX_REMEMBERED_NAMES) urlsByName.set(file.name, file.url);
    // The file itself stands for its copy.
    if (isInDryRun()) return yield file;
    await target.write(file.name, file, signal);
    const copied = await target.file(file.name, signal);
    if (!copied)
      throw new PipelineError(
        'FILE_CHANGED',
        `The copy of ${file.url} was moved or deleted as soon as it arrived in ${target.location}.`,
      );
    yield copied;
  }
  let rows: FileItem[] = [];
  for await (const copied of orderedFlatMap(files, concurrency, copy, context.signal, concurrency * FILES_AHEAD)) {
    rows.push(copied);
    if (rows.length < FILES_PER_PAGE) continue;
    yield { kind: 'rows', rows };
    rows = [];
  }
  if (rows.length > 0) yield { kind: 'rows', rows };
}

/**
 * Copies files below `bucketUrl` under their own names, byte for byte. The result is a `Flow` of the copies, to load
 * as a table or pipe into a reader. Awaiting it instead copies them all and gives them as a list.
 */
export function copyFiles(
  files: FilesToCopy,
  bucketUrl: string,
  options: CopyOptions = {},
): Flow<FileItem> & PromiseLike<FileItem[]> {
  checkOptions('copyFiles()', options, RULES);
  if (!rules.text.accepts(bucketUrl))
    throw new PipelineError(
      'INVALID_OPTION',
      'copyFiles() takes the files, and then the path or URL of the folder to copy them to.',
    );
  const target = openStore(bucketUrl, options.credentials);
  const copying = defineReader<unknown, FileItem>((pages, context) => {
    const affordable = Math.max(1, Math.floor(splitBudget(context.settings).duckDB / BYTES_PER_UPLOAD));
    return copyEach(
      eachFile('copyFiles()', pages),
      target,
      options.concurrency ?? Math.min(context.settings.extractParallelism, affordable),
      context,
    );
  });
  const copied = (flow(isFileItem(files) ? [files] : files) as Flow).pipe(copying);
  async function copyAll(): Promise<FileItem[]> {
    const all: FileItem[] = [];
    for await (const page of copied) all.push(...page);
    return all;
  }
  let done: Promise<FileItem[]> | undefined;
  const then: PromiseLike<FileItem[]>['then'] = (onCopied, onFailure) => {
    done ??= copyAll();
    return done.then(onCopied, onFailure);
  };
  // oxlint-disable-next-line unicorn/no-thenable -- or `await copyFiles(…)` would copy nothing, without a word
  return Object.assign(copied, { then });
}
