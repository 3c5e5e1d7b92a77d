// The one place where an option or a stored id becomes a destination.
import { PipelineError, type Destination } from '@millrace/core';
import { duckdb } from '@millrace/destinations';
import { importDestination } from './module.js';
import type { TargetOptions } from './options.js';

/** The default dataset of a kind of destination, by the start of its id. */
const DEFAULT_DATASETS = { 'duckdb:': 'main', 'postgres:': 'public' };

export function getDefaultDataset(id: string): string | undefined {
  const [, dataset] = Object.entries(DEFAULT_DATASETS).find(([prefix]) => id.startsWith(prefix)) ?? [];
  return dataset;
}

/** A database in memory ended with its process, so no command can open it. */
export const wasInMemory = (id: string): boolean => id.startsWith('duckdb::memory:');

export async function destinationFromOptions(options: TargetOptions): Promise<Destination | undefined> {
  if (options.destination !== undefined) return importDestination(options.destination);
  return options.duckdb === undefined ? undefined : duckdb(options.duckdb);
}

/** The file in a DuckDB destination's id. No other id is enough to open a destination, since none holds credentials. */
export function getDuckdbFile(id: string): string | undefined {
  return /^duckdb:(?!:open:$)(.+)$/s.exec(id)?.[1];
}

/** A destination that needs `--destination` fails only on connecting, so that its packages can still be listed. */
export function destinationFromId(id: string): Destination {
  const file = getDuckdbFile(id);
  if (file !== undefined) return duckdb(file);
  const failure = new PipelineError(
    'DESTINATION_FAILED',
    `The command line cannot open ${id} by itself. Add --destination with a module that exports it.`,
  );
  return {
    id,
    abilities: { maxNameBytes: 0, widensIntegers: false, dispositions: [], commitsTogether: false },
    connect: () => Promise.reject(failure),
    isTransient: () => false,
  };
}
