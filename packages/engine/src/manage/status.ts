import type { DestinationClient, HeldObject, LoadRecord, ResourceId, RunRecord, UnfinishedLoad } from '@millrace/core';
import { Catalog, isSameResource } from '../catalog.js';
import { readHeldObjects } from '../changes/held-objects.js';
import { parseCursorState } from '../incremental/parent-cursors.js';
import { SEEN_PREFIX } from '../incremental/seen.js';
import type { StoredCursor, StoredPosition } from '../incremental/state-document.js';
import { OWN_SOURCE } from '../packages/load-id.js';
import type { PipelineIdentity } from '../packages/store.js';
import { pickRowCounts } from '../undo/load-effects.js';
import { DatasetReader, type TableSize } from './dataset-reader.js';
import { findWrittenSchemas, parseStoredResource, type StoredResource } from './resources.js';

/** How many loads by commands are looked past, for the last one from a source. */
const MAX_OWN_LOADS = 20;

export interface ResourceStatus extends ResourceId {
  readonly cursor: StoredCursor | undefined;
  /** The sizes of the resource's tables, including rows that other resources wrote there. */
  readonly tables: readonly TableSize[];
  readonly quarantinedRows: number;
  /** What the server of a change log keeps for it. Absent if there is nothing. */
  readonly held?: readonly HeldObject[];
  /** The user's `ctx.state`, which may hold secrets. */
  readonly state: Record<string, unknown>;
}

export interface StoredStatus {
  readonly resources: readonly ResourceStatus[];
  /** The latest loads, newest first. */
  readonly loads: readonly LoadRecord[];
  /** As many of the latest runs, and at least one if there is any. */
  readonly runs: readonly RunRecord[];
  /** When the pipeline last loaded from a source. */
  readonly lastLoadedAt: Date | undefined;
  readonly unfinished: readonly UnfinishedLoad[];
}

interface FoundPosition extends StoredPosition {
  /** The resource whose state has it, and what its scopes in `_mr_seen` start with. */
  readonly holder: ResourceId;
  readonly prefix: string;
}

/** A resource without a table has no position of its own, so one of its transformers' is shown. */
function findPosition(resource: StoredResource, all: readonly StoredResource[]): FoundPosition {
  for (const holder of resource.writing ? [] : all) {
    const position = holder.source === resource.source && holder.ancestors?.[resource.resource];
    if (position) return { ...position, holder, prefix: SEEN_PREFIX.ancestor(resource.resource) };
  }
  return { ...resource, holder: resource, prefix: '' };
}

/** Gives the position's cursor, with a transformer's value for each parent row. */
async function readCursor(
  { cursor, holder, prefix }: FoundPosition,
  catalog: Catalog,
): Promise<StoredCursor | undefined> {
  if (!cursor || Object.keys(cursor.values).length > 0) return cursor;
  const start = prefix + SEEN_PREFIX.parentCursor;
  const entries = await catalog.listSeen(holder, (scope) => scope.startsWith(start));
  const values = entries.flatMap(([scope, entry]) => {
    const { last } = parseCursorState(entry);
    return last === undefined ? [] : [[scope.slice(start.length), last] as const];
  });
  return { ...cursor, values: Object.fromEntries(values) };
}

export async function readStatus(
  client: DestinationClient,
  { name }: PipelineIdentity,
  loads: number,
): Promise<StoredStatus> {
  const reader = await DatasetReader.open(client);
  const schemas = await client.readSchemas();
  const quarantined = await reader.quarantined(name);
  const states = await client.readStates();
  const catalog = Catalog.over({ schemas, states }, name, client, []);
  const stored = states.map(parseStoredResource);
  // A resource that only feeds transformers may have no stored state, and neither may one whose rows were all bad.
  const feeders = stored.flatMap(({ source, ancestors = {} }) =>
    Object.keys(ancestors).map((resource) => ({ source, resource })),
  );
  for (const { source, resource } of [...feeders, ...quarantined]) {
    if (!stored.some((other) => isSameResource(other, { source, resource })))
      stored.push({ source, resource, tables: [], state: {} });
  }
  const resources: ResourceStatus[] = [];
  for (const each of stored) {
    const { source, resource } = each;
    const position = findPosition(each, stored);
    const quarantinedRows = quarantined.find((other) => isSameResource(other, each))?.rows ?? 0;
    const held = readHeldObjects(each);
    resources.push({
      source,
      resource,
      cursor: await readCursor(position, catalog),
      tables: await reader.countRows(findWrittenSchemas(each, schemas)),
      quarantinedRows,
      ...(held.length > 0 && { held }),
      state: position.state,
    });
  }
  const unfinished = ((await client.unfinished?.list()) ?? []).filter(({ pipeline }) => pipeline === name);
  const latest = await client.readLoads({ limit: loads + MAX_OWN_LOADS });
  return {
    resources,
    loads: latest.slice(0, loads).map((load) => ({ ...load, tables: pickRowCounts(load.tables) })),
    runs: (await client.runs?.list(Math.max(1, loads))) ?? [],
    lastLoadedAt: latest.find(({ source }) => source !== OWN_SOURCE)?.committedAt,
    unfinished,
  };
}
