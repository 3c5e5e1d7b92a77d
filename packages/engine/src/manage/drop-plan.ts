// Works out all that a drop must delete, so that no cursor is left pointing past rows that are gone.
import {
  PipelineError,
  rootTableName,
  suggest,
  type ColumnDrop,
  type DestinationClient,
  type HeldObject,
  type ResourceId,
  type Schema,
  type UnfinishedLoad,
} from '@millrace/core';
import { isSameResource } from '../catalog.js';
import { readHeldObjects } from '../changes/held-objects.js';
import type { PipelineIdentity } from '../packages/store.js';
import { isIncrementalState } from '../incremental/state-document.js';
import { DatasetReader, type TableSize } from './dataset-reader.js';
import { withUnfinished, type PackageSummary } from './packages.js';
import { qualifiedName, findWrittenSchemas, parseStoredResource, type StoredResource } from './resources.js';

/** A resource that was not named, and has rows in a table that goes. */
export interface SharingResource extends ResourceId {
  readonly pipeline: string;
  readonly tables: readonly string[];
  /**
   * Whether it has a cursor or `ctx.state`. The drop deletes those too if the resource belongs to the same pipeline.
   */
  readonly remembers: boolean;
}

/** What the drop does on the server of one change log. */
export interface ServerDrop extends ResourceId {
  /** Whether the log is asked to release what it holds. That takes the source's module. */
  readonly isReleased: boolean;
  readonly removed: readonly HeldObject[];
  readonly left: readonly HeldObject[];
}

export interface DropPlan {
  readonly roots: readonly string[];
  readonly tables: readonly TableSize[];
  /** The resources whose state goes. */
  readonly resources: readonly ResourceId[];
  readonly packages: readonly PackageSummary[];
  readonly sharers: readonly SharingResource[];
  readonly columnDrops?: readonly ColumnDrop[];
  readonly servers?: readonly ServerDrop[];
  readonly warnings: readonly string[];
}

const toResourceId = ({ source, resource }: ResourceId): ResourceId => ({ source, resource });
const isAmong = (ids: readonly ResourceId[], id: ResourceId): boolean => ids.some((other) => isSameResource(other, id));
const listPackageResources = ({ source = '', resources }: PackageSummary): ResourceId[] =>
  resources.map((resource) => ({ source, resource }));

/** Finds a resource by its name or by `source.name`, and otherwise throws an error that says what there is. */
export function findResource(
  name: string,
  known: readonly StoredResource[],
  schemas: readonly Schema[],
): StoredResource {
  const byQualifiedName = known.filter((each) => qualifiedName(each) === name);
  const matches = byQualifiedName.length > 0 ? byQualifiedName : known.filter(({ resource }) => resource === name);
  const [match] = matches;
  if (match && matches.length === 1) return match;
  const listed = (ids: readonly ResourceId[]): string => ids.map(qualifiedName).join(', ');
  if (matches.length > 1)
    throw new PipelineError(
      'INVALID_OPTION',
      `Several sources have a resource "${name}". Choose from: ${listed(matches)}.`,
    );
  const writers = known.filter((each) =>
    findWrittenSchemas(each, schemas).some(({ tables }) => tables.some((table) => table.name === name)),
  );
  const names = [...new Set(known.map((each) => (name.includes('.') ? qualifiedName(each) : each.resource)))];
  const advice = writers.length > 0 ? `That table is written by ${listed(writers)}.` : suggest(name, names);
  throw new PipelineError('INVALID_OPTION', `There is no resource "${name}". ${advice}`);
}

/** Adds the tables that unfinished loads have begun to write, which the records do not have yet. */
function addUnfinished(
  schemas: readonly Schema[],
  resources: readonly StoredResource[],
  loads: readonly UnfinishedLoad[],
): { schemas: Schema[]; resources: StoredResource[] } {
  const isNew = (schema: Schema): boolean => !schemas.some((other) => rootTableName(other) === rootTableName(schema));
  const begun = loads.flatMap(({ states }) => states).map(parseStoredResource);
  const extended = resources.map((resource) => {
    const newTables = begun.find((other) => isSameResource(other, resource))?.tables ?? [];
    return { ...resource, tables: [...new Set([...resource.tables, ...newTables])] };
  });
  return {
    schemas: [...schemas, ...loads.flatMap((load) => load.schemas).filter(isNew)],
    resources: [...extended, ...begun.filter((resource) => !isAmong(resources, resource))],
  };
}

