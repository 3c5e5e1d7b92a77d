import { PipelineError, type ConnectOptions } from '@millrace/core';
import { createHash } from 'node:crypto';

/** Identifies a pipeline in a dataset, in 12 hex digits that fit in the name of any lock, file or table. */
export function runKey({ pipeline, dataset = 'main' }: ConnectOptions): string {
  return createHash('sha256')
    .update(JSON.stringify([dataset.toLowerCase(), pipeline]))
    .digest('hex')
    .slice(0, 12);
}

/** The error for a run that finds its pipeline's lock taken. `holder` is a phrase such as "another process". */
export function alreadyRunning({ pipeline }: ConnectOptions, holder: string): PipelineError {
  return new PipelineError(
    'ALREADY_RUNNING',
    `The pipeline "${pipeline}" is already running in ${holder}. Wait for that run to end, ` +
      'or give this one another name.',
  );
}
