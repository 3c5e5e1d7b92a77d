import {
  checkOptions,
  hideSecret,
  isRecord,
  parseDuration,
  PipelineError,
  resolveSettings,
  rules,
  SETTING_RULES,
  wholeNumber,
  type OptionRule,
  type Settings,
} from '@millrace/core';
import type { EngineOptions } from '@millrace/engine';
import type { Runnable } from '@millrace/sdk';
import { CREDENTIALS_RULE, type Credentials } from '@millrace/storage';

export interface TemporalOptions {
  /** As `host:port`. Default: `TEMPORAL_ADDRESS`, or `127.0.0.1:7233`. */
  address?: string;
  /** Default: `TEMPORAL_NAMESPACE`, or `default`. */
  namespace?: string;
  /** Default: `TEMPORAL_API_KEY`. */
  apiKey?: string;
  /**
   * It must serve this pipeline alone.
   * Default: `MILLRACE_TASK_QUEUE`, or `millrace-` and the pipeline's name and dataset.
   */
  taskQueue?: string;
}

export interface DistributedPipelineOptions extends EngineOptions {
  /**
   * An instance of a `@source` class, what `defineSource`, `defineResource` or `sqlDatabase` gave, or a list of those.
   */
  source: Runnable;
  /** A bucket or folder that every worker, and whoever calls `run`, can write. Default: `MILLRACE_STAGING_URL`. */
  stagingUrl?: string;
  /** Default: the store's own chain, such as its environment variables. */
  stagingCredentials?: Credentials;
  temporal?: TemporalOptions;
  /** How long a worker may be silent before its work goes to another. Default `'1m'`. */
  heartbeatTimeout?: string;
  /** Rows in a key range of a PostgreSQL table, roughly. Default 1,000,000. */
  rowsPerShard?: number;
}

/** The options with their defaults, and what the environment adds. */
export interface DistributedConfig {
  readonly engine: EngineOptions;
  readonly settings: Settings;
  readonly source: Runnable;
  readonly stagingUrl: string;
  readonly stagingCredentials: Credentials | undefined;
  readonly address: string;
  readonly namespace: string;
  readonly apiKey: string | undefined;
  readonly taskQueue: string;
  /** Temporal runs one workflow with this id at a time. It is also the id of the pipeline's schedule. */
  readonly workflowId: string;
  readonly heartbeatMs: number;
  readonly rowsPerShard: number;
}

const OWNER = 'distributedPipeline()';

/** NaN for a value that is no duration. */
export const toMilliseconds = (duration: unknown): number => parseDuration(duration) ?? NaN;

export const DURATION_RULE: OptionRule = {
  expected: "a duration of a second or more, such as '90s' or '1h'",
  accepts: (value) => toMilliseconds(value) >= 1000,
};

const RULES = {
  name: rules.text,
  destination: {
    expected: 'a destination, such as postgres(url)',
    accepts: (value) => isRecord(value) && typeof value['connect'] === 'function',
  },
  dataset: rules.text,
  source: {
    expected: 'a source, such as new Shop(), or a list of sources',
    accepts: (value) => typeof value === 'object' && value !== null,
  },
  stagingUrl: rules.text,
  stagingCredentials: CREDENTIALS_RULE,
  temporal: rules.object,
  heartbeatTimeout: DURATION_RULE,
  rowsPerShard: wholeNumber(1),
  ...SETTING_RULES,
} satisfies Record<keyof DistributedPipelineOptions, OptionRule>;

const TEMPORAL_RULES = { address: rules.text, namespace: rules.text, apiKey: rules.text, taskQueue: rules.text };

export const fromEnvironment = (name: string): string | undefined => process.env[name] || undefined;

export function resolveConfig(options: DistributedPipelineOptions): DistributedConfig {
  const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', `${OWNER}: ${problem}`);
  checkOptions(OWNER, options, RULES, ['name', 'destination', 'source']);
  const {
    source,
    stagingUrl = fromEnvironment('MILLRACE_STAGING_URL'),
    stagingCredentials,
    temporal = {},
    heartbeatTimeout = '1m',
    rowsPerShard = 1_000_000,
    ...engine
  } = options;
  const { name, destination: _destination, dataset, ...given } = engine;
  checkOptions(`${OWNER}, temporal`, temporal, TEMPORAL_RULES);
  const settings = resolveSettings(given);
  if (!settings.chunkedLoad)
    throw refuse('each resource commits by itself, so "chunkedLoad" cannot be false. Remove it, or use pipeline().');
  if (stagingUrl === undefined)
    throw refuse(
      'the workers need a place to share files. ' +
        `Give "stagingUrl", such as 's3://bucket/staging', or set MILLRACE_STAGING_URL.`,
    );
  const {
    address = fromEnvironment('TEMPORAL_ADDRESS') ?? '127.0.0.1:7233',
    namespace = fromEnvironment('TEMPORAL_NAMESPACE') ?? 'default',
    apiKey = fromEnvironment('TEMPORAL_API_KEY'),
    taskQueue = fromEnvironment('MILLRACE_TASK_QUEUE') ?? ['millrace', name, dataset].filter(Boolean).join('-'),
  } = temporal;
  if (apiKey) hideSecret('TEMPORAL_API_KEY', apiKey);
  const heartbeatMs = toMilliseconds(heartbeatTimeout);
  return {
    engine,
    settings,
    source,
    stagingUrl,
    stagingCredentials,
    address,
    namespace,
    apiKey,
    taskQueue,
    workflowId: `${name}@${taskQueue}`,
    heartbeatMs,
    rowsPerShard,
  };
}
