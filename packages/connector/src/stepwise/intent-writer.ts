// The commit protocol. An intent is appended by compare-and-swap on a snapshot in which no unfinished intent holds its
// tables or resources, so everything that was checked against that snapshot still holds when the intent takes effect.
import { PipelineError, type ResourceId } from '@millrace/core';
import { randomBytes } from 'node:crypto';
import { describeIntent } from './advice.js';
import type { CommitLog, JournalSnapshot } from './commit-log.js';
import type { Attachments, StepwiseTables } from './contract.js';
import { inDoubtError, overtakenError, StepFailure } from './failures.js';
import { IntentFinisher } from './intent-finisher.js';
import { isInUse, Leftovers, newAttemptId } from './leftovers.js';
import {
  findOriginal,
  findPipeline,
  holdsResource,
  intentId,
  listAttachments,
  type DatasetRecords,
  type Intent,
  type IntentOutcome,
  type RecordedIntent,
} from './records.js';

export interface PreparedChange<Step>
  extends IntentOutcome, Pick<Intent, 'truncatedRoots' | 'undoes' | 'droppedTables' | 'isRebuilt' | 'exportAttempt'> {
  readonly steps: readonly Step[];
}

/** A change that a run wants to commit. */
export interface ProposedChange<Step> {
  /** The tables that it changes, in lower case. */
  readonly tables: readonly string[];
  /** Those of `tables` whose stored rows the steps depend on. */
  readonly dependsOn: readonly string[];
  /** The resources of this pipeline that it loads or drops, or whose state it changes. */
  readonly resources?: readonly ResourceId[];
  /** The id of the unfinished intent that it takes the place of. */
  readonly replaces?: string;
  /** Whether the records have this change already. */
  isCommitted?(records: DatasetRecords): Promise<boolean>;
  /** Throws if the change cannot be made on these records. */
  check?(records: DatasetRecords): Promise<void>;
  prepare(attemptId: string, records: DatasetRecords): Promise<PreparedChange<Step>>;
}

interface AttemptOutcome {
  /** The latest snapshot. */
  readonly snapshot: JournalSnapshot;
  readonly isRecorded: boolean;
}

/** Whether an intent after this number names any of the tables. */
const isTouchedAfter = (records: DatasetRecords, tables: readonly string[], after: number): boolean =>
  records.touched.some(([table, sequence]) => sequence > after && tables.includes(table));

/** Commits one run's changes. The run may write until another run of its pipeline records an intent. */
export class IntentWriter<Step> {
  private readonly runId = randomBytes(8).toString('hex');
  /** The pipeline's turn when this run began. */
  private firstTurn = 0;
  /**
   * This pipeline's intents that the run has seen unfinished, by id. The run has read their resources' state without
   * them, even if another process has finished them since.
   */
  private readonly seenUnfinished = new Map<string, Intent>();
  private readonly leftovers: Leftovers;
  private readonly finisher: IntentFinisher<Step>;

  constructor(
    private readonly log: CommitLog,
    private readonly tables: StepwiseTables<Step>,
    attachments: Attachments,
    private readonly pipeline: string,
  ) {
    this.leftovers = new Leftovers(log, tables, attachments, pipeline);
    this.finisher = new IntentFinisher(log, tables);
  }

