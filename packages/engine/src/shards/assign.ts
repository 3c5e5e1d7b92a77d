// The destination's records, read once under the pipeline's lock, for workers that do not connect to it.
import {
  commitsInPieces,
  rootTableName,
  type ResourceId,
  type Schema,
  type SeenEntry,
  type Unit,
} from '@millrace/core';
import { Catalog } from '../catalog.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { SEEN_PREFIX } from '../incremental/seen.js';
import { parseState } from '../incremental/state-document.js';
import { listSpecs } from '../lineage/table-plan.js';
import { newLoadId } from '../packages/load-id.js';
import { toPipelineError } from '../run/failure.js';
import type { Session } from '../run/session.js';
import { checkAwaited } from '../run/unit-order.js';
import type {
  Assignment,
  Ref,
  SeenByResource,
  SharedStorage,
  DestinationSnapshot,
  StoredFailure,
} from './documents.js';

export const findSchema = (schemas: readonly Schema[], root: string): Schema | undefined =>
  schemas.find((schema) => rootTableName(schema).toLowerCase() === root.toLowerCase());

/** `seen` is by resource. */
export function openSnapshotCatalog(
  pipeline: string,
  { schemas, states, described }: Pick<DestinationSnapshot, 'schemas' | 'states' | 'described'>,
  seen: ReadonlyMap<string, readonly SeenEntry[]> = new Map(),
): Promise<Catalog> {
  const records = {
    readSchemas: async () => [...schemas],
    readStates: async () => [...states],
    readSeen: async ({ resource }: ResourceId) => [...(seen.get(resource) ?? [])],
    readLoads: async () => [],
    describe: async () => [...described],
  };
  return Catalog.read(pipeline, records, []);
}

/** With the files that the unit has loaded. */
export async function readAllSeen(
  { seen, loadedFiles }: Assignment,
  shelf: SharedStorage,
): Promise<Map<string, readonly SeenEntry[]>> {
  const files = new Map(loadedFiles && (await shelf.get(loadedFiles)));
  return new Map(seen.map(([resource, entries]) => [resource, entries.concat(files.get(resource) ?? [])]));
}

function findRefusal(unit: Unit, { units, recorder }: Session): StoredFailure | undefined {
  try {
    checkAwaited(unit, units, (other) => !recorder.hasSucceeded(getUnitId(other)));
    return undefined;
  } catch (error) {
    const { code, message } = toPipelineError(error, 'SOURCE_FAILED');
    return { code, message };
  }
}

async function assign(
  unit: Unit,
  snapshot: Ref<DestinationSnapshot>,
  { states }: DestinationSnapshot,
  session: Session,
  shelf: SharedStorage,
): Promise<Assignment> {
  const { client, options } = session;
  const id = getUnitId(unit);
  const { idempotencyKey } = options;
  const isDone =
    idempotencyKey !== undefined && (await client.readLoads({ ...id, idempotencyKey, limit: 1 })).length > 0;
  const mode = isDone ? 'done' : commitsInPieces(unit) ? 'piecewise' : 'shards';
  const [latest] = await client.readLoads({ ...id, limit: 1 });
  const seen: [string, SeenEntry[]][] = [];
  const files: [string, SeenEntry[]][] = [];
  for (const { name } of listSpecs(unit)) {
    const hasAny =
      mode === 'shards' && states.some(({ source, resource }) => source === unit.source && resource === name);
    const entries = hasAny ? await client.readSeen({ source: unit.source, resource: name }) : [];
    const prefix = (name === id.resource ? '' : SEEN_PREFIX.ancestor(id.resource)) + SEEN_PREFIX.file;
    seen.push([name, entries.filter(([scope]) => !scope.startsWith(prefix))]);
    files.push([name, entries.filter(([scope]) => scope.startsWith(prefix))]);
  }
  const hasFiles = files.some(([, entries]) => entries.length > 0);
  return {
    unit: id,
    loadId: newLoadId(latest?.loadId),
    mode,
    snapshot,
    seen,
    loadedFiles: hasFiles ? await shelf.put<SeenByResource>(files) : undefined,
    refusal: isDone ? undefined : findRefusal(unit, session),
  };
}

export async function assignUnits(
  units: readonly Unit[],
  session: Session,
  shelf: SharedStorage,
): Promise<Ref<Assignment>[]> {
  const { client, emptied } = session;
  const [states, schemas] = [await client.readStates(), await client.readSchemas()];
  const roots = states
    .filter(({ source, resource }) =>
      units.some((unit) => unit.source === source && listSpecs(unit).some(({ name }) => name === resource)),
    )
    .flatMap((state) => parseState(state).tables);
  const names = roots.flatMap((root) => findSchema(schemas, root)?.tables.map(({ name }) => name) ?? []);
  const described = names.length > 0 ? await client.describe(names) : [];
  const snapshot: DestinationSnapshot = { place: client.place, states, schemas, described, emptied: [...emptied] };
  const ref = await shelf.put(snapshot);
  const assignments: Ref<Assignment>[] = [];
  for (const unit of units) {
    const startsEarly = unit !== units[0] && listSpecs(unit).every(({ options }) => options.after === undefined);
    const assignment = await assign(unit, ref, snapshot, session, shelf);
    assignments.push(await shelf.put<Assignment>({ ...assignment, ...(startsEarly && { startsEarly }) }));
  }
  return assignments;
}
