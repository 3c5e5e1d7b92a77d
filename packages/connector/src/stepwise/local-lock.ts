// A run sweeps its working folder, so two runs must never share one. Node has no file locks. DuckDB takes the operating
// system's lock on a database file, and that is freed when its process dies, so an empty database serves as the lock.
import { DuckDBInstance } from '@duckdb/node-api';
import { DUCKDB_OPTIONS } from '@millrace/columnar';
import { errorMessage, PipelineError, type ConnectOptions } from '@millrace/core';
import { mkdir, realpath, rm } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { isLocked } from '../duckdb/locks.js';
import { pipelineKey } from './records.js';

/** The operating system's lock does not keep out this process itself. */
const heldPaths = new Set<string>();

function alreadyRunningHere({ pipeline }: ConnectOptions, holder: string): PipelineError {
  return new PipelineError(
    'ALREADY_RUNNING',
    `The pipeline "${pipeline}" is already running in ${holder}, with this working folder. Wait for that run to end.`,
  );
}

function unwritableFolderError(cause: unknown): PipelineError {
  return new PipelineError(
    'INVALID_OPTION',
    `Cannot write to the working folder: ${errorMessage(cause)}. Set "workDir" to a folder that can be written.`,
    { cause },
  );
}

/** The lock file is beside the scratch folder, since that is emptied at the start of a run. */
async function findLockPath(destinationId: string, { settings, dataset, pipeline }: ConnectOptions): Promise<string> {
  const scratch = resolve(settings.scratchDir);
  const key = pipelineKey(JSON.stringify([destinationId, dataset, pipeline]));
  try {
    await mkdir(dirname(scratch), { recursive: true });
    return join(await realpath(dirname(scratch)), `${basename(scratch)}-${key}.lock`);
  } catch (error) {
    throw unwritableFolderError(error);
  }
}

async function openLockFile(path: string): Promise<DuckDBInstance> {
  const open = (): Promise<DuckDBInstance> => DuckDBInstance.create(path, { ...DUCKDB_OPTIONS, threads: '1' });
  try {
    return await open();
  } catch (error) {
    if (isLocked(error)) throw error;
    // The process that made the file was killed halfway.
    await rm(path, { force: true });
    return open();
  }
}

/** Takes the pipeline's lock in its working folder, and gives the function that frees it. */
export async function lockLocally(destinationId: string, options: ConnectOptions): Promise<() => void> {
  const path = await findLockPath(destinationId, options);
  if (heldPaths.has(path)) throw alreadyRunningHere(options, 'this process');
  heldPaths.add(path);
  try {
    const instance = await openLockFile(path);
    return () => {
      instance.closeSync();
      heldPaths.delete(path);
    };
  } catch (error) {
    heldPaths.delete(path);
    throw isLocked(error) ? alreadyRunningHere(options, 'another process') : unwritableFolderError(error);
  }
}
