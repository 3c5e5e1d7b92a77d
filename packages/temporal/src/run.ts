// The caller's side of a run: it starts the workflow, waits, and fetches the report from the staging.
import { PipelineError, type RunReport } from '@millrace/core';
import { aborted, watchForStop } from '@millrace/engine';
import { concludeRun } from '@millrace/engine/shards';
import type { Client, WorkflowHandle } from '@temporalio/client';
import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { temporalFailure, withClient } from './connection.js';
import { createLog } from './log.js';
import { PROTOCOL_VERSION, findStepFailure, type RunRequest } from './messages.js';
import type { DistributedConfig } from './options.js';
import { SharedStaging } from './staging.js';

/** Temporal's default. A worker that stalls in a workflow task holds the run up for this long. */
const MAX_WORKFLOW_TASK_MS = 10_000;
const CANCEL_AGAIN_MS = 2000;

export function buildRunRequest(
  { engine: { name, dataset }, heartbeatMs }: DistributedConfig,
  options: RunRequest['options'],
): RunRequest {
  return { formatVersion: PROTOCOL_VERSION, pipeline: name, dataset, heartbeatMs, options };
}

export function workflowOptions({ taskQueue, heartbeatMs }: DistributedConfig): {
  taskQueue: string;
  workflowTaskTimeout: number;
} {
  return { taskQueue, workflowTaskTimeout: Math.min(MAX_WORKFLOW_TASK_MS, heartbeatMs) };
}

async function hasWorkers(client: Client, { namespace, taskQueue }: DistributedConfig): Promise<boolean> {
  const { pollers } = await client.workflowService.describeTaskQueue({ namespace, taskQueue: { name: taskQueue } });
  return pollers.length > 0;
}

/** Only a worker can act on a cancellation, so a workflow that has none is terminated. */
async function cancelUntil(
  ended: AbortSignal,
  handle: WorkflowHandle,
  client: Client,
  config: DistributedConfig,
): Promise<void> {
  const requestStop = async (): Promise<unknown> =>
    (await hasWorkers(client, config)) ? handle.cancel() : handle.terminate('It was cancelled, and has no worker.');
  while (!ended.aborted) {
    // It fails if the run has just ended, or if Temporal cannot be reached just now.
    await requestStop().catch(() => {});
    await setTimeout(CANCEL_AGAIN_MS, undefined, { signal: ended }).catch(() => {});
  }
}

/** Starts the workflow and waits for it. Gives the error that it failed with, if it did. */
function execute(config: DistributedConfig, request: RunRequest, signal: AbortSignal): Promise<Error | undefined> {
  const { workflowId, taskQueue, engine } = config;
  return withClient(config, async (client, { WorkflowExecutionAlreadyStartedError, WorkflowFailedError }) => {
    if (!(await hasWorkers(client, config)))
      createLog(config).note(`Waiting for a worker on the task queue ${taskQueue}. Start one with "millrace worker".`);
    if (signal.aborted) throw aborted(signal);
    const handle = await client.workflow
      .start('millraceRun', { workflowId, args: [request], ...workflowOptions(config) })
      .catch((error: unknown) => {
        if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
        throw new PipelineError(
          'ALREADY_RUNNING',
          `The pipeline "${engine.name}" is already running, as the workflow ${workflowId}. ` +
            'Wait for it to end, or cancel it in Temporal.',
        );
      });
    const finished = new AbortController();
    const cancel = (): void => void cancelUntil(finished.signal, handle, client, config);
    signal.addEventListener('abort', cancel);
    if (signal.aborted) cancel();
    try {
      await handle.result();
      return undefined;
    } catch (error) {
      if (error instanceof WorkflowFailedError) return error;
      const { code, message, cause } = temporalFailure(config, error);
      throw new PipelineError(
        code,
        `${message} The run may still load: look at the workflow ${workflowId} before you run again.`,
        { cause },
      );
    } finally {
      finished.abort();
      signal.removeEventListener('abort', cancel);
    }
  });
}

function missingReportError(
  failure: Error | undefined,
  { workflowId }: DistributedConfig,
  staging: SharedStaging,
): PipelineError {
  const stepFailure = findStepFailure(failure);
  if (failure?.cause instanceof Error && failure.cause.name === 'TerminatedFailure') {
    return new PipelineError(
      'ABORTED',
      `The workflow ${workflowId} was terminated. What had committed stays, and the next run carries on from there.`,
    );
  }
  const ending = failure ? `failed (${stepFailure?.message ?? failure.message})` : 'succeeded';
  return new PipelineError(
    stepFailure?.code ?? 'TEMPORAL_FAILED',
    `The run ${ending}, but has no report in ${staging.location}. The workers and the caller need the same staging.`,
  );
}

export async function run(
  config: DistributedConfig,
  options: RunRequest['options'],
  outer: AbortSignal | undefined,
): Promise<RunReport> {
  const started = performance.now();
  const staging = new SharedStaging(config);
  const reportId = randomUUID();
  const watch = watchForStop(outer);
  try {
    // There is no outcome yet. But a caller that cannot reach the staging should learn that now, not after the run.
    await staging.takeOutcome(reportId);
    const failure = await execute(config, { ...buildRunRequest(config, options), reportId }, watch.signal);
    const outcome = await staging.takeOutcome(reportId);
    if (!outcome) throw missingReportError(failure, config, staging);
    const { report, error } = concludeRun(outcome);
    createLog(config).event({
      type: 'finished',
      report,
      seconds: (performance.now() - started) / 1000,
      error: outcome.fatal,
    });
    if (error) throw error;
    return report;
  } finally {
    watch.release();
  }
}
