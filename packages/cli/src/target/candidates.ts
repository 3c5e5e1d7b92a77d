// Lists the pipelines that a command could be about, and narrows them down by its options.
import { errorMessage, PipelineError, resolveSettings, suggest } from '@millrace/core';
import { listPipelines, type PipelineIdentity } from '@millrace/engine';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import { printable } from '../output/text.js';
import { getDefaultDataset, getDuckdbFile } from './destinations.js';
import { formatFlags, type TargetOptions } from './options.js';

/** `configured` is the `workDir` of a pipeline in the config. */
export function resolveWorkDir(options: Pick<TargetOptions, 'workDir'>, configured?: string): string {
  // The environment wins over a program's settings, but not over what the user has just typed.
  if (options.workDir !== undefined) process.env.MILLRACE_WORK_DIR = options.workDir;
  return resolveSettings({ workDir: configured }).workDir;
}

export function resolveDataset({ destination, dataset }: PipelineIdentity): string | undefined {
  return dataset ?? getDefaultDataset(destination);
}

export function isInDataset(pipeline: PipelineIdentity, dataset: string | undefined): boolean {
  return resolveDataset(pipeline)?.toLowerCase() === dataset?.toLowerCase();
}

export async function listLocalPipelines(workDir: string): Promise<PipelineIdentity[]> {
  try {
    return await listPipelines(workDir);
  } catch (error) {
    if (error instanceof PipelineError) throw error;
    throw usageError(
      `Cannot read the working folder ${resolve(workDir)}: ${errorMessage(error)}. Name another with --work-dir.`,
    );
  }
}

/** Keeps the pipelines that `--dataset` and `--pipeline` name, and throws if there is none. */
export function filterByOptions(
  pipelines: readonly PipelineIdentity[],
  { dataset, pipeline }: TargetOptions,
  place: string,
): PipelineIdentity[] {
  let candidates = [...pipelines];
  if (dataset !== undefined) {
    const names = [...new Set(candidates.flatMap((candidate) => resolveDataset(candidate) ?? []))];
    candidates = candidates.filter((candidate) => isInDataset(candidate, dataset));
    if (candidates.length === 0)
      throw usageError(`No pipeline in ${place} has the dataset "${dataset}". ${suggest(dataset, names)}`);
  }
  if (pipeline !== undefined) {
    const names = [...new Set(candidates.map(({ name }) => name))];
    candidates = candidates.filter(({ name }) => name === pipeline);
    if (candidates.length === 0)
      throw usageError(`There is no pipeline "${pipeline}" in ${place}. ${suggest(pipeline, names)}`);
  }
  return candidates;
}

/** The fewest flags that tell one pipeline from the other candidates. */
function formatDistinguishingFlags(identity: PipelineIdentity, candidates: readonly PipelineIdentity[]): string {
  const { name: pipeline, destination } = identity;
  const hasUniqueName = candidates.filter(({ name }) => name === pipeline).length === 1;
  if (hasUniqueName) return formatFlags({ pipeline });
  const dataset = resolveDataset(identity);
  if (candidates.every((other) => other.destination === destination)) return formatFlags({ pipeline, dataset });
  const duckdb = getDuckdbFile(destination);
  const flags = formatFlags({ pipeline, duckdb, dataset });
  return duckdb ? flags : `${flags} --destination (a module that exports ${destination})`;
}

export function severalPipelinesError(candidates: readonly PipelineIdentity[]): PipelineError {
  const lines = candidates.map((candidate) => printable(` ${formatDistinguishingFlags(candidate, candidates)}`));
  return usageError(`There are several pipelines. Add one of:\n${lines.sort().join('\n')}`);
}
