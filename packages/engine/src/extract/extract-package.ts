import { rootNameOf, type ResourceSpec, type Unit } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../catalog.js';
import { forgottenStates } from '../incremental/emptied-tables.js';
import {
  countRows,
  PACKAGE_FORMAT_VERSION,
  unitsOf,
  type Manifest,
  type ManifestUnit,
  type PackageWrite,
} from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import { twoReplace } from '../run/check-units.js';
import type { Session } from '../run/session.js';
import { PackageFiles } from './package-files.js';
import { PackageOutput, type OutputContext } from './package-output.js';
import type { RunningUnit, Writers } from './running-unit.js';
import { StorageRoom } from './storage-room.js';

export interface PackagePlan {
  readonly loadId: string;
  /** What goes into the package, in turn. */
  readonly running: AsyncIterable<RunningUnit> | Iterable<RunningUnit>;
  /** All the run's units. */
  readonly units: readonly Unit[];
  readonly catalog: Catalog;
  readonly mayStage: boolean;
}

export function changesAnything({ parts, schema, base, truncate, disposition }: PackageWrite): boolean {
  return countRows(parts[0]!) > 0 || truncate || disposition === 'scd2' || !isDeepStrictEqual(schema, base);
}

const labelOf = ({ id }: RunningUnit): string => `${id.source}.${id.resource}`;

export function truncates(unit: RunningUnit, { options }: ResourceSpec, table: string, session: Session): boolean {
  const emptier = session.emptied.get(table.toLowerCase());
  if (options.writeDisposition !== 'replace') return session.options.refresh === true && emptier === undefined;
  if (emptier !== undefined && emptier !== labelOf(unit)) throw twoReplace(table, emptier, labelOf(unit));
  return true;
}

async function manifestOf(
  { loadId, units, catalog }: PackagePlan,
  output: PackageOutput,
  filled: ReadonlyMap<RunningUnit, Writers>,
  session: Session,
): Promise<Manifest> {
  const writes = (await output.finish()).filter(changesAnything);
  const written = new Set(writes.map(({ schema }) => rootNameOf(schema)));
  const states = [...filled.values()].flatMap((writers) =>
    [...writers].flatMap(
      ([{ progress }, writer]) =>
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
    states: [
      ...states,
      ...(session.options.refresh
        ? forgottenStates(
            own.map(({ unit }) => unit),
            units,
            writes,
            catalog,
            session,
          )
        : []),
    ],
  };
}

/** Gives `undefined` when there was nothing to commit. A failure leaves no package. */
export async function extractPackage(plan: PackagePlan, session: Session): Promise<SealedPackage | undefined> {
  const { store, recorder, settings, abilities, meter } = session;
  const draft = await store.create(plan.loadId);
  const files = new PackageFiles(draft.folder, meter);
  const filled = new Map<RunningUnit, Writers>();
  let current: RunningUnit;
  const context: OutputContext = {
    settings,
    abilities,
    catalog: plan.catalog,
    refresh: session.options.refresh ?? false,
    truncates: (spec, table) => truncates(current, spec, table, session),
    warn: (name, text) => recorder.warn(name, text),
  };
  const output = new PackageOutput(files, new StorageRoom(plan.loadId, files, session, plan.mayStage), context);
  try {
    for await (current of plan.running) filled.set(current, await current.fill(output, context));
    const manifest = await manifestOf(plan, output, filled, session);
    if (manifest.writes.length > 0 || manifest.states.length > 0 || manifest.idempotencyKey) {
      recorder.hold(manifest);
      return await store.seal(draft, manifest, 'extracted');
    }
    for (const unit of unitsOf(manifest)) recorder.count(unit);
    await store.remove(draft);
    return undefined;
  } catch (error) {
    await output.settle();
    // The next run sweeps up what cannot be removed now.
    await store.remove(draft).catch(() => {});
    throw error;
  }
}
