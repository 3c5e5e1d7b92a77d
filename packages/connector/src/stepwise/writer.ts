// The commit protocol. An intent is appended by compare-and-swap on a view in which none is pending, so all that was
// checked against that view still holds when the intent takes effect.
import { randomBytes } from 'node:crypto';
import { attemptOfAttachment } from './attached.js';
import type { Attachments, StepwiseTables } from './contract.js';
import { nameOfIntent, overtaken, unfinished } from './failures.js';
import type { Ledger, View } from './ledger.js';
import {
  attachmentsOf,
  pipelineIn,
  pipelineKey,
  type Intent,
  type Outcome,
  type PendingIntent,
  type Records,
} from './records.js';

/** A change that a run wants to make. */
export interface Proposal<Step> {
  /** In lower case. */
  readonly tables: readonly string[];
  /** Those of `tables` whose rows the steps depend on. */
  readonly dependsOn: readonly string[];
  isMade(records: Records): Promise<boolean>;
  /** Throws if it cannot be made on these records. */
  check(records: Records): Promise<void>;
  prepare(attemptId: string, records: Records): Promise<Outcome & { readonly steps: readonly Step[] }>;
}

const isTouched = (records: Records, tables: readonly string[], after: number): boolean =>
  records.touched.some(([table, sequence]) => sequence > after && tables.includes(table));

/** An attempt's id holds the turn that it builds on. Once its pipeline has moved on, it is either done or can never be recorded. */
function isOver(attemptId: string, { pipelines, pending }: Records): boolean {
  const [, key, turn] = /^([0-9a-f]{12})_(\d+)_[0-9a-f]+$/.exec(attemptId) ?? [];
  return (
    key !== undefined &&
    attemptId !== pending?.attempt &&
    Number(turn) !== (pipelines.find(({ name }) => pipelineKey(name) === key)?.turn ?? 0)
  );
}

/** One run's right to write. It lasts until another run of the pipeline records an intent. */
export class Writer<Step> {
  private readonly run = randomBytes(8).toString('hex');
  private firstTurn = 0;
  /** Whether something is staged that can go after this run's next intent. */
  private hasLeftovers = false;

  constructor(
    private readonly ledger: Ledger,
    private readonly tables: StepwiseTables<Step>,
    private readonly attachments: Attachments,
    private readonly pipeline: string,
  ) {}

  /** Finishes what earlier runs left. It writes nothing if they left nothing. */
  async begin(signal: AbortSignal): Promise<void> {
    // Listed before the journal is read, so that the records know of every turn that these build on.
    const [attempts, attachments] = await Promise.all([this.tables.attempts(), this.attachments.names()]);
    const { records } = await this.settle(await this.ledger.refresh(), signal);
    this.firstTurn = pipelineIn(records, this.pipeline).turn;
    await this.sweep(attempts, attachments, records).catch(() => (this.hasLeftovers = true));
    // One may be a live run's, and is left to race with this run. More than one means that runs keep dying.
    if (attempts.filter((id) => this.isOwn(id) && !isOver(id, records)).length > 1) await this.claim(signal);
  }

  /** Keeps every earlier run from committing, so that what it staged can go. */
  claim(signal: AbortSignal): Promise<void> {
    const isMade = async (records: Records): Promise<boolean> => pipelineIn(records, this.pipeline).run === this.run;
    return this.make(
      { tables: [], dependsOn: [], isMade, check: async () => {}, prepare: async () => ({ steps: [] }) },
      signal,
    );
  }

  /** Throws if another run has taken over. */
  checkTurn(records: Records): void {
    const { run, turn } = pipelineIn(records, this.pipeline);
    if (run !== this.run && turn !== this.firstTurn) throw overtaken(this.pipeline);
  }

  async make(proposal: Proposal<Step>, signal: AbortSignal): Promise<void> {
    let view = await this.settle(await this.ledger.refresh(), signal);
    const attachedBefore = attachmentsOf(pipelineIn(view.records, this.pipeline));
    while (!(await this.ledger.reading(view, (records) => proposal.isMade(records)))) {
      this.checkTurn(view.records);
      const result = await this.attempt(proposal, view, signal);
      view = result.view;
      if (result.isRecorded) break;
    }
    const attachedNow = attachmentsOf(pipelineIn(view.records, this.pipeline));
    // The change stands whether or not this works, and the next run tries again.
    if (this.hasLeftovers || attachedBefore.some((name) => !attachedNow.includes(name)))
      await this.tidy().catch(() => {});
  }

