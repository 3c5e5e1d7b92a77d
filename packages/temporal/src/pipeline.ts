import {
  checkOptions,
  COMMON_RUN_RULES,
  listOf,
  PipelineError,
  rules,
  RUN_RULES,
  type RunReport,
} from '@millrace/core';
import { pipeline, type Pipeline, type SourceRunOptions } from '@millrace/sdk';
import { resolveConfig, type DistributedPipelineOptions } from './options.js';
import { run } from './run.js';
import { schedule, unschedule, type ScheduleOptions } from './schedule.js';
import { work } from './worker.js';

/**
 * A pipeline whose runs are shared among workers.
 * Export it from a module, and start each with `millrace worker MODULE`.
 */
export interface DistributedPipeline extends Pick<Pipeline, 'query' | 'queryArrow'> {
  /** Has the workers load the source, and waits for them. It resolves and rejects as a local `run` does. */
  run(options?: Omit<SourceRunOptions, 'backfill' | 'dryRun'>): Promise<RunReport>;
  /** Makes or changes the pipeline's schedule in Temporal. A run that is due while another is going is skipped. */
  schedule(options: ScheduleOptions): Promise<void>;
  /** Removes the schedule, if there is one. A run that is going carries on. */
  unschedule(): Promise<void>;
  /** Makes this process a worker, as `millrace worker` does, until the signal aborts or SIGINT or SIGTERM arrives. */
  work(options?: { signal?: AbortSignal }): Promise<void>;
}

/** `workflows` is the built form of workflows.ts. */
export function createDistributedPipeline(options: DistributedPipelineOptions, workflows: URL): DistributedPipeline {
  const config = resolveConfig(options);
  const local = pipeline(config.engine);
  return {
    async run(given = {}) {
      checkOptions('run()', given, { ...RUN_RULES, resources: listOf(rules.text) });
      const localOnly = Object.keys(given).find((name) => name in RUN_RULES && !(name in COMMON_RUN_RULES));
      if (localOnly) {
        const advice = 'Give the source to a pipeline() with the same name and destination.';
        throw new PipelineError('INVALID_OPTION', `run(): "${localOnly}" works on one machine. ${advice}`);
      }
      const { signal, ...rest } = given;
      return run(config, rest, signal);
    },
    schedule: (given) => schedule(config, given),
    unschedule: () => unschedule(config),
    async work(given = {}) {
      checkOptions('work()', given, { signal: RUN_RULES['signal']! });
      return work(config, workflows, given.signal);
    },
    query: (sql, params) => local.query(sql, params),
    queryArrow: (sql, params) => local.queryArrow(sql, params),
  };
}
