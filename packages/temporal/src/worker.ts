import { formatBytes, errorMessage } from '@millrace/core';
import type * as Sdk from '@temporalio/worker';
import { rm } from 'node:fs/promises';
import { activitiesOf } from './activities.js';
import { bundleWorkflows } from './bundle.js';
import { connectionOptions, importTemporal, temporalFailure } from './connection.js';
import { logOf } from './log.js';
import type { Fleet } from './options.js';
import { newWorkerFolder } from './worker-folder.js';
import { Staging } from './staging.js';

/** What a local pipeline holds before its first run. The budgets allow for that much, but not for Temporal's SDK. */
const PLAIN_IDLE_BYTES = 85 << 20;
/** What the least of steps adds to an idle worker. */
const LEAST_STEP_BYTES = 160 << 20;
/** Inside the 30 s that Kubernetes allows by default. */
const SHUTDOWN = { shutdownGraceTime: '20 seconds', shutdownForceTime: '27 seconds' } as const;

/** The SDK reports each failed activity at length, and we have said more in one line. */
function quieten({ Runtime, DefaultLogger, IllegalStateError }: typeof Sdk): void {
  try {
    Runtime.install({ logger: new DefaultLogger('ERROR') });
  } catch (error) {
    // The program has a runtime of its own.
    if (!(error instanceof IllegalStateError)) throw error;
  }
}

/** Takes steps until the signal, SIGINT or SIGTERM, and then finishes the one under way or hands it back. */
export async function work(fleet: Fleet, workflows: URL, signal: AbortSignal | undefined): Promise<void> {
  const {
    namespace,
    taskQueue,
    heartbeatMs,
    settings: { workDir, memoryLimit },
  } = fleet;
  const [sdk, activitySdk] = await importTemporal(() =>
    Promise.all([import('@temporalio/worker'), import('@temporalio/activity')]),
  );
  const log = logOf(fleet);
  const folder = await newWorkerFolder(workDir);
  let idleBytes = PLAIN_IDLE_BYTES;
  const activities = activitiesOf(
    fleet,
    { workDir: folder, reservedBytes: () => Math.max(0, idleBytes - PLAIN_IDLE_BYTES), listener: log.event },
    log,
    activitySdk,
  );
  quieten(sdk);
  try {
    const connection = await sdk.NativeConnection.connect(connectionOptions(fleet));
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
      // Tells of a staging that cannot be reached before a run does, and spares the first step the loading of its SDK.
      await new Staging(fleet)
        .isOpen('none')
        .catch((error: unknown) => log.failure(`The staging cannot be read: ${errorMessage(error)}`));
      idleBytes = process.memoryUsage.rss();
      if (idleBytes + LEAST_STEP_BYTES > memoryLimit) {
        log.failure(
          `An idle worker holds ${formatBytes(idleBytes)}, so this one may exceed its "memoryLimit" of ${formatBytes(memoryLimit)}. Raise that to ${formatBytes(idleBytes + LEAST_STEP_BYTES)} or more.`,
        );
      }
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
    throw temporalFailure(fleet, error);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
