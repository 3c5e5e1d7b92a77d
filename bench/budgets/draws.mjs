// Loads shapes of data, and judges each by its budgets.
import { join } from 'node:path';
import { startServers } from '../../test/services/support/servers.mjs';
import { describeShape, largestRowBytes, MIB } from './shapes.mjs';
import { inTemporaryFolder, watchScript } from './watch.mjs';

const SERVERS = { postgres: 'postgres', clickhouse: 'clickhouse', iceberg: 'seaweedfs' };
const DEFAULT_MEMORY_MIB = 1024;
/** A row over this share of `memoryLimit` may be refused. */
const MAX_ROW_SHARE = 1 / 20;

const STEPS = join('budgets', 'shape-steps.mjs');

/** Gives the share of each budget that the load used, and what went wrong, if anything. */
async function loadShape(shape, folder, tsx) {
  const json = JSON.stringify({ ...shape, dataset: `shape_${Date.now()}_${process.pid}` });
  const runStep = (step, options = { watchesScratch: false }) => watchScript(STEPS, [step, json], folder, options);
  if (shape.format !== 'rows') {
    const { errors } = await runStep('write');
    if (errors) throw new Error(`Cannot write the input of seed ${shape.seed}:\n${errors}`);
  }
  const memoryLimit = (shape.memoryMiB ?? DEFAULT_MEMORY_MIB) * MIB;
  const { errors, memoryBytes, scratchBytes, cpuSeconds } = await runStep('load', {
    tsx,
    watchesScratch: shape.storageMiB > 0,
  });
  const memory = memoryBytes / memoryLimit;
  const scratch = shape.storageMiB ? scratchBytes / (shape.storageMiB * MIB) : 0;
  const isRefused = errors?.startsWith('LIMIT_EXCEEDED') && largestRowBytes(shape) > memoryLimit * MAX_ROW_SHARE;
  const failure = isRefused ? undefined : (errors ?? (await runStep('check')).errors);
  const problem = failure ?? (memory <= 1 && scratch <= 1 ? undefined : 'It passed a budget.');
  return { shape, memory, scratch, cpuSeconds, isRefused, problem };
}

function printResult({ shape, memory, scratch, cpuSeconds, isRefused, problem }) {
  const shares = `memory ${memory.toFixed(2)}${shape.storageMiB ? `, scratch ${scratch.toFixed(2)}` : ''}`;
  const outcome = `${shares}, ${cpuSeconds.toFixed(1)} s of CPU${isRefused ? ', refused' : ''}`;
  console.log(
    `  ${shape.seed}. ${describeShape(shape)}: ${outcome}${problem ? `  MISSED\n    ${problem.trim()}` : ''}`,
  );
}

/** Starts the servers that the shapes need, unless `TEST_SERVERS` names running ones. Gives how many shapes missed. */
export async function loadShapes(shapes, { tsx }) {
  const servers = new Set(shapes.flatMap(({ destination }) => SERVERS[destination] ?? []));
  const started = servers.size > 0 && !process.env.TEST_SERVERS ? await startServers([...servers]) : undefined;
  const results = [];
  try {
    for (const shape of shapes) {
      results.push(await inTemporaryFolder((folder) => loadShape(shape, folder, tsx)));
      printResult(results.at(-1));
    }
  } finally {
    await started?.stop();
  }
  const passed = results.filter(({ problem }) => !problem);
  console.log(`  ${passed.length} of ${results.length} kept to their budgets.`);
  for (const budget of ['memory', 'scratch']) {
    const [closest] = passed.toSorted((a, b) => b[budget] - a[budget]);
    if (closest?.[budget])
      console.log(`  closest in ${budget}: ${closest[budget].toFixed(2)}, by ${closest.shape.seed}`);
  }
  return results.length - passed.length;
}
