// Downloads what DuckDB needs of remote Parquet files, one batch at a time.
import { cutIntoExcerpts, readFooter, type Excerpt } from '@millrace/columnar/parquet';
import { formatBytes, PipelineError, type FileStamp, type InternalReadContext } from '@millrace/core';
import { isLocal, getFileStamp, type ByteRange, type FileItem } from '@millrace/storage';
import { streamFile, eachInParallel, fileLabel, batchBySize, type LabelledPath } from '../downloads.js';
import type { TempFile, TempFiles } from '../temp-files.js';
import { unreadableFile } from './errors.js';

/** Every file's path is in the text of the scan's query, so this bounds its length. */
const MAX_BATCH_FILES = 1000;
/** No file is read twice, so a larger batch would only delay the first rows. */
const MAX_BATCH_BYTES = 128 * 2 ** 20;
/** A batch's share of the reader's disk. The rest is for an unpacked copy of its rows, which must be sure to fit. */
const BATCH_SHARE = 1 / 4;
/** A large file is cut finer than a batch, so that several of its excerpts can be fetched at once. */
const EXCERPTS_PER_BATCH = 8;
/** One request for this much of a file's end usually brings its whole footer. */
const TAIL_BYTES = 32 << 10;
/** Fetching this much between two chunks costs less than another request. */
const MAX_GAP_BYTES = 1024;

/** A file that DuckDB can open: a local one, a download, or an excerpt of a remote one. */
export interface ParquetFile extends LabelledPath, TempFile {
  readonly url: string;
  /** How many rows of the listed file come before these. It is 0 unless this is an excerpt. */
  readonly rowsBefore: number;
  /** Only a local file has a stamp. */
  readonly stamp?: FileStamp;
}

/** A `ParquetFile` that is still to be fetched. */
interface PendingParquetFile {
  readonly item: FileItem;
  /** An upper bound of the scratch space that it takes. */
  readonly size: number;
  readonly rowsBefore: number;
  /** A local file needs no download. */
  readonly download?: (signal: AbortSignal) => AsyncIterable<Buffer>;
}

/** Decides how much of each listed file to download. */
class DownloadPlanner {
  constructor(
    private readonly columns: readonly string[] | undefined,
    private readonly batchBytes: () => Promise<number>,
    private readonly context: InternalReadContext,
  ) {}

  async *plan(items: AsyncIterable<FileItem>): AsyncGenerator<PendingParquetFile> {
    for await (const item of items) {
      if (isLocal(item)) yield { item, size: 0, rowsBefore: 0 };
      else if (item.size > (await this.batchBytes())) yield* this.planExcerpts(item);
      else yield { item, size: item.size, rowsBefore: 0, download: (signal) => this.downloadAllRows(item, signal) };
    }
  }

  private async *planExcerpts(item: FileItem): AsyncGenerator<PendingParquetFile> {
    const maxBytes = (await this.batchBytes()) / EXCERPTS_PER_BATCH;
    for (const { maxFileBytes, firstRow, content } of await this.cut(item, maxBytes, this.context.signal)) {
      const download = (signal: AbortSignal): AsyncIterable<Buffer> =>
        content((range) => streamFile(item, signal, range));
      yield { item, size: maxFileBytes, rowsBefore: firstRow, download };
    }
  }

  /** The footer is read as part of the download, so that the footers of many files are fetched side by side. */
  private async *downloadAllRows(item: FileItem, signal: AbortSignal): AsyncGenerator<Buffer> {
    if (!this.columns || item.size <= TAIL_BYTES) return yield* streamFile(item, signal);
    // Without a limit, there is just one excerpt.
    for (const { content } of await this.cut(item, Infinity, signal)) {
      yield* content((range) => streamFile(item, signal, range));
    }
  }

  private async cut(item: FileItem, maxBytes: number, signal: AbortSignal): Promise<Iterable<Excerpt>> {
    const open = (range: ByteRange): AsyncIterable<Buffer> => streamFile(item, signal, range);
    const footer = await readFooter(
      { size: item.size, open },
      {
        tailBytes: TAIL_BYTES,
        unreadable: (reason, cause) => unreadableFile(item.url, reason, cause),
        checkLength: (length) => this.checkFooterFits(item, length),
      },
    );
    // Unwanted columns stay in the schema, so that an excerpt looks the same as a file that was downloaded whole.
    const columns = footer.columns.map((column) => ({
      column,
      isSchemaOnly: this.columns !== undefined && !this.columns.includes(column.name),
    }));
    return cutIntoExcerpts(footer, { columns, maxBytes, maxGapBytes: MAX_GAP_BYTES });
  }

  private checkFooterFits({ url }: FileItem, length: number): void {
    if (length <= this.context.settings.memoryLimit / 4) return;
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `${url} has a footer of ${formatBytes(length)}. Raise "memoryLimit" to four times that.`,
    );
  }
}

async function fetchFile(pending: PendingParquetFile, temp: TempFiles, signal: AbortSignal): Promise<ParquetFile> {
  const { item, size, rowsBefore, download } = pending;
  const origin = { url: item.url, label: fileLabel(item), rowsBefore };
  if (!download) {
    const stamp = getFileStamp(item);
    return { ...origin, path: stamp.path, size: item.size, stamp };
  }
  const tempFile = await temp.place(size);
  await temp.fill(tempFile, `A row group of ${item.url}`, () => download(signal));
  return { ...origin, ...tempFile };
}

/** Gives the files in order, in batches that fit on disk. A batch is deleted when the next is asked for. */
export async function* fetchFiles(
  items: AsyncIterable<FileItem>,
  columns: readonly string[] | undefined,
  temp: TempFiles,
  context: InternalReadContext,
): AsyncGenerator<ParquetFile[]> {
  const batchBytes = async (): Promise<number> => Math.min(MAX_BATCH_BYTES, (await temp.capacity()) * BATCH_SHARE);
  const planned = new DownloadPlanner(columns, batchBytes, context).plan(items);
  const batches = batchBySize(planned, {
    maxItems: MAX_BATCH_FILES,
    maxBytes: batchBytes,
    sizeOnDisk: ({ size }) => size,
  });
  for await (const batch of batches) {
    const files: ParquetFile[] = [];
    const fetched = eachInParallel(batch, context, (pending, signal) => fetchFile(pending, temp, signal));
    for await (const file of fetched) files.push(file);
    yield files;
    for (const file of files) temp.free(file);
  }
}
