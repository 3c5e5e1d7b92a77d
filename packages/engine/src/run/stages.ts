// The order of work: which packages and units go through which stages, and what a failure does to the rest.
import { withinMemory } from '@millrace/columnar';
import { HeldBackError, PipelineError, type Unit } from '@millrace/core';
import { Extractor } from '../extract/scheduling/extractor.js';
import { listSpecs } from '../lineage/table-plan.js';
import { howToResolve, reviewFailedPackages } from '../load/failed-packages.js';
import { findObsolete, isOvertakenMerge, loadPackage } from '../load/load-package.js';
import {
  discardLoad,
  findWhetherRecorded,
  finishRecordedLoads,
  HeldResources,
  listPackageResources,
} from '../load/unfinished-loads.js';
import { reconcilePackage } from '../reconcile/reconcile-package.js';
import { timeOfLoad } from '../packages/load-id.js';
import { listRootTables, type Manifest } from '../packages/manifest.js';
import type { LoadPackage, SealedPackage } from '../packages/store.js';
import { toPipelineError, reworded } from './failure.js';
import { withRetries } from './retry.js';
import type { Session } from './session.js';

export type LaterStage = 'normalize' | 'load';

/** A failure that is not the package's fault, such as a lost connection. The package waits for the next run. */
class PostponedError extends PipelineError {}

/** A package that can never load, since it would overwrite newer rows with older ones. */
class OvertakenError extends PipelineError {}

/** Adds the tables' names to a destination's own error, which may not say which tables it was about. */
function toLoadError(error: unknown, tables: readonly string[]): PipelineError {
  const failure = toPipelineError(error, 'DESTINATION_FAILED');
  if (error instanceof PipelineError || tables.length === 0) return failure;
  return reworded(
    failure,
    `Cannot load ${tables.map((name) => `"${name}"`).join(', ')}: ${failure.message.replace(/\.?$/, '.')}`,
  );
}

/** Decides what becomes of a package that failed, and gives the error to report. */
async function handlePackageFailure(
  failed: LoadPackage,
  error: unknown,
  { destination, client, signal, store }: Pick<Session, 'destination' | 'client' | 'signal' | 'store'>,
  tables: readonly string[] = [],
): Promise<PipelineError> {
  signal.throwIfAborted();
  const { loadId } = failed;
  const failure = toLoadError(error, tables);
  if (error instanceof HeldBackError) {
    const waits = error.loadId === loadId ? '' : ` Load ${loadId} waits for that in the working folder.`;
    return new HeldBackError(failure.code, failure.message + waits, error.loadId, failure.cause);
  }
  // An earlier try may have recorded the load, whatever stopped this one. Setting it aside would not free its tables.
  const isRecorded = await findWhetherRecorded(loadId, client);
  if (isRecorded) {
    const advice = `Run again once the cause is mended, or give it up with "millrace drop --load ${loadId}".`;
    const message = `${failure.message} Load ${loadId} is recorded, and its tables take no other load. ${advice}`;
    return new HeldBackError(failure.code, message, loadId, failure.cause);
  }
  const mayPass = destination.isTransient(error) || failure.code === 'DISK_FULL' || failure.code === 'FORMAT_TOO_NEW';
  if (mayPass || isRecorded === undefined) {
    const next =
      `The next run will finish load ${loadId} from its files before anything else. ` +
      `To give it up, use "millrace drop --load ${loadId}".`;
    return new PostponedError(failure.code, `${failure.message} ${next}`, { cause: failure.cause });
  }
  await store.setAside(failed, failure.message);
  const advice =
    error instanceof OvertakenError ? `Delete it with "millrace drop --load ${loadId}".` : howToResolve(loadId);
  return reworded(
    failure,
    `${failure.message} Load ${loadId} is set aside and will not hold up the next run. ${advice}`,
  );
}

/**
 * Takes a package through some stages. `waiting` holds the normalized packages that have not loaded, and gains this one
 * if it stops there.
 */
