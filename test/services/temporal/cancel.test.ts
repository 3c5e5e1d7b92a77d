// Cancellations at moments that real workers pass too quickly to be held at.
import { Client, Connection, WorkflowFailedError } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { defineResource, duckdb } from 'millrace';
import { distributedPipeline } from 'millrace/temporal';
import { randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';

const { address } = server('temporal');
let temporal: Client;

beforeAll(async () => void (temporal = new Client({ connection: await Connection.connect({ address }) })));
afterAll(() => temporal.connection.close());

test('a cancellation is not lost when the step ends as usual and the workflow is due to continue as new', async () => {
  Runtime.install({ logger: new DefaultLogger('ERROR') });
  const taskQueue = randomUUID();
  const connection = await NativeConnection.connect({ address });
  onTestFinished(() => connection.close());
  let extracted = 0;
  const activities = {
    extract: async () => `result-${++extracted}`,
    async settle(_run: string, _assignment: string, ledger: string, results: string[]) {
      await handle.cancel();
      const isPassedOn = async () =>
        (await handle.fetchHistory()).events!.some((event) => event.activityTaskCancelRequestedEventAttributes);
      await expect.poll(isPassedOn, { timeout: 20_000 }).toBe(true);
      return { ledger, accepted: results.length, again: [] };
    },
  };
  const worker = await Worker.create({
    connection,
    taskQueue,
    activities,
    workflowsPath: fileURLToPath(new URL('../../../dist/temporal-workflows.js', import.meta.url)),
  });
  const progress = { shards: { plan: 'plan', count: 101 }, ledger: 'ledger', next: 0, results: [], window: 100 };
  const handle = await temporal.workflow.start('millraceShards', {
    workflowId: taskQueue,
    taskQueue,
    args: [{ name: 'run', heartbeatMs: 60_000 }, 'assignment', progress],
  });

  await expect(worker.runUntil(handle.result())).rejects.toThrow(WorkflowFailedError);
  expect(extracted).toBe(100);
  expect(await handle.describe()).toMatchObject({
    status: { name: 'CANCELLED' },
    historyLength: expect.toSatisfy((length) => length > 300),
  });
});

test('a run that no worker takes ends with its signal, and leaves no workflow in the way of the next', async () => {
  const taskQueue = randomUUID();
  const source = defineResource({ name: 'rows' }, () => [{ id: 1 }]);
  const fleet = distributedPipeline({
    name: 'lonely',
    destination: duckdb(':memory:'),
    source,
    stagingUrl: tempFolder(),
    temporal: { address, taskQueue },
    progress: false,
  });
  const stop = new AbortController();
  const running = fleet.run({ signal: stop.signal });
  const status = async () => (await temporal.workflow.getHandle(`lonely@${taskQueue}`).describe()).status.name;
  await expect.poll(status, { timeout: 20_000 }).toBe('RUNNING');
  stop.abort();
  await expect(running).rejects.toMatchObject({ name: 'PipelineError', code: 'ABORTED' });
  expect(await status()).toBe('TERMINATED');
});
