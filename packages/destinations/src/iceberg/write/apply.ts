// Sends a step's commit until the table has it.
import { splitBudget, checkFormatVersion, PipelineError, type Settings } from '@millrace/core';
import { mayRetry, retryDelayMs, sleep, type RetryPolicy } from '@millrace/network';
import type { Fence } from '@millrace/connector';
import type { Attempts } from '../attempts.js';
import { CatalogError } from '../catalog/http.js';
import type { TableCommit } from '../format/metadata.js';
import type { Namespace, IcebergTable } from '../namespace.js';
import { removeExpired } from './expiry.js';
import { withJob } from './job.js';
import { parseCommit, rebase } from './rebase.js';
import {
  COMMITS_PROPERTY,
  countCommits,
  STEP_VERSION,
  type CommitStep,
  type DropStep,
  type IcebergStep,
} from './step.js';

const COMMIT_RETRIES: RetryPolicy = { maxAttempts: 8, firstDelayMs: 16 };

/** A catalog may refuse a snapshot that is older than its last change. */
function stamped({ requirements, updates }: TableCommit): TableCommit {
  const timed = updates.map(({ snapshot, ...rest }) =>
    snapshot
      ? { ...rest, snapshot: { ...snapshot, 'timestamp-ms': Math.max(Date.now(), snapshot['timestamp-ms']) } }
      : rest,
  );
  return { requirements, updates: timed };
}

/** Whether the table has the step, or was dropped after the step was recorded, which leaves it nothing to do. */
function isSettled(step: CommitStep, table: IcebergTable | undefined): boolean {
  if (step.uuid !== undefined && table?.metadata['table-uuid'] !== step.uuid) return true;
  return table !== undefined && countCommits(table.metadata) >= step.number;
}

export class StepApplier {
  constructor(
    private readonly namespace: Namespace,
    private readonly attempts: Attempts,
    private readonly settings: Settings,
  ) {}

  async apply(step: IcebergStep, signal: AbortSignal, fence: Fence): Promise<void> {
    checkFormatVersion(`A recorded change to the Iceberg table "${step.name}"`, step.version, STEP_VERSION);
    await (step.kind === 'drop' ? this.drop(step, signal, fence) : this.commit(step, signal, fence));
  }

  private async drop({ name, catalogName, uuid }: DropStep, signal: AbortSignal, fence: Fence): Promise<void> {
    const { namespace } = this;
    if ((await namespace.load(name, catalogName, signal))?.metadata['table-uuid'] !== uuid) return;
    await fence.check();
    await namespace.catalog.drop(namespace.dataset, catalogName, signal);
  }

  private async commit(recorded: CommitStep, signal: AbortSignal, fence: Fence): Promise<void> {
    const { namespace, attempts, settings } = this;
    const {
      name,
      catalogName,
      purpose: { attemptId },
    } = recorded;
    let step = recorded;
    let failure: CatalogError | undefined;
    // What this client has just prepared is sent without a look at the table, since the commit's requirements guard it.
    const isFresh = attempts.takeFresh(attemptId, name);
    for (let tries = 0; ; tries++) {
      if (failure || !isFresh) {
        const table = await namespace.load(name, catalogName, signal);
        if (isSettled(step, table)) return this.tidy(step);
        const hasMoved = table?.metadataLocation !== step.base;
        if (failure && !(hasMoved || failure.isTransient || failure.status === 409)) throw failure;
        if (failure && !mayRetry(COMMIT_RETRIES, tries)) throw failure;
        await fence.check();
        if (!failure && table) await this.checkStaged(step, table);
        const { files, spill } = splitBudget(settings);
        const given = { attemptId, settings, signal, spillBytes: Math.min(files / 2, 4 * spill) };
        const next = table && hasMoved ? await withJob(name, given, (job) => rebase(step, table, attempts, job)) : step;
        if (!next) return;
        step = next;
      }
      try {
        await namespace.catalog.commit(namespace.dataset, catalogName, stamped(parseCommit(step)), signal);
        if (isFresh && step === recorded) attempts.landed(attemptId, name);
        return await this.tidy(step);
      } catch (error) {
        if (!(error instanceof CatalogError)) throw error;
        // Whatever the answer was, or if none came, only the table can tell whether the commit is in.
        failure = error;
        // The catalog may ask for too long a wait. The step stays recorded, so a later run finishes it.
        if (!mayRetry(COMMIT_RETRIES, tries, error.retryAfterMs)) throw error;
        await sleep(retryDelayMs(COMMIT_RETRIES, tries + 1, error.retryAfterMs), signal);
      }
    }
  }

  /** A step may have waited so long that its files were taken for orphans. Committing it would break the table. */
  private async checkStaged(step: CommitStep, { files }: IcebergTable): Promise<void> {
    const [first] = step.addedManifests;
    if (first === undefined || (await files.find(first))) return;
    const cure = `To go on without its rows, set that table's property "${COMMITS_PROPERTY}" to ${step.number}, and then load the table anew with refresh: true.`;
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The files that load ${step.purpose.loadId} wrote for the Iceberg table "${step.name}" have been removed. ${cure}`,
    );
  }

  /** The commit stands whether or not this works. What it leaves are orphans, which take room and do no harm. */
  private async tidy({ name, catalogName, expired }: CommitStep): Promise<void> {
    if (expired.length === 0) return;
    await this.namespace
      .load(name, catalogName)
      .then((table) => table && removeExpired(table, expired))
      .catch(() => {});
  }
}
