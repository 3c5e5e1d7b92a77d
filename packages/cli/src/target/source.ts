// Imports the source that the user's own module makes. Its URL is a secret, so no command can find it in the state.
import type { Unit } from '@millrace/core';
import { listConfigured } from './config.js';
import { importExport } from './module.js';
import type { TargetOptions } from './options.js';

export async function importSource(path: string, noFileMessage: string): Promise<object> {
  const { isRunnableSource } = await import('@millrace/sdk');
  const isSources = (value: unknown): value is object =>
    Array.isArray(value) ? value.length > 0 && value.every(isRunnableSource) : isRunnableSource(value);
  return importExport(path, isSources, 'source', noFileMessage);
}

/** Gives the units of the module that `--source` names, and none without that option. */
export async function importUnits(path: string | undefined): Promise<readonly Unit[]> {
  if (path === undefined) return [];
  const source = await importSource(
    path,
    'There is no such file as --source names. Give a module that exports the source.',
  );
  const { prepare } = await import('@millrace/sdk');
  return (await prepare('--source', source, {})).units;
}

/** Gives the units of a pipeline's source in the config, or `undefined` if the pipeline does not come from there. */
export async function loadConfiguredUnits(name: string, options: TargetOptions): Promise<readonly Unit[] | undefined> {
  const [configured] = await listConfigured({ ...options, pipeline: name });
  if (!configured) return undefined;
  const { prepare } = await import('@millrace/sdk');
  return (await prepare(`The pipeline "${name}"`, await configured.loadSource(), {})).units;
}
