// Reads a workbook's zip by ranges, so that a large file is never held or copied whole.
import { errorMessage, formatBytes, PipelineError, splitBudget, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { addAbortSignal, pipeline, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import zlib from 'node:zlib';
import type { Entry, ZipFile } from 'yauzl';

const WINDOW_BYTES = 128 << 10;
const PIECE_BYTES = 64 << 10;
const MAX_PARTS = 65_535;
const ZIP_MARK = Buffer.from('PK');
/** The first bytes of a compound file, which holds either the old .xls format or an encrypted workbook. */
const COMPOUND_MARK = Buffer.from('d0cf11e0a1b11ae1', 'hex');

export const unreadableError = ({ url }: FileItem, problem: string, cause?: unknown): PipelineError =>
  new PipelineError('FILE_UNREADABLE', `${url} ${problem}`, { cause });

export function damagedError(file: FileItem, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  const firstSentence = errorMessage(error).replace(/\.(?: .*)?$/, '');
  return unreadableError(file, `is damaged or cut short (${firstSentence}). Copy or save the workbook again.`, error);
}

/** Reads ranges of a file, and keeps the last one in memory. A small file is kept whole. */
class RangeReader {
  private start = 0;
  private held: Buffer = Buffer.alloc(0);

  constructor(
    private readonly file: FileItem,
    private readonly context: ReadContext,
  ) {}

  async read(start: number, length: number): Promise<Buffer> {
    const { size } = this.file;
    const end = Math.min(size, start + length);
    if (!this.holds(start, end)) {
      const isSmall = size <= splitBudget(this.context.settings).block;
      const windowEnd = Math.min(size, Math.max(end, start + WINDOW_BYTES));
      const range = isSmall ? { start: 0, end: size } : { start, end: windowEnd };
      this.held = await buffer(addAbortSignal(this.context.signal, this.file.open(range)));
      this.start = range.start;
    }
    return this.held.subarray(start - this.start, end - this.start);
  }

  stream(start: number, end: number): Readable {
    if (this.holds(start, end)) return Readable.from([this.held.subarray(start - this.start, end - this.start)]);
    return addAbortSignal(this.context.signal, this.file.open({ start, end }));
  }

  private holds(start: number, end: number): boolean {
    return start >= this.start && end <= this.start + this.held.length;
  }
}

function checkIsZip(file: FileItem, head: Buffer): void {
  if (head.subarray(0, ZIP_MARK.length).equals(ZIP_MARK)) return;
  if (!head.equals(COMPOUND_MARK))
    throw unreadableError(
      file,
      'is not an .xlsx workbook. If it is text, use readCsv(); otherwise open it and save it as .xlsx.',
    );
  if (/\.xls$/i.test(file.name))
    throw unreadableError(file, 'is in the old .xls format. Open it and save it as .xlsx.');
  throw unreadableError(
    file,
    'is encrypted, or is an old .xls under another name. ' +
      'Open it and save it as .xlsx, with no password or sensitivity label.',
  );
}

async function openZip(file: FileItem, bytes: RangeReader): Promise<ZipFile> {
  const yauzl = await import('yauzl');
  const reader = new (class extends yauzl.RandomAccessReader {
    override read(
      target: Buffer,
      offset: number,
      length: number,
      position: number,
      done: (error: Error | null) => void,
    ): void {
      if (position + length > file.size) return done(new Error('a part lies past the end'));
      bytes.read(position, length).then((found) => {
        found.copy(target, offset);
        done(null);
      }, done);
    }
  })();
  return yauzl.fromRandomAccessReaderPromise(reader, file.size, { autoClose: false });
}

/** A workbook's zip. It holds no file handle, so it needs no closing. */
export class WorkbookArchive {
  private constructor(
    readonly file: FileItem,
    private readonly bytes: RangeReader,
    private readonly zip: ZipFile,
    private readonly entries: ReadonlyMap<string, Entry>,
    private readonly maxUnpackedBytes: number,
  ) {}

  static async open(file: FileItem, maxUnpackedBytes: number, context: ReadContext): Promise<WorkbookArchive> {
    if (/(?:^|\/)~\$[^/]*$/.test(file.name)) {
      throw unreadableError(
        file,
        `is the lock file of a workbook that is open in Office. ` +
          `Close that, or leave such files out with a "fileGlob" like '[^~]*.xlsx'.`,
      );
    }
    if (file.size === 0) throw unreadableError(file, 'is empty, which no workbook is. Copy or save it again.');
    const bytes = new RangeReader(file, context);
    try {
      checkIsZip(file, await bytes.read(0, COMPOUND_MARK.length));
      const zip = await openZip(file, bytes);
      if (zip.entryCount > MAX_PARTS)
        throw new PipelineError(
          'LIMIT_EXCEEDED',
          `${file.url} has more than ${MAX_PARTS} parts. Check that it is a workbook.`,
        );
      const entries = new Map<string, Entry>();
      for await (const entry of zip.eachEntry()) entries.set(entry.fileName.toLowerCase(), entry);
      return new WorkbookArchive(file, bytes, zip, entries, maxUnpackedBytes);
    } catch (error) {
      context.signal.throwIfAborted();
      throw damagedError(file, error);
    }
  }

  /** A part's unpacked size, or undefined if there is no such part. */
  getPartSize(path: string): number | undefined {
    return this.entries.get(path.toLowerCase())?.uncompressedSize;
  }

  /** Yields a part's bytes in small pieces, and checks them against the size and the checksum that the zip states. */
  async *read(path: string): AsyncGenerator<Buffer> {
    const entry = this.entries.get(path.toLowerCase());
    if (!entry) throw new Error(`${path} is missing`);
    if (!entry.canDecodeFileData())
      throw unreadableError(
        this.file,
        'is a zip that is encrypted, or packed in a way that workbooks are not. Open it and save it as .xlsx.',
      );
    if (entry.uncompressedSize > this.maxUnpackedBytes) {
      const size = formatBytes(entry.uncompressedSize);
      const limit = formatBytes(this.maxUnpackedBytes);
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `${this.file.url}: ${path} unpacks to ${size}, and the limit is ${limit}. ` +
          'If you trust the file, give readExcel() a higher maxUnpackedBytes.',
      );
    }
    const { fileDataStart } = await this.zip.readLocalFileHeaderPromise(entry, { minimal: true });
    const packed = this.bytes.stream(fileDataStart, fileDataStart + entry.compressedSize);
    // A failure on either side reaches whoever reads the result.
    const chunks: AsyncIterable<Buffer> = entry.isCompressed()
      ? pipeline(packed, zlib.createInflateRaw({ chunkSize: PIECE_BYTES }), () => {})
      : packed;
    let size = 0;
    let checksum = 0;
    for await (const chunk of chunks) {
      size += chunk.length;
      if (size > entry.uncompressedSize) throw new Error(`${path} unpacks to more than its stated size`);
      checksum = zlib.crc32(chunk, checksum);
      for (let at = 0; at < chunk.length; at += PIECE_BYTES) yield chunk.subarray(at, at + PIECE_BYTES);
    }
    if (checksum !== entry.crc32) throw new Error(`${path} does not match its checksum`);
  }
}
