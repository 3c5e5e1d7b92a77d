// A run sweeps its working folder, so two must never share one. Node has no file locks, but DuckDB takes the operating
// system's on its file, and that goes with a dead process.
import { DuckDBInstance } from '@duckdb/node-api';
import { DUCKDB_OPTIONS } from '@millrace/columnar';
import { errorMessage, PipelineError, type ConnectOptions } from '@millrace/core';
import { mkdir, realpath, rm } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { isLocked } from '../duckdb/locks.js';
import { pipelineKey } from './records.js';

/** The operating system's lock does not keep out this process itself. */
const held = new Set<string>();

function alreadyRunning({ pipeline }: ConnectOptions, where: string): PipelineError {
  return new PipelineError(
    'ALREADY_RUNNING',
    `The pipeline "${pipeline}" is already running in ${where}, with this working folder. Wait for that run to end.`,
  );
}

const openLock = (path: string): Promise<DuckDBInstance> =>
  DuckDBInstance.create(path, { ...DUCKDB_OPTIONS, threads: '1' });

async function takeLock(path: string): Promise<DuckDBInstance> {
  try {
    return await openLock(path);
  } catch (error) {
    if (isLocked(error)) throw error;
    // Its maker was killed halfway.
    await rm(path, { force: true });
    return openLock(path);
  }
}

/** Gives the function that unlocks. */
export async function lockLocally(destinationId: string, options: ConnectOptions): Promise<() => void> {
  const fail = (error: unknown): Promise<never> => {
    if (isLocked(error)) return Promise.reject(alreadyRunning(options, 'another process'));
    const text = `Cannot write to the working folder: ${errorMessage(error)}. Set "workDir" to a folder that can be written.`;
    return Promise.reject(new PipelineError('INVALID_OPTION', text, { cause: error }));
  };
  // Beside the scratch folder, which is emptied at the start of a run.
  const scratch = resolve(options.settings.scratchDir);
  const folder = await mkdir(dirname(scratch), { recursive: true })
    .then(() => realpath(dirname(scratch)))
    .catch(fail);
  const path = join(
    folder,
    `${basename(scratch)}-${pipelineKey(JSON.stringify([destinationId, options.dataset, options.pipeline]))}.lock`,
  );
  if (held.has(path)) throw alreadyRunning(options, 'this process');
  held.add(path);
  const instance = await takeLock(path).catch((error: unknown) => {
    held.delete(path);
    return fail(error);
  });
  return () => {
    instance.closeSync();
    held.delete(path);
  };
}
