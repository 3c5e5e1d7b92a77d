// The commit protocol. An intent is appended by compare-and-swap on a snapshot in which none is pending, so everything
// that was checked against that snapshot still holds when the intent takes effect.
import { randomBytes } from 'node:crypto';
import type { CommitLog, JournalSnapshot } from './commit-log.js';
import type { Attachments, StepwiseTables } from './contract.js';
import { overtakenError, unfinishedCommitError } from './failures.js';
import { attachmentAttemptId } from './json-attachments.js';
import {
  findPipeline,
  listAttachments,
  pipelineKey,
  type DatasetRecords,
  type Intent,
  type IntentOutcome,
  type PendingIntent,
} from './records.js';

export interface PreparedChange<Step> extends IntentOutcome {
  readonly steps: readonly Step[];
}

/** A change that a run wants to commit. */
export interface ProposedChange<Step> {
  /** The tables that it changes, in lower case. */
  readonly tables: readonly string[];
  /** Those of `tables` whose stored rows the steps depend on. */
  readonly dependsOn: readonly string[];
  /** Whether the records have this change already. */
  isCommitted?(records: DatasetRecords): Promise<boolean>;
  /** Throws if the change cannot be made on these records. */
  check?(records: DatasetRecords): Promise<void>;
  prepare(attemptId: string, records: DatasetRecords): Promise<PreparedChange<Step>>;
}

interface AttemptOutcome {
  /** The latest snapshot, in which nothing is pending. */
  readonly snapshot: JournalSnapshot;
  readonly isRecorded: boolean;
}

/** What is stored besides the journal and the tables, and may be left from attempts that have ended. */
interface StagedItems {
  readonly attemptIds: readonly string[];
  readonly attachmentNames: readonly string[];
}

/** Whether an intent after this number names any of the tables. */
const isTouchedAfter = (records: DatasetRecords, tables: readonly string[], after: number): boolean =>
  records.touched.some(([table, sequence]) => sequence > after && tables.includes(table));

const describeIntent = ({ load, pipeline }: Intent): string =>
  `${load ? `Load ${load.record.loadId}` : 'A drop'} of the pipeline "${pipeline}"`;

/** An attempt's id holds its pipeline, and the `turn` that it builds on. */
const newAttemptId = (pipeline: string, turn: number): string =>
  `${pipelineKey(pipeline)}_${turn}_${randomBytes(6).toString('hex')}`;

/** Once an attempt's pipeline has moved past the turn in its id, the attempt is done or can never be recorded. */
function hasEnded(attemptId: string, { pipelines, pending }: DatasetRecords): boolean {
  const [, key, turn] = /^([0-9a-f]{12})_(\d+)_[0-9a-f]+$/.exec(attemptId) ?? [];
  if (key === undefined || attemptId === pending?.attempt) return false;
  const pipeline = pipelines.find(({ name }) => pipelineKey(name) === key);
  return Number(turn) !== (pipeline?.turn ?? 0);
}

/** Commits one run's changes. The run may write until another run of its pipeline records an intent. */
export class IntentWriter<Step> {
  private readonly runId = randomBytes(8).toString('hex');
  /** The pipeline's turn when this run began. */
  private firstTurn = 0;
  /** Whether something is staged that can be removed after this run's next intent. */
  private hasLeftovers = false;

  constructor(
    private readonly log: CommitLog,
    private readonly tables: StepwiseTables<Step>,
    private readonly attachments: Attachments,
    private readonly pipeline: string,
  ) {}

  /** Finishes and cleans up what earlier runs left. It writes nothing if they left nothing. */
  async recover(signal: AbortSignal): Promise<void> {
    // These are listed before the journal is read, so that the records know of every turn that they build on.
    const staged = await this.listStaged();
    const { records } = await this.finishPending(await this.log.refresh(), signal);
    this.firstTurn = findPipeline(records, this.pipeline).turn;
    await this.sweep(staged, records).catch(() => this.noteLeftovers());
    // One open attempt may be a live run's, and is left to race with this run. More mean that runs keep dying.
    const openAttempts = staged.attemptIds.filter((id) => this.isOwnAndOpen(id, records));
    if (openAttempts.length > 1) await this.fenceOutEarlierRuns(signal);
  }

  /** Records an empty intent. Then no earlier run can commit, and what those runs staged can be removed. */
  fenceOutEarlierRuns(signal: AbortSignal): Promise<void> {
    const change: ProposedChange<Step> = {
      tables: [],
      dependsOn: [],
      isCommitted: async (records) => findPipeline(records, this.pipeline).run === this.runId,
      prepare: async () => ({ steps: [] }),
    };
    return this.commit(change, signal);
  }

  async commit(change: ProposedChange<Step>, signal: AbortSignal): Promise<void> {
    const isCommitted = async (records: DatasetRecords): Promise<boolean> =>
      (await change.isCommitted?.(records)) ?? false;
    let snapshot = await this.finishPending(await this.log.refresh(), signal);
    const attachedBefore = listAttachments(findPipeline(snapshot.records, this.pipeline));
    while (!(await this.log.withRecords(snapshot, isCommitted))) {
      this.checkNotOvertaken(snapshot.records);
      const result = await this.attempt(change, snapshot, signal);
      snapshot = result.snapshot;
      if (result.isRecorded) break;
    }
    const attachedNow = listAttachments(findPipeline(snapshot.records, this.pipeline));
    const hasReplacedAttachment = attachedBefore.some((name) => !attachedNow.includes(name));
    // The change stands whether or not cleaning up works, and the next run tries again.
    if (this.hasLeftovers || hasReplacedAttachment) await this.cleanUp().catch(() => {});
  }

