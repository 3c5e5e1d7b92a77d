import type { DestinationClient, HeldObject, LoadRecord, ResourceId, UnfinishedLoad } from '@millrace/core';
import { isSameResource } from '../catalog.js';
import { readHeldObjects } from '../changes/held-objects.js';
import type { StoredCursor, StoredPosition } from '../incremental/state-document.js';
import type { PipelineIdentity } from '../packages/store.js';
import { DatasetReader, type TableSize } from './dataset-reader.js';
import { findWrittenSchemas, parseStoredResource, type StoredResource } from './resources.js';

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
  readonly unfinished: readonly UnfinishedLoad[];
}

/** A resource without a table has no position of its own, so one of its transformers' is shown. */
function findPosition(resource: StoredResource, all: readonly StoredResource[]): StoredPosition {
  if (resource.writing) return resource;
  for (const { source, ancestors } of all) {
    const position = source === resource.source && ancestors?.[resource.resource];
    if (position) return position;
  }
  return resource;
}

export async function readStatus(
  client: DestinationClient,
  { name }: PipelineIdentity,
  loads: number,
): Promise<StoredStatus> {
  const reader = await DatasetReader.open(client);
  const schemas = await client.readSchemas();
  const quarantined = await reader.quarantined(name);
  const stored = (await client.readStates()).map(parseStoredResource);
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
    const { cursor, state } = findPosition(each, stored);
    const quarantinedRows = quarantined.find((other) => isSameResource(other, each))?.rows ?? 0;
    const held = readHeldObjects(each);
    resources.push({
      source,
      resource,
      cursor,
      tables: await reader.countRows(findWrittenSchemas(each, schemas)),
      quarantinedRows,
      ...(held.length > 0 && { held }),
      state,
    });
  }
  const unfinished = ((await client.unfinished?.list()) ?? []).filter(({ pipeline }) => pipeline === name);
  return { resources, loads: await client.readLoads({ limit: loads }), unfinished };
}
