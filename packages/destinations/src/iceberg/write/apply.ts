// Applies a recorded step: sends its commit until the table has it, or drops its table.
import { splitBudget, checkFormatVersion, type Settings } from '@millrace/core';
import { mayRetry, retryDelayMs, sleep, type RetryPolicy } from '@millrace/network';
import { StaleStepError, type Fence, type UndoContext } from '@millrace/connector';
import type { Attempts } from '../attempts.js';
import { CatalogError, hasStatus } from '../catalog/http.js';
import type { TableCommit, TableMetadata } from '../format/metadata.js';
import type { TableView } from '../format/manifests.js';
import { removeExpired } from '../maintenance/expired-files.js';
import { rebaseCompaction } from '../maintenance/rebase-compaction.js';
import type { Namespace, IcebergTable } from '../namespace.js';
import { dropTable } from './drop-table.js';
import { withJob } from './job.js';
import { checkFilesExist, checkIsSameTable, findDefined, hasStep } from './proofs.js';
import { rebase } from './rebase.js';
import { checkMayStillRollBack } from './rollback.js';
import { parseCommit, STEP_VERSION, type CommitStep, type DropStep, type IcebergStep } from './step.js';
import { undoCommit } from './undo.js';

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

/** Whether another writer has changed the table since the step was built. */
const hasChanged = (step: CommitStep, table: IcebergTable | undefined): boolean =>
  table?.metadataLocation !== step.base;

/** A 409 means another writer. A 404 for a table that exists is a gateway's. */
const isWorthResending = ({ isTransient, status }: CatalogError): boolean =>
  isTransient || status === 409 || status === 404;

/** Lakekeeper keeps one staged table of each name, and takes no commit for one that another has replaced. */
function checkIsStillStaged({ name, uuid }: CommitStep, { status, message }: CatalogError): void {
  if (uuid === undefined && status === 400 && message.includes('Cannot assign a new UUID'))
    throw new StaleStepError(`Something else staged the Iceberg table "${name}" during the load.`);
}

const checkStepVersion = ({ name, version }: IcebergStep): void =>
  checkFormatVersion(`A recorded change to the Iceberg table "${name}"`, version, STEP_VERSION);

export class StepApplier {
  constructor(
    private readonly namespace: Namespace,
    private readonly attempts: Attempts,
    private readonly settings: Settings,
  ) {}

  async apply(step: IcebergStep, signal: AbortSignal, fence: Fence): Promise<void> {
    checkStepVersion(step);
    if (step.kind === 'drop') return this.drop(step, signal, fence);
    try {
      await this.commit(step, signal, fence);
    } catch (error) {
      // A compaction changes no row, so one that can never commit must not hold up the table's loads.
      const isFinal = error instanceof StaleStepError || hasStatus(error, 400, 422);
      if (!step.purpose.compacts || !isFinal) throw error;
    }
  }

  async undo(step: IcebergStep, context: UndoContext): Promise<void> {
    checkStepVersion(step);
    if (step.kind === 'drop') return;
    this.attempts.markUndone(step.purpose.attemptId, step.name);
    if (!context.isDropped(step.name)) await undoCommit(this.namespace, step, context);
  }

  private async drop(step: DropStep, signal: AbortSignal, fence: Fence): Promise<void> {
    const table = await this.namespace.load(step.name, step.catalogName, signal);
    if (table?.metadata['table-uuid'] !== step.uuid) return;
    await fence.check();
    await dropTable(this.namespace, step, signal);
  }

  private async commit(recorded: CommitStep, signal: AbortSignal, fence: Fence): Promise<void> {
    const { namespace, attempts } = this;
    const { name, catalogName, purpose } = recorded;
    let step: CommitStep | undefined = recorded;
    // A step that was just prepared is sent without a look at the table, since the commit's requirements guard it.
    const prepared = attempts.takeUnsent(purpose.attemptId, name);
    if (prepared) await checkFilesExist(recorded, prepared.files, signal);
    else step = await this.resume(recorded, await namespace.load(name, catalogName, signal), signal, fence);

    for (let retries = 0; step; retries++) {
      const answer = await this.send(step, signal);
      if (!(answer instanceof CatalogError)) {
        if (prepared && step === recorded) attempts.markCommitted(purpose.attemptId, name);
        return this.removeExpiredFiles(step, prepared && { metadata: answer, files: prepared.files });
      }
      const failure = answer;
      checkIsStillStaged(step, failure);
      // The catalog may ask for too long a wait. The step stays recorded, so a later run finishes it.
      if (!mayRetry(COMMIT_RETRIES, retries, failure.retryAfterMs)) throw failure;
      const failures = retries + 1;
      await sleep(retryDelayMs(COMMIT_RETRIES, failures, failure.retryAfterMs), signal);

      // Whatever the answer was, or if none came, only the table can tell whether the commit is in.
      const table = await namespace.load(name, catalogName, signal);
      const isIn = table !== undefined && hasStep(step, table.metadata);
      const isRecoverable = hasChanged(step, table) || isWorthResending(failure);
      if (!isIn && !(isRecoverable && mayRetry(COMMIT_RETRIES, failures))) throw failure;
      step = await this.resume(step, table, signal, fence);
    }
  }

  /** Takes up a step that may have been sent before. Returns the step to send, if anything is left to do. */
  private async resume(
    step: CommitStep,
    table: IcebergTable | undefined,
    signal: AbortSignal,
    fence: Fence,
  ): Promise<CommitStep | undefined> {
    if (table && hasStep(step, table.metadata)) {
      await this.removeExpiredFiles(step, table);
      return undefined;
    }
    await fence.check();
    checkIsSameTable(step, table?.metadata);
    const files =
      table?.files ??
      (await this.namespace.filesAt(step.catalogName, String(findDefined(step, 'set-location', 'location'))));
    await checkFilesExist(step, files, signal);
    return this.rebaseIfChanged(step, table, signal);
  }

  /** Returns the catalog's error, or the table's new metadata if that shows the step. */
  private async send(step: CommitStep, signal: AbortSignal): Promise<CatalogError | TableMetadata> {
    const { catalog, dataset } = this.namespace;
    try {
      const { metadata } = await catalog.commit(dataset, step.catalogName, refreshTimestamp(parseCommit(step)), signal);
      if (metadata && hasStep(step, metadata)) return metadata;
      const problem = `The answer to a commit to the Iceberg table "${step.name}" does not show that commit.`;
      return new CatalogError(`${problem} Check any gateway before the catalog.`, { status: 502 });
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
    if (step.purpose.rollsBack) {
      checkMayStillRollBack(step, table.metadata);
      return step;
    }
    const { settings, attempts } = this;
    // No load is at hand to say how much disk is free, so the job takes a cautious share of the budget.
    const budget = splitBudget(settings);
    const spillBytes = Math.min(budget.files / 2, 4 * budget.spill);
    const options = { attemptId: step.purpose.attemptId, settings, signal, spillBytes };
    return withJob(step.name, options, (job) =>
      step.purpose.compacts ? rebaseCompaction(step, table, job) : rebase(step, table, attempts, job),
    );
  }

  /** `committed` is the table as it is after the step, if that is known. */
  private async removeExpiredFiles(
    { name, catalogName, expired }: CommitStep,
    committed: TableView | undefined,
  ): Promise<void> {
    if (expired.length === 0) return;
    try {
      const table = committed ?? (await this.namespace.load(name, catalogName));
      if (table) await removeExpired(table, expired);
    } catch {
      // The commit stands either way. The files that are left are orphans, which take room and do no harm.
    }
  }
}
