// Buffers and DuckDB get their memory from allocators that keep much of it once it is freed, each thread its own.
// Node cannot tell them to give it back. DuckDB does, for the whole process, whenever its memory limit is set.
import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { DUCKDB_OPTIONS } from './embedded.js';

/** DuckDB passes on to the system's allocator only one request in this time. */
const MIN_INTERVAL_MS = 100;

/** It takes about 4 MiB, so it exists only once memory has been tight. */
let trimmer: Promise<{ instance: DuckDBInstance; connection: DuckDBConnection }> | undefined;
let trimming: Promise<void> | undefined;
let lastTrim = { atMs: -Infinity, residentBytes: 0 };

async function openTrimmer(): Promise<{ instance: DuckDBInstance; connection: DuckDBConnection }> {
  const instance = await DuckDBInstance.create(':memory:', { ...DUCKDB_OPTIONS, threads: '1' });
  return { instance, connection: await instance.connect() };
}

async function trim(): Promise<void> {
  trimmer ??= openTrimmer();
  await (await trimmer).connection.run("SET memory_limit = '64MiB'");
  lastTrim = { atMs: performance.now(), residentBytes: process.memoryUsage.rss() };
}

/** Gives freed memory back to the system, if the process has grown by `minGrowthBytes` or some time has passed. */
export async function trimNativeMemory(minGrowthBytes: number): Promise<void> {
  const hasGrown = process.memoryUsage.rss() - lastTrim.residentBytes >= minGrowthBytes;
  const isDue = hasGrown || performance.now() - lastTrim.atMs >= 2 * MIN_INTERVAL_MS;
  if (isDue) trimming ??= trim().finally(() => (trimming = undefined));
  await trimming;
}

/** A later trim opens it again. */
export async function closeTrimmer(): Promise<void> {
  const closing = trimmer;
  trimmer = undefined;
  await trimming?.catch(() => {});
  const opened = await closing?.catch(() => undefined);
  opened?.connection.closeSync();
  opened?.instance.closeSync();
}
