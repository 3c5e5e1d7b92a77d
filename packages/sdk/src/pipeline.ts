import {
  checkOptions,
  errorMessage,
  isRecord,
  listOf,
  rules,
  PipelineError,
  redactDeep,
  RUN_RULES,
  type PipelineEvent,
  type ReplayOptions,
  type ReplayReport,
  type RunReport,
  type VerifyOptions,
  type VerifyReport,
} from '@millrace/core';
import { Engine, type EngineOptions } from '@millrace/engine';
import type { RowOf } from '@millrace/streams';
import type { Table } from 'apache-arrow';
import { createRequire } from 'node:module';
import type { Observable } from 'rxjs';
import type { Shareable } from './option-types.js';
import type { Selecting } from './selection-types.js';
import type { FollowOptions } from './follow.js';
import { isDeclared, planRun, type DataRunOptions, type PreparedRun, type SourceRunOptions } from './prepared-run.js';

/** A pipeline's name, destination and settings. */
export type PipelineOptions = EngineOptions;

/**
 * An instance of a `@source` class, what `defineSource`, `defineResource` or `sqlDatabase` gave, a list of those, or
 * anything that a resource may return. Forbidding `prototype` makes it a type error to pass the class itself.
 */
export type Runnable = object & { readonly prototype?: never };

// This is one union and not two overloads, so that the compiler's error for a misspelt key is about that key.
export type RunOptionsFor<Input, Text> = Shareable<
  Selecting<SourceRunOptions, Input> | DataRunOptions<RowOf<Input>>,
  Text
>;

type VerifyOptionsFor<Input> =
  Selecting<VerifyOptions, Input> | (Pick<VerifyOptions, 'repair'> & DataRunOptions<RowOf<Input>>);

type QueryParameters = Parameters<Engine['query']>[1];

/** Loads sources into one destination. Every failure rejects with a `PipelineError`. */
export interface Pipeline {
  /**
   * Extracts, normalizes and loads sources, or data into the `table` that the options name. It leaves no connection
   * or file open.
   */
  run<Input extends Runnable, Text extends string = ''>(
    input: Input,
    options?: RunOptionsFor<Input, Text>,
  ): Promise<RunReport>;
  /**
   * Runs sources again and again, and resolves once it is stopped. It tries again after a failure that may pass, such
   * as a lost connection, and rejects with any other.
   */
  follow<Input extends Runnable, Text extends string = ''>(
    input: Input,
    options?: Shareable<Selecting<FollowOptions, Input>, Text>,
  ): Promise<void>;
  /** The first stage of `run`: writes load packages into the working folder. */
  extract<Input extends Runnable, Text extends string = ''>(
    input: Input,
    options?: RunOptionsFor<Input, Text>,
  ): Promise<RunReport>;
  /** Checks the extracted packages, and reconciles their schemas with the stored ones. */
  normalize(options?: { signal?: AbortSignal }): Promise<RunReport>;
  /** Commits the normalized packages to the destination. */
  load(options?: { signal?: AbortSignal }): Promise<RunReport>;
  /**
   * Reads sources from their beginning, and compares each row that has a key with the stored one, value by value.
   * It changes nothing unless `repair` is set.
   */
  verify<Input extends Runnable, Text extends string = ''>(
    input: Input,
    options?: Shareable<VerifyOptionsFor<Input>, Text>,
  ): Promise<VerifyReport>;
  /**
   * Loads the sources' quarantined rows, through `fix` if it is given, and takes those that load out of the quarantine.
   * A row that could double or undo another stays there, and the report says why.
   */
  replay<Row = Record<string, unknown>>(input: Runnable, options?: ReplayOptions<Row>): Promise<ReplayReport>;
  /** Reads the destination. Integers are numbers when safe and `bigint` beyond. Decimals and times are exact text. */
  query<Row = Record<string, unknown>>(sql: string, params?: QueryParameters): Promise<Row[]>;
  queryArrow(sql: string, params?: QueryParameters): Promise<Table>;
  /** The report of the last run, also when that failed. */
  readonly lastTrace: RunReport | undefined;
  /** The progress of every run from the time of subscribing. It never completes. */
  readonly events$: Observable<PipelineEvent>;
}

/** `planRun`, with any failure as a `PipelineError` that holds no secret. */
export async function prepare(caller: string, input: unknown, options: unknown): Promise<PreparedRun> {
  try {
    return await planRun(caller, input, options);
  } catch (error) {
    const failure =
      error instanceof PipelineError
        ? error
        : new PipelineError('INVALID_SOURCE', `${caller} could not read its source: ${errorMessage(error)}`, {
            cause: error,
          });
    redactDeep(failure);
    throw failure;
  }
}

async function verify(engine: Engine, input: unknown, given: unknown = {}): Promise<VerifyReport> {
  if (!isRecord(given)) checkOptions('verify()', given, {});
  const { repair, ...others } = given as VerifyOptions;
  checkOptions('verify()', { repair }, { repair: rules.flag });
  const { units, options } = await prepare('verify()', input, others);
  if (options.refresh !== undefined || options.idempotencyKey !== undefined)
    throw new PipelineError('INVALID_OPTION', 'verify(): "refresh" and "idempotencyKey" are options of run().');
  if (options.backfill !== undefined || options.dryRun !== undefined)
    throw new PipelineError('INVALID_OPTION', 'verify(): "backfill" and "dryRun" are options of run().');
  return engine.verify(units, { repair, resources: others.resources, signal: options.signal });
}

async function replay(engine: Engine, input: unknown, given: unknown = {}): Promise<ReplayReport> {
  checkOptions('replay()', given, { resources: listOf(rules.text), fix: rules.callable, signal: RUN_RULES['signal']! });
  if (![input].flat().every((each) => isDeclared(each) || typeof each === 'function'))
    throw new PipelineError('INVALID_SOURCE', 'replay() takes sources and resources. Wrap data in defineResource().');
  const options = given as ReplayOptions;
  // `resources` only picks the rows. Each must still reach all its transformers.
  const { units } = await prepare('replay()', input, { signal: options.signal });
  return engine.replay(units, options);
}

/** Makes a pipeline. It opens nothing until it runs. */
export function pipeline(options: PipelineOptions): Pipeline {
  const engine = new Engine(options);
  const start =
    (stage: 'run' | 'extract') =>
    async (input: unknown, given?: unknown): Promise<RunReport> => {
      const prepared = await prepare(`${stage}()`, input, given);
      return engine[stage](prepared.units, prepared.options);
    };
  let events: Observable<PipelineEvent> | undefined;
  return {
    run: start('run'),
    async follow(input, followOptions = {}) {
      const { follow } = await import('./follow.js');
      return follow(engine, input, followOptions, (runOptions) => prepare('follow()', input, runOptions));
    },
    extract: start('extract'),
    normalize: async (stageOptions) => engine.normalize(stageOptions),
    load: async (stageOptions) => engine.load(stageOptions),
    verify: (input, verifyOptions) => verify(engine, input, verifyOptions),
    replay: (input, replayOptions) => replay(engine, input, replayOptions),
    query: async (sql, params) => engine.query(sql, params),
    queryArrow: async (sql, params) => engine.queryArrow(sql, params),
    get lastTrace() {
      return engine.lastTrace;
    },
    get events$() {
      // RxJS is slow to load, and a getter cannot await an import.
      const rxjs = createRequire(import.meta.url)('rxjs') as typeof import('rxjs');
      events ??= new rxjs.Observable((subscriber) => engine.subscribe((event) => subscriber.next(event)));
      return events;
    },
  };
}
