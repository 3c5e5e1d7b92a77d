// The one place where an option or a stored id becomes a destination.
import { PipelineError, type Destination } from '@millrace/core';
import { duckdb } from '@millrace/destinations';
import { destinationOfModule } from './module.js';
import type { TargetOptions } from './options.js';

/** By the start of an id. */
const DEFAULT_DATASETS = { 'duckdb:': 'main', 'postgres:': 'public' };

export const defaultDatasetOf = (id: string): string | undefined =>
  Object.entries(DEFAULT_DATASETS).find(([start]) => id.startsWith(start))?.[1];

/** Such a database ended with its process. */
export const wasInMemory = (id: string): boolean => id.startsWith('duckdb::memory:');

export async function destinationOfOptions(options: TargetOptions): Promise<Destination | undefined> {
  if (options.destination !== undefined) return destinationOfModule(options.destination);
  return options.duckdb === undefined ? undefined : duckdb(options.duckdb);
}

/** The option that names this destination, if its id is enough to open it. No id holds credentials. */
export function optionsOfDestination(id: string): TargetOptions {
  const [, file] = /^duckdb:(?!:open:$)(.+)$/s.exec(id) ?? [];
  return file === undefined ? {} : { duckdb: file };
}

/** One that needs `--destination` fails only on connecting, so that its packages can still be listed. */
export function destinationOfId(id: string): Destination {
  const { duckdb: file } = optionsOfDestination(id);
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
