import { checkOptions, listOf, PipelineError, rules } from '@millrace/core';
import { withClient } from './connection.js';
import { DURATION_RULE, toMilliseconds, type DistributedConfig } from './options.js';
import { buildRunRequest, workflowOptions } from './run.js';

export interface ScheduleOptions {
  /** A cron expression, such as `'0 * * * *'`. Give this or `every`. */
  cron?: string;
  /** The time zone of `cron`, such as `'Europe/Oslo'`. Default UTC. */
  timeZone?: string;
  /** An interval, such as `'15m'`. */
  every?: string;
  /** The resources to load, as for `run`. */
  resources?: readonly string[];
}

export async function schedule(config: DistributedConfig, options: ScheduleOptions): Promise<void> {
  checkOptions('schedule()', options, {
    cron: rules.text,
    timeZone: rules.text,
    every: DURATION_RULE,
    resources: listOf(rules.text),
  });
  const { cron, timeZone, every, resources } = options;
  if ((cron === undefined) === (every === undefined))
    throw new PipelineError('INVALID_OPTION', 'schedule(): give either "cron" or "every".');
  if (every !== undefined && timeZone !== undefined)
    throw new PipelineError('INVALID_OPTION', 'schedule(): "timeZone" goes with "cron". An interval has none.');
  const scheduleId = config.workflowId;
  const definition = {
    spec:
      cron === undefined
        ? { intervals: [{ every: toMilliseconds(every) }] }
        : { cronExpressions: [cron], timezone: timeZone },
    action: {
      type: 'startWorkflow' as const,
      workflowType: 'millraceScheduled',
      args: [config.workflowId, buildRunRequest(config, { resources })],
      ...workflowOptions(config),
    },
    policies: { overlap: 'SKIP' as const },
  };
  await withClient(config, async (client, { ScheduleAlreadyRunning }) => {
    try {
      await client.schedule.create({ scheduleId, ...definition });
    } catch (error) {
      if (!(error instanceof ScheduleAlreadyRunning)) throw error;
      await client.schedule.getHandle(scheduleId).update(({ state }) => ({ ...definition, state }));
    }
  });
}

export function unschedule(config: DistributedConfig): Promise<void> {
  return withClient(config, async (client, { ScheduleNotFoundError }) => {
    try {
      await client.schedule.getHandle(config.workflowId).delete();
    } catch (error) {
      if (!(error instanceof ScheduleNotFoundError)) throw error;
    }
  });
}
