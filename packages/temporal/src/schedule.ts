import { checkOptions, listOf, parseDuration, PipelineError, rules } from '@millrace/core';
import { withClient } from './connection.js';
import { DURATION, type Fleet } from './options.js';
import { requestOf, workflowOptions } from './run.js';

export interface ScheduleOptions {
  /** Such as `'0 * * * *'`. Give this or `every`. */
  cron?: string;
  /** For `cron`, such as `'Europe/Oslo'`. Default UTC. */
  timeZone?: string;
  /** Such as `'15m'`. */
  every?: string;
  /** As for `run`. */
  resources?: readonly string[];
}

export async function schedule(fleet: Fleet, options: ScheduleOptions): Promise<void> {
  checkOptions('schedule()', options, {
    cron: rules.text,
    timeZone: rules.text,
    every: DURATION,
    resources: listOf(rules.text),
  });
  const { cron, timeZone, every, resources } = options;
  if ((cron === undefined) === (every === undefined))
    throw new PipelineError('INVALID_OPTION', 'schedule(): give either "cron" or "every".');
  if (every !== undefined && timeZone !== undefined)
    throw new PipelineError('INVALID_OPTION', 'schedule(): "timeZone" goes with "cron". An interval has none.');
  const scheduleId = fleet.workflowId;
  const wanted = {
    spec:
      cron === undefined
        ? { intervals: [{ every: parseDuration(every)! }] }
        : { cronExpressions: [cron], timezone: timeZone },
    action: {
      type: 'startWorkflow' as const,
      workflowType: 'millraceScheduled',
      args: [fleet.workflowId, requestOf(fleet, { resources })],
      ...workflowOptions(fleet),
    },
    policies: { overlap: 'SKIP' as const },
  };
  await withClient(fleet, async (client, { ScheduleAlreadyRunning }) => {
    try {
      await client.schedule.create({ scheduleId, ...wanted });
    } catch (error) {
      if (!(error instanceof ScheduleAlreadyRunning)) throw error;
      await client.schedule.getHandle(scheduleId).update(({ state }) => ({ ...wanted, state }));
    }
  });
}

export function unschedule(fleet: Fleet): Promise<void> {
  return withClient(fleet, async (client, { ScheduleNotFoundError }) => {
    try {
      await client.schedule.getHandle(fleet.workflowId).delete();
    } catch (error) {
      if (!(error instanceof ScheduleNotFoundError)) throw error;
    }
  });
}
