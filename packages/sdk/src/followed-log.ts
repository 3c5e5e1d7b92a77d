// Keeps a change log open from one run of `follow()` to the next. Each run takes a stretch of its pages, so reports
// and traces stay small while the source sees one unbroken reading.
import type { ChangeLog, ChangeLogContext, ChangeLogResource, ChangePage, ReadReporter } from '@millrace/core';
import { untilAborted, waitWithinGrace } from '@millrace/engine';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';

/** A log that is still busy this long after it was told to close is aborted. */
const CLOSE_BEFORE_ABORT_MS = 500;

/** Resolves early if the signal aborts. */
export const pause = (ms: number, signal: AbortSignal): Promise<void> =>
  sleep(Math.max(0, ms), undefined, { signal }).catch(() => {});

/** Passes what a log reports to the run that is reading it. Between two runs, reports wait. */
class ReportRelay {
  private target: ReadReporter | undefined;
  private readonly waiting: ((report: ReadReporter) => void)[] = [];

  connect(target: ReadReporter): void {
    this.target = target;
    for (const send of this.waiting.splice(0)) send(target);
  }

  disconnect(): void {
    this.target = undefined;
  }

  send(send: (report: ReadReporter) => void): void {
    if (this.target) send(this.target);
    else this.waiting.push(send);
  }
}

/** One connection to a log, which is read again whenever it reaches its end. */
class OpenLog {
  private readonly log: Promise<ChangeLog>;
  private readonly pages: AsyncGenerator<ChangePage>;
  /** The page that has been asked for, and that no run has taken. */
  private nextPage: Promise<IteratorResult<ChangePage>> | undefined;
  private isAtCheckpoint = true;
  /** By table, the columns that the log has asked about or given, so that it can load again one that was dropped. */
  private readonly columns = new Map<string, Set<string>>();
  /** The tables of which the log has asked whether any column was dropped. */
  private readonly watchedTables = new Set<string>();
  private readonly relay = new ReportRelay();
  private readonly closing = new AbortController();
  private readonly aborting = new AbortController();
  private readonly abortWithRun = (): void => this.aborting.abort(this.runSignal?.reason);
  private runSignal: AbortSignal | undefined;

  constructor(
    resource: ChangeLogResource,
    context: ChangeLogContext,
    /** The position of the last checkpoint that a run has taken. */
    private position: unknown,
    private readonly pauseMs: number,
  ) {
    const report: ReadReporter = {
      ...context.report,
      warn: (...given) => this.relay.send((target) => target.warn(...given)),
      badRow: (...given) => this.relay.send((target) => target.badRow(...given)),
    };
    const hasStoredColumn = (table: string, key: string): boolean => {
      this.noteColumn(table, key);
      return context.hasStoredColumn(table, key);
    };
    const hasDroppedColumn = (table: string): boolean => {
      this.watchedTables.add(table);
      return context.hasDroppedColumn(table);
    };
    // The async wrapper turns a synchronous throw into a rejection.
    const open = async (): Promise<ChangeLog> =>
      resource.open({ ...context, report, hasStoredColumn, hasDroppedColumn, signal: this.aborting.signal });
    this.log = open();
    this.pages = this.readRepeatedly();
  }

  /** Whether its next page follows that stored position. Storing drops the members that are `undefined`. */
  isAt(stored: unknown): boolean {
    const { position } = this;
    return (
      this.isAtCheckpoint &&
      (isDeepStrictEqual(stored, position) || JSON.stringify(stored) === JSON.stringify(position))
    );
  }

  lacksColumn({ hasStoredColumn, hasDroppedColumn }: ChangeLogContext): boolean {
    if ([...this.watchedTables].some((table) => hasDroppedColumn(table))) return true;
    return [...this.columns].some(([table, keys]) => [...keys].some((key) => !hasStoredColumn(table, key)));
  }

  private noteColumn(table: string, key: string): void {
    const keys = this.columns.get(table) ?? new Set();
    this.columns.set(table, keys.add(key));
  }

  /** A migration may add columns while the log is open. Only a log that has asked about a table looks after those. */
  private noteGivenColumns(page: ChangePage): void {
    if (!('rows' in page || 'fields' in page) || !this.columns.has(page.table.name)) return;
    const batchKeys = page.operation === 'batch' ? page.rows?.schema.fields.map(({ name }) => name) : undefined;
    for (const key of batchKeys ?? page.fields?.map(({ key }) => key) ?? []) this.noteColumn(page.table.name, key);
  }

