// `millrace quarantine list` and `clear`.
import { PipelineError, suggest } from '@millrace/core';
import { askDestination } from '../compare/reread.js';
import {
  checkMayClear,
  listQuarantinedLoads,
  readBadRows,
  type QuarantinedLoad,
  type StoredBadRow,
} from '../quarantine/stored-quarantine.js';
import type { Session } from '../run/session.js';
import { loadOwnPackage } from './own-package.js';
import { qualifiedName } from './resources.js';

/** An empty list stands for all. */
export interface QuarantineFilter {
  readonly resources: readonly string[];
  readonly loadIds: readonly string[];
}

export interface QuarantineContents {
  /** Both have the newest load first. */
  readonly loads: readonly QuarantinedLoad[];
  readonly rows: readonly StoredBadRow[];
}

export async function readQuarantine(
  { resources, loadIds }: QuarantineFilter,
  maxRows: number,
  session: Session,
): Promise<QuarantineContents> {
  const all = await listQuarantinedLoads(session);
  const states = await askDestination(session, () => session.client.readStates());
  const known = [...new Set([...all, ...states].flatMap((id) => [id.resource, qualifiedName(id)]))];
  const unknown = resources.find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw new PipelineError('INVALID_OPTION', `There is no resource "${unknown}". ${suggest(unknown, known)}`);
  const isPicked = (load: QuarantinedLoad): boolean =>
    (resources.length === 0 || resources.includes(load.resource) || resources.includes(qualifiedName(load))) &&
    (loadIds.length === 0 || loadIds.includes(load.loadId));
  const loads = all.filter(isPicked).reverse();
  const rows: StoredBadRow[] = [];
  for (const load of loads)
    for await (const page of readBadRows(load, session, maxRows - rows.length)) rows.push(...page);
  return { loads, rows };
}

/** The hashes of the rows stay, so that a run which reads them again does not bring them back. */
export async function clearQuarantine(loads: readonly QuarantinedLoad[], session: Session): Promise<void> {
  checkMayClear(session.abilities);
  await loadOwnPackage('clear', session, async (output) => {
    for (const { loadId, source, resource } of loads)
      await output.clearQuarantined({ _mr_load_id: loadId, source, resource });
    return [];
  });
}
