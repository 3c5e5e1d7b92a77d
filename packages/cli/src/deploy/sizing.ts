// Works out how large a pod is, and the budgets that keep Millrace inside it.
import type { SettingOptions, Trace } from '@millrace/core';
import { usageError } from '../errors.js';
import { formatQuantity, MIB } from '../trace/format.js';
import { resolveSettingsWith, type Environment } from './environment.js';
import type { DeployOptions } from './options.js';
import type { Project } from './project.js';

const ROUNDING_BYTES = 64 * MIB;
const DEFAULT_POD: Trace['pod'] = { cpu: 1, memoryBytes: 1024 * MIB, storageBytes: 1792 * MIB };
/** The share of a pod's memory that Millrace plans to use. The rest is for the user's own code and for garbage. */
const MEMORY_SHARE = 0.75;
/** The same for the scratch volume. The rest is for the file system, and for writes between two measurements. */
const STORAGE_SHARE = 0.9;
const MIN_MEMORY_LIMIT = 256 * MIB;
/**
 * The memory of Temporal's runtime and its workflow thread, which the trace of a local run does not show. A worker
 * counts them in its budget.
 */
const WORKER_BYTES = 256 * MIB;
/** The loader thread of tsx holds about 130 MiB outside the budget, which is more than a small pod has to spare. */
const TSX_BYTES = 160 * MIB;
/** Each load worker has a file being written, one waiting and one loading. */
const FILES_IN_FLIGHT = 3;
export const TMP_BYTES = 128 * MIB;
/** A container's logs count as ephemeral storage too. */
const LOG_BYTES = 128 * MIB;

export interface PodSizing {
  readonly cpuRequest: number;
  readonly cpuLimit: number;
  readonly memoryBytes: number;
  readonly scratchBytes: number;
  readonly ephemeralStorageBytes: number;
  readonly budgets: { readonly cpuLimit: number; readonly memoryLimit: number; readonly storageLimit: number };
}

const roundUp = (bytes: number): number => Math.ceil(bytes / ROUNDING_BYTES) * ROUNDING_BYTES;
const takeShare = (bytes: number, share: number): number => Math.floor((bytes * share) / MIB) * MIB;

/** What the pipeline's own code has set, as far as a trace tells. */
function settingsInCode(trace: Trace | undefined): SettingOptions {
  if (!trace) return {};
  const loadWorkers = Number(trace.settings.loadWorkers);
  const resourceLimits = (trace.resources ?? []).map((resource) => resource.fileMaxBytes);
  return {
    fileMaxBytes: resourceLimits.length > 0 ? Math.max(...resourceLimits) : Number(trace.settings.fileMaxBytes),
    // `loadWorkers` defaults to `cpuLimit`, so only a lower number can have been set.
    ...(loadWorkers < Number(trace.settings.cpuLimit) && { loadWorkers }),
  };
}

function sizeMemory(
  suggested: number,
  { isTypeScript }: Project,
  { memory, workers }: DeployOptions,
): { memoryBytes: number; memoryLimit: number } {
  const worker = workers === undefined ? 0 : WORKER_BYTES;
  const loader = isTypeScript ? TSX_BYTES : 0;
  const minBytes = worker + Math.max(MIN_MEMORY_LIMIT / MEMORY_SHARE, MIN_MEMORY_LIMIT + loader);
  const memoryBytes = memory ?? Math.max(suggested + worker, roundUp(minBytes));
  if (memoryBytes < minBytes)
    throw usageError(
      `A pod of ${formatQuantity(memoryBytes)} leaves Millrace too little memory. ` +
        `Give --memory ${formatQuantity(minBytes)} or more.`,
    );
  return { memoryBytes, memoryLimit: Math.min(takeShare(memoryBytes, MEMORY_SHARE), memoryBytes - loader) };
}

export function sizePod(
  trace: Trace | undefined,
  project: Project,
  options: DeployOptions,
  environment: Environment,
): { sizing: PodSizing; warnings: string[] } {
  const pod = trace?.pod ?? DEFAULT_POD;
  const cpuRequest = options.cpu ?? pod.cpu;
  // Threads are whole, and a quota below their number would throttle them.
  const cpuLimit = Math.ceil(cpuRequest);
  const { memoryBytes, memoryLimit } = sizeMemory(pod.memoryBytes, project, options);

  const { fileMaxBytes, loadWorkers } = resolveSettingsWith(environment, { ...settingsInCode(trace), cpuLimit });
  const inFlight = FILES_IN_FLIGHT * fileMaxBytes * loadWorkers;
  const scratchBytes = options.scratch ?? roundUp(Math.max(pod.storageBytes, inFlight) / STORAGE_SHARE);

  const warnings: string[] = [];
  if (scratchBytes < inFlight)
    warnings.push(
      `The scratch volume of ${formatQuantity(scratchBytes)} is smaller than ` +
        `${FILES_IN_FLIGHT} × fileMaxBytes (${formatQuantity(fileMaxBytes)}) × loadWorkers (${loadWorkers}), ` +
        `so loads may wait for room or fail. ` +
        `Give --scratch ${formatQuantity(inFlight)} or more, or lower fileMaxBytes.`,
    );
  if (trace && trace.peakMemoryBytes > memoryBytes)
    warnings.push(
      `The run ${trace.runId} used ${formatQuantity(trace.peakMemoryBytes)} of memory, more than the pod has. ` +
        `Try it with MILLRACE_MEMORY_LIMIT=${formatQuantity(memoryLimit)} first.`,
    );
  if (trace && trace.failures.length > 0)
    warnings.push(
      `The run ${trace.runId} failed, so it may have used less than a whole run does. Pick another with --run.`,
    );

  const ephemeralStorageBytes = (options.persistent ? 0 : scratchBytes) + TMP_BYTES + LOG_BYTES;
  const budgets = { cpuLimit, memoryLimit, storageLimit: takeShare(scratchBytes, STORAGE_SHARE) };
  return { sizing: { cpuRequest, cpuLimit, memoryBytes, scratchBytes, ephemeralStorageBytes, budgets }, warnings };
}
