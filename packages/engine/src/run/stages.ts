// The order of work: which packages and units go through which stages, and what a failure does to the rest.
import { PipelineError, type Unit } from '@millrace/core';
import { extractUnit } from '../extract/extract-unit.js';
import { findObsolete, loadPackage } from '../load/load-package.js';
import { normalizePackage } from '../normalize/normalize-package.js';
import { timeOfLoad } from '../packages/load-id.js';
import type { Manifest } from '../packages/manifest.js';
import type { LoadPackage, SealedPackage } from '../packages/store.js';
import { specsOf } from './check-units.js';
import { failureOf, reworded } from './failure.js';
import { withRetries } from './retry.js';
import type { Session } from './session.js';

export type LaterStage = 'normalize' | 'load';

const howToResolve = (loadId: string): string => `Load it with "millrace retry ${loadId}", or delete it with "millrace drop --load ${loadId}".`;

/** A failure that says nothing against the package, which waits for the next run. */
class Postponed extends PipelineError {}

/** Decides what becomes of a package that failed, and gives the error to report. */
async function afterFailure(failed: LoadPackage, error: unknown, { destination, signal, store }: Session): Promise<PipelineError> {
  signal.throwIfAborted();
  const failure = failureOf(error, 'DESTINATION_FAILED');
  if (destination.isTransient(error) || failure.code === 'DISK_FULL' || failure.code === 'FORMAT_TOO_NEW') {
    return new Postponed(failure.code, `${failure.message} The next run will finish load ${failed.loadId} from its files.`, { cause: failure.cause });
  }
  await store.setAside(failed, failure.message);
  return reworded(failure, `${failure.message} Load ${failed.loadId} is set aside and will not hold up the next run. ${howToResolve(failed.loadId)}`);
}

async function advance(sealed: SealedPackage, stages: readonly LaterStage[], session: Session): Promise<void> {
  let current = sealed;
  try {
    if (stages.includes('normalize') && current.status !== 'normalized') current = await normalizePackage(current, session);
    if (stages.includes('load')) await loadPackage(current, session);
    else session.recorder.reach(current.manifest, 'normalized');
  } catch (error) {
    throw await afterFailure(current, error, session);
  }
}

/** Reads a package from an earlier run. Gives `undefined`, having removed it, if it has no more work to do. */
async function resume(found: LoadPackage, session: Session, willLoad: boolean, prunedBefore: number): Promise<SealedPackage | undefined> {
  const { store, recorder } = session;
  const sealed = await store.read(found);
  const obsolete = await withRetries(session, sealed.manifest.resource, () => findObsolete(sealed, session));
  // Until it is a package's turn to load, the load that it builds on may itself be waiting.
  if (obsolete === 'committed' || (obsolete && willLoad)) {
    if (obsolete === 'superseded') recorder.warn(sealed.manifest.resource, `Load ${found.loadId} was discarded: the stored state is no longer the one that it was extracted from.`);
    await store.remove(found);
    return undefined;
  }
  if (timeOfLoad(found.loadId) < prunedBefore) {
    throw new PipelineError('PACKAGE_UNUSABLE', 'A package is older than the load records that "retention" keeps, so nothing shows whether it has loaded.');
  }
  recorder.hold(sealed.manifest);
  return sealed;
}

/** Takes the packages of earlier runs through some stages, oldest first. Gives false if one must wait, and so all later work too. */
export async function finishPackages(packages: readonly LoadPackage[], stages: readonly LaterStage[], session: Session): Promise<boolean> {
  if (packages.length === 0) return true;
  const [latest] = await withRetries(session, session.pipeline, () => session.client.readLoads({ limit: 1 }));
  for (const found of packages) {
    // Retrying a package that was set aside is the user's word that it has not loaded.
    const prunedBefore = latest && found.status !== 'failed' ? latest.committedAt.getTime() - session.settings.retention : 0;
    const manifest = await session.store.read(found).then((sealed) => sealed.manifest, () => undefined);
    try {
      const sealed = await resume(found, session, stages.includes('load'), prunedBefore).catch(async (error: unknown) => Promise.reject(await afterFailure(found, error, session)));
      if (sealed) await advance(sealed, stages, session);
    } catch (error) {
      session.signal.throwIfAborted();
      session.recorder.fail(manifest?.source ?? '', manifest ? Object.keys(manifest.resources) : [found.loadId], failureOf(error, 'PACKAGE_UNUSABLE'));
      if (error instanceof Postponed) return false;
    }
  }
  return true;
}

/** A unit that fails does not stop the others. */
async function eachUnit(units: readonly Unit[], session: Session, work: (unit: Unit) => Promise<void>): Promise<void> {
  for (const unit of units) {
    try {
      await work(unit);
    } catch (error) {
      session.signal.throwIfAborted();
      session.recorder.fail(unit.source, specsOf(unit).map(({ name }) => name), failureOf(error, 'SOURCE_FAILED'));
    }
  }
}

export async function runAll(units: readonly Unit[], session: Session): Promise<void> {
  const { store, recorder, pipeline } = session;
  for (const { loadId } of await store.list('failed')) recorder.warn(pipeline, `Load ${loadId} failed in an earlier run and is kept. ${howToResolve(loadId)}`);
  if (!(await finishPackages(await store.list('extracted', 'normalized'), ['normalize', 'load'], session))) return;
  await eachUnit(units, session, async (unit) => {
    for await (const sealed of extractUnit(unit, session, [])) await advance(sealed, ['normalize', 'load'], session);
  });
}

export async function extractAll(units: readonly Unit[], session: Session): Promise<void> {
  const { store, recorder } = session;
  const pending: Manifest[] = [];
  for (const found of await store.list('extracted', 'normalized')) {
    const sealed = await resume(found, session, pending.length === 0, 0);
    if (sealed) pending.push(sealed.manifest);
  }
  await eachUnit(units, session, async (unit) => {
    for await (const { manifest } of extractUnit(unit, session, pending)) {
      pending.push(manifest);
      recorder.reach(manifest, 'extracted');
    }
  });
}