async function advance(
  sealed: SealedPackage,
  stages: readonly LaterStage[],
  session: Session,
  waiting: Manifest[] = [],
): Promise<void> {
  let current = sealed;
  try {
    if (stages.includes('normalize') && current.status !== 'normalized')
      current = await reconcilePackage(current, session, waiting);
    if (stages.includes('load')) return await loadPackage(current, session);
  } catch (error) {
    throw await handlePackageFailure(current, error, session, listRootTables(current.manifest));
  }
  waiting.push(current.manifest);
  session.recorder.reach(current.manifest, 'normalized');
}

/**
 * Reads a package from an earlier run. Gives `undefined` for one that has no more work to do, which it removes, and for
 * one that is another database's, which it leaves. `prunedBefore` is the time, in epoch milliseconds, before which the
 * destination may have deleted its load records.
 */
async function reopenPackage(
  found: LoadPackage,
  session: Session,
  willLoad: boolean,
  prunedBefore: number,
): Promise<SealedPackage | undefined> {
  const { store, recorder } = session;
  try {
    const sealed = await store.read(found);
    if (sealed.manifest.place !== session.client.place) {
      recorder.warn(
        sealed.manifest.resource,
        `Load ${found.loadId} was made for another database, ${sealed.manifest.place}, ` +
          'and waits for a run into that one.',
      );
      return undefined;
    }
    const obsolete = await withRetries(session, sealed.manifest.resource, () => findObsolete(sealed, session));
    // A package looks superseded while the load that it builds on is still waiting, so that counts only in its turn.
    if (obsolete === 'committed' || (obsolete && willLoad)) {
      if (obsolete === 'superseded') await discardLoad(sealed.manifest, session);
      await store.remove(found);
      return undefined;
    }
    if (timeOfLoad(found.loadId) < prunedBefore) {
      throw new PipelineError(
        'PACKAGE_UNUSABLE',
        'A package is older than the load records that "retention" keeps, so nothing shows whether it has loaded.',
      );
    }
    if (willLoad && (await isOvertakenMerge(sealed.manifest, session.client))) {
      const harm = sealed.manifest.isBackfill
        ? 'could repeat or undo its rows'
        : 'would put older rows in place of its rows';
      throw new OvertakenError(
        'PACKAGE_UNUSABLE',
        `A later load of "${sealed.manifest.resource}" has committed, ` +
          `and this one ${harm}. Run the source again to load what it has now.`,
      );
    }
    recorder.hold(sealed.manifest);
    return sealed;
  } catch (error) {
    throw await handlePackageFailure(found, error, session);
  }
}

/** Gives `undefined` for a package that cannot be read. `reopenPackage` reports that in the package's turn. */
const tryReadManifest = (found: LoadPackage, { store }: Pick<Session, 'store'>): Promise<Manifest | undefined> =>
  store.read(found).then(
    ({ manifest }) => manifest,
    () => undefined,
  );

/**
 * Does `work` for each package, and records its failures. Stops, and gives false, at a package that is postponed.
 * One that an unfinished load holds back only adds its resources to `held`, whose later packages are then passed over.
 */
async function forEachPackage(
  packages: readonly LoadPackage[],
  session: Session,
  held: HeldResources,
  work: (found: LoadPackage) => Promise<void>,
): Promise<boolean> {
  for (const found of packages) {
    const manifest = await tryReadManifest(found, session);
    const resources = manifest ? listPackageResources(manifest) : [];
    const holder = held.findHolder(resources);
    if (holder !== undefined) {
      held.hold(resources, holder);
      continue;
    }
    try {
      await work(found);
    } catch (error) {
      session.signal.throwIfAborted();
      session.recorder.fail(
        manifest?.source ?? '',
        manifest ? Object.keys(manifest.resources) : [found.loadId],
        toPipelineError(error, 'PACKAGE_UNUSABLE'),
      );
      if (error instanceof PostponedError) return false;
      if (error instanceof HeldBackError) held.hold(resources, found.loadId);
    }
  }
  return true;
}

/**
 * Takes the packages of earlier runs through some stages, oldest first. Gives false if one must wait, since all later
 * work must then wait too.
 */
