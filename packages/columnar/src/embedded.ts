import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import type { Settings } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** The options of every DuckDB that Millrace opens. None may download an extension. */
export function duckDBOptions(settings: Pick<Settings, 'cpuLimit'>): Record<string, string> {
  return { autoinstall_known_extensions: 'false', threads: String(settings.cpuLimit) };
}

/** A connection that prints and parses times the same way on every machine. */
export async function connectInUtc(instance: DuckDBInstance): Promise<DuckDBConnection> {
  const connection = await instance.connect();
  await connection.run("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'");
  return connection;
}

export interface Lease {
  readonly connection: DuckDBConnection;
  release(): void;
}

let shared: { instance: Promise<DuckDBInstance>; leases: number } | undefined;

/**
 * A connection to the process's one in-memory DuckDB, which lives as long as any lease does. An abort interrupts
 * the running query.
 */
export async function leaseEmbedded(settings: Settings, signal?: AbortSignal): Promise<Lease> {
  const options = { ...duckDBOptions(settings), temp_directory: join(tmpdir(), `millrace-spill-${randomUUID()}`) };
  const held = (shared ??= { instance: DuckDBInstance.create(':memory:', options), leases: 0 });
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
      shared = undefined;
      instance.closeSync();
    },
  };
}
