// Reads a change log over a whole run, and decides at which of its checkpoints a commit falls.
import {
  parseDuration,
  PipelineError,
  type ChangeLog,
  type ChangeLogResource,
  type ChangePage,
  type Checkpoint,
} from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { untilAborted, waitWithinGrace } from '../extract/scheduling/stopping.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import type { PackageOutput } from '../extract/output/package-output.js';
import type { ResourceWriter } from '../extract/routes/resource-writer.js';
import type { ChangeDependencies } from './apply-patches.js';
import { ChangeWriter } from './change-writer.js';
import { checkChangeLog, checkChangePage } from './check-changes.js';
import { saveHeldObjects } from './held-objects.js';
import { createLogContext } from './log-context.js';

const DEFAULT_COMMIT_ROWS = 500_000;
const DEFAULT_COMMIT_MS = 30_000;
const MAX_IDLE_LAG_INTERVAL_MS = 30_000;
/** Node fires a timer with a longer delay at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;
/**
 * A commit is due at this share of `storageLimit`, since applying patches needs disk for its rows several times over.
 */
const STORAGE_SHARE = 1 / 8;

async function* readPages(log: ChangeLog, position: unknown): AsyncGenerator<ChangePage> {
  for await (const page of log.read(position)) {
    checkChangePage(page);
    yield page;
  }
}

/** Gives `undefined` if the deadline comes first. */
async function beforeDeadline<Result>(work: Promise<Result>, deadlineMs: number): Promise<Result | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const waitMs = Math.min(deadlineMs - performance.now(), MAX_TIMER_MS);
  const timeout = new Promise<undefined>((resolve) => (timer = setTimeout(() => resolve(undefined), waitMs)));
  return Promise.race([work, timeout]).finally(() => clearTimeout(timer));
}

export class ChangeLogReader {
  private log: ChangeLog | undefined;
  private pages: AsyncGenerator<ChangePage> | undefined;
  /** The page that has been asked for and not yet written. It may wait here while a commit runs. */
  private nextPage: Promise<IteratorResult<ChangePage>> | undefined;
  private isAcknowledged = true;
  /** The resource's state, which is saved with each commit. */
  private readonly state: { position?: unknown };
  private readonly commitRows: number;
  private readonly commitMs: number;
  private readonly idleCommitMs: number;
  /** The source's time at the last checkpoint, until it has been reported. */
  private checkpointTime: Date | undefined;
  private nextIdleLagMs = 0;

  constructor(
    private readonly definition: ChangeLogResource,
    private readonly resource: RunningResource,
    private readonly services: ChangeDependencies,
  ) {
    checkChangeLog(definition);
    this.state = resource.incrementalState.positions[0]?.state ?? {};
    this.commitRows = definition.commitEvery?.rows ?? DEFAULT_COMMIT_ROWS;
    this.commitMs = parseDuration(definition.commitEvery?.time) ?? DEFAULT_COMMIT_MS;
    this.idleCommitMs = parseDuration(definition.commitEvery?.idleTime) ?? this.commitMs;
  }

  /**
   * Writes pages until a commit is due, and tells whether the log has ended. Under `extract()` nothing commits, so
   * `mayCommit` is false and all the pages go into one package.
   */
  async fill(output: PackageOutput, resourceWriter: ResourceWriter, mayCommit: boolean): Promise<boolean> {
    const writer = new ChangeWriter(this.resource, output, resourceWriter, this.services);
    this.pages ??= await this.open(writer.isStartStateCommitted, output.catalog);
    const hasEnded = await this.writeUntilCommit(this.pages, writer, mayCommit);
    await writer.finish();
    const { position } = this.state;
    if (position !== undefined)
      saveHeldObjects(this.resource.incrementalState.notes, this.definition.listHeld?.(position));
    return hasEnded;
  }

