// These load the engine only when they are called, so that `init` and `--help` start without it.
import type { PipelineManager } from '@millrace/engine/manage';
import { listConfigured } from './config.js';
import type { PipelineSearch } from './find-pipeline.js';
import type { TargetOptions } from './options.js';
import type { TracedRuns } from './runs.js';

export async function openPipeline(options: TargetOptions, search: PipelineSearch): Promise<PipelineManager> {
  const { findPipeline } = await import('./find-pipeline.js');
  return findPipeline(options, search);
}

export async function openRuns(options: TargetOptions): Promise<TracedRuns> {
  const { requireRuns } = await import('./runs.js');
  return requireRuns(options, await listConfigured(options));
}
