// How large a pod is, and the budgets that keep Millrace inside it.
import type { SettingOptions, Trace } from '@millrace/core';
import { refusal } from '../target/find.js';
import { quantity } from '../trace/format.js';
import { settingsUnder, type Environment } from './environment.js';
import type { DeployOptions } from './options.js';
import type { Project } from './project.js';

const MIB = 2 ** 20;
const STEP_BYTES = 64 * MIB;
const WITHOUT_TRACE: Trace['pod'] = { cpu: 1, memoryBytes: 1024 * MIB, storageBytes: 1792 * MIB };
/** The budget is planned and not policed, so the rest is for the user's own code and for garbage. */
const MEMORY_SHARE = 0.75;
/** The rest is for the file system's own use, and for what is written between two measurements. */
const STORAGE_SHARE = 0.9;
const LEAST_MEMORY_LIMIT = 256 * MIB;
/** Temporal's runtime and its workflow thread, which the trace of a local run does not show. A worker counts them in its budget. */
const WORKER_BYTES = 256 * MIB;
/** The loader thread of tsx holds about 130 MiB that the budget does not plan for, which is more than a small pod's rest. */
const TSX_BYTES = 160 * MIB;
/** For each load worker: a file being written, one waiting and one loading. */
const FILES_IN_FLIGHT = 3;
export const TMP_BYTES = 128 * MIB;
/** A container's logs count as ephemeral storage too. */
const LOG_BYTES = 128 * MIB;

export interface Sizing {
  readonly cpuRequest: number;
  readonly cpuLimit: number;
  readonly memoryBytes: number;
  readonly scratchBytes: number;
  readonly ephemeralStorageBytes: number;
  readonly budgets: { readonly cpuLimit: number; readonly memoryLimit: number; readonly storageLimit: number };
}

const roundUp = (bytes: number): number => Math.ceil(bytes / STEP_BYTES) * STEP_BYTES;
const shareOf = (bytes: number, share: number): number => Math.floor((bytes * share) / MIB) * MIB;

/** What the pipeline's own code has set, as far as a trace tells. */
function settingsInCode(trace: Trace | undefined): SettingOptions {
  if (!trace) return {};
  const [fileMaxBytes, loadWorkers, cpuLimit] = ['fileMaxBytes', 'loadWorkers', 'cpuLimit'].map((name) =>
    Number(trace.settings[name]),
  ) as [number, number, number];
  const ofResources = (trace.resources ?? []).map((resource) => resource.fileMaxBytes);
  return {
    fileMaxBytes: ofResources.length > 0 ? Math.max(...ofResources) : fileMaxBytes,
    ...(loadWorkers < cpuLimit && { loadWorkers }),
  };
}

function sizeMemory(
  suggested: number,
  { isTypeScript }: Project,
  { memory, workers }: DeployOptions,
): { memoryBytes: number; memoryLimit: number } {
  const worker = workers === undefined ? 0 : WORKER_BYTES;
  const loader = isTypeScript ? TSX_BYTES : 0;
  const least = worker + Math.max(LEAST_MEMORY_LIMIT / MEMORY_SHARE, LEAST_MEMORY_LIMIT + loader);
  const memoryBytes = memory ?? Math.max(suggested + worker, roundUp(least));
  if (memoryBytes < least)
    throw refusal(
      `A pod of ${quantity(memoryBytes)} leaves Millrace too little memory. Give --memory ${quantity(least)} or more.`,
    );
  return { memoryBytes, memoryLimit: Math.min(shareOf(memoryBytes, MEMORY_SHARE), memoryBytes - loader) };
}

export function sizePod(
  trace: Trace | undefined,
  project: Project,
  options: DeployOptions,
  environment: Environment,
): { sizing: Sizing; warnings: string[] } {
  const pod = trace?.pod ?? WITHOUT_TRACE;
  const cpuRequest = options.cpu ?? pod.cpu;
  // Threads are whole, and a quota below their number would throttle them.
  const cpuLimit = Math.ceil(cpuRequest);
  const { memoryBytes, memoryLimit } = sizeMemory(pod.memoryBytes, project, options);

  const { fileMaxBytes, loadWorkers } = settingsUnder(environment, { ...settingsInCode(trace), cpuLimit });
  const inFlight = FILES_IN_FLIGHT * fileMaxBytes * loadWorkers;
  const scratchBytes = options.scratch ?? roundUp(Math.max(pod.storageBytes, inFlight) / STORAGE_SHARE);

  const warnings = [];
  if (scratchBytes < inFlight) {
    const problem = `The scratch volume of ${quantity(scratchBytes)} is smaller than ${FILES_IN_FLIGHT} × fileMaxBytes (${quantity(fileMaxBytes)}) × loadWorkers (${loadWorkers}), so loads may wait for room or fail.`;
    warnings.push(`${problem} Give --scratch ${quantity(inFlight)} or more, or lower fileMaxBytes.`);
  }
  if (trace && trace.peakMemoryBytes > memoryBytes)
    warnings.push(
      `The run ${trace.runId} used ${quantity(trace.peakMemoryBytes)} of memory, more than the pod has. Try it with MILLRACE_MEMORY_LIMIT=${quantity(memoryLimit)} first.`,
    );
  if (trace && trace.failures.length > 0)
    warnings.push(
      `The run ${trace.runId} failed, so it may have used less than a whole run does. Pick another with --run.`,
    );

  const ephemeralStorageBytes = (options.persistent ? 0 : scratchBytes) + TMP_BYTES + LOG_BYTES;
  const budgets = { cpuLimit, memoryLimit, storageLimit: shareOf(scratchBytes, STORAGE_SHARE) };
  return { sizing: { cpuRequest, cpuLimit, memoryBytes, scratchBytes, ephemeralStorageBytes, budgets }, warnings };
}
