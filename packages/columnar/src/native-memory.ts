// Buffers and DuckDB get their memory from allocators that keep much of it once it is freed, each thread its own.
// Node cannot tell them to give it back. DuckDB does, for the whole process, whenever its memory limit is set.
import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { setTimeout } from 'node:timers/promises';
import { DUCKDB_OPTIONS } from './embedded.js';

/** DuckDB passes on to the system's allocator only one request in this time. */
const MIN_INTERVAL_MS = 100;

/** It takes about 4 MiB, so it exists only once memory has been tight. */
let trimmer: Promise<{ instance: DuckDBInstance; connection: DuckDBConnection }> | undefined;
let trimming: Promise<void> | undefined;
let lastTrim = { atMs: -Infinity, residentBytes: 0 };
let passedOnMs = -Infinity;

async function openTrimmer(): Promise<{ instance: DuckDBInstance; connection: DuckDBConnection }> {
  const instance = await DuckDBInstance.create(':memory:', { ...DUCKDB_OPTIONS, threads: '1' });
  return { instance, connection: await instance.connect() };
}

async function trim(): Promise<void> {
  trimmer ??= openTrimmer();
  const isPassedOn = performance.now() - passedOnMs >= MIN_INTERVAL_MS;
  await (await trimmer).connection.run("SET memory_limit = '64MiB'");
  if (isPassedOn) passedOnMs = performance.now();
  lastTrim = { atMs: performance.now(), residentBytes: process.memoryUsage.rss() };
}

/** Gives freed memory back to the system, if the process has grown by `minGrowthBytes` or some time has passed. */
export async function trimNativeMemory(minGrowthBytes: number): Promise<void> {
  const hasGrown = process.memoryUsage.rss() - lastTrim.residentBytes >= minGrowthBytes;
  const isDue = hasGrown || performance.now() - lastTrim.atMs >= 2 * MIN_INTERVAL_MS;
  if (isDue) trimming ??= trim().finally(() => (trimming = undefined));
  await trimming;
}

/** Gives back all that has been freed so far, even if that means waiting for DuckDB to pass a request on. */
export async function trimAllNativeMemory(): Promise<void> {
  await trimming;
  const before = passedOnMs;
  await setTimeout(Math.max(0, Math.ceil(before + MIN_INTERVAL_MS - performance.now())) + 1);
  await trimming;
  if (passedOnMs === before) await trimNativeMemory(-Infinity);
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
