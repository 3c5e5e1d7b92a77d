// Imports a destination or a pipeline that the user's own module makes, with whatever credentials it needs.
import { errorMessage, isRecord, redact, type Destination } from '@millrace/core';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { usageError } from '../errors.js';

const isDestination = (value: unknown): value is Destination =>
  isRecord(value) && typeof value['id'] === 'string' && typeof value['connect'] === 'function';

/** TypeScript goes through the project's own tsx, which is what runs its pipeline. */
async function importFile(file: string): Promise<Record<string, unknown>> {
  if (/\.[cm]?ts$/.test(file)) {
    let tsx: string;
    try {
      tsx = createRequire(file).resolve('tsx');
    } catch (cause) {
      throw new Error('TypeScript needs tsx. Run: npm install --save-dev tsx', { cause });
    }
    await import(pathToFileURL(tsx).href);
  }
  return (await import(pathToFileURL(file).href)) as Record<string, unknown>;
}

/** Imports the module's one export of a kind. `noFileMessage` is for a path where there is no file. */
export async function importExport<Export>(
  path: string,
  isWanted: (value: unknown) => value is Export,
  kind: string,
  noFileMessage: string,
): Promise<Export> {
  const file = resolve(path);
  // The path is not shown, since it may be a URL with a password, given by mistake.
  if (!existsSync(file)) throw usageError(noFileMessage);
  const exported = await importFile(file).catch((cause: unknown) => {
    throw usageError(`Cannot import ${file}: ${redact(errorMessage(cause))}`);
  });
  // A module that was compiled to CommonJS has its exports inside its default one.
  const inner = isRecord(exported['default']) ? exported['default'] : {};
  const preferred = [exported['default'], inner['default']].find(isWanted);
  if (preferred) return preferred;
  const [only, ...others] = new Set([...Object.values(exported), ...Object.values(inner)].filter(isWanted));
  if (only && others.length === 0) return only;
  const found = only ? `several ${kind}s` : `no ${kind}`;
  throw usageError(`${file} exports ${found}. Make the one to open its default export.`);
}

export function importDestination(path: string): Promise<Destination> {
  const noFileMessage =
    'There is no such file as --destination names. ' +
    'Give a module that has: export default postgres(…), or another destination.';
  return importExport(path, isDestination, 'destination', noFileMessage);
}
