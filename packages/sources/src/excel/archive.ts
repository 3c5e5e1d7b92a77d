// A workbook's zip, read by ranges: a large file is never held or copied whole.
import { splitBudget, formatBytes, errorMessage, PipelineError, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { addAbortSignal, pipeline, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import zlib from 'node:zlib';
import type { Entry, ZipFile } from 'yauzl';

const WINDOW_BYTES = 128 << 10;
const PIECE_BYTES = 64 << 10;
const MOST_PARTS = 65_535;
const ZIP_MARK = Buffer.from('PK');
/** Of the container that holds both the old format and an encrypted workbook. */
const COMPOUND_MARK = Buffer.from('d0cf11e0a1b11ae1', 'hex');

export const unreadable = ({ url }: FileItem, problem: string, cause?: unknown): PipelineError =>
  new PipelineError('FILE_UNREADABLE', `${url} ${problem}`, { cause });

export function damaged(file: FileItem, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  return unreadable(
    file,
    `is damaged or cut short (${errorMessage(error).replace(/\.(?: .*)?$/, '')}). Copy or save the workbook again.`,
    error,
  );
}

/** A file's bytes, through the range that was read last. For a small file that is all of it. */
class Bytes {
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
      const range =
        size <= splitBudget(this.context.settings).block
          ? { start: 0, end: size }
          : { start, end: Math.min(size, Math.max(end, start + WINDOW_BYTES)) };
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
    throw unreadable(
      file,
      'is not an .xlsx workbook. If it is text, use readCsv(); otherwise open it and save it as .xlsx.',
    );
  if (/\.xls$/i.test(file.name)) throw unreadable(file, 'is in the old .xls format. Open it and save it as .xlsx.');
  throw unreadable(
    file,
    'is encrypted, or is an old .xls under another name. Open it and save it as .xlsx, with no password or sensitivity label.',
  );
}

async function directoryOf(file: FileItem, bytes: Bytes): Promise<ZipFile> {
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
      bytes.read(position, length).then((found) => (found.copy(target, offset), done(null)), done);
    }
  })();
  return yauzl.fromRandomAccessReaderPromise(reader, file.size, { autoClose: false });
}

/** It holds no handle, so it needs no closing. */
export class Archive {
  private constructor(
    readonly file: FileItem,
    private readonly bytes: Bytes,
    private readonly zip: ZipFile,
    private readonly entries: ReadonlyMap<string, Entry>,
    private readonly maxUnpackedBytes: number,
  ) {}

  static async open(file: FileItem, maxUnpackedBytes: number, context: ReadContext): Promise<Archive> {
    if (/(?:^|\/)~\$[^/]*$/.test(file.name)) {
      throw unreadable(
        file,
        `is the lock file of a workbook that is open in Office. Close that, or leave such files out with a "fileGlob" like '[^~]*.xlsx'.`,
      );
    }
    if (file.size === 0) throw unreadable(file, 'is empty, which no workbook is. Copy or save it again.');
    const bytes = new Bytes(file, context);
    try {
      checkIsZip(file, await bytes.read(0, COMPOUND_MARK.length));
      const zip = await directoryOf(file, bytes);
      if (zip.entryCount > MOST_PARTS)
        throw new PipelineError(
          'LIMIT_EXCEEDED',
          `${file.url} has more than ${MOST_PARTS} parts. Check that it is a workbook.`,
        );
      const entries = new Map<string, Entry>();
      for await (const entry of zip.eachEntry()) entries.set(entry.fileName.toLowerCase(), entry);
      return new Archive(file, bytes, zip, entries, maxUnpackedBytes);
    } catch (error) {
      context.signal.throwIfAborted();
      throw damaged(file, error);
    }
  }

  /** Unpacked, or undefined if there is no such part. */
  sizeOf(path: string): number | undefined {
    return this.entries.get(path.toLowerCase())?.uncompressedSize;
  }

  /** A part's bytes in small pieces, held to the size and the checksum that the zip states. */
  async *read(path: string): AsyncGenerator<Buffer> {
    const entry = this.entries.get(path.toLowerCase());
    if (!entry) throw new Error(`${path} is missing`);
    if (!entry.canDecodeFileData())
      throw unreadable(
        this.file,
        'is a zip that is encrypted, or packed in a way that workbooks are not. Open it and save it as .xlsx.',
      );
    if (entry.uncompressedSize > this.maxUnpackedBytes) {
      const problem = `${path} unpacks to ${formatBytes(entry.uncompressedSize)}, and the limit is ${formatBytes(this.maxUnpackedBytes)}`;
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `${this.file.url}: ${problem}. If you trust the file, give readExcel() a higher maxUnpackedBytes.`,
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
      if ((size += chunk.length) > entry.uncompressedSize)
        throw new Error(`${path} unpacks to more than its stated size`);
      checksum = zlib.crc32(chunk, checksum);
      for (let at = 0; at < chunk.length; at += PIECE_BYTES) yield chunk.subarray(at, at + PIECE_BYTES);
    }
    if (checksum !== entry.crc32) throw new Error(`${path} does not match its checksum`);
  }
}
