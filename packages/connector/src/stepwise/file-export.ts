// Data files that are written ahead of their commit belong to an attempt of their own, which records no intent.
// Like any attempt, it ends with its pipeline's next intent. That intent may adopt its files, and the rest are swept.
import type { ExportedDataFile, ExportRequest, ExportTarget, FileExporter, Load, Write } from '@millrace/core';
import type { CommitLog } from './commit-log.js';
import type { IntentWriter } from './intent-writer.js';
import { isOfTurn } from './leftovers.js';
import { findPipeline } from './records.js';

/** What a stepwise destination supplies so that its `prepare` can be given tables that are `exported`. */
export interface TableExporter extends Pick<FileExporter, 'write'> {
  plan(attemptId: string, writes: readonly Write[], signal: AbortSignal): Promise<ExportTarget[] | undefined>;
  /** Makes the target's files findable again, after a sweep may have missed some. Needless if a listing finds them. */
  announceAgain?(target: ExportTarget): Promise<void>;
}

export class StepwiseExporter<Step> implements FileExporter {
  constructor(
    private readonly tables: TableExporter,
    private readonly log: CommitLog,
    private readonly writer: IntentWriter<Step>,
    private readonly pipeline: string,
  ) {}

  async plan(writes: readonly Write[], signal: AbortSignal): Promise<ExportTarget[] | undefined> {
    return this.tables.plan(await this.writer.openSoleAttempt(signal), writes, signal);
  }

  async write(request: ExportRequest): Promise<ExportedDataFile[]> {
    try {
      return await this.tables.write(request);
    } finally {
      // A failure here leaves only files that no table uses.
      await this.announceIfLate(request.target).catch(() => {});
    }
  }

  /** A process that stalled may have written its files after their attempt was swept. */
  private async announceIfLate(target: ExportTarget): Promise<void> {
    if (!this.tables.announceAgain) return;
    const { records } = await this.log.refresh();
    const { turn } = findPipeline(records, this.pipeline);
    if (!isOfTurn(target.attemptId, this.pipeline, turn)) await this.tables.announceAgain(target);
  }
}

/** Gives the id of the attempt that has exported some of the load's tables, if one has. */
export function findExportAttempt({ writes }: Load): string | undefined {
  const tables = writes.flatMap((write) => write.tables);
  return tables.find(({ exported }) => exported)?.exported?.target.attemptId;
}

/** Gives the same load, with all its files still to be written from its rows. */
export function withoutExports(load: Load): Load {
  const writes = load.writes.map((write) => ({
    ...write,
    tables: write.tables.map((table) => ({ ...table, exported: undefined })),
  }));
  return { ...load, writes };
}
