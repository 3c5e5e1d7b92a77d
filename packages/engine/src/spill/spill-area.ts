import { collectIfTightSync } from '@millrace/columnar';
import { formatBytes, PipelineError, splitBudget, type Settings } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { closeSync, openSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { ScratchSpace } from '../run/scratch.js';

/** The rest of `storageLimit` is left for load files. */
const STORAGE_SHARE = 1 / 2;
/** What finds no room on disk stays in memory, up to this share of `memoryLimit`. */
const OVERFLOW_SHARE = 1 / 8;
/** The share of `memoryLimit` for the hash tables that find entries in the files. */
const INDEX_SHARE = 1 / 8;

/** How many characters of entries a step of a distributed run may hold. It has several copies of each. */
export const maxPortableLength = ({ memoryLimit }: Pick<Settings, 'memoryLimit'>): number => memoryLimit / 16;

export interface SpillDependencies {
  readonly settings: Settings;
  readonly scratch: Pick<ScratchSpace, 'room'>;
}

/** The files in the working folder that hold what one unit remembers, where that is too much for memory. */
export class SpillArea {
  /** How many bytes a log may gather before it moves them to its file. */
  readonly bufferBytes: number;
  /** How many more bytes hash tables may take in memory. */
  indexRoom: number;
  private readonly files = new Map<number, { path: string; bytes: number }>();
  private isReleased = false;

  /** Without `services`, everything stays in memory. */
  constructor(
    private readonly resource: string = '',
    private readonly services?: SpillDependencies,
  ) {
    this.bufferBytes = services ? splitBudget(services.settings).page * 4 : Infinity;
    this.indexRoom = services ? services.settings.memoryLimit * INDEX_SHARE : Infinity;
  }

  /**
   * Takes room for more bytes in a file, or in a new one, and gives its descriptor. Gives `undefined` if the bytes must
   * stay in memory, and throws if they are too many for that.
   */
  reserve(descriptor: number | undefined, bytes: number): number | undefined {
    if (!this.services || this.isReleased) return undefined;
    this.collectGarbage();
    const { settings, scratch } = this.services;
    const total = [...this.files.values()].reduce((sum, file) => sum + file.bytes, bytes);
    if (total > settings.storageLimit * STORAGE_SHARE || bytes > scratch.room) {
      if (bytes <= settings.memoryLimit * OVERFLOW_SHARE) return undefined;
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `The files, cursors and rows that "${this.resource}" remembers take more than ${formatBytes(total)}, which ` +
          `fits neither the "storageLimit" of ${formatBytes(settings.storageLimit)} nor the "memoryLimit". Raise one.`,
      );
    }
    const used = descriptor ?? this.open(join(settings.scratchDir, `remembered-${randomUUID()}`));
    const file = this.files.get(used);
    if (file) file.bytes += bytes;
    return used;
  }

  /** Call it now and then while going through many entries. That is synchronous, so the run's own watch stands still. */
  collectGarbage(): void {
    if (this.services) collectIfTightSync(this.services.settings.memoryLimit);
  }

  /** Throws if entries of this many characters are too many to pass between the steps of a distributed run. */
  checkPortable(length: number): void {
    const settings = this.services?.settings;
    if (!settings || length <= maxPortableLength(settings)) return;
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `One shard of "${this.resource}" has more files, cursors and rows to remember than a worker can pass on under a ` +
        `"memoryLimit" of ${formatBytes(settings.memoryLimit)}. Raise that, or give it "commitEvery", which keeps them on disk.`,
    );
  }

  /** Throws if the file has been removed, since its descriptor may be another file's by now. */
  checkOpen(): void {
    if (this.isReleased) throw new Error(`What "${this.resource}" remembers was read after its run had ended.`);
  }

  remove(descriptor: number): void {
    const file = this.files.get(descriptor);
    if (!file) return;
    this.files.delete(descriptor);
    closeSync(descriptor);
    rmSync(file.path, { force: true });
  }

  release(): void {
    this.isReleased = true;
    for (const descriptor of this.files.keys()) this.remove(descriptor);
  }

  private open(path: string): number {
    const descriptor = openSync(path, 'wx+');
    this.files.set(descriptor, { path, bytes: 0 });
    return descriptor;
  }
}

export const IN_MEMORY: SpillArea = new SpillArea();