  attach({ signal, report }: ChangeLogContext): void {
    this.runSignal = signal;
    signal.addEventListener('abort', this.abortWithRun);
    if (signal.aborted) this.abortWithRun();
    this.relay.connect(report);
  }

  detach(): void {
    this.runSignal?.removeEventListener('abort', this.abortWithRun);
    this.relay.disconnect();
  }

  async *readFor(ms: number, stop: AbortSignal): AsyncGenerator<ChangePage> {
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const timer = setTimeout(end, stop.aborted ? 0 : ms);
    stop.addEventListener('abort', end);
    try {
      yield* this.readUntil(ending.signal);
    } finally {
      clearTimeout(timer);
      stop.removeEventListener('abort', end);
    }
  }

  /** Gives pages until `end` has aborted and the last page was a checkpoint. */
  private async *readUntil(end: AbortSignal): AsyncGenerator<ChangePage> {
    while (!(this.isAtCheckpoint && end.aborted)) {
      this.nextPage ??= this.pages.next();
      if (this.isAtCheckpoint) await untilAborted(this.nextPage, end).catch(() => {});
      // The page, or its failure, is then the next run's.
      if (this.isAtCheckpoint && end.aborted) return;
      const next: IteratorResult<ChangePage> = await this.nextPage;
      this.nextPage = undefined;
      if (next.done) return;
      const page: ChangePage = next.value;
      // The engine has the words for a page that is malformed.
      this.isAtCheckpoint = page?.operation === 'checkpoint';
      if (page?.operation === 'checkpoint') this.position = structuredClone(page.position);
      yield page;
      this.noteGivenColumns(page);
    }
  }

  async acknowledge(position: unknown): Promise<void> {
    await (await this.log).acknowledge?.(position);
  }

  async close(): Promise<void> {
    this.detach();
    this.closing.abort();
    const timer = setTimeout(() => this.aborting.abort(), CLOSE_BEFORE_ABORT_MS);
    await waitWithinGrace(this.pages.return(undefined));
    await waitWithinGrace(this.log.then((log) => log.close?.()));
    clearTimeout(timer);
  }

  private async *readRepeatedly(): AsyncGenerator<ChangePage> {
    const log = await this.log;
    const { signal } = this.closing;
    while (!signal.aborted) {
      yield* log.read(structuredClone(this.position));
      // The engine refuses a log that ends between two checkpoints.
      if (!this.isAtCheckpoint) return;
      await pause(this.pauseMs, signal);
    }
  }
}

export interface LogTiming {
  /** The wait between the end of one reading and the start of the next. */
  readonly pauseMs: number;
  /** A run ends at the first checkpoint after it has read for this long, or after `stop` has aborted. */
  readonly runMs: number;
  readonly stop: AbortSignal;
}

export class FollowedLog {
  private open: OpenLog | undefined;

  constructor(private readonly timing: LogTiming) {}

  /** Gives the resource for one run. */
  lend(resource: ChangeLogResource): ChangeLogResource {
    const { runMs, stop } = this.timing;
    const open = (context: ChangeLogContext): ChangeLog => {
      let resuming: Promise<OpenLog> | undefined;
      // A run's first call, whichever it is, has the stored position.
      const resumeAt = (position: unknown): Promise<OpenLog> => (resuming ??= this.resume(resource, context, position));
      return {
        async *read(position) {
          yield* (await resumeAt(position)).readFor(runMs, stop);
        },
        acknowledge: async (position) => (await resumeAt(position)).acknowledge(position),
        close: () => this.open?.detach(),
      };
    };
    return { ...resource, open };
  }

  /** Call it after a run that failed, since the log has gone on past what committed. */
  async close(): Promise<void> {
    const { open } = this;
    this.open = undefined;
    await open?.close();
  }

  /** Opens the log anew if anything has moved the stored position or dropped a column between two runs. */
  private async resume(resource: ChangeLogResource, context: ChangeLogContext, position: unknown): Promise<OpenLog> {
    if (this.open && (!this.open.isAt(position) || this.open.lacksColumn(context))) await this.close();
    context.signal.throwIfAborted();
    this.open ??= new OpenLog(resource, context, structuredClone(position), this.timing.pauseMs);
    this.open.attach(context);
    return this.open;
  }
}
