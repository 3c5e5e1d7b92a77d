// `run(source, { dryRun: true })`: extracts a sample of each unit, reports on its package, and deletes that. The session
// has a client that only reads, and a working folder that is thrown away.
import { withinMemory } from '@millrace/columnar';
import { asDryRun, type Unit } from '@millrace/core';
import { askDestination, readCatalog } from '../compare/reread.js';
import { extractPackage } from '../extract/scheduling/extract-package.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { RunningUnit } from '../extract/scheduling/running-unit.js';
import { listSpecs } from '../lineage/table-plan.js';
import { newLoadId } from '../packages/load-id.js';
import { reconcileWrites } from '../reconcile/reconcile-package.js';
import { toPipelineError } from '../run/failure.js';
import type { Session } from '../run/session.js';
import { RowSample, sampleUnit } from './sample-units.js';

async function* only(running: RunningUnit): AsyncGenerator<RunningUnit> {
  yield running;
}

async function extractSample(unit: Unit, session: Session): Promise<void> {
  const { recorder, store, client, options } = session;
  const id = getUnitId(unit);
  const catalog = await readCatalog(session);
  recorder.count({ ...id, resources: Object.fromEntries(listSpecs(unit).map(({ name }) => [name, {}])) });
  if (options.idempotencyKey !== undefined && (await catalog.hasCommitted(id, options.idempotencyKey))) return;

  const sample = new RowSample();
  const running = await askDestination(session, () => RunningUnit.start(sampleUnit(unit, sample), catalog, session));
  try {
    running.announceRestarts();
    running.commitsEachPackage = false;
    running.root.inspector = sample;
    const plan = { id, loadId: newLoadId(undefined), running: only(running), catalog, mayStage: false };
    const sealed = await recorder.timed('extract', id, plan.loadId, () => extractPackage(plan, session));
    if (!sealed) return;
    const writes = reconcileWrites(sealed.manifest, await askDestination(session, () => client.readSchemas()));
    recorder.reach({ ...sealed.manifest, writes }, 'sampled');
    await store.remove(sealed);
  } finally {
    await running.close();
  }
}

/** A unit that fails does not stop the others. */
export async function sampleAll(session: Session): Promise<void> {
  const { recorder, signal } = session;
  await withinMemory(session.settings, async () => {
    for (const unit of session.units) {
      try {
        await asDryRun(() => extractSample(unit, session));
      } catch (error) {
        signal.throwIfAborted();
        const names = listSpecs(unit).map(({ name }) => name);
        recorder.fail(unit.source, names, toPipelineError(error, 'SOURCE_FAILED'));
      }
    }
  });
}
