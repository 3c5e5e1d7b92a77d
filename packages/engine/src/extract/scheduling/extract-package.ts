// One load package, from an empty folder to its sealed manifest.
import { PipelineError, rootTableName, type Abilities, type ResourceId } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../../catalog.js';
import {
  countRows,
  PACKAGE_FORMAT_VERSION,
  listUnits,
  type Manifest,
  type ManifestUnit,
  type PackageState,
  type PackageWrite,
} from '../../packages/manifest.js';
import type { SeenFolder } from '../../packages/seen-files.js';
import type { SealedPackage } from '../../packages/store.js';
import type { Session } from '../../run/session.js';
import { PackageFiles } from '../output/package-files.js';
import { PackageOutput, type OutputContext } from '../output/package-output.js';
import { StorageRoom, type StorageDependencies } from '../output/storage-room.js';
import type { ResourceWriters, RunningUnit } from './running-unit.js';

export type PackageDependencies = StorageDependencies &
  Pick<Session, 'abilities' | 'options' | 'store' | 'recorder' | 'meter'>;

export interface PackagePlan {
  /** The first of its units, which the package is named after. */
  readonly id: ResourceId;
  readonly loadId: string;
  /** The units that go into the package, each when its turn comes. */
  readonly running: AsyncIterable<RunningUnit>;
  readonly catalog: Catalog;
  /** Whether its files may move to the destination's staging when the disk is full. */
  readonly mayStage: boolean;
}

/** A unit that has written its rows into the package. */
interface FilledUnit {
  readonly running: RunningUnit;
  readonly writers: ResourceWriters;
}

/** Whether loading a write would add a row, remove one, or change the schema. */
export function changesAnything({ parts, schema, base, truncate, disposition, deletions }: PackageWrite): boolean {
  const [rootParts = []] = parts;
  const removesRows = truncate || disposition === 'scd2' || (deletions !== undefined && base !== undefined);
  return countRows(rootParts) > 0 || removesRows || !isDeepStrictEqual(schema.tables, base?.tables);
}

/** Refuses key sets on a destination that cannot match them. `checkUnits` catches most from the options alone. */
export function checkKeySets(writes: readonly PackageWrite[], { matchesKeySets }: Abilities): void {
  const write = writes.find(({ deletions, spared }) => deletions ?? spared);
  if (!write || matchesKeySets) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `This load must ${write.deletions ? 'delete' : 'keep'} some rows of "${rootTableName(write.schema)}" by their ` +
      'key, and this destination cannot delete or match rows so. ' +
      'Load the table anew with refresh: true, or use another destination.',
  );
}

/** The changes of incremental state that must commit together with the writes. */
function collectStates(
  filled: readonly FilledUnit[],
  writes: readonly PackageWrite[],
  loadId: string,
  target: SeenFolder,
): PackageState[] {
  const writtenTables = new Set(writes.map(({ schema }) => rootTableName(schema)));
  const states: PackageState[] = [];
  for (const { writers } of filled) {
    for (const [{ incrementalState }, writer] of writers) {
      const tables = writer.tables.filter((table) => writtenTables.has(table));
      const state = incrementalState.takeStateChange(loadId, tables, writes.length > 0, target);
      if (state) states.push(state);
    }
  }
  return states;
}

function describeUnit({ running, writers }: FilledUnit): ManifestUnit {
  const counts = [...writers].map(([{ spec }, writer]) => [spec.name, writer.counts] as const);
  return { ...running.id, resources: Object.fromEntries(counts) };
}

async function buildManifest(
  { id, loadId, mayStage }: PackagePlan,
  output: PackageOutput,
  filled: readonly FilledUnit[],
  folder: string,
  { abilities, client, options, scratch }: PackageDependencies,
): Promise<Manifest> {
  const checkRoom = (bytes: number): void => scratch.checkFits(`What "${id.resource}" must remember`, bytes);
  const writes = (await output.finish()).filter(changesAnything);
  checkKeySets(writes, abilities);
  const [first, ...companions] = filled.map(describeUnit);
  const sourceChanges = filled.flatMap(({ running }) => running.follower.takeChanges());
  const isLastPackage = filled.every(({ running }) => running.isDone && !running.checksDeletes);
  // A package that `extract()` leaves for later goes by its range, unless it has met stored rows.
  const isBackfill = filled
    .flatMap(({ running }) => running.resources)
    .some(({ spec, backfillScreen }) => (mayStage ? spec.options.incremental?.endValue !== undefined : backfillScreen));
  return {
    formatVersion: PACKAGE_FORMAT_VERSION,
    loadId,
    ...(isBackfill && { isBackfill }),
    place: client.place,
    ...id,
    resources: first?.resources ?? {},
    ...(companions.length > 0 && { companions }),
    // Under `commitEvery` or `deletes`, only the last package says that the work is done.
    idempotencyKey: isLastPackage ? options.idempotencyKey : undefined,
    writes,
    states: collectStates(filled, writes, loadId, { folder, checkRoom }),
    ...(sourceChanges.length > 0 && { sourceChanges }),
  };
}

/** Gives `undefined` when there was nothing to commit. A failure leaves no package. */
export async function extractPackage(
  plan: PackagePlan,
  services: PackageDependencies,
): Promise<SealedPackage | undefined> {
  const { store, recorder, settings, abilities, meter, options } = services;
  const draft = await store.create(plan.loadId);
  const files = new PackageFiles(draft.folder, meter, settings);
  const context: OutputContext = {
    settings,
    abilities,
    catalog: plan.catalog,
    refresh: options.refresh ?? false,
    warn: (name, text) => recorder.warn(name, text),
  };
  const output = new PackageOutput(files, new StorageRoom(plan.loadId, files, services, plan.mayStage), context);
  try {
    const filled: FilledUnit[] = [];
    for await (const running of plan.running) {
      filled.push({ running, writers: await running.fill(output, plan.loadId) });
    }
    const manifest = await buildManifest(plan, output, filled, draft.folder, services);
    const changesDestination = manifest.writes.length > 0 || manifest.states.length > 0;
    // An idempotency key must be recorded even if nothing else changes.
    if (changesDestination || manifest.idempotencyKey) {
      recorder.hold(manifest);
      return await store.seal(draft, manifest, 'extracted');
    }
    for (const unit of listUnits(manifest)) recorder.count(unit);
    await store.remove(draft);
    return undefined;
  } catch (error) {
    await output.waitForWrites();
    // The next run sweeps up what cannot be removed now.
    await store.remove(draft).catch(() => {});
    throw error;
  }
}

/**
 * Seals a package without rows, for a unit whose rows turned out not to be sorted after some of them had committed.
 * Its cursor may have passed rows that were still to come, and the next run must know that.
 */
export async function sealDoubtfulState(
  running: RunningUnit,
  loadId: string,
  { client, recorder, store }: Pick<PackageDependencies, 'client' | 'recorder' | 'store'>,
): Promise<SealedPackage> {
  const doubt = 'rows broke "rowOrder" after some pieces had committed';
  const manifest: Manifest = {
    formatVersion: PACKAGE_FORMAT_VERSION,
    loadId,
    place: client.place,
    ...running.id,
    resources: Object.fromEntries(running.resources.map(({ spec }) => [spec.name, {}])),
    writes: [],
    states: running.resources.flatMap(({ incrementalState }) => incrementalState.markDoubtful(doubt) ?? []),
  };
  recorder.hold(manifest);
  return store.seal(await store.create(loadId), manifest, 'extracted');
}
