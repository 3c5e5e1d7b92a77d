// The destination's records, read once under the pipeline's lock, for workers that do not connect to it.
import { rootNameOf, type ResourceId, type Schema, type SeenEntry, type Unit } from '@millrace/core';
import { Catalog } from '../catalog.js';
import { idOf } from '../extract/extractor.js';
import { isFileEntry } from '../incremental/file-memory.js';
import { newLoadId } from '../packages/load-id.js';
import { specsOf } from '../run/check-units.js';
import type { Session } from '../run/session.js';
import type { Assignment, Ref, Shelf, Snapshot } from './documents.js';

export const schemaNamed = (schemas: readonly Schema[], root: string): Schema | undefined =>
  schemas.find((schema) => rootNameOf(schema).toLowerCase() === root.toLowerCase());

/** `seen` is by resource. */
export function catalogOf(
  { schemas, states }: Pick<Snapshot, 'schemas' | 'states'>,
  seen: ReadonlyMap<string, readonly SeenEntry[]> = new Map(),
): Promise<Catalog> {
  const records = {
    readSchemas: async () => [...schemas],
    readStates: async () => [...states],
    readSeen: async ({ resource }: ResourceId) => [...(seen.get(resource) ?? [])],
    readLoads: async () => [],
  };
  return Catalog.read(records, []);
}

/** With the files that the resource has loaded. */
export async function allSeenOf(
  { unit, seen, loadedFiles }: Assignment,
  shelf: Shelf,
): Promise<Map<string, readonly SeenEntry[]>> {
  const all = new Map(seen);
  if (loadedFiles) all.set(unit.resource, [...all.get(unit.resource)!, ...(await shelf.get(loadedFiles))]);
  return all;
}

async function assign(
  unit: Unit,
  snapshot: Ref<Snapshot>,
  { states }: Snapshot,
  { client, options }: Session,
  shelf: Shelf,
): Promise<Assignment> {
  const id = idOf(unit);
  const { idempotencyKey } = options;
  const isDone =
    idempotencyKey !== undefined && (await client.readLoads({ ...id, idempotencyKey, limit: 1 })).length > 0;
  const mode = isDone ? 'done' : unit.resource.options.incremental?.commitEvery ? 'piecewise' : 'shards';
  const [latest] = await client.readLoads({ ...id, limit: 1 });
  const seen = new Map<string, SeenEntry[]>();
  for (const { name } of specsOf(unit)) {
    const hasAny =
      mode === 'shards' && states.some(({ source, resource }) => source === unit.source && resource === name);
    seen.set(name, hasAny ? await client.readSeen({ source: unit.source, resource: name }) : []);
  }
  const own = seen.get(id.resource)!;
  const files = own.filter(isFileEntry);
  seen.set(
    id.resource,
    own.filter((entry) => !isFileEntry(entry)),
  );
  return {
    unit: id,
    loadId: newLoadId(latest?.loadId),
    mode,
    snapshot,
    seen: [...seen],
    loadedFiles: files.length > 0 ? await shelf.put<readonly SeenEntry[]>(files) : undefined,
  };
}

export async function assignUnits(units: readonly Unit[], session: Session, shelf: Shelf): Promise<Ref<Assignment>[]> {
  const { client, emptied } = session;
  const snapshot: Snapshot = {
    place: client.place,
    states: await client.readStates(),
    schemas: await client.readSchemas(),
    emptied: [...emptied],
  };
  const ref = await shelf.put(snapshot);
  const assignments: Ref<Assignment>[] = [];
  for (const unit of units) assignments.push(await shelf.put(await assign(unit, ref, snapshot, session, shelf)));
  return assignments;
}
