// `millrace.config.ts`: a project's pipelines, each with its source and destination, for the commands and for programs.
import {
  checkOptions,
  errorMessage,
  PipelineError,
  redactDeep,
  rules,
  SETTING_RULES,
  suggest,
  type Destination,
  type OptionRule,
  type ReplayOptions,
  type ReplayReport,
  type RunReport,
  type SettingOptions,
  type VerifyOptions,
  type VerifyReport,
} from '@millrace/core';
import type { FollowOptions } from './follow.js';
import { pipeline, type Pipeline, type PipelineOptions, type Runnable } from './pipeline.js';
import type { SourceRunOptions } from './prepared-run.js';

export interface PipelineDefinition extends SettingOptions {
  /** A function is called only when the source is needed, so other commands can do without its secrets. */
  source: Runnable | (() => Runnable | Promise<Runnable>);
  /** A function is called only in the environment that uses it. */
  destination: Destination | (() => Destination);
  /** The schema that holds the tables. Default: the destination's own. */
  dataset?: string;
  /** By the name of an environment, the options that differ there. */
  env?: Readonly<Record<string, Partial<Omit<PipelineDefinition, 'env'>>>>;
}

/** A pipeline that knows its source. */
export interface ConfiguredPipeline extends Pick<Pipeline, 'query' | 'queryArrow' | 'lastTrace' | 'events$'> {
  /** What `pipeline()` takes to make the same pipeline. */
  readonly options: PipelineOptions;
  loadSource(): Promise<Runnable>;
  run(options?: SourceRunOptions): Promise<RunReport>;
  follow(options?: FollowOptions): Promise<void>;
  verify(options?: VerifyOptions): Promise<VerifyReport>;
  replay<Row = Record<string, unknown>>(options?: ReplayOptions<Row>): Promise<ReplayReport>;
}

export interface ProjectConfig<Name extends string = string> {
  /** The names of the pipelines. */
  readonly names: readonly Name[];
  /** Gives a pipeline as it is in the environment `env`, or else in the one that `MILLRACE_ENV` names, if any. */
  pipeline(name: Name, options?: { env?: string }): ConfiguredPipeline;
}

const OBJECT_OR_FUNCTION: OptionRule = {
  expected: 'an object, or a function that gives one',
  accepts: (value) => typeof value === 'function' || (typeof value === 'object' && value !== null),
};

const OVERRIDE_RULES = {
  source: OBJECT_OR_FUNCTION,
  destination: OBJECT_OR_FUNCTION,
  dataset: rules.text,
  ...SETTING_RULES,
};

function checkDefinition(name: string, definition: PipelineDefinition): void {
  const owner = `defineConfig(), pipeline "${name}"`;
  checkOptions(owner, definition, { ...OVERRIDE_RULES, env: rules.object }, ['source', 'destination']);
  for (const [env, overrides] of Object.entries(definition.env ?? {}))
    checkOptions(`${owner}, env "${env}"`, overrides, OVERRIDE_RULES);
}

/** An environment that is not listed is refused, or a slip in its name would load into the wrong destination. */
function applyEnvironment(
  name: string,
  { env: environments = {}, ...base }: PipelineDefinition,
  env: string | undefined,
): Omit<PipelineDefinition, 'env'> {
  if (env === undefined) return base;
  if (Object.hasOwn(environments, env)) return { ...base, ...environments[env] };
  throw new PipelineError(
    'INVALID_OPTION',
    `The pipeline "${name}" has no environment "${env}". ${suggest(env, Object.keys(environments))} ` +
      'List it under "env" in the pipeline\'s config, with {} if nothing differs.',
  );
}

/** None of the user's functions is called before a method is, so that every failure is a rejection. */
function bindPipeline(name: string, resolve: () => Omit<PipelineDefinition, 'env'>): ConfiguredPipeline {
  let options: PipelineOptions | undefined;
  let made: Pipeline | undefined;
  function getOptions(): PipelineOptions {
    const { source: _source, destination, ...others } = resolve();
    options ??= { ...others, name, destination: typeof destination === 'function' ? destination() : destination };
    return options;
  }
  const getPipeline = (): Pipeline => (made ??= pipeline(getOptions()));
  async function loadSource(): Promise<Runnable> {
    const { source } = resolve();
    try {
      return typeof source === 'function' ? await (source as () => Runnable | Promise<Runnable>)() : source;
    } catch (error) {
      if (error instanceof PipelineError) throw error;
      const failure = new PipelineError('INVALID_SOURCE', errorMessage(error), { cause: error });
      redactDeep(failure);
      throw failure;
    }
  }
  return {
    loadSource,
    run: async (given) => getPipeline().run(await loadSource(), given),
    follow: async (given) => getPipeline().follow(await loadSource(), given),
    verify: async (given) => getPipeline().verify(await loadSource(), given),
    replay: async (given) => getPipeline().replay(await loadSource(), given),
    query: async (sql, params) => getPipeline().query(sql, params),
    queryArrow: async (sql, params) => getPipeline().queryArrow(sql, params),
    get options() {
      return getOptions();
    },
    get lastTrace() {
      return made?.lastTrace;
    },
    get events$() {
      return getPipeline().events$;
    },
  };
}

/** Names a project's pipelines. Make it the default export of `millrace.config.ts`, where every command finds it. */
export function defineConfig<Name extends string>(config: {
  pipelines: Readonly<Record<Name, PipelineDefinition>>;
}): ProjectConfig<Name> {
  checkOptions('defineConfig()', config, { pipelines: rules.object }, ['pipelines']);
  const names = Object.keys(config.pipelines) as Name[];
  if (names.length === 0) throw new PipelineError('INVALID_OPTION', 'defineConfig(): "pipelines" is empty. Name one.');
  for (const name of names) checkDefinition(name, config.pipelines[name]);
  return {
    names,
    pipeline(name, options = {}) {
      checkOptions('config.pipeline()', options, { env: rules.text });
      if (!names.includes(name))
        throw new PipelineError('INVALID_OPTION', `The config has no pipeline "${name}". ${suggest(name, names)}`);
      const env = options.env ?? (process.env.MILLRACE_ENV || undefined);
      return bindPipeline(name, () => applyEnvironment(name, config.pipelines[name], env));
    },
  };
}
