// The change logs of a pipeline's source, for the commands that are given its module.
import { PipelineError, redactDeep, type ChangeLag, type ChangeLog, type ResourceId, type Unit } from '@millrace/core';
import { Catalog, isSameResource } from '../catalog.js';
import { findStoredPosition, useLog } from '../changes/log-context.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { toPipelineError } from '../run/failure.js';
import type { Session } from '../run/session.js';

/** How far a change log is behind, or why that cannot be told. */
export interface LogLag extends ResourceId {
  readonly lag?: ChangeLag;
  readonly error?: Pick<PipelineError, 'code' | 'message'>;
}

export const listLogIds = (units: readonly Unit[]): ResourceId[] =>
  units.filter(({ changeLog }) => changeLog).map(getUnitId);

async function askLog<Result>(
  unit: Unit,
  catalog: Catalog,
  session: Session,
  ask: (log: ChangeLog, position: unknown) => Promise<Result> | Result,
): Promise<Result> {
  try {
    return await useLog(unit, catalog, session, async (log) => ask(log, findStoredPosition(getUnitId(unit), catalog)));
  } catch (error) {
    const failure = toPipelineError(error, 'SOURCE_FAILED');
    redactDeep(failure);
    throw failure;
  }
}

/** Asks each log that has committed. One that fails does not keep the others from answering. */
export async function readLags(units: readonly Unit[], session: Session): Promise<LogLag[]> {
  const catalog = await Catalog.read(session.pipeline, session.client, []);
  const lags: LogLag[] = [];
  for (const unit of units) {
    const id = getUnitId(unit);
    if (!unit.changeLog || findStoredPosition(id, catalog) === undefined) continue;
    const answer = await askLog(unit, catalog, session, (log, position) => log.readLag?.(position)).then(
      (lag) => ({ lag }),
      ({ code, message }: PipelineError) => ({ error: { code, message } }),
    );
    lags.push({ ...id, ...answer });
  }
  return lags;
}

/** Has some logs remove what their servers keep for the pipeline. */
export async function releaseLogs(units: readonly Unit[], ids: readonly ResourceId[], session: Session): Promise<void> {
  const released = units.filter((unit) => ids.some((id) => isSameResource(id, getUnitId(unit))));
  if (released.length === 0) return;
  const catalog = await Catalog.read(session.pipeline, session.client, []);
  for (const unit of released) await askLog(unit, catalog, session, (log, position) => log.release?.(position));
}
