import { splitBudget, formatBytes, PipelineError, type ScratchShare, type Settings } from '@millrace/core';
import { readdirSync, statfsSync, statSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';

/** Files come and go while they are counted. */
function bytesUnder(folder: string): number {
  try {
    return readdirSync(folder, { withFileTypes: true }).reduce((sum, entry) => {
      const path = join(folder, entry.name);
      return sum + (entry.isDirectory() ? bytesUnder(path) : (statSync(path, { throwIfNoEntry: false })?.size ?? 0));
    }, 0);
  } catch {
    return 0;
  }
}

/** The pipeline's folder on disk. It is measured and not tallied, so spills, copies and kept packages all count. */
export class ScratchSpace {
  /** The most that any measurement has found. */
  peakBytes = 0;
  private readonly shares = new Set<ScratchShare>();

  constructor(
    private readonly folder: string,
    private readonly settings: Settings,
  ) {}

  measure(): number {
    const bytes = bytesUnder(this.folder);
    this.peakBytes = Math.max(this.peakBytes, bytes);
    return bytes;
  }

  /** Bytes that files may still take. */
  get room(): number {
    if (this.settings.storageLimit === Infinity) return Infinity;
    const promised = [...this.shares].reduce(
      (sum, { folder, bytes }) => sum + Math.max(0, bytes - bytesUnder(folder)),
      0,
    );
    return splitBudget(this.settings).files - this.measure() - promised;
  }

  /**
   * Gives a source a folder and up to a third of the limit, so that the load files made of its files still have room.
   */
  async setAside(): Promise<ScratchShare> {
    const { storageLimit, scratchDir } = this.settings;
    const folder = await mkdtemp(join(scratchDir, 'source-'));
    // With the folder full, as when earlier resources wait for one commit, the source gets what is kept for spills.
    const share = {
      folder,
      bytes: Math.floor(Math.max(Math.min(storageLimit / 3, this.room), splitBudget(this.settings).spill)),
    };
    this.shares.add(share);
    return share;
  }

  async release(share: ScratchShare): Promise<void> {
    this.shares.delete(share);
    await rm(share.folder, { recursive: true, force: true });
  }

  /** Throws if the volume has less free space than `storageRequest`. */
  checkRequest(): void {
    const { storageRequest } = this.settings;
    if (storageRequest === 0) return;
    const { bavail, bsize } = statfsSync(this.folder);
    if (bavail * bsize >= storageRequest) return;
    const problem =
      `"storageRequest" asks for ${formatBytes(storageRequest)}, ` +
      `but the volume of ${this.folder} has ${formatBytes(bavail * bsize)} free.`;
    throw new PipelineError('DISK_FULL', `${problem} Nothing was read. Free some space, or move "workDir".`);
  }

  /** Throws if more bytes would pass `storageLimit`. They may take what is kept for DuckDB's spills. */
  checkFits(what: string, bytes: number): void {
    if (bytes > this.room + splitBudget(this.settings).spill) throw this.exceeded(what, bytes, 'Raise the limit.');
  }

  /** The error for bytes that do not fit. `what` says what needs them, such as `The table "orders"`. */
  exceeded(what: string, bytes: number, advice: string): PipelineError {
    const kept = bytesUnder(join(this.folder, 'failed'));
    const clear =
      kept > 0 ? ` Failed loads keep ${formatBytes(kept)} of that: clear them with "millrace drop --failed".` : '';
    const problem =
      `${what} needs room for ${formatBytes(bytes)} more, but ${formatBytes(this.measure())} ` +
      `of the "storageLimit" of ${formatBytes(this.settings.storageLimit)} is in use.`;
    return new PipelineError('LIMIT_EXCEEDED', `${problem}${clear} ${advice}`);
  }
}
