// Gathers what the destination knows about a load that has committed.
import {
  PipelineError,
  rootTableName,
  type LoadRecord,
  type ResourceId,
  type ResourceState,
  type Schema,
} from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { askDestination, readCatalog } from '../compare/reread.js';
import { readPackages, withUnfinished, type PackageSummary } from '../manage/packages.js';
import { parseStoredResource } from '../manage/resources.js';
import { OWN_SOURCE } from '../packages/load-id.js';
import type { Session } from '../run/session.js';
import type { LoadedUnit } from './repair-advice.js';
import { isUndone } from './undone-loads.js';

/** A load with more loads of its resource after it is not taken for the latest, even if they had no rows. */
const MAX_LATER_LOADS = 1000;
const MAX_UNITS = 100_000;

export interface StoredLoad extends Pick<LoadRecord, 'loadId' | 'tables' | 'idempotencyKey'> {
  readonly units: readonly LoadedUnit[];
  /** The stored states of its resources and their transformers. */
  readonly states: readonly ResourceState[];
  /** The schemas of those of its root tables that still exist. */
  readonly schemas: readonly Schema[];
  readonly catalog: Catalog;
}

/** The loads of the same resources around a load. */
export interface Neighbours {
  /** Whether nothing has added rows or changed the state since. */
  readonly isLatest: boolean;
  /** The later loads that only recorded an idempotency key, as the last piece under `commitEvery` may. */
  readonly laterKeyLoads: readonly LoadRecord[];
  /** The id of each resource's load before it. */
  readonly previousLoadIds: readonly string[];
}

const refuse = (message: string): PipelineError => new PipelineError('INVALID_OPTION', message);

async function listUncommittedLoads(session: Session): Promise<PackageSummary[]> {
  const unfinished = (await askDestination(session, async () => session.client.unfinished?.list())) ?? [];
  const own = unfinished.filter(({ pipeline }) => pipeline === session.pipeline);
  return withUnfinished(await readPackages(session.store), own);
}

async function unknownLoadError(loadId: string, session: Session): Promise<PipelineError> {
  const uncommitted = await listUncommittedLoads(session);
  if (uncommitted.some((each) => each.loadId === loadId))
    return refuse(`Load ${loadId} has not committed. Give it up with "millrace drop --load ${loadId}".`);
  return refuse(
    `The pipeline ${session.pipeline} has no record of a load "${loadId}". ` +
      '"millrace status" lists the recent loads. A record is deleted once it is older than "retention".',
  );
}

/** Throws for a load that is unknown, undone, or a command's own. */
export async function readStoredLoad(loadId: string, session: Session): Promise<StoredLoad> {
  const { client } = session;
  const records = await askDestination(session, () => client.readLoads({ loadId, limit: MAX_UNITS }));
  const [record] = records;
  if (!record) throw await unknownLoadError(loadId, session);
  if (record.source === OWN_SOURCE)
    throw refuse(`Load ${loadId} is the work of a command (${record.resource}), which cannot be undone.`);
  if (await askDestination(session, () => isUndone(client, loadId))) throw refuse(`Load ${loadId} is undone already.`);

  const catalog = await readCatalog(session);
  const belongsTo = (unit: ResourceId, state: ResourceState): boolean =>
    state.source === unit.source && (parseStoredResource(state).writing?.unit ?? state.resource) === unit.resource;
  const units = records.map(({ source, resource }) => {
    const states = catalog.states.filter((state) => belongsTo({ source, resource }, state));
    return { source, resource, resources: states.map(parseStoredResource) };
  });
  const states = catalog.states.filter(
    (state) => state.loadId === loadId || units.some((unit) => belongsTo(unit, state)),
  );
  const schemas = Object.keys(record.tables).flatMap((name) => catalog.findSchema(name) ?? []);
  return { ...record, units, states, schemas, catalog };
}

export async function readNeighbours({ loadId, units, states }: StoredLoad, session: Session): Promise<Neighbours> {
  const { client } = session;
  // Undoing a later load writes the state too, and the way back from there is not kept.
  let isLatest = states.every((state) => state.loadId <= loadId);
  const laterKeyLoads = new Map<string, LoadRecord>();
  const previousLoadIds: string[] = [];
  for (const { source, resource } of units) {
    const history = await askDestination(session, () => client.readLoads({ source, resource, limit: MAX_LATER_LOADS }));
    const index = history.findIndex((record) => record.loadId === loadId);
    isLatest &&= index !== -1;
    for (const later of history.slice(0, index)) {
      if (!isLatest) break;
      if (await askDestination(session, () => isUndone(client, later.loadId))) continue;
      isLatest = Object.keys(later.tables).length === 0;
      if (later.idempotencyKey !== undefined) laterKeyLoads.set(later.loadId, later);
    }
    const previous = history.slice(index + 1).find(({ tables }) => Object.keys(tables).length > 0);
    if (previous) previousLoadIds.push(previous.loadId);
  }
  return { isLatest, laterKeyLoads: isLatest ? [...laterKeyLoads.values()] : [], previousLoadIds };
}

/** Refuses while a load that has not committed may build on this one, or an undo has not finished. */
export async function checkNothingWaits({ loadId, units }: StoredLoad, session: Session): Promise<void> {
  for (const other of await listUncommittedLoads(session)) {
    const isSameUnit = units.some(({ resource }) => other.resources.includes(resource));
    const isOver = other.loadId === loadId || (other.status === 'failed' && other.loadId < loadId);
    if (isOver || !(isSameUnit || other.source === OWN_SOURCE)) continue;
    const finish =
      other.status === 'unfinished' ? 'Run the pipeline to finish it' : `Load it with "millrace retry ${other.loadId}"`;
    throw refuse(
      `Load ${loadId} cannot be undone while load ${other.loadId} (${other.resources.join(', ')}) is ${other.status}. ` +
        `${finish}, or give it up with "millrace drop --load ${other.loadId}".`,
    );
  }
}

/** Refuses a table that has lost a column or a nested table. Writing to it would hide that loss from the next run. */
export async function checkNotDamaged({ loadId, schemas, catalog }: StoredLoad, session: Session): Promise<void> {
  const [damage] = (await askDestination(session, () => catalog.findDamage(schemas.map(rootTableName), true))).values();
  if (damage) throw refuse(`Load ${loadId} cannot be undone, since ${damage.description}. Run the pipeline first.`);
}
