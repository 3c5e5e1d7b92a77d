// Applies a recorded step: sends its commit until the table has it, or drops its table.
import { splitBudget, checkFormatVersion, PipelineError, type Settings } from '@millrace/core';
import { mayRetry, retryDelayMs, sleep, type RetryPolicy } from '@millrace/network';
import type { Fence } from '@millrace/connector';
import type { Attempts } from '../attempts.js';
import { CatalogError } from '../catalog/http.js';
import type { TableCommit } from '../format/metadata.js';
import type { Namespace, IcebergTable } from '../namespace.js';
import { removeExpired } from './expiry.js';
import { withJob } from './job.js';
import { rebase } from './rebase.js';
import {
  COMMITS_PROPERTY,
  countCommits,
  parseCommit,
  STEP_VERSION,
  type CommitStep,
  type DropStep,
  type IcebergStep,
} from './step.js';

const COMMIT_RETRIES: RetryPolicy = { maxAttempts: 8, firstDelayMs: 16 };

/** Brings the snapshot's time up to now, since a catalog may refuse a snapshot that is older than its last change. */
function refreshTimestamp({ requirements, updates }: TableCommit): TableCommit {
  const refreshed = updates.map((update) => {
    const { snapshot } = update;
    if (!snapshot) return update;
    return { ...update, snapshot: { ...snapshot, 'timestamp-ms': Math.max(Date.now(), snapshot['timestamp-ms']) } };
  });
  return { requirements, updates: refreshed };
}

/** Whether the table has the step, or was dropped after the step was recorded, which leaves the step nothing to do. */
function isSettled(step: CommitStep, table: IcebergTable | undefined): boolean {
  if (step.uuid !== undefined && table?.metadata['table-uuid'] !== step.uuid) return true;
  return table !== undefined && countCommits(table.metadata) >= step.number;
}

/** Whether another writer has changed the table since the step was built. */
const hasChanged = (step: CommitStep, table: IcebergTable | undefined): boolean =>
  table?.metadataLocation !== step.base;

/** A step may have waited so long that its files were taken for orphans. Committing it would break the table. */
async function checkFilesExist(step: CommitStep, { files }: IcebergTable): Promise<void> {
  const [manifest] = step.addedManifests;
  if (manifest === undefined || (await files.find(manifest))) return;
  throw new PipelineError(
    'DESTINATION_FAILED',
    `The files that load ${step.purpose.loadId} wrote for the Iceberg table "${step.name}" have been removed. ` +
      `To go on without its rows, set that table's property "${COMMITS_PROPERTY}" to ${step.number}, ` +
      'and then load the table anew with refresh: true.',
  );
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
    const table = await namespace.load(name, catalogName, signal);
    if (table?.metadata['table-uuid'] !== uuid) return;
    await fence.check();
    await namespace.catalog.drop(namespace.dataset, catalogName, signal);
  }

  private async commit(recorded: CommitStep, signal: AbortSignal, fence: Fence): Promise<void> {
    const { namespace, attempts } = this;
    const { name, catalogName, purpose } = recorded;
    // A step that was just prepared is sent without a look at the table, since the commit's requirements guard it.
    const isJustPrepared = attempts.takeUnsent(purpose.attemptId, name);
    let step = isJustPrepared ? recorded : await this.resume(recorded, signal, fence);
    for (let retries = 0; step; retries++) {
      const failure = await this.send(step, signal);
      if (!failure) {
        if (isJustPrepared && step === recorded) attempts.markCommitted(purpose.attemptId, name);
        return this.removeExpiredFiles(step);
      }
      // The catalog may ask for too long a wait. The step stays recorded, so a later run finishes it.
      if (!mayRetry(COMMIT_RETRIES, retries, failure.retryAfterMs)) throw failure;
      const failures = retries + 1;
      await sleep(retryDelayMs(COMMIT_RETRIES, failures, failure.retryAfterMs), signal);

      // Whatever the answer was, or if none came, only the table can tell whether the commit is in.
      const table = await namespace.load(name, catalogName, signal);
      if (isSettled(step, table)) return this.removeExpiredFiles(step);
      const isRecoverable = hasChanged(step, table) || failure.isTransient || failure.status === 409;
      if (!isRecoverable || !mayRetry(COMMIT_RETRIES, failures)) throw failure;
      await fence.check();
      step = await this.rebaseIfChanged(step, table, signal);
    }
  }

  /** Takes up a step that may have been sent before. Returns the step to send, if anything is left to do. */
  private async resume(step: CommitStep, signal: AbortSignal, fence: Fence): Promise<CommitStep | undefined> {
    const table = await this.namespace.load(step.name, step.catalogName, signal);
    if (isSettled(step, table)) {
      await this.removeExpiredFiles(step);
      return undefined;
    }
    await fence.check();
    if (table) await checkFilesExist(step, table);
    return this.rebaseIfChanged(step, table, signal);
  }

  /** Returns the catalog's error, or `undefined` if the commit went through. */
  private async send(step: CommitStep, signal: AbortSignal): Promise<CatalogError | undefined> {
    const { catalog, dataset } = this.namespace;
    try {
      await catalog.commit(dataset, step.catalogName, refreshTimestamp(parseCommit(step)), signal);
      return undefined;
    } catch (error) {
      if (error instanceof CatalogError) return error;
      throw error;
    }
  }

  private async rebaseIfChanged(
    step: CommitStep,
    table: IcebergTable | undefined,
    signal: AbortSignal,
  ): Promise<CommitStep | undefined> {
    if (!table || !hasChanged(step, table)) return step;
    const { settings, attempts } = this;
    // No load is at hand to say how much disk is free, so the job takes a cautious share of the budget.
    const budget = splitBudget(settings);
    const spillBytes = Math.min(budget.files / 2, 4 * budget.spill);
    const options = { attemptId: step.purpose.attemptId, settings, signal, spillBytes };
    return withJob(step.name, options, (job) => rebase(step, table, attempts, job));
  }

  private async removeExpiredFiles({ name, catalogName, expired }: CommitStep): Promise<void> {
    if (expired.length === 0) return;
    try {
      const table = await this.namespace.load(name, catalogName);
      if (table) await removeExpired(table, expired);
    } catch {
      // The commit stands either way. The files that are left are orphans, which take room and do no harm.
    }
  }
}