/** `logs` are the change logs that can be reached. */
function planServerDrop(resource: StoredResource, logs: readonly ResourceId[]): ServerDrop[] {
  const held = readHeldObjects(resource);
  const isReleased = isAmong(logs, resource);
  if (!isReleased && held.length === 0) return [];
  const removed = held.filter(({ isGiven }) => isReleased && !isGiven);
  return [{ ...toResourceId(resource), isReleased, removed, left: held.filter((each) => !removed.includes(each)) }];
}

export async function planDrop(
  client: DestinationClient,
  { name: pipeline }: PipelineIdentity,
  localPackages: readonly PackageSummary[],
  names: readonly string[] | 'all',
  logs: readonly ResourceId[],
): Promise<DropPlan> {
  const reader = await DatasetReader.open(client);
  const unfinished = ((await client.unfinished?.list()) ?? []).filter((load) => load.pipeline === pipeline);
  const packages = withUnfinished(localPackages, unfinished);
  const storedResources = (await client.readStates()).map(parseStoredResource);
  const { schemas, resources: stored } = addUnfinished(await client.readSchemas(), storedResources, unfinished);
  const known = [...stored];
  // A log without state may have something on its server all the same, as after a first run that failed.
  for (const id of [...packages.flatMap(listPackageResources), ...logs])
    if (!isAmong(known, id)) known.push({ ...id, tables: [], state: {} });

  const named = names === 'all' ? known : [...new Set(names.map((name) => findResource(name, known, schemas)))];
  const droppedSchemas = findWrittenSchemas({ tables: named.flatMap(({ tables }) => tables) }, schemas);
  const kept = schemas.filter((schema) => !droppedSchemas.includes(schema));
  const dropped = [...named];
  const sharers: SharingResource[] = [];
  const own = stored.map((resource) => ({ owner: pipeline, other: resource }));
  const foreignStates = await reader.readOtherPipelinesStates(pipeline);
  const foreign = foreignStates.map((state) => ({ owner: state.pipeline, other: parseStoredResource(state) }));
  for (const { owner, other } of [...own, ...foreign]) {
    const tables = findWrittenSchemas(other, droppedSchemas).map(rootTableName);
    if (tables.length === 0 || named.includes(other)) continue;
    sharers.push({ pipeline: owner, ...toResourceId(other), tables, remembers: isIncrementalState(other) });
    if (owner !== pipeline) continue;
    const [remaining] = findWrittenSchemas(other, kept);
    if (!remaining) dropped.push(other);
    else if (isIncrementalState(other)) {
      const loss = `Dropping "${tables[0]}" also removes the rows of ${qualifiedName(other)}`;
      throw new PipelineError(
        'INVALID_OPTION',
        `${loss}, which could not load them again without repeating its rows in "${rootTableName(remaining)}". ` +
          `Name that resource too.`,
      );
    }
  }

  const quarantined = (await reader.quarantined(pipeline)).filter((each) => isAmong(dropped, each));
  const roots = droppedSchemas.map(rootTableName);
  const holdsRoot = ({ heldTables }: UnfinishedLoad): boolean =>
    roots.some((root) => heldTables.includes(root.toLowerCase()));
  const holderIds = unfinished.filter(holdsRoot).map(({ loadId }) => loadId);
  const isDropped = (summary: PackageSummary): boolean =>
    holderIds.includes(summary.loadId) || listPackageResources(summary).some((id) => isAmong(dropped, id));
  return {
    roots,
    tables: await reader.countRows(droppedSchemas),
    resources: dropped.filter((each) => stored.includes(each)).map(toResourceId),
    packages: packages.filter((each) => names === 'all' || isDropped(each)),
    sharers,
    servers: dropped.flatMap((each) => planServerDrop(each, logs)),
    warnings: quarantined.map(
      (each) => `The bad rows of ${qualifiedName(each)} stay in _mr_quarantine (${each.rows}).`,
    ),
  };
}
