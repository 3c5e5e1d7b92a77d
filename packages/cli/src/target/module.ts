// A destination or a pipeline that the user's own module makes, with whatever credentials it needs.
import { isRecord, errorMessage, PipelineError, redact, type Destination } from '@millrace/core';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';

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

/** The module's one export of a kind. `missing` is the message if there is no such file. */
export async function exportOfModule<Export>(
  path: string,
  isWanted: (value: unknown) => value is Export,
  kind: string,
  missing: string,
): Promise<Export> {
  const file = resolve(path);
  // The path is not shown, since it may be a URL with a password, given by mistake.
  if (!existsSync(file)) throw new PipelineError('INVALID_OPTION', missing);
  const exported = await importFile(file).catch((cause: unknown) => {
    throw new PipelineError('INVALID_OPTION', `Cannot import ${file}: ${redact(errorMessage(cause))}`);
  });
  // A module that was compiled to CommonJS has its exports inside its default one.
  const inner = isRecord(exported['default']) ? exported['default'] : {};
  const preferred = [exported['default'], inner['default']].find(isWanted);
  const found = preferred
    ? [preferred]
    : [...new Set([...Object.values(exported), ...Object.values(inner)].filter(isWanted))];
  if (found.length === 1) return found[0]!;
  throw new PipelineError(
    'INVALID_OPTION',
    `${file} exports ${found.length === 0 ? `no ${kind}` : `several ${kind}s`}. Make the one to open its default export.`,
  );
}

export function destinationOfModule(path: string): Promise<Destination> {
  return exportOfModule(
    path,
    isDestination,
    'destination',
    'There is no such file as --destination names. Give a module that has: export default postgres(…), or another destination.',
  );
}
