// The stage that users know as `normalize`: checks an extracted package's files, and reconciles its schemas with those
// now stored, which another load may have changed.
import { PipelineError, QUARANTINE_TABLE, rootTableName, type FileStamp, type Schema } from '@millrace/core';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { schemasAfter } from '../catalog.js';
import { withWriters } from '../ownership/writers.js';
import { isStaged, listParts, listWrittenRoots, type Manifest, type PackageWrite } from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { unifySchemas } from './unify-schemas.js';

/** What this stage uses of a session. */
export type ReconcileDependencies = Pick<Session, 'destination' | 'client' | 'store' | 'recorder' | 'signal'>;

const STATS_AT_ONCE = 256;

const statIfPresent = (path: string): Promise<{ size: number; mtimeMs: number } | undefined> =>
  stat(path).catch(() => undefined);

/** Throws if one of the user's files no longer has the size and time with which it was listed. */
export async function checkStamps(stamps: readonly FileStamp[]): Promise<void> {
  for (let start = 0; start < stamps.length; start += STATS_AT_ONCE)
    await checkSomeStamps(stamps.slice(start, start + STATS_AT_ONCE));
}

async function checkSomeStamps(stamps: readonly FileStamp[]): Promise<void> {
  const found = await Promise.all(stamps.map(({ path }) => statIfPresent(path)));
  const changed = stamps.find(
    ({ size, modifiedMs }, index) => found[index]?.size !== size || found[index].mtimeMs !== modifiedMs,
  );
  if (changed)
    throw new PipelineError(
      'FILE_CHANGED',
      `${changed.path} was changed or removed after it was listed. Run again to read it as it is now.`,
    );
}

/** Checks that the package's own files are whole, and that those it refers to are as they were. */
export async function checkFiles({ folder, manifest }: SealedPackage): Promise<void> {
  const localParts = listParts(manifest).flatMap((part) => (isStaged(part) ? [] : part));
  for (const part of [...localParts, ...manifest.states.flatMap(({ seenFiles = [] }) => seenFiles)]) {
    if ('file' in part) {
      const path = join(folder, part.file);
      if ((await statIfPresent(path))?.size !== part.bytes)
        throw new PipelineError('PACKAGE_UNUSABLE', `The package's file ${path} is missing or cut short.`);
      continue;
    }
    await checkStamps(part.sources);
  }
}

/**
 * Returns the package's writes, each with a schema that extends the one now stored. No file is rewritten, since parts
 * are cast as they load.
 */
export function reconcileWrites({ writes }: Manifest, schemas: readonly Schema[]): PackageWrite[] {
  return writes.map((write) => {
    const root = rootTableName(write.schema);
    if (root === QUARANTINE_TABLE) return write;
    const base = schemas.find((schema) => rootTableName(schema).toLowerCase() === root.toLowerCase());
    const { tables } = unifySchemas(base, write.base, write.schema, write.truncate);
    const schema = withWriters(tables, base, write);
    const partsByTable = new Map(write.schema.tables.map(({ name }, index) => [name, write.parts[index]]));
    const parts = schema.tables.map(({ name }) => partsByTable.get(name) ?? []);
    return { ...write, base, schema, parts };
  });
}

/** Moves an extracted package on to `normalized`. `waiting` holds the packages that will load before it. */
export function reconcilePackage(
  extracted: SealedPackage,
  session: ReconcileDependencies,
  waiting: readonly Manifest[],
): Promise<SealedPackage> {
  const { manifest, loadId } = extracted;
  return session.recorder.timed('normalize', manifest, loadId, async () => {
    await checkFiles(extracted);
    const schemas = await withRetries(session, manifest.resource, () =>
      session.client.readSchemas(listWrittenRoots(manifest)),
    );
    const writes = reconcileWrites(manifest, schemasAfter(schemas, waiting));
    return session.store.seal(extracted, { ...manifest, writes }, 'normalized');
  });
}