  /**
   * Finishes and cleans up what earlier runs left. It writes nothing if they left nothing. An intent that cannot be
   * finished is no failure here, since it holds back only its own tables.
   */
  async recover(signal: AbortSignal, keepsUnfinished: boolean = false): Promise<void> {
    // These are listed before the journal is read, so that the records know of every turn that they build on.
    const staged = await this.leftovers.list();
    const found = await this.log.refresh();
    const { records } = keepsUnfinished ? found : await this.finishWhatCanBe(found, signal);
    for (const intent of records.unfinished) this.noteUnfinished(intent);
    this.firstTurn = findPipeline(records, this.pipeline).turn;
    await this.leftovers.sweep(staged, records).catch(() => this.leftovers.note());
    // One open attempt may be a live run's, and is left to race with this run. More mean that runs keep dying.
    const openAttempts = staged.attemptIds.filter((id) => this.leftovers.isOwnAndOpen(id, records));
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

  /**
   * Gives the id of an attempt that outlives this connection. The pipeline's other open attempts are ended first, since
   * the next run to connect would take two for a sign that runs keep dying, and end both.
   */
  async openSoleAttempt(signal: AbortSignal): Promise<string> {
    if (this.leftovers.mayExist) await this.fenceOutEarlierRuns(signal);
    const { records } = await this.log.refresh();
    this.checkNotOvertaken(records);
    return newAttemptId(this.pipeline, findPipeline(records, this.pipeline).turn);
  }

  async commit(change: ProposedChange<Step>, signal: AbortSignal): Promise<void> {
    const isCommitted = async (records: DatasetRecords): Promise<boolean> =>
      (await change.isCommitted?.(records)) ?? false;
    let snapshot = await this.log.refresh();
    const attachedBefore = listAttachments(findPipeline(snapshot.records, this.pipeline));
    for (;;) {
      snapshot = await this.finishHolders(change, snapshot, signal);
      if (await this.log.withRecords(snapshot, isCommitted)) break;
      this.checkNotOvertaken(snapshot.records);
      const result = await this.attempt(change, snapshot, signal);
      snapshot = result.snapshot;
      if (result.isRecorded) break;
    }
    const attachedNow = listAttachments(findPipeline(snapshot.records, this.pipeline));
    const hasReplacedAttachment = attachedBefore.some((name) => !attachedNow.includes(name));
    // The change stands whether or not cleaning up works, and the next run tries again.
    if (this.leftovers.mayExist || hasReplacedAttachment) await this.leftovers.cleanUp().catch(() => {});
  }

  /** Finishes the intent with this id, if it is unfinished. The caller must then read the state again. */
  async finishById(id: string, signal: AbortSignal): Promise<void> {
    let snapshot = await this.log.refresh();
    for (;;) {
      const intent = snapshot.records.unfinished.find((other) => intentId(other) === id);
      if (!intent) break;
      snapshot = await this.finish(intent, snapshot, signal);
    }
    this.seenUnfinished.delete(id);
    if (this.leftovers.mayExist) await this.leftovers.cleanUp().catch(() => {});
  }

  /** Refuses a load that was extracted from a state which an unfinished load of the same resource changes. */
  async checkNotBehind(loadId: string, resources: readonly ResourceId[], signal: AbortSignal): Promise<void> {
    for (const [id, intent] of this.seenUnfinished) {
      if (id === loadId || !holdsResource(intent, this.pipeline, resources)) continue;
      await this.finishById(id, signal);
      if (intent.undoes) continue;
      // Until the caller reads the state again, a second try at this load must fail too.
      this.seenUnfinished.set(id, intent);
      throw new PipelineError(
        'ALREADY_RUNNING',
        `${describeIntent(intent)} was unfinished when load ${loadId} was read, and has ended since. Run again.`,
      );
    }
  }

  /** Notes that the run knows how an intent has ended. */
  noteEnded(id: string): void {
    this.seenUnfinished.delete(id);
  }

  private noteUnfinished(intent: Intent): void {
    if (findOriginal(intent).pipeline === this.pipeline) this.seenUnfinished.set(intentId(intent), intent);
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
        const own = findPipeline(snapshot.records, pipeline);
        if (own.turn !== turn) {
          isInDoubt = isInUse(id, snapshot.records);
          return { snapshot, isRecorded: own.attempt === id && !snapshot.records.givenUp.includes(id) };
        }
        // Another pipeline took the entry's number, and may have ended the intent that this one was to replace.
        isInDoubt = false;
        if (change.replaces !== undefined) return { snapshot, isRecorded: false };
        snapshot = await this.finishHolders(change, snapshot, signal);
        const { records } = snapshot;
        const isOvertaken = findPipeline(records, pipeline).turn !== turn;
        if (isOvertaken || isTouchedAfter(records, change.dependsOn, base.head)) return { snapshot, isRecorded: false };
        if (isTouchedAfter(records, change.tables, headBefore)) await change.check?.(records);
      }
    } catch (error) {
      if (isInDoubt || signal.aborted || error instanceof StepFailure) throw error;
      // Another load may have caused the error, as by replacing a table while this one read it. If so, try again.
      const latest = await this.log.refresh().catch(() => snapshot);
      this.checkNotOvertaken(latest.records);
      if (!isTouchedAfter(latest.records, change.tables, base.head)) throw error;
      return { snapshot: latest, isRecorded: false };
    } finally {
      // An intent that may be recorded still needs what it staged.
      if (isInDoubt) this.leftovers.note();
      else await this.tables.sweep(id).catch(() => this.leftovers.note());
    }
  }

  /** Tries to append the intent, and finishes it if it won the entry's number. */
  private async appendIntent(intent: Intent, base: JournalSnapshot, signal: AbortSignal): Promise<JournalSnapshot> {
    let snapshot: JournalSnapshot;
    try {
      await this.log.append(base, { intent });
      snapshot = await this.log.refresh();
    } catch (error) {
      // An append that fails may still land, now or later.
      throw inDoubtError(intent.undoes ? `Giving up ${intentId(intent)}` : describeIntent(intent), error);
    }
    // Once an intent has been undone, what its own attempt staged is left over.
    if (intent.undoes) this.leftovers.note();
    const recorded = snapshot.records.unfinished.find(({ attempt }) => attempt === intent.attempt);
    if (!recorded) return snapshot;
    try {
      return await this.finisher.finish(recorded, snapshot, signal);
    } catch (error) {
      this.noteUnfinished(recorded);
      throw error;
    }
  }

  /** Finishes an intent that an earlier attempt recorded. What that one staged is then left over. */
  private finish(intent: RecordedIntent, snapshot: JournalSnapshot, signal: AbortSignal): Promise<JournalSnapshot> {
    this.leftovers.note();
    return this.finisher.finish(intent, snapshot, signal);
  }

  /** Finishes the intents, of any pipeline, that hold one of the change's tables or resources. */
  private async finishHolders(
    { tables, resources = [], replaces }: ProposedChange<Step>,
    found: JournalSnapshot,
    signal: AbortSignal,
  ): Promise<JournalSnapshot> {
    const isHolder = (intent: Intent): boolean =>
      intentId(intent) !== replaces &&
      (intent.tables.some((table) => tables.includes(table)) || holdsResource(intent, this.pipeline, resources));
    let snapshot = found;
    for (;;) {
      const holder = snapshot.records.unfinished.find(isHolder);
      if (!holder) return snapshot;
      snapshot = await this.finish(holder, snapshot, signal);
    }
  }

  /** Tries each unfinished intent once. */
  private async finishWhatCanBe(found: JournalSnapshot, signal: AbortSignal): Promise<JournalSnapshot> {
    let snapshot = found;
    for (const { sequence } of found.records.unfinished) {
      const before = snapshot;
      const intent = before.records.unfinished.find((other) => other.sequence === sequence);
      if (intent) snapshot = await this.finish(intent, before, signal).catch(() => this.log.lastKnown());
    }
    return snapshot;
  }
}
