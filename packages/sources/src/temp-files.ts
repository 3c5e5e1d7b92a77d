import {
  formatBytes,
  PipelineError,
  systemErrorCode,
  type InternalReadContext,
  type ScratchShare,
} from '@millrace/core';
import { closeSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { join, resolve, sep } from 'node:path';

/** How much a reader keeps on disk when there is no `storageLimit`. */
const DEFAULT_CAPACITY = 2 ** 30;

/** A place on disk. It can be filled again after it was freed. */
export interface TempFile {
  readonly path: string;
  /** An upper bound on its bytes. */
  readonly size: number;
}

/** A reader's downloads and copies, within its share of the scratch budget. It asks for the share at its first use. */
export class TempFiles {
  private share: Promise<ScratchShare> | undefined;
  /** By a file's number, since there may be very many. */
  private readonly filledSizes: (number | undefined)[] = [];
  private folder: string | undefined;
  private usedBytes = 0;

  constructor(private readonly context: InternalReadContext) {}

  /** Gives the bytes to plan with. Without a `storageLimit`, one file may exceed them. */
  async capacity(): Promise<number> {
    const { bytes } = await this.open();
    return bytes === Infinity ? DEFAULT_CAPACITY : bytes;
  }

  async hasRoom(bytes: number): Promise<boolean> {
    return bytes === 0 || this.usedBytes + bytes <= (await this.capacity());
  }

  has({ path }: TempFile): boolean {
    return this.filledSizes[this.findNumber(path)] !== undefined;
  }

  async place(size: number): Promise<TempFile> {
    const number = this.filledSizes.push(undefined) - 1;
    return { path: join((await this.open()).folder, String(number)), size };
  }

  /** `what` starts a message, as in `A row group of s3://bucket/a.parquet`. */
  async fill(
    { path, size }: TempFile,
    what: string,
    content: () => AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  ): Promise<void> {
    const { bytes } = await this.open();
    if (this.usedBytes + size > bytes) {
      const room = formatBytes(Math.max(0, bytes - this.usedBytes));
      const problem = `${what} needs ${formatBytes(size)} on disk, but "storageLimit" leaves this reader ${room}.`;
      throw new PipelineError('LIMIT_EXCEEDED', `${problem} Raise "storageLimit".`);
    }
    this.usedBytes += size;
    this.filledSizes[this.findNumber(path)] = size;
    let descriptor: number | undefined;
    try {
      // The writes are synchronous: a round trip through the thread pool costs more than a write to the page cache.
      descriptor = openSync(path, 'w');
      for await (const chunk of content()) writeFileSync(descriptor, chunk);
    } catch (cause) {
      this.context.signal.throwIfAborted();
      if (systemErrorCode(cause) !== 'ENOSPC') throw cause;
      throw new PipelineError(
        'DISK_FULL',
        `${what} does not fit on the disk. Free some space, move "workDir", or set "storageLimit".`,
        { cause },
      );
    } finally {
      if (descriptor !== undefined) closeSync(descriptor);
    }
  }

  free({ path }: TempFile): void {
    const size = this.filledSizes[this.findNumber(path)];
    if (size === undefined) return;
    this.usedBytes -= size;
    this.filledSizes[this.findNumber(path)] = undefined;
    rmSync(path, { force: true });
  }

  async remove(): Promise<void> {
    const share = await this.share?.catch(() => undefined);
    if (share) await rm(share.folder, { recursive: true, force: true });
  }

  /** Gives -1 for a path that is not in the folder, such as that of a user's file. */
  private findNumber(path: string): number {
    const { folder } = this;
    return folder !== undefined && path.startsWith(folder + sep) ? Number(path.slice(folder.length + 1)) : -1;
  }

  private open(): Promise<ScratchShare> {
    this.share ??= this.createFolder();
    return this.share;
  }

  private async createFolder(): Promise<ScratchShare> {
    const { folder, bytes } = await this.context.files.scratch();
    this.folder = await mkdtemp(join(resolve(folder), 'millrace-reader-'));
    return { folder: this.folder, bytes };
  }
}
