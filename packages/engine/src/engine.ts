import {
  checkOptions, isRecord, PipelineError, resolveSettings, rules, RUN_RULES, SETTING_RULES,
  type ConnectOptions, type Destination, type DestinationClient, type PipelineEvent, type QueryParameter, type Rule, type RunOptions, type RunReport,
  type SettingOptions, type Settings, type Unit,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { PackageStore } from './packages/store.js';
import { watchRun } from './progress/index.js';
import { checkUnits } from './run/check-units.js';
import { aborted, failureOf, failureOfRun, reworded } from './run/failure.js';
import { Meter } from './run/meter.js';
import { Recorder } from './run/recorder.js';
import { withRetries } from './run/retry.js';
import { Scratch } from './run/scratch.js';
import type { Session } from './run/session.js';
import { watchForStop } from './run/signals.js';
import { extractAll, finishPackages, runAll } from './run/stages.js';

export interface EngineOptions extends SettingOptions {
  /** The pipeline's identity in the destination: its state and its lock go by this name. */
  name: string;
  destination: Destination;
  /** The schema that holds the tables. Default: the destination's own. */
  dataset?: string;
}

export type StageOptions = Pick<RunOptions, 'signal'>;

const destinationRule: Rule = { expected: "a destination, such as duckdb('data.duckdb')", accepts: (value) => isRecord(value) && typeof value.connect === 'function' };

/** Sequences the stages of one pipeline. Between calls it holds nothing open. */
export class Engine {
  lastTrace: RunReport | undefined;
  readonly store: PackageStore;
  private readonly settings: Settings;
  private readonly target: Pick<EngineOptions, 'name' | 'destination' | 'dataset'>;
  private readonly listeners = new Set<(event: PipelineEvent) => void>();

  constructor(options: EngineOptions) {
    checkOptions('pipeline()', options, { name: rules.text, destination: destinationRule, dataset: rules.text, ...SETTING_RULES }, ['name', 'destination']);
    const { name, destination, dataset, ...settings } = options;
    this.target = { name, destination, dataset };
    const resolved = resolveSettings(settings);
    this.store = new PackageStore(resolved.workDir, { name, destination: destination.id, dataset });
    this.settings = { ...resolved, scratchDir: this.store.scratchFolder };
  }

  run(units: readonly Unit[], options: RunOptions = {}): Promise<RunReport> {
    return this.inSession(units, options, (session) => runAll(units, session));
  }

  extract(units: readonly Unit[], options: RunOptions = {}): Promise<RunReport> {
    return this.inSession(units, options, (session) => extractAll(units, session));
  }

  normalize(options: StageOptions = {}): Promise<RunReport> {
    return this.inSession([], options, async (session) => finishPackages(await this.store.list('extracted'), ['normalize'], session));
  }

  load(options: StageOptions = {}): Promise<RunReport> {
    return this.inSession([], options, async (session) => {
      const [waiting] = await this.store.list('extracted');
      if (waiting) session.recorder.warn(session.pipeline, `Load ${waiting.loadId} is extracted but not normalized. Call normalize() first.`);
      await finishPackages(await this.store.list('normalized'), ['load'], session);
    });
  }

  query<Row = Record<string, unknown>>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return this.read((client) => client.query(sql, parameters) as Promise<Row[]>);
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[] = []): Promise<Table> {
    return this.read((client) => client.queryArrow(sql, parameters));
  }

  /** Gives the function that unsubscribes. */
  subscribe(listener: (event: PipelineEvent) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Uses the destination without taking the pipeline's lock. */
  async read<Result>(work: (client: DestinationClient) => Promise<Result>): Promise<Result> {
    const client = await this.connect('read', new AbortController().signal, new Recorder([], this.emitter()));
    try {
      return await work(client);
    } catch (error) {
      throw failureOf(error, 'QUERY_FAILED');
    } finally {
      await client.close();
    }
  }

  /** Does some work under the pipeline's lock, and reports on it. */
  async inSession(units: readonly Unit[], options: RunOptions, work: (session: Session) => Promise<unknown>): Promise<RunReport> {
    const { settings, store } = this;
    const { name: pipeline, destination } = this.target;
    const { abilities } = destination;
    const started = performance.now();
    checkOptions('run()', options, RUN_RULES);
    const recorder = new Recorder(units, this.emitter());
    const meter = new Meter();
    const scratch = new Scratch(store.folder, settings);
    recorder.emit({ type: 'started', pipeline, destination: destination.id, resources: units.map(({ source, resource }) => recorder.labelOf({ source, resource: resource.name })) });
    const watch = watchForStop(options.signal);
    const { signal } = watch;
    let fatal: PipelineError | undefined;
    try {
      checkUnits(units, { settings, abilities });
      signal.throwIfAborted();
      const client = await this.connect('write', signal, recorder);
      try {
        await store.prepare().catch((error: unknown) => Promise.reject(this.workDirFailure(error)));
        scratch.checkRequest();
        await work({ pipeline, settings, options, destination, abilities, client, store, recorder, meter, scratch, signal, emptied: new Map() });
      } finally {
        await client.close();
      }
    } catch (error) {
      fatal = signal.aborted ? aborted(signal) : failureOf(error, 'DESTINATION_FAILED');
    } finally {
      watch.release();
    }
    const report = (this.lastTrace = recorder.report());
    recorder.emit({ type: 'finished', report, seconds: (performance.now() - started) / 1000, ...(fatal && { error: { code: fatal.code, message: fatal.message } }) });
    if (fatal) throw reworded(fatal, fatal.message, report);
    if (recorder.failures.length > 0) throw failureOfRun(recorder.failures, report);
    return report;
  }

  private emitter(): (event: PipelineEvent) => void {
    const show = watchRun(this.settings);
    return (event) => {
      show(event);
      for (const listener of this.listeners) listener(event);
    };
  }

  private async connect(access: ConnectOptions['access'], signal: AbortSignal, recorder: Recorder): Promise<DestinationClient> {
    const { name: pipeline, destination, dataset } = this.target;
    try {
      return await withRetries({ destination, signal, recorder }, pipeline, () => destination.connect({ pipeline, dataset, settings: this.settings, access }));
    } catch (error) {
      throw failureOf(error, 'DESTINATION_FAILED');
    }
  }

  private workDirFailure(error: unknown): PipelineError {
    const failure = failureOf(error, 'INVALID_OPTION');
    return failure.code === 'DISK_FULL' ? failure : reworded(failure, `Cannot write to the working folder: ${failure.message}. Set "workDir" to a folder that can be written.`);
  }
}
