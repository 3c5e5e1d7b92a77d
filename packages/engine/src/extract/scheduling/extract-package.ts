import { PipelineError, rootTableName, type Abilities } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../../catalog.js';
import {
  countRows,
  PACKAGE_FORMAT_VERSION,
  listUnits,
  type Manifest,
  type ManifestUnit,
  type PackageWrite,
} from '../../packages/manifest.js';
import type { SealedPackage } from '../../packages/store.js';
import type { Session } from '../../run/session.js';
import { PackageFiles } from '../output/package-files.js';
import { PackageOutput, type OutputContext } from '../output/package-output.js';
import type { RunningUnit, ResourceWriters } from './running-unit.js';
import { StorageRoom } from '../output/storage-room.js';

export interface PackagePlan {
  readonly loadId: string;
  /** What goes into the package, in turn. */
  readonly running: AsyncIterable<RunningUnit> | Iterable<RunningUnit>;
  readonly catalog: Catalog;
  readonly mayStage: boolean;
}

export function changesAnything({ parts, schema, base, truncate, disposition, deletions }: PackageWrite): boolean {
  const removesRows = truncate || disposition === 'scd2' || (deletions !== undefined && base !== undefined);
  return countRows(parts[0]!) > 0 || removesRows || !isDeepStrictEqual(schema.tables, base?.tables);
}

/** Most such writes are refused before anything is read. These show only in the data. */
export function checkKeySets(writes: readonly PackageWrite[], { matchesKeySets }: Abilities): void {
  const write = writes.find(({ deletions, spared }) => deletions ?? spared);
  if (!write || matchesKeySets) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `This load must ${write.deletions ? 'delete' : 'keep'} some rows of "${rootTableName(write.schema)}" by their key, and this destination cannot delete or match rows so. Load the table anew with refresh: true, or use another destination.`,
  );
}

async function manifestOf(
  { loadId }: PackagePlan,
  output: PackageOutput,
  filled: ReadonlyMap<RunningUnit, ResourceWriters>,
  session: Session,
): Promise<Manifest> {
  const writes = (await output.finish()).filter(changesAnything);
  checkKeySets(writes, session.abilities);
  const written = new Set(writes.map(({ schema }) => rootTableName(schema)));
  const states = [...filled.values()].flatMap((writers) =>
    [...writers].flatMap(
      ([{ incrementalState: progress }, writer]) =>
        progress.checkpoint(
          loadId,
          writer.tables.filter((table) => written.has(table)),
          writes.length > 0,
        ) ?? [],
    ),
  );
  const [first, ...companions] = [...filled].map(([{ id }, writers]): ManifestUnit => ({
    ...id,
    resources: Object.fromEntries([...writers].map(([{ spec }, writer]) => [spec.name, writer.counts])),
  }));
  const own = [...filled.keys()];
  return {
    formatVersion: PACKAGE_FORMAT_VERSION,
    loadId,
    place: session.client.place,
    ...first!,
    ...(companions.length > 0 && { companions }),
    // Only the last piece says that the work is done.
    idempotencyKey: own.every(({ isDone }) => isDone) ? session.options.idempotencyKey : undefined,
    writes,
    states,
  };
}

/** Gives `undefined` when there was nothing to commit. A failure leaves no package. */
export async function extractPackage(plan: PackagePlan, session: Session): Promise<SealedPackage | undefined> {
  const { store, recorder, settings, abilities, meter } = session;
  const draft = await store.create(plan.loadId);
  const files = new PackageFiles(draft.folder, meter);
  const filled = new Map<RunningUnit, ResourceWriters>();
  const context: OutputContext = {
    settings,
    abilities,
    catalog: plan.catalog,
    refresh: session.options.refresh ?? false,
    warn: (name, text) => recorder.warn(name, text),
  };
  const output = new PackageOutput(files, new StorageRoom(plan.loadId, files, session, plan.mayStage), context);
  try {
    for await (const running of plan.running) filled.set(running, await running.fill(output, plan.loadId));
    const manifest = await manifestOf(plan, output, filled, session);
    if (manifest.writes.length > 0 || manifest.states.length > 0 || manifest.idempotencyKey) {
      recorder.hold(manifest);
      return await store.seal(draft, manifest, 'extracted');
    }
    for (const unit of listUnits(manifest)) recorder.count(unit);
    await store.remove(draft);
    return undefined;
  } catch (error) {
    await output.settle();
    // The next run sweeps up what cannot be removed now.
    await store.remove(draft).catch(() => {});
    throw error;
  }
}

/**
 * For a unit whose rows turned out not to be sorted after some pieces had committed. Their cursor may have passed rows
 * that were still to come, and the next run must know that.
 */
export async function sealDoubt(running: RunningUnit, loadId: string, session: Session): Promise<SealedPackage> {
  const doubt = 'rows broke "rowOrder" after some pieces had committed';
  const manifest: Manifest = {
    formatVersion: PACKAGE_FORMAT_VERSION,
    loadId,
    place: session.client.place,
    ...running.id,
    resources: Object.fromEntries(running.resources.map(({ spec }) => [spec.name, {}])),
    writes: [],
    states: running.resources.flatMap(({ incrementalState: progress }) => progress.inDoubt(doubt) ?? []),
  };
  session.recorder.hold(manifest);
  return session.store.seal(await session.store.create(loadId), manifest, 'extracted');
}
