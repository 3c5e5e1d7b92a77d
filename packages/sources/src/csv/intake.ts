// The first pass: every file becomes pieces that DuckDB has read and checked.
import { splitBudget, type InternalReadContext } from '@millrace/core';
import { isLocal, getFileStamp, type FileItem } from '@millrace/storage';
import { streamFile, eachInParallel, batchBySize } from '../downloads.js';
import type { TempFile, TempFiles } from '../temp-files.js';
import { cleanCopyOf } from './clean-copy.js';
import type { Columns } from './columns.js';
import type { Joins } from './joins.js';
import type { CsvOptions } from './options.js';
import { copyPiece, segmentBytes, segmentPiece, wholePiece, type CsvFile, type Piece } from './pieces.js';
import type { Profiler } from './profile.js';
import { isPlainDialect } from './records.js';
import { RegularityCheck } from './regular.js';
import { segmentsOf, type Segment } from './segments.js';
import { Survey } from './survey.js';

const FILES_AT_ONCE = 2000;
/** Downloads leave room for a segment, which takes up to three bytes a character. */
const DOWNLOAD_SHARE = 3 / 4;
const SEGMENT_SHARE = 1 / 16;
/** A shorter segment is copied in less time than DuckDB takes to say whether it needs to be. */
const LEAST_TRIED_LENGTH = 1 << 16;

/** A file of the wave under way. */
interface Arrival {
  readonly file: CsvFile;
  readonly download: TempFile | undefined;
  readonly whole: Piece | undefined;
}

/** Keeps what it downloads and copies for as long as that fits. When it does not, it learns all that those pieces can tell, and frees them. */
export class Intake {
  /** In source order. */
  readonly pieces: Piece[] = [];
  /** Fixed at first use, since a second pass must cut files in the same places. */
  segmentLength = 0;
  private readonly survey: Survey;
  /** Copies that wait for their first scan. */
  private readonly unscanned: Piece[] = [];

  constructor(
    private readonly columns: Columns,
    private readonly profiler: Profiler,
    private readonly joins: Joins,
    private readonly temp: TempFiles,
    private readonly options: CsvOptions,
    private readonly context: InternalReadContext,
  ) {
    this.survey = new Survey(options, context);
  }

  async read(items: AsyncIterable<FileItem>): Promise<void> {
    const bytesOf = (item: FileItem): number => (isLocal(item) ? 0 : item.size);
    const bytes = async (): Promise<number> => (await this.temp.capacity()) * DOWNLOAD_SHARE;
    for await (const wave of batchBySize(items, { maxItems: FILES_AT_ONCE, maxBytes: bytes, sizeOnDisk: bytesOf })) {
      const size = wave.reduce((sum, item) => sum + bytesOf(item), 0);
      await this.scan(
        size > 0 && size > (await bytes()) ? await this.leaveRemote(wave[0]!) : await this.fetch(wave, size),
      );
    }
    for (const [at, piece] of this.pieces.entries()) {
      const last = this.pieces[at - 1];
      if (last?.file === piece.file) piece.rowsBefore = last.rowsBefore + last.rowCount;
    }
  }

  private async leaveRemote(item: FileItem): Promise<Arrival[]> {
    const surveyed = await this.survey.remote(item);
    return surveyed ? [{ file: surveyed.file, download: undefined, whole: undefined }] : [];
  }

  private async fetch(wave: readonly FileItem[], bytes: number): Promise<Arrival[]> {
    await this.makeRoom(bytes);
    const arrivals: Arrival[] = [];
    const take = async (item: FileItem, download?: TempFile): Promise<void> => {
      this.context.signal.throwIfAborted();
      const place = download ?? getFileStamp(item);
      const surveyed = await this.survey.onDisk(item, place.path);
      if (surveyed)
        arrivals.push({
          file: surveyed.file,
          download,
          whole: surveyed.regular && wholePiece(surveyed.file, place, surveyed.regular, this.context.settings),
        });
      else if (download) this.temp.free(download);
    };
    if (wave.every(isLocal)) for (const item of wave) await take(item);
    else
      for await (const [item, download] of eachInParallel(wave, this.context, this.download))
        await take(item, download);
    return arrivals;
  }

  private readonly download = async (item: FileItem, signal: AbortSignal): Promise<[FileItem, TempFile?]> => {
    if (isLocal(item)) return [item];
    const place = await this.temp.place(item.size);
    await this.temp.fill(place, item.url, () => streamFile(item, signal));
    return [item, place];
  };

  private async scan(arrivals: readonly Arrival[]): Promise<void> {
    for (const { file } of arrivals) this.columns.add(file.layout);
    const wholes = arrivals.map(({ whole }) => whole).filter((whole) => whole !== undefined);
    await this.joins.make(wholes);
    const readable = await this.profiler.tryToScan(wholes);
    for (const { file, download, whole } of arrivals) {
      if (whole && readable.has(whole)) this.pieces.push(whole);
      else {
        this.segmentLength ||= await this.fittingLength();
        for await (const segment of segmentsOf(file, this.options.encoding, this.segmentLength, this.context)) {
          this.pieces.push((await this.asWritten(file, segment)) ?? (await this.copied(file, segment)));
        }
        if (download) this.temp.free(download);
      }
    }
    await this.profiler.scan(this.unscanned.splice(0));
  }

  private async fittingLength(): Promise<number> {
    const { block } = splitBudget({ memoryLimit: this.context.settings.memoryLimit, storageLimit: Infinity });
    return Math.ceil(Math.min(block, (await this.temp.capacity()) * SEGMENT_SHARE));
  }

  private async asWritten(file: CsvFile, segment: Segment): Promise<Piece | undefined> {
    if (segment.text.length < LEAST_TRIED_LENGTH || !isPlainDialect(file.layout)) return undefined;
    const bytes = segmentBytes(segment);
    const check = new RegularityCheck({ ...file.layout, newline: segment.newline });
    check.add(bytes);
    if (!check.facts) return undefined;
    const piece = segmentPiece(
      file,
      await this.save(file, bytes),
      segment.firstLine,
      check.facts,
      this.context.settings,
    );
    if ((await this.profiler.tryToScan([piece])).has(piece)) return piece;
    this.temp.free(piece);
    return undefined;
  }

  private async copied(file: CsvFile, segment: Segment): Promise<Piece> {
    const copy = await cleanCopyOf(file, segment, this.context);
    const piece = copyPiece(file, await this.save(file, copy.bytes), copy);
    this.unscanned.push(piece);
    return piece;
  }

  private async save({ url }: CsvFile, bytes: Buffer): Promise<TempFile> {
    await this.makeRoom(bytes.length);
    const place = await this.temp.place(bytes.length);
    await this.temp.fill(place, `A row of ${url}`, () => [bytes]);
    return place;
  }

  private async makeRoom(bytes: number): Promise<void> {
    if (!(await this.temp.hasRoom(bytes))) this.joins.undo();
    if (await this.temp.hasRoom(bytes)) return;
    await this.profiler.scan(this.unscanned.splice(0));
    for (const piece of await this.profiler.finishTemporary()) this.temp.free(piece);
  }
}