export async function finishPackages(
  packages: readonly LoadPackage[],
  stages: readonly LaterStage[],
  session: Session,
  held: HeldResources = new HeldResources(),
): Promise<boolean> {
  if (packages.length === 0) return true;
  const willLoad = stages.includes('load');
  const [latest] = await withRetries(session, session.pipeline, () => session.client.readLoads({ limit: 1 }));
  const waiting: Manifest[] = [];
  // `normalize()` by itself loads nothing, so its packages build on the schemas of those that are normalized already.
  const alreadyNormalized = willLoad ? [] : await session.store.list('normalized');
  for (const found of alreadyNormalized) {
    const manifest = await tryReadManifest(found, session);
    if (manifest && manifest.place === session.client.place) waiting.push(manifest);
  }
  return forEachPackage(packages, session, held, async (found) => {
    // Retrying a package that was set aside is the user's word that it has not loaded.
    const prunedBefore =
      latest && found.status !== 'failed' ? latest.committedAt.getTime() - session.settings.retention : 0;
    const sealed = await reopenPackage(found, session, willLoad, prunedBefore);
    if (sealed) await advance(sealed, stages, session, waiting);
  });
}

/** Deletes what the destination has staged for loads that have no package any more, and so can never commit. */
async function sweepStaging({ client, store }: Pick<Session, 'client' | 'store'>): Promise<void> {
  await client.staging?.clear((await store.list('extracted', 'normalized', 'failed')).map(({ loadId }) => loadId));
}

/**
 * Extracts the units and hands on each package. A unit that fails does not stop the others, unless they commit
 * together or its package waits: loads commit in the order of their extraction.
 */
async function extractEach(
  extractor: Extractor,
  session: Session,
  handle: (sealed: SealedPackage) => Promise<void>,
): Promise<void> {
  const { units } = extractor;
  const { recorder, settings, signal } = session;
  const batches: (readonly Unit[])[] = settings.chunkedLoad ? units.map((unit) => [unit]) : [units];
  try {
    for (const [batchIndex, batch] of batches.entries()) {
      try {
        for await (const sealed of extractor.extractPackages(batch)) await handle(sealed);
      } catch (error) {
        await sweepStaging(session).catch(() => {});
        signal.throwIfAborted();
        const failed = extractor.current;
        if (!failed) throw error;
        recorder.fail(
          failed.source,
          listSpecs(failed).map(({ name }) => name),
          toPipelineError(error, 'SOURCE_FAILED'),
        );
        for (const { resource } of batch.filter((unit) => unit !== failed))
          recorder.warn(resource.name, `It did not load, since it commits together with "${failed.resource.name}".`);
        if (!(error instanceof PostponedError)) continue;
        for (const { resource } of batches.slice(batchIndex + 1).flat())
          recorder.warn(resource.name, `It did not run, since the load of "${failed.resource.name}" is waiting.`);
        return;
      }
    }
  } finally {
    await extractor.close();
  }
}

/** `run()`: finishes the packages of earlier runs, and then extracts and loads each unit in turn. */
export async function runAll(units: readonly Unit[], session: Session): Promise<void> {
  const { store, pipeline } = session;
  await reviewFailedPackages(session);
  await withinMemory(session.settings, async () => {
    const held = await finishRecordedLoads(session);
    const leftovers = await store.list('extracted', 'normalized');
    const mayGoOn = await finishPackages(leftovers, ['normalize', 'load'], session, held);
    if (!mayGoOn) return;
    await withRetries(session, pipeline, () => sweepStaging(session));
    await extractEach(new Extractor(held.pickFreeUnits(units, session), session, [], true), session, (sealed) =>
      advance(sealed, ['normalize', 'load'], session),
    );
  });
}

/** `extract()`: leaves the units' packages on disk. Each builds on those that wait before it. */
export async function extractAll(units: readonly Unit[], session: Session): Promise<void> {
  const { store, recorder } = session;
  const pending: SealedPackage[] = [];
  const held = new HeldResources();
  const mayGoOn = await forEachPackage(await store.list('extracted', 'normalized'), session, held, async (found) => {
    const isNextToLoad = pending.length === 0;
    const sealed = await reopenPackage(found, session, isNextToLoad, 0);
    if (sealed) pending.push(sealed);
  });
  if (!mayGoOn) return;
  await withinMemory(session.settings, () =>
    extractEach(new Extractor(held.pickFreeUnits(units, session), session, pending, false), session, async (sealed) => {
      pending.push(sealed);
      recorder.reach(sealed.manifest, 'extracted');
    }),
  );
}
