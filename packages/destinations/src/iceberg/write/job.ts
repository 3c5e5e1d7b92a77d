import { spillFolder } from '@millrace/columnar';
import { formatBytes, errorMessage, PipelineError } from '@millrace/core';
import { mkdir, rm } from 'node:fs/promises';
import { isOutOfMemory } from '@millrace/connector/duckdb/sizing';
import type { WriteJob } from './change.js';
import { explainRefusal } from './data-files.js';

const MOST_FETCHED = 128 * 2 ** 20;

function explain(
  table: string,
  { settings: { memoryLimit, storageLimit } }: Pick<WriteJob, 'settings'>,
  error: unknown,
): unknown {
  if (error instanceof PipelineError || !isOutOfMemory(error)) return explainRefusal(error);
  const limits = `"memoryLimit", which is ${formatBytes(memoryLimit)}${storageLimit < Infinity ? `, or "storageLimit", which is ${formatBytes(storageLimit)}` : ''}`;
  return new PipelineError(
    'LIMIT_EXCEEDED',
    `Cannot load the table "${table}": ${errorMessage(error).split('\n')[0]}. Raise ${limits}.`,
    { cause: error },
  );
}

/** Gives work on a table a scratch folder, and shares the room there between stored files that it reads and new ones that it writes. */
export async function withJob<Result>(
  table: string,
  given: Omit<WriteJob, 'folder' | 'maxFetchBytes'>,
  work: (job: WriteJob) => Promise<Result>,
): Promise<Result> {
  const folder = spillFolder(given.settings.scratchDir);
  await mkdir(folder, { mode: 0o700 });
  try {
    return await work({
      ...given,
      folder,
      maxFetchBytes: Math.min(MOST_FETCHED, given.spillBytes / 4),
      spillBytes: given.spillBytes * (3 / 4),
    });
  } catch (error) {
    given.signal.throwIfAborted();
    throw explain(table, given, error);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
