import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { splitBudget, type Settings } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { resolve } from 'node:path';

/** The options of every DuckDB that Millrace opens. None may download an extension. */
export const DUCKDB_OPTIONS = { autoinstall_known_extensions: 'false', enable_external_file_cache: 'false' } as const;

/** A size as DuckDB's settings take it. */
export const duckDBSize = (bytes: number): string => `${Math.max(0, Math.floor(bytes / 1024))}KiB`;

/** DuckDB makes the folder when it first spills, and removes it when it closes. Outside a run there is no scratch folder. */
export function spillFolder(scratchDir: string | undefined): string {
  return resolve(
    scratchDir !== undefined && existsSync(scratchDir) ? scratchDir : tmpdir(),
    `millrace-spill-${randomUUID()}`,
  );
}

/** A connection that prints and parses times the same way on every machine. */
export async function connectInUtc(instance: DuckDBInstance): Promise<DuckDBConnection> {
  const connection = await instance.connect();
  await connection.run("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'");
  return connection;
}

export interface DuckDBLease {
  readonly connection: DuckDBConnection;
  release(): void;
}

/**
 * Whether a query may share out its work. While a shared one has nothing for its caller's thread to do, that thread
 * spins, so queries that each keep one thread busy, several at once, are quicker alone.
 */
type Threading = 'shared' | 'alone';

/** By threading and scratch folder, so that each pipeline's spills count against its own budget. */
const instances = new Map<string, { instance: Promise<DuckDBInstance>; leases: number }>();

function create(settings: Settings, threading: Threading): Promise<DuckDBInstance> {
  const { duckDB, spill } = splitBudget(settings);
  return DuckDBInstance.create(':memory:', {
    ...DUCKDB_OPTIONS,
    threads: String(threading === 'alone' ? 1 : settings.normalizeWorkers),
    memory_limit: duckDBSize(duckDB),
    temp_directory: spillFolder(settings.scratchDir),
    ...(spill < Infinity && { max_temp_directory_size: duckDBSize(spill) }),
  });
}

/**
 * A connection to the pipeline's in-memory DuckDB, which lives as long as any lease does. An abort interrupts the
 * running query.
 */
export async function leaseEmbedded(
  settings: Settings,
  signal?: AbortSignal,
  threading: Threading = 'shared',
): Promise<DuckDBLease> {
  const key = `${threading} ${settings.scratchDir}`;
  const held = instances.get(key) ?? { instance: create(settings, threading), leases: 0 };
  instances.set(key, held);
  held.leases++;
  const instance = await held.instance;
  const connection = await connectInUtc(instance);
  const interrupt = (): void => connection.interrupt();
  signal?.addEventListener('abort', interrupt);
  return {
    connection,
    release() {
      signal?.removeEventListener('abort', interrupt);
      connection.closeSync();
      if (--held.leases > 0) return;
      instances.delete(key);
      instance.closeSync();
    },
  };
}