  private checkNotOvertaken(records: DatasetRecords): void {
    const { run, turn } = findPipeline(records, this.pipeline);
    if (run !== this.runId && turn !== this.firstTurn) throw overtakenError(this.pipeline);
  }

  /** Prepares the change once, and tries to append its intent until that is recorded or its steps are stale. */
  private async attempt(
    change: ProposedChange<Step>,
    base: JournalSnapshot,
    signal: AbortSignal,
  ): Promise<AttemptOutcome> {
    const { pipeline } = this;
    const { turn } = findPipeline(base.records, pipeline);
    const id = newAttemptId(pipeline, turn);
    let snapshot = base;
    let isInDoubt = false;
    try {
      await change.check?.(base.records);
      const prepared = await change.prepare(id, base.records);
      const intent: Intent = { ...prepared, pipeline, run: this.runId, attempt: id, tables: change.tables };
      for (;;) {
        signal.throwIfAborted();
        const headBefore = snapshot.head;
        isInDoubt = true;
        snapshot = await this.appendIntent(intent, snapshot, signal);
        isInDoubt = false;
        const { records } = snapshot;
        const own = findPipeline(records, pipeline);
        if (own.turn !== turn) return { snapshot, isRecorded: own.attempt === id };
        // Another pipeline took the entry's number.
        if (isTouchedAfter(records, change.dependsOn, base.head)) return { snapshot, isRecorded: false };
        if (isTouchedAfter(records, change.tables, headBefore)) await change.check?.(records);
      }
    } catch (error) {
      if (isInDoubt || signal.aborted) throw error;
      // Another load may have caused the error, as by replacing a table while this one read it. If so, try again.
      const latest = await this.log.refresh().catch(() => snapshot);
      this.checkNotOvertaken(latest.records);
      if (!isTouchedAfter(latest.records, change.tables, base.head)) throw error;
      return { snapshot: await this.finishPending(latest, signal), isRecorded: false };
    } finally {
      // An intent that may be recorded still needs what it staged.
      if (isInDoubt) this.noteLeftovers();
      else await this.tables.sweep(id).catch(() => this.noteLeftovers());
    }
  }

  /** Gives a snapshot in which nothing is pending, whichever intent won the entry's number. */
  private async appendIntent(intent: Intent, base: JournalSnapshot, signal: AbortSignal): Promise<JournalSnapshot> {
    let snapshot: JournalSnapshot;
    try {
      await this.log.append(base, { intent });
      snapshot = await this.log.refresh();
    } catch (error) {
      // An append that fails may still land, now or later.
      throw unfinishedCommitError(`${describeIntent(intent)} may or may not be recorded`, error);
    }
    return this.finishPending(snapshot, signal);
  }

  /** Finishes pending intents, of any pipeline, until there is none. */
  private async finishPending(found: JournalSnapshot, signal: AbortSignal): Promise<JournalSnapshot> {
    let snapshot = found;
    while (snapshot.records.pending) {
      const { pending } = snapshot.records;
      try {
        await this.applyIntent(pending, snapshot, signal);
        snapshot = await this.log.refresh();
      } catch (error) {
        const situation = `${describeIntent(pending)} is recorded, and must be finished before any other. That failed`;
        throw unfinishedCommitError(situation, error);
      }
    }
    return snapshot;
  }

  /** Applies the intent's steps and marks it as done. A failure does not count if another process has done that. */
  private async applyIntent(intent: PendingIntent, snapshot: JournalSnapshot, signal: AbortSignal): Promise<void> {
    const { sequence, steps } = intent;
    let isKnownDone = false;
    const isDone = async (): Promise<boolean> => {
      isKnownDone ||= (await this.log.refresh()).records.pending?.sequence !== sequence;
      return isKnownDone;
    };
    const check = async (): Promise<void> => {
      if (await isDone()) throw new Error('Another process has finished this load.');
    };
    try {
      for (const [index, step] of steps.entries()) {
        signal.throwIfAborted();
        if (index > 0) await check();
        await this.tables.apply(step as Step, signal, { sequence, check, isDone });
      }
      await this.log.append(snapshot, { done: sequence });
    } catch (error) {
      if (!(await isDone().catch(() => false))) throw error;
    }
  }

  private noteLeftovers(): void {
    this.hasLeftovers = true;
  }

  private isOwnAndOpen(attemptId: string, records: DatasetRecords): boolean {
    return attemptId.startsWith(pipelineKey(this.pipeline)) && !hasEnded(attemptId, records);
  }

  private async listStaged(): Promise<StagedItems> {
    const [attemptIds, attachmentNames] = await Promise.all([this.tables.attempts(), this.attachments.names()]);
    return { attemptIds, attachmentNames };
  }

  private async cleanUp(): Promise<void> {
    const staged = await this.listStaged();
    const { records } = await this.log.refresh();
    await this.sweep(staged, records);
  }

  /** Removes what belongs to attempts that have ended. `records` must have been read after the items were listed. */
  private async sweep({ attemptIds, attachmentNames }: StagedItems, records: DatasetRecords): Promise<void> {
    const used = new Set(records.pipelines.flatMap(listAttachments));
    const unused = attachmentNames.filter((name) => !used.has(name));
    const obsolete = unused.filter((name) => hasEnded(attachmentAttemptId(name), records));
    for (const id of attemptIds) if (hasEnded(id, records)) await this.tables.sweep(id);
    if (obsolete.length > 0) await this.attachments.delete(obsolete);
    const owners = [...attemptIds, ...unused.map(attachmentAttemptId)];
    this.hasLeftovers = owners.some((id) => this.isOwnAndOpen(id, records));
  }
}
