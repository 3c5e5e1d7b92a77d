import { formatBytes, errorMessage } from '@millrace/core';
import type * as Sdk from '@temporalio/worker';
import { rm } from 'node:fs/promises';
import { createActivities } from './activities.js';
import { bundleWorkflows } from './bundle.js';
import { connectionOptions, importTemporal, temporalFailure } from './connection.js';
import { createLog, type WorkerLog } from './log.js';
import type { DistributedConfig } from './options.js';
import { newWorkerFolder } from './worker-folder.js';
import { SharedStaging } from './staging.js';

/**
 * The memory that a local pipeline holds before its first run.
 * The budgets allow for that much, but not for Temporal's SDK.
 */
const PLAIN_IDLE_BYTES = 85 << 20;
/** The memory that the smallest step adds to an idle worker. */
const MIN_STEP_BYTES = 160 << 20;
/** A shutdown stays inside the 30 s that Kubernetes allows by default. */
const SHUTDOWN = { shutdownGraceTime: '20 seconds', shutdownForceTime: '27 seconds' } as const;

/** The SDK reports each failed activity at length, and we have said more in one line. */
function quietSdkLog({ Runtime, DefaultLogger, IllegalStateError }: typeof Sdk): void {
  try {
    Runtime.install({ logger: new DefaultLogger('ERROR') });
  } catch (error) {
    // The program has a runtime of its own.
    if (!(error instanceof IllegalStateError)) throw error;
  }
}

function warnIfMemoryIsShort(log: WorkerLog, idleBytes: number, memoryLimit: number): void {
  const neededBytes = idleBytes + MIN_STEP_BYTES;
  if (neededBytes <= memoryLimit) return;
  log.failure(
    `An idle worker holds ${formatBytes(idleBytes)}, so this one may exceed its "memoryLimit" of ` +
      `${formatBytes(memoryLimit)}. Raise that to ${formatBytes(neededBytes)} or more.`,
  );
}

/** Takes steps until the signal, SIGINT or SIGTERM, and then finishes the one under way or hands it back. */
export async function work(config: DistributedConfig, workflows: URL, signal: AbortSignal | undefined): Promise<void> {
  const {
    namespace,
    taskQueue,
    heartbeatMs,
    settings: { workDir, memoryLimit },
  } = config;
  const [sdk, activitySdk] = await importTemporal(() =>
    Promise.all([import('@temporalio/worker'), import('@temporalio/activity')]),
  );
  const log = createLog(config);
  const folder = await newWorkerFolder(workDir);
  let idleBytes = PLAIN_IDLE_BYTES;
  const activities = createActivities(
    config,
    { workDir: folder, reservedBytes: () => Math.max(0, idleBytes - PLAIN_IDLE_BYTES), listener: log.event },
    log,
    activitySdk,
  );
  quietSdkLog(sdk);
  try {
    const connection = await sdk.NativeConnection.connect(connectionOptions(config));
    try {
      const worker = await sdk.Worker.create({
        connection,
        namespace,
        taskQueue,
        activities,
        workflowBundle: await bundleWorkflows(workflows),
        // One step has all of the worker's memory, disk and threads.
        maxConcurrentActivityTaskExecutions: 1,
        maxConcurrentWorkflowTaskPolls: 2,
        maxCachedWorkflows: 40,
        // A cancellation arrives as the answer to a heartbeat.
        maxHeartbeatThrottleInterval: Math.min(2000, heartbeatMs / 4),
        stickyQueueScheduleToStartTimeout: Math.min(5000, heartbeatMs / 4),
        ...SHUTDOWN,
      });
      // This lookup reports an unreachable staging before a run does, and loads the store's SDK before the first step.
      await new SharedStaging(config)
        .isOpen('none')
        .catch((error: unknown) => log.failure(`The staging cannot be read: ${errorMessage(error)}`));
      idleBytes = process.memoryUsage.rss();
      warnIfMemoryIsShort(log, idleBytes, memoryLimit);
      const stop = (): void => {
        if (worker.getState() === 'RUNNING') worker.shutdown();
      };
      const running = worker.run();
      log.note(`This worker is ready, on the task queue ${taskQueue}.`);
      signal?.addEventListener('abort', stop);
      if (signal?.aborted) stop();
      await running.finally(() => signal?.removeEventListener('abort', stop));
    } finally {
      await connection.close();
    }
  } catch (error) {
    throw temporalFailure(config, error);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
