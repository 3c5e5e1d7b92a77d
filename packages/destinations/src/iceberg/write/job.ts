// The scratch folder and the limits for one piece of work on a table: preparing a load, or rebasing one.
import { spillFolder } from '@millrace/columnar';
import { explainShortage, isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { PipelineError, type Settings } from '@millrace/core';
import { mkdir, rm } from 'node:fs/promises';
import type { ScanSpace } from '../read/scan.js';
import { explainRefusal } from './conversion.js';

const MAX_FETCH_BYTES = 128 * 2 ** 20;
/** The share of a job's disk for the stored files that it reads. The rest is for the files that it writes. */
const FETCH_SHARE = 1 / 4;

interface WriteJobOptions {
  readonly attemptId: string;
  readonly settings: Settings;
  /** How much disk the job may use. */
  readonly spillBytes: number;
  readonly signal: AbortSignal;
}

export interface WriteJob extends ScanSpace, WriteJobOptions {
  readonly signal: AbortSignal;
}

function explainFailure(table: string, settings: Settings, error: unknown): unknown {
  if (error instanceof PipelineError || !isOutOfMemory(error)) return explainRefusal(error);
  return explainShortage(`load the table "${table}"`, error, settings);
}

/** Runs `work` with a scratch folder of its own, and turns DuckDB's errors into ones that say what to do. */
export async function withJob<Result>(
  table: string,
  options: WriteJobOptions,
  work: (job: WriteJob) => Promise<Result>,
): Promise<Result> {
  const folder = spillFolder(options.settings.scratchDir);
  await mkdir(folder, { mode: 0o700 });
  try {
    return await work({
      ...options,
      folder,
      maxFetchBytes: Math.min(MAX_FETCH_BYTES, options.spillBytes * FETCH_SHARE),
      spillBytes: options.spillBytes * (1 - FETCH_SHARE),
    });
  } catch (error) {
    options.signal.throwIfAborted();
    throw explainFailure(table, options.settings, error);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