  /** Prepares the change once, and offers it until it is recorded or its steps are stale. */
  private async attempt(
    proposal: Proposal<Step>,
    base: View,
    signal: AbortSignal,
  ): Promise<{ view: View; isRecorded: boolean }> {
    const { pipeline, run } = this;
    const { turn } = pipelineIn(base.records, pipeline);
    const id = `${pipelineKey(pipeline)}_${turn}_${randomBytes(6).toString('hex')}`;
    let view = base;
    let isInDoubt = false;
    try {
      await proposal.check(base.records);
      const intent: Intent = {
        ...(await proposal.prepare(id, base.records)),
        pipeline,
        run,
        attempt: id,
        tables: proposal.tables,
      };
      for (;;) {
        signal.throwIfAborted();
        const offered = view;
        isInDoubt = true;
        view = await this.offer(intent, offered, signal);
        isInDoubt = false;
        const now = pipelineIn(view.records, pipeline);
        if (now.turn !== turn) return { view, isRecorded: now.attempt === id };
        if (isTouched(view.records, proposal.dependsOn, base.head)) return { view, isRecorded: false };
        if (isTouched(view.records, proposal.tables, offered.head)) await proposal.check(view.records);
      }
    } catch (error) {
      if (isInDoubt || signal.aborted) throw error;
      // What another run or load did meanwhile may be the cause, such as a table that it replaced while this one read it.
      const latest = await this.ledger.refresh().catch(() => view);
      this.checkTurn(latest.records);
      if (!isTouched(latest.records, proposal.tables, base.head)) throw error;
      return { view: await this.settle(latest, signal), isRecorded: false };
    } finally {
      if (isInDoubt) this.hasLeftovers = true;
      else await this.tables.sweep(id).catch(() => (this.hasLeftovers = true));
    }
  }

  /** An append that fails may still land, now or later. Gives a view in which nothing is pending, whoever won. */
  private async offer(intent: Intent, base: View, signal: AbortSignal): Promise<View> {
    const view = await this.ledger
      .append(base, { intent })
      .then(() => this.ledger.refresh())
      .catch((error: unknown) =>
        Promise.reject(unfinished(`${nameOfIntent(intent)} may or may not be recorded`, error)),
      );
    return this.settle(view, signal);
  }

  /** Finishes pending intents, anyone's, until there is none. */
  private async settle(found: View, signal: AbortSignal): Promise<View> {
    let view = found;
    while (view.records.pending) {
      const { pending } = view.records;
      view = await this.finish(pending, view, signal).catch((error: unknown) => {
        return Promise.reject(
          unfinished(`${nameOfIntent(pending)} is recorded, and must be finished before any other. That failed`, error),
        );
      });
    }
    return view;
  }

  private async finish({ sequence, steps }: PendingIntent, view: View, signal: AbortSignal): Promise<View> {
    let isKnownDone = false;
    const isDone = async (): Promise<boolean> =>
      (isKnownDone ||= (await this.ledger.refresh()).records.pending?.sequence !== sequence);
    const check = async (): Promise<void> => {
      if (await isDone()) throw new Error('Another process has finished this load.');
    };
    try {
      for (const [index, step] of steps.entries()) {
        signal.throwIfAborted();
        if (index > 0) await check();
        await this.tables.apply(step as Step, signal, { sequence, check, isDone });
      }
      await this.ledger.append(view, { done: sequence });
    } catch (error) {
      if (!(await isDone().catch(() => false))) throw error;
    }
    return this.ledger.refresh();
  }

  private isOwn(attemptId: string): boolean {
    return attemptId.startsWith(pipelineKey(this.pipeline));
  }

  private async tidy(): Promise<void> {
    const [attempts, attachments] = await Promise.all([this.tables.attempts(), this.attachments.names()]);
    await this.sweep(attempts, attachments, (await this.ledger.refresh()).records);
  }

  /** `records` must be newer than the lists. */
  private async sweep(attempts: readonly string[], attachments: readonly string[], records: Records): Promise<void> {
    const used = new Set(records.pipelines.flatMap(attachmentsOf));
    const unused = attachments.filter((name) => !used.has(name));
    const doomed = unused.filter((name) => isOver(attemptOfAttachment(name), records));
    for (const id of attempts) if (isOver(id, records)) await this.tables.sweep(id);
    if (doomed.length > 0) await this.attachments.delete(doomed);
    this.hasLeftovers = [...attempts, ...unused.map(attemptOfAttachment)].some(
      (id) => this.isOwn(id) && !isOver(id, records),
    );
  }
}
