import { PipelineError, type ConnectOptions } from '@millrace/core';
import { createHash } from 'node:crypto';

/** Tells a pipeline and its dataset from any other, in 12 characters that fit in any name. */
export const runKey = ({ pipeline, dataset = 'main' }: ConnectOptions): string =>
  createHash('sha256')
    .update(JSON.stringify([dataset.toLowerCase(), pipeline]))
    .digest('hex')
    .slice(0, 12);

export function alreadyRunning({ pipeline }: ConnectOptions, where: string): PipelineError {
  return new PipelineError(
    'ALREADY_RUNNING',
    `The pipeline "${pipeline}" is already running in ${where}. Wait for that run to end, or give this one another name.`,
  );
}
