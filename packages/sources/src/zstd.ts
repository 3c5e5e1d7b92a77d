// Unpacks zstd (RFC 8878). The library decodes blocks, but ignores a frame's checksum and stated size. So it is given
// one frame at a time, and those are checked here.
import { formatBytes, PipelineError } from '@millrace/core';
import { Decompress } from 'fzstd';
import loadXxhash, { type XXHashAPI } from 'xxhash-wasm';
import { CompressionError } from './compression-error.js';

const FRAME_MAGIC = 0xfd2fb528;
/** The last four bits of a skippable frame's magic number are free. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const RUN_LENGTH_BLOCK = 1;
const BLOCK_HEADER_BYTES = 3;
const CHECKSUM_BYTES = 4;
const MAX_BLOCK_BYTES = 128 << 10;
/** A frame's window is held in memory. The `zstd` command has the same limit. */
const MAX_WINDOW_BYTES = 128 << 20;

const damagedError = (cause: unknown): CompressionError => new CompressionError('zstd', false, cause);

/** Takes so many bytes at a time from a stream. */
class ByteReader {
  private held: Buffer = Buffer.alloc(0);

  constructor(private readonly chunks: AsyncIterator<Buffer>) {}

  async has(length: number): Promise<boolean> {
    while (this.held.length < length) {
      const next = await this.chunks.next();
      if (next.done) return false;
      this.held = Buffer.concat([this.held, next.value]);
    }
    return true;
  }

  async take(length: number): Promise<Buffer> {
    if (!(await this.has(length))) throw new CompressionError('zstd', true, 'unexpected end of file');
    const bytes = this.held.subarray(0, length);
    this.held = this.held.subarray(length);
    return bytes;
  }

  async skip(length: number): Promise<void> {
    for (let left = length; left > 0; left -= MAX_BLOCK_BYTES) await this.take(Math.min(left, MAX_BLOCK_BYTES));
  }
}

interface FrameHeader {
  readonly bytes: Buffer;
  readonly windowBytes: number;
  readonly contentBytes: number | undefined;
  readonly hasChecksum: boolean;
}

function parseWindowSize(descriptor: number): number {
  const base = 2 ** (10 + (descriptor >> 3));
  return base + (base / 8) * (descriptor & 7);
}

function parseContentSize(field: Buffer): number | undefined {
  if (field.length === 0) return undefined;
  if (field.length === 8) return Number(field.readBigUInt64LE());
  return field.readUIntLE(0, field.length) + (field.length === 2 ? 256 : 0);
}

async function readFrameHeader(magic: Buffer, reader: ByteReader): Promise<FrameHeader> {
  const descriptor = await reader.take(1);
  const flags = descriptor.readUInt8();
  const isSingleSegment = (flags & 0x20) !== 0;
  const window = await reader.take(isSingleSegment ? 0 : 1);
  const dictionaryId = await reader.take([0, 1, 2, 4][flags & 3] ?? 0);
  const contentSize = await reader.take([isSingleSegment ? 1 : 0, 2, 4, 8][flags >> 6] ?? 0);
  if (dictionaryId.some((byte) => byte !== 0)) throw damagedError('it needs a dictionary');
  const contentBytes = parseContentSize(contentSize);
  return {
    bytes: Buffer.concat([magic, descriptor, window, dictionaryId, contentSize]),
    windowBytes: isSingleSegment ? (contentBytes ?? 0) : parseWindowSize(window.readUInt8()),
    contentBytes,
    hasChecksum: (flags & 4) !== 0,
  };
}

async function readBlock(reader: ByteReader): Promise<{ bytes: Buffer; isLast: boolean }> {
  const header = await reader.take(BLOCK_HEADER_BYTES);
  const fields = header.readUIntLE(0, BLOCK_HEADER_BYTES);
  const size = fields >> 3;
  if (size > MAX_BLOCK_BYTES) throw damagedError('a block is too large');
  const content = await reader.take(((fields >> 1) & 3) === RUN_LENGTH_BLOCK ? 1 : size);
  return { bytes: Buffer.concat([header, content]), isLast: (fields & 1) === 1 };
}

async function* unpackFrame(header: FrameHeader, reader: ByteReader, xxhash: XXHashAPI): AsyncGenerator<Buffer> {
  const hash = xxhash.create64();
  const unpacked: Buffer[] = [];
  let size = 0;
  const decompressor = new Decompress((bytes) => {
    hash.update(bytes);
    size += bytes.length;
    if (bytes.length > 0) unpacked.push(Buffer.from(bytes));
  });
  function push(bytes: Buffer, isLast: boolean): void {
    try {
      decompressor.push(bytes, isLast);
    } catch (error) {
      throw damagedError(error);
    }
  }

  push(header.bytes, false);
  let block = await readBlock(reader);
  while (!block.isLast) {
    push(block.bytes, false);
    yield* unpacked.splice(0);
    block = await readBlock(reader);
  }
  const checksum = await reader.take(header.hasChecksum ? CHECKSUM_BYTES : 0);
  push(Buffer.concat([block.bytes, checksum]), true);
  if (size !== (header.contentBytes ?? size)) throw damagedError('it does not have its stated size');
  if (header.hasChecksum && checksum.readUInt32LE() !== Number(BigInt.asUintN(32, hash.digest())))
    throw damagedError('it does not match its checksum');
  yield* unpacked;
}

let xxhashLoading: Promise<XXHashAPI> | undefined;

/** `name` names the file in messages. */
export async function* unzstd(name: string, chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const xxhash = await (xxhashLoading ??= loadXxhash());
  const iterator = chunks[Symbol.asyncIterator]();
  const reader = new ByteReader(iterator);
  try {
    while (await reader.has(1)) {
      const magic = await reader.take(4);
      if (magic.readUInt32LE() >>> 4 === SKIPPABLE_MAGIC) {
        await reader.skip((await reader.take(4)).readUInt32LE());
        continue;
      }
      if (magic.readUInt32LE() !== FRAME_MAGIC) throw damagedError('other bytes follow a frame');
      const header = await readFrameHeader(magic, reader);
      if (header.windowBytes > MAX_WINDOW_BYTES) {
        throw new PipelineError(
          'LIMIT_EXCEEDED',
          `${name} takes ${formatBytes(header.windowBytes)} of memory to unpack, and the limit is ` +
            `${formatBytes(MAX_WINDOW_BYTES)}. Unpack it, or pack it without zstd's --long.`,
        );
      }
      yield* unpackFrame(header, reader, xxhash);
    }
  } finally {
    await iterator.return?.();
  }
}
