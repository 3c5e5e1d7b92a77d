// `pipeline.replay()`: loads the quarantined rows of each unit in turn.
import { withinMemory } from '@millrace/columnar';
import { PipelineError, suggest, type ReplayOptions, type ReplayReport, type Unit } from '@millrace/core';
import { listSpecs } from '../lineage/table-plan.js';
import { toPipelineError } from '../run/failure.js';
import type { Session } from '../run/session.js';
import { finishPackages, runAll } from '../run/stages.js';
import { adviseRereading } from './replay-rules.js';
import { checkMayClear, listQuarantinedLoads } from './stored-quarantine.js';
import { UnitReplay } from './unit-replay.js';

function checkNames(names: readonly string[], units: readonly Unit[]): void {
  const known = units.flatMap((unit) => listSpecs(unit).flatMap(({ name }) => [name, `${unit.source}.${name}`]));
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw new PipelineError('INVALID_OPTION', `There is no resource "${unknown}". ${suggest(unknown, known)}`);
}

/** A unit that fails does not stop the others. */
export async function replayAll(
  { resources: names, fix }: ReplayOptions,
  session: Session,
): Promise<ReplayReport['resources']> {
  const { units, recorder, signal, store } = session;
  const outcomes: ReplayReport['resources'] = {};
  checkNames(names ?? [], units);
  checkMayClear(session.abilities);
  // Loads that have not finished may hold newer versions of the rows, or an earlier replay.
  await runAll([], session);
  if (recorder.failures.length > 0) return outcomes;
  const quarantined = await listQuarantinedLoads(session);
  for (const unit of units) {
    const { source } = unit;
    for (const { name: resource, from } of listSpecs(unit)) {
      const loads = quarantined.filter((load) => load.source === source && load.resource === resource);
      const isPicked = !names || names.includes(resource) || names.includes(`${source}.${resource}`);
      if (!isPicked || loads.length === 0) continue;
      const replay = new UnitReplay(unit, loads, fix, session);
      outcomes[recorder.label({ source, resource })] = replay.outcome;
      if (from !== undefined) {
        replay.keepAll(`The quarantine does not say which row of "${from}" it came from. ${adviseRereading(resource)}`);
        continue;
      }
      try {
        await withinMemory(session.settings, async () => {
          for await (const sealed of replay.writePackage())
            await finishPackages([sealed], ['normalize', 'load'], session);
        });
      } catch (error) {
        signal.throwIfAborted();
        recorder.fail(source, [resource], toPipelineError(error, 'SOURCE_FAILED'));
      }
      // Loads commit in the order of their extraction.
      if ((await store.list('extracted', 'normalized')).length > 0) return outcomes;
    }
  }
  return outcomes;
}
