import {
  checkOptions,
  checkRunOptions,
  isRecord,
  PipelineError,
  redact,
  redactDeep,
  resolveSettings,
  rules,
  SETTING_RULES,
  type ConnectOptions,
  type Destination,
  type DestinationClient,
  type PipelineEvent,
  type QueryParameter,
  type OptionRule,
  type ReplayOptions,
  type ReplayReport,
  type RunOptions,
  type RunReport,
  type SettingOptions,
  type Settings,
  type Unit,
  type VerifyOptions,
  type VerifyReport,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { adviseOn, formatAdvice } from './advice/index.js';
import { PackageStore } from './packages/store.js';
import { watchRun } from './progress/index.js';
import { checkUnits, refuseDeletes } from './run/check-units.js';
import { beforeQuery } from './run/early-queries.js';
import { aborted, toPipelineError, toRunError, reworded } from './run/failure.js';
import { Meter } from './run/meter.js';
import { Recorder } from './run/recorder.js';
import { recordRun } from './run/record-run.js';
import { withRetries } from './run/retry.js';
import { ScratchSpace } from './run/scratch.js';
import type { Session } from './run/session.js';
import { watchForStop } from './run/signals.js';
import { extractAll, finishPackages, runAll } from './run/stages.js';
import { orderUnits, refuseAfter } from './run/unit-order.js';
import { TraceStore } from './trace/store.js';
import { Tracer } from './trace/tracer.js';

export interface EngineOptions extends SettingOptions {
  /** The pipeline's identity in the destination: its state and its lock go by this name. */
  name: string;
  destination: Destination;
  /** The schema that holds the tables. Default: the destination's own. */
  dataset?: string;
}

export type StageOptions = Pick<RunOptions, 'signal'>;

type SessionWork = (session: Session) => Promise<unknown>;
type SessionPurpose = 'run' | 'dry run' | 'repair' | 'drop';

/** A working folder, and the settings that put scratch files into it. */
interface Workspace {
  readonly store: PackageStore;
  readonly settings: Settings;
}

/** Gives the session with the units that its `backfill` reads, if it has one. */
async function applyBackfill(session: Session): Promise<Session> {
  const { backfill } = session.options;
  if (!backfill) return session;
  const { planBackfill } = await import('./backfill/plan-backfill.js');
  return { ...session, units: await planBackfill(backfill, session) };
}

const destinationRule: OptionRule = {
  expected: "a destination, such as duckdb('data.duckdb')",
  accepts: (value) => isRecord(value) && typeof value.connect === 'function',
};

/** Sequences the stages of one pipeline. Between calls it holds nothing open. */
export class Engine {
  lastTrace: RunReport | undefined;
  readonly store: PackageStore;
  private readonly settings: Settings;
  private readonly target: Pick<EngineOptions, 'name' | 'destination' | 'dataset'>;
  private readonly listeners = new Set<(event: PipelineEvent) => void>();

  constructor(options: EngineOptions) {
    checkOptions(
      'pipeline()',
      options,
      { name: rules.text, destination: destinationRule, dataset: rules.text, ...SETTING_RULES },
      ['name', 'destination'],
    );
    const { name, destination, dataset, ...settings } = options;
    this.target = { name, destination, dataset };
    const resolved = resolveSettings(settings);
    this.store = new PackageStore(resolved.workDir, { name, destination: destination.id, dataset });
    this.settings = { ...resolved, scratchDir: this.store.scratchFolder };
  }

  async run(units: readonly Unit[], options: RunOptions = {}): Promise<RunReport> {
    checkRunOptions('run()', options);
    if (options.dryRun) return this.dryRun(orderUnits(units), options);
    const startedAt = new Date();
    return this.inRunSession(orderUnits(units), options, async (session) => {
      await runAll(session.units, session);
      await recordRun(startedAt, session);
    });
  }

  async extract(units: readonly Unit[], options: RunOptions = {}): Promise<RunReport> {
    checkRunOptions('extract()', options);
    if (options.dryRun) throw new PipelineError('INVALID_OPTION', 'extract(): "dryRun" is an option of run().');
    refuseAfter(units, 'extract() commits nothing', 'Use run(), or extract and load the two one after the other.');
    refuseDeletes(units, 'extract() commits nothing', 'Use run().');
    return this.inRunSession(orderUnits(units), options, (session) => extractAll(session.units, session));
  }

  normalize(options: StageOptions = {}): Promise<RunReport> {
    return this.inRunSession([], options, async (session) =>
      finishPackages(await this.store.list('extracted'), ['normalize'], session),
    );
  }

  load(options: StageOptions = {}): Promise<RunReport> {
    const startedAt = new Date();
    return this.inRunSession([], options, async (session) => {
      const [waiting] = await this.store.list('extracted');
      if (waiting)
        session.recorder.warn(
          session.pipeline,
          `Load ${waiting.loadId} is extracted but not normalized. Call normalize() first.`,
        );
      await finishPackages(await this.store.list('normalized'), ['load'], session);
      await recordRun(startedAt, session);
    });
  }

  /** Without `repair` it takes no lock, and writes nothing to the destination. */
  async verify(units: readonly Unit[], options: VerifyOptions = {}): Promise<VerifyReport> {
    const { Verification } = await import('./compare/verify.js');
    const verification = new Verification(units, options);
    const work: SessionWork = (session) => verification.run(session);
    if (options.repair) await this.inRepairSession(units, { signal: options.signal }, work);
    else await this.inReadSession(units, options.signal, work);
    return verification.report;
  }

  async replay(units: readonly Unit[], options: ReplayOptions = {}): Promise<ReplayReport> {
    const { replayAll } = await import('./quarantine/replay.js');
    let resources: ReplayReport['resources'] = {};
    const { loadIds, warnings } = await this.inRepairSession(units, { signal: options.signal }, async (session) => {
      resources = await replayAll(options, session);
    });
    return { resources, loadIds, warnings };
  }

  query<Row = Record<string, unknown>>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return this.read((client) => (client.query?.(sql, parameters) ?? this.refuseQuery()) as Promise<Row[]>);
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[] = []): Promise<Table> {
    return this.read((client) => client.queryArrow?.(sql, parameters) ?? this.refuseQuery());
  }

  /** Gives the function that unsubscribes. */
  subscribe(listener: (event: PipelineEvent) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Uses the destination without taking the pipeline's lock. */
  async read<Result>(work: (client: DestinationClient) => Promise<Result>): Promise<Result> {
    await beforeQuery(this.target.destination.id);
    const client = await this.connect('read', new AbortController().signal, new Recorder([], this.createEmitter()));
    try {
      return await work(client);
    } catch (error) {
      throw toPipelineError(error, 'QUERY_FAILED');
    } finally {
      await client.close();
    }
  }

  /** Does a repair, such as `millrace retry` or `millrace drop`, under the pipeline's lock, and reports on it. */
  inRepairSession(units: readonly Unit[], options: RunOptions, work: SessionWork): Promise<RunReport> {
    return this.runAndReport(units, options, work, 'repair');
  }

  /** Does a repair that may give up unfinished loads, and so does not try to finish them first. */
  inDropSession(work: SessionWork): Promise<RunReport> {
    return this.runAndReport([], {}, work, 'drop');
  }

  /** Lets `work` read the units' sources and the destination. It leaves no report and no trace. */
  async inReadSession(units: readonly Unit[], given: AbortSignal | undefined, work: SessionWork): Promise<void> {
    const { settings, store } = this;
    const { name: pipeline, destination } = this.target;
    const { abilities } = destination;
    const recorder = new Recorder(units, () => {});
    const watch = watchForStop(given);
    const { signal } = watch;
    try {
      checkUnits(units, { settings, abilities });
      await mkdir(settings.scratchDir, { recursive: true }).catch((error: unknown) =>
        Promise.reject(this.workDirFailure(error)),
      );
      const client = await this.connect('read', signal, recorder);
      const scratch = new ScratchSpace(store.folder, settings);
      const services = { settings, destination, abilities, client, store, recorder, meter: new Meter(), scratch };
      await work({ ...services, pipeline, options: {}, units, signal, emptied: new Map() }).finally(() =>
        client.close(),
      );
    } catch (error) {
      const failure = toPipelineError(signal.aborted ? aborted(signal) : error, 'SOURCE_FAILED');
      redactDeep(failure);
      throw failure;
    } finally {
      watch.release();
    }
  }

  private inRunSession(units: readonly Unit[], options: RunOptions, work: SessionWork): Promise<RunReport> {
    return this.runAndReport(units, options, async (session) => work(await applyBackfill(session)), 'run');
  }

  /** It takes no lock, so it keeps out of the working folder, where a run may be going on. */
  private async dryRun(units: readonly Unit[], options: RunOptions): Promise<RunReport> {
    const { name, destination, dataset } = this.target;
    const { sampleAll } = await import('./dry-run/dry-run.js');
    const work: SessionWork = async (session) => {
      const [waiting] = await this.store.list('extracted', 'normalized');
      if (waiting)
        session.recorder.warn(name, `A run would first finish load ${waiting.loadId}. This sample ignores it.`);
      await sampleAll(await applyBackfill(session));
    };
    const folder = await mkdtemp(join(tmpdir(), 'millrace-dry-run-')).catch((error: unknown) => {
      throw toPipelineError(error, 'INVALID_OPTION');
    });
    const store = new PackageStore(folder, { name, destination: destination.id, dataset });
    const settings = { ...this.settings, scratchDir: store.scratchFolder };
    try {
      return await this.runAndReport(units, options, work, 'dry run', { store, settings });
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }

  /**
   * Connects, which takes the pipeline's lock, does the work, and makes the report and the trace. A repair leaves a
   * trace only if it took a package through a stage.
   */
  private async runAndReport(
    units: readonly Unit[],
    options: RunOptions,
    work: SessionWork,
    purpose: SessionPurpose,
    { settings, store }: Workspace = { settings: this.settings, store: this.store },
  ): Promise<RunReport> {
    const isDryRun = purpose === 'dry run';
    const { name: pipeline, destination } = this.target;
    const { abilities } = destination;
    checkRunOptions('run()', options);
    const meter = new Meter();
    const scratch = new ScratchSpace(store.folder, settings);
    const tracer = new Tracer(settings, meter, scratch);
    const recorder = new Recorder(units, this.createEmitter(), tracer);
    const label = ({ source, resource }: Unit): string => recorder.label({ source, resource: resource.name });
    recorder.emit({ type: 'started', pipeline, destination: redact(destination.id), resources: units.map(label) });
    const watch = watchForStop(options.signal);
    const { signal } = watch;
    // An error that ends the whole run. The recorder collects the failures of single units.
    let fatal: PipelineError | undefined;
    try {
      checkUnits(units, { settings, abilities });
      signal.throwIfAborted();
      const client = isDryRun
        ? await this.connect('read', signal, recorder, { settings, mayBeMissing: true })
        : await this.connect('write', signal, recorder, { keepsUnfinished: purpose === 'drop' });
      try {
        await store.prepare().catch((error: unknown) => Promise.reject(this.workDirFailure(error)));
        tracer.watchStorage();
        scratch.checkRequest();
        await work({
          pipeline,
          settings,
          options,
          units,
          destination,
          abilities: client.years ? { ...abilities, years: client.years } : abilities,
          client,
          store,
          recorder,
          meter,
          scratch,
          signal,
          emptied: new Map(),
        });
      } finally {
        await client.close();
      }
    } catch (error) {
      fatal = toPipelineError(signal.aborted ? aborted(signal) : error, 'DESTINATION_FAILED');
    } finally {
      watch.release();
    }
    const recorded = recorder.report();
    const failures = [...recorder.failures, ...(fatal ? [{ resource: pipeline, error: fatal }] : [])];
    const trace = tracer.finish({
      pipeline,
      destination: destination.id,
      units,
      label,
      refresh: options.refresh ?? false,
      warnings: recorded.warnings,
      resources: recorded.resources,
      failures,
    });
    const traces = new TraceStore(store.folder);
    // A sample says nothing about what holds a whole run back.
    if (!isDryRun) trace.advice = await adviseOn(trace, () => traces.history());
    // Only the run that has the lock may write to the working folder.
    const isLockedOut = fatal?.code === 'ALREADY_RUNNING';
    const isWorthKeeping = purpose === 'run' || (!isDryRun && trace.spans.length > 0);
    if (!isLockedOut && isWorthKeeping) traces.keep(trace, settings, scratch);
    const { peakMemoryBytes, peakStorageBytes, seconds } = trace;
    const report: RunReport = {
      ...recorded,
      peakMemoryBytes,
      peakStorageBytes,
      advice: trace.advice.map(formatAdvice),
    };
    if (isDryRun) report.dryRun = true;
    this.lastTrace = report;
    recorder.emit({
      type: 'finished',
      report,
      seconds,
      ...(fatal && { error: { code: fatal.code, message: fatal.message } }),
    });
    if (failures.length === 0) return report;
    const failure = fatal ? reworded(fatal, fatal.message, report) : toRunError(recorder.failures, report);
    redactDeep(failure);
    throw failure;
  }

  private refuseQuery(): never {
    throw new PipelineError('QUERY_FAILED', `The destination ${this.target.destination.id} takes no queries.`);
  }

  private createEmitter(): (event: PipelineEvent) => void {
    const show = watchRun(this.settings);
    return (event) => {
      show(event);
      for (const listener of this.listeners) listener(event);
    };
  }

  private async connect(
    access: ConnectOptions['access'],
    signal: AbortSignal,
    recorder: Recorder,
    more: Partial<ConnectOptions> = {},
  ): Promise<DestinationClient> {
    const { name: pipeline, destination, dataset } = this.target;
    const measureRoom = (): number => new ScratchSpace(this.store.folder, this.settings).room;
    try {
      return await withRetries({ destination, signal, recorder }, pipeline, () =>
        destination.connect({ pipeline, dataset, settings: this.settings, access, measureRoom, ...more }),
      );
    } catch (error) {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    }
  }

  private workDirFailure(error: unknown): PipelineError {
    const failure = toPipelineError(error, 'INVALID_OPTION');
    return failure.code === 'DISK_FULL'
      ? failure
      : reworded(
          failure,
          `Cannot write to the working folder: ${failure.message}. Set "workDir" to a folder that can be written.`,
        );
  }
}
