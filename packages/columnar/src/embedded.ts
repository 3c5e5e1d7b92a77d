import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { measureSpareMemory, splitBudget, untouchedBytes, type Settings } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { resolve } from 'node:path';

/** The options of every DuckDB that Millrace opens. None may download an extension. */
export const DUCKDB_OPTIONS = { autoinstall_known_extensions: 'false', enable_external_file_cache: 'false' } as const;

/**
 * The options of a DuckDB that reads a load's rows. It would otherwise gather short chunks into long ones, however
 * large their rows, and read whole row groups ahead, which gains nothing on a local disk.
 */
export const LOADING_OPTIONS = {
  ...DUCKDB_OPTIONS,
  enable_caching_operators: 'false',
  read_ahead_depth: '0',
  disable_parquet_prefetching: 'true',
} as const;

/** Formats a size as DuckDB's settings take it. */
export const duckDBSize = (bytes: number): string => `${Math.max(0, Math.floor(bytes / 1024))}KiB`;

/**
 * Picks a new folder for DuckDB to spill to. DuckDB makes it when it first spills, and removes it when it closes.
 * Outside a run there is no scratch folder, and the system's is used.
 */
export function spillFolder(scratchDir: string | undefined): string {
  const parent = scratchDir !== undefined && existsSync(scratchDir) ? scratchDir : tmpdir();
  return resolve(parent, `millrace-spill-${randomUUID()}`);
}

/** Opens a connection that prints and parses times the same way on every machine. */
export async function connectInUtc(instance: DuckDBInstance): Promise<DuckDBConnection> {
  const connection = await instance.connect();
  await connection.run("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'");
  return connection;
}

export interface DuckDBLease {
  readonly connection: DuckDBConnection;
  /**
   * For a query that ran out of memory: gives one thread all that was spare when the lease began. It tells whether that
   * is more than the query had, and so worth another try.
   */
  enlarge(columnCount: number): Promise<boolean>;
  release(): void;
}

/**
 * Whether a query shares its work among DuckDB's threads, or runs alone on its caller's. The caller's thread spins
 * while a shared query has nothing for it to do. So when several small queries run at once, `alone` is quicker.
 */
type Threading = 'shared' | 'alone';

/** There is one instance for each threading and scratch folder, so each pipeline spills within its own budget. */
const instances = new Map<string, { instance: Promise<DuckDBInstance>; leases: number }>();

function createInstance(settings: Settings, threading: Threading): Promise<DuckDBInstance> {
  const { duckDB, spill } = splitBudget(settings);
  return DuckDBInstance.create(':memory:', {
    ...LOADING_OPTIONS,
    threads: String(threading === 'alone' ? 1 : settings.normalizeWorkers),
    memory_limit: duckDBSize(duckDB),
    temp_directory: spillFolder(settings.scratchDir),
    ...(spill < Infinity && { max_temp_directory_size: duckDBSize(spill) }),
  });
}

/**
 * Opens a connection to the pipeline's in-memory DuckDB, which lives as long as any lease does. An abort interrupts
 * the running query.
 */
export async function leaseEmbedded(
  settings: Settings,
  signal?: AbortSignal,
  threading: Threading = 'shared',
): Promise<DuckDBLease> {
  const key = `${threading} ${settings.scratchDir}`;
  const entry = instances.get(key) ?? { instance: createInstance(settings, threading), leases: 0 };
  instances.set(key, entry);
  entry.leases++;
  const instance = await entry.instance;
  const connection = await connectInUtc(instance);
  const interrupt = (): void => connection.interrupt();
  signal?.addEventListener('abort', interrupt);
  const spareBytes = measureSpareMemory(settings);
  let enlargedBytes = 0;
  return {
    connection,
    async enlarge(columnCount) {
      const bytes = spareBytes + untouchedBytes(columnCount);
      if (bytes <= enlargedBytes) return false;
      enlargedBytes = bytes;
      await connection.run(`SET threads = 1; SET memory_limit = '${duckDBSize(bytes)}'`);
      return true;
    },
    release() {
      signal?.removeEventListener('abort', interrupt);
      connection.closeSync();
      entry.leases--;
      if (entry.leases > 0) return;
      instances.delete(key);
      instance.closeSync();
    },
  };
}
