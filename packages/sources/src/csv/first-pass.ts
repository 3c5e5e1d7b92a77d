// The first pass: every file becomes parts that DuckDB has read and checked.
import { splitBudget, type InternalReadContext } from '@millrace/core';
import { getFileStamp, type FileItem } from '@millrace/storage';
import { batchBySize, eachInParallel, streamFile } from '../downloads.js';
import { handleEmptyFiles, type EmptyFileHandler } from '../empty-files.js';
import type { TempFile, TempFiles } from '../temp-files.js';
import { isOnDisk } from '../zip-members.js';
import type { FileBundles } from './bundles.js';
import { makeCleanCopy } from './clean-copy.js';
import type { CsvColumns } from './columns.js';
import { readDataSegments, reviewFile } from './inner-rows.js';
import { FileInspector, type CsvFile } from './inspect.js';
import type { CsvOptions } from './options.js';
import type { PartList } from './part-list.js';
import { createCopyPart, createSegmentPart, createWholePart, encodeSegment, type CsvPart } from './parts.js';
import type { Profiler } from './profiler.js';
import { canDuckDBSplit } from './records.js';
import { DuckDBSafetyCheck, USUAL_ROW_BYTES } from './safety-check.js';
import type { CsvSegment } from './segments.js';

const FILES_AT_ONCE = 2000;
/** Shares of the scratch disk. Downloads leave room for a segment, which takes up to three bytes a character. */
const DOWNLOAD_SHARE = 3 / 4;
const SEGMENT_SHARE = 1 / 16;
/** Each segment costs a query, so they are long: this share of a row buffer, up to a length past which none is quicker. */
const SEGMENT_BUFFER_SHARE = 3 / 4;
const MAX_SEGMENT_LENGTH = 8 << 20;
/** A shorter segment is copied in less time than DuckDB takes to say whether it needs to be. */
const MIN_LENGTH_TO_TRY = { inAll: 1 << 16, perColumn: 1 << 12 };

/** A file that has been inspected, and waits for its first scan. */
interface PendingFile {
  readonly file: CsvFile;
  readonly download: TempFile | undefined;
  /** The whole file as one part, if DuckDB can be trusted with it. */
  readonly whole: CsvPart | undefined;
}

/**
 * Downloads and copies stay on disk for as long as they fit. When they no longer do, they are profiled in full and
 * deleted, and a second pass makes them again.
 */
export class FirstPass {
  /** Whether some parts had to make room on disk for others. */
  hasFreedParts = false;
  /**
   * The most characters in a segment. It is fixed at first use, since a second pass must cut files in the same places.
   */
  segmentLength = 0;
  private readonly inspector: FileInspector;
  /** Copies that wait for their first scan. */
  private readonly unscanned: CsvPart[] = [];
  private readonly onEmptyFile: EmptyFileHandler;

  constructor(
    private readonly parts: PartList,
    private readonly columns: CsvColumns,
    private readonly profiler: Profiler,
    private readonly bundles: FileBundles,
    private readonly temp: TempFiles,
    private readonly options: CsvOptions,
    private readonly context: InternalReadContext,
  ) {
    this.inspector = new FileInspector(options, context);
    this.onEmptyFile = handleEmptyFiles(options, context);
  }

  async read(items: AsyncIterable<FileItem>): Promise<void> {
    const downloadSize = (item: FileItem): number => (isOnDisk(item) ? 0 : item.size);
    const maxDownloadBytes = async (): Promise<number> => (await this.temp.capacity()) * DOWNLOAD_SHARE;
    const limits = { maxItems: FILES_AT_ONCE, maxBytes: maxDownloadBytes, sizeOnDisk: downloadSize };
    for await (const batch of batchBySize(items, limits)) {
      const size = batch.reduce((sum, item) => sum + downloadSize(item), 0);
      // A file that is too large to download comes in a batch of its own.
      const isTooLarge = size > 0 && size > (await maxDownloadBytes());
      await this.scan(isTooLarge ? await this.inspectRemote(batch) : await this.fetch(batch, size));
      if (!this.parts.needsPacking) continue;
      this.profiler.releaseParts(this.parts.pack());
      this.bundles.releaseParts();
    }
  }

  private async inspectRemote(batch: readonly FileItem[]): Promise<PendingFile[]> {
    const pending: PendingFile[] = [];
    for (const item of batch) {
      const file = await this.inspector.inspectRemote(item);
      if (file) pending.push({ file, download: undefined, whole: undefined });
      else this.onEmptyFile(item, item.url);
    }
    return pending;
  }