  /** Gives true if the log has ended, and false if it stopped for a commit. */
  private async writeUntilCommit(
    pages: AsyncGenerator<ChangePage>,
    writer: ChangeWriter,
    mayCommit: boolean,
  ): Promise<boolean> {
    const { signal } = this.resource;
    // The package's first page sets the deadline. Until then there is nothing to commit.
    let deadlineMs = Infinity;
    let isAtCheckpoint = true;
    let hasChanges = false;
    for (;;) {
      const isCommitPossible: boolean = mayCommit && isAtCheckpoint && deadlineMs < Infinity;
      if (isCommitPossible && this.isCommitDue(writer, deadlineMs)) return false;

      this.nextPage ??= pages.next();
      const arriving = untilAborted(this.nextPage, signal);
      // If the log goes quiet, the wait ends at the deadline, so that the changes so far still commit.
      const next: IteratorResult<ChangePage> | undefined = await this.resource.services.meter.time(
        'sourceSeconds',
        () => (isCommitPossible ? beforeDeadline(arriving, deadlineMs) : arriving),
      );
      if (!next) return false;
      if (next.done && !isAtCheckpoint) throw endedBetweenCheckpoints();
      if (next.done) return true;

      const page: ChangePage = next.value;
      // A package holds one definition of a table. The page stays in `nextPage`, and starts the next package.
      if (isCommitPossible && page.operation !== 'checkpoint' && writer.isRedefined(page.table)) return false;
      this.nextPage = undefined;
      isAtCheckpoint = page.operation === 'checkpoint';
      hasChanges ||= !isAtCheckpoint;
      deadlineMs = Math.min(deadlineMs, performance.now() + (hasChanges ? this.commitMs : this.idleCommitMs));
      if (page.operation === 'checkpoint') this.moveTo(page);
      else await writer.write(page);
      // With nothing to commit, the destination is as current as the checkpoint.
      if (mayCommit && !hasChanges && performance.now() >= this.nextIdleLagMs) this.reportLag();
      await this.resource.yieldToEventLoop();
    }
  }

  /** Call it once the package that was written last has committed. */
  async acknowledge(): Promise<void> {
    if (this.isAcknowledged) return;
    this.isAcknowledged = true;
    this.reportLag();
    const acknowledging = this.log?.acknowledge?.(structuredClone(this.state.position));
    await untilAborted(Promise.resolve(acknowledging), this.resource.signal);
  }

  async close(): Promise<void> {
    await waitWithinGrace(this.pages?.return(undefined));
    // The async wrapper turns a synchronous throw into a rejection, which `waitWithinGrace` ignores.
    const closeLog = async (): Promise<void> => this.log?.close?.();
    await waitWithinGrace(closeLog());
  }

  private async open(isPositionCommitted: boolean, catalog: Catalog): Promise<AsyncGenerator<ChangePage>> {
    const { signal, settings, badRows, warn } = this.resource;
    const report = { warn, badRow: badRows.reject.bind(badRows) };
    const services = { ...this.services, signal, settings };
    this.log = await this.definition.open(
      createLogContext(this.resource.incrementalState.id, catalog, services, report),
    );
    const { position } = this.state;
    // The last run may have died between its commit and its acknowledgement, so a committed position is acknowledged
    // again.
    this.isAcknowledged = position === undefined || !isPositionCommitted;
    await this.acknowledge();
    return readPages(this.log, structuredClone(position));
  }

  private reportLag(): void {
    if (!this.checkpointTime) return;
    const { recorder } = this.services;
    // The source's clock may be ahead of ours.
    const seconds = Math.max(0, Date.now() - this.checkpointTime.getTime()) / 1000;
    recorder.emit({ type: 'lag', resource: recorder.label(this.resource.incrementalState.id), seconds });
    this.checkpointTime = undefined;
    this.nextIdleLagMs = performance.now() + Math.min(this.commitMs, MAX_IDLE_LAG_INTERVAL_MS);
  }

  private moveTo({ position, time }: Checkpoint<unknown>): void {
    this.checkpointTime = time;
    // The source may change its object as it reads on.
    this.state.position = structuredClone(position);
    this.isAcknowledged = false;
  }

  private isCommitDue({ rows, bytes }: ChangeWriter, deadlineMs: number): boolean {
    const maxBytes = this.resource.settings.storageLimit * STORAGE_SHARE;
    return rows >= this.commitRows || bytes >= maxBytes || performance.now() >= deadlineMs;
  }
}

function endedBetweenCheckpoints(): PipelineError {
  return new PipelineError(
    'INVALID_SOURCE',
    'The change log ended with changes after its last checkpoint, which the next run would load again. ' +
      'End it with a checkpoint.',
  );
}