  private async fetch(batch: readonly FileItem[], bytes: number): Promise<PendingFile[]> {
    await this.makeRoom(bytes);
    const pending: PendingFile[] = [];
    const inspect = async (item: FileItem, download?: TempFile): Promise<void> => {
      this.context.signal.throwIfAborted();
      const onDisk = download ?? getFileStamp(item);
      const inspected = await this.inspector.inspectOnDisk(item, onDisk.path);
      if (inspected) {
        const { file, safeText, bytes } = inspected;
        const whole = safeText && createWholePart(file, onDisk, safeText, this.context.settings);
        if (whole && bytes) this.bundles.keepBytes(whole, bytes);
        pending.push({ file, download, whole });
      } else {
        this.onEmptyFile(item, item.url);
        if (download) this.temp.free(download);
      }
    };
    if (batch.every(isOnDisk)) for (const item of batch) await inspect(item);
    else
      for await (const [item, download] of eachInParallel(batch, this.context, this.download))
        await inspect(item, download);
    return pending;
  }

  private readonly download = async (item: FileItem, signal: AbortSignal): Promise<[FileItem, TempFile?]> => {
    if (isOnDisk(item)) return [item];
    const tempFile = await this.temp.place(item.size);
    await this.temp.fill(tempFile, item.url, () => streamFile(item, signal));
    return [item, tempFile];
  };

  private async scan(pending: readonly PendingFile[]): Promise<void> {
    for (const { file } of pending) {
      if (this.options.header !== false) this.context.files.checkKeys(file.url, file.layout.names);
      this.columns.add(file.layout);
    }
    const wholes = pending.map(({ whole }) => whole).filter((whole) => whole !== undefined);
    await this.bundles.add(wholes);
    const readable = await this.profiler.tryToScan(wholes);
    for (const { file, download, whole } of pending) {
      if (whole && readable.has(whole)) {
        this.parts.push(whole);
      } else {
        await this.addSegments(file);
        if (download) this.temp.free(download);
      }
    }
    await this.profiler.scan(this.unscanned.splice(0));
    for (const { file, download } of pending)
      if (this.profiler.suspectFiles.delete(file)) await this.review(file, download);
  }

  /** Throws if the rows that a scan has noticed are subtotals or rows of units. */
  private async review(file: CsvFile, download: TempFile | undefined): Promise<void> {
    const isDeleted = download && !this.temp.has(download);
    await reviewFile(isDeleted ? { ...file, source: file.stream } : file, this.options.encoding, this.context);
  }

  /** Cuts up a file that DuckDB cannot read whole. Only the segments that it cannot read either are rewritten. */
  private async addSegments(file: CsvFile): Promise<void> {
    this.segmentLength ||= await this.chooseSegmentLength();
    for await (const segment of readDataSegments(file, this.options.encoding, this.segmentLength, this.context)) {
      const part = (await this.trySegmentAsWritten(file, segment)) ?? (await this.saveCleanCopy(file, segment));
      this.parts.push(part);
    }
  }

  private async chooseSegmentLength(): Promise<number> {
    const { buffer } = splitBudget({ memoryLimit: this.context.settings.memoryLimit, storageLimit: Infinity });
    return Math.ceil(
      Math.min(MAX_SEGMENT_LENGTH, buffer * SEGMENT_BUFFER_SHARE, (await this.temp.capacity()) * SEGMENT_SHARE),
    );
  }

  private async trySegmentAsWritten(file: CsvFile, segment: CsvSegment): Promise<CsvPart | undefined> {
    const minLength = Math.max(MIN_LENGTH_TO_TRY.inAll, MIN_LENGTH_TO_TRY.perColumn * file.layout.names.length);
    const isWorthTrying = segment.text.length >= minLength && segment.firstRowLength <= USUAL_ROW_BYTES;
    if (!isWorthTrying || !canDuckDBSplit(file.layout)) return undefined;
    const bytes = encodeSegment(segment);
    const check = new DuckDBSafetyCheck({ ...file.layout, newline: segment.newline });
    check.add(bytes);
    if (!check.facts) return undefined;
    const tempFile = await this.save(file, bytes);
    const part = createSegmentPart(file, tempFile, segment.firstLine, check.facts, this.context.settings);
    const readable = await this.profiler.tryToScan([part]);
    if (readable.has(part)) return part;
    this.temp.free(part);
    return undefined;
  }

  private async saveCleanCopy(file: CsvFile, segment: CsvSegment): Promise<CsvPart> {
    const copy = await makeCleanCopy(file, segment, this.context);
    const part = createCopyPart(file, await this.save(file, copy.bytes), copy);
    this.unscanned.push(part);
    return part;
  }

  private async save({ url }: CsvFile, bytes: Buffer): Promise<TempFile> {
    await this.makeRoom(bytes.length);
    const tempFile = await this.temp.place(bytes.length);
    await this.temp.fill(tempFile, `A row of ${url}`, () => [bytes]);
    return tempFile;
  }

  private async makeRoom(bytes: number): Promise<void> {
    if (!(await this.temp.hasRoom(bytes))) this.bundles.remove();
    if (await this.temp.hasRoom(bytes)) return;
    await this.profiler.scan(this.unscanned.splice(0));
    for await (const parts of this.profiler.finishTemporary()) {
      for (const part of parts) this.temp.free(part);
      this.hasFreedParts = true;
    }
  }
}
