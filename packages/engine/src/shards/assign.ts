// A distributed run's `assign` step: reads the destination's schemas and state once, under the pipeline's lock, for the
// workers that do not connect to it. It also picks each unit's load id.
import {
  commitsInPieces,
  comparesKeys,
  redact,
  rootTableName,
  type ResourceId,
  type Schema,
  type SeenEntry,
  type Unit,
} from '@millrace/core';
import { Catalog, isSameResource, readStoredSeen } from '../catalog.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { SEEN_PREFIX, UNDO_SCOPE } from '../incremental/seen.js';
import { parseState } from '../incremental/state-document.js';
import { listSpecs } from '../lineage/table-plan.js';
import { holdsUnit, settleRecordedLoads, type SettleDependencies } from '../load/unfinished-loads.js';
import { fixedTableName } from '../normalize/schema/table-names.js';
import { newLoadId } from '../packages/load-id.js';
import { toPipelineError } from '../run/failure.js';
import type { Session } from '../run/session.js';
import { isKeyUsed } from '../undo/undone-loads.js';
import { checkAwaited } from '../run/unit-order.js';
import { maxPortableLength } from '../spill/spill-area.js';
import type {
  Assignment,
  Ref,
  SeenByResource,
  SharedStorage,
  DestinationSnapshot,
  StoredFailure,
} from './documents.js';

type AssignDependencies = SettleDependencies & Pick<Session, 'settings' | 'abilities' | 'emptied'>;

export const findSchema = (schemas: readonly Schema[], root: string): Schema | undefined =>
  schemas.find((schema) => rootTableName(schema).toLowerCase() === root.toLowerCase());

/** A catalog that answers from a snapshot instead of the destination. `seen` is keyed by resource. */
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

/** Reads all that the unit's resources have loaded, including their incremental files. */
export async function readAllSeen(
  { seen, loadedFiles }: Assignment,
  storage: SharedStorage,
): Promise<Map<string, readonly SeenEntry[]>> {
  const files = new Map(loadedFiles && (await storage.get(loadedFiles)));
  return new Map(seen.map(([resource, entries]) => [resource, entries.concat(files.get(resource) ?? [])]));
}

/** Returns why a unit must not start, if a unit that it waits for has not succeeded. */
function findRefusal(unit: Unit, { units, recorder }: AssignDependencies): StoredFailure | undefined {
  try {
    checkAwaited(unit, units, (other) => !recorder.hasSucceeded(getUnitId(other)));
    return undefined;
  } catch (error) {
    const { code, message } = toPipelineError(error, 'SOURCE_FAILED');
    return { code, message };
  }
}

function chooseMode(unit: Unit, isDone: boolean, keepsRows: boolean): Assignment['mode'] {
  if (isDone) return 'done';
  const checksDeletes = keepsRows && comparesKeys(unit.resource.options);
  return commitsInPieces(unit) || checksDeletes ? 'piecewise' : 'shards';
}

/** Gives a unit's entries by resource, or `undefined` if they are too many for a worker's memory. */
async function readSeenIfFew(
  unit: Unit,
  states: readonly ResourceId[],
  { client, settings }: AssignDependencies,
): Promise<Map<string, SeenEntry[]> | undefined> {
  const byResource = new Map<string, SeenEntry[]>();
  let room = maxPortableLength(settings);
  for (const { name } of listSpecs(unit)) {
    const id = { source: unit.source, resource: name };
    if (!states.some((state) => isSameResource(state, id))) continue;
    const entries: SeenEntry[] = [];
    await readStoredSeen(client, id, (page) => {
      for (const entry of page) {
        if (entry[0] === UNDO_SCOPE) continue;
        room -= entry[0].length + entry[1].length;
        if (room >= 0) entries.push(entry);
      }
    });
    if (room < 0) return undefined;
    byResource.set(name, entries);
  }
  return byResource;
}

async function assignUnit(
  unit: Unit,
  snapshot: Ref<DestinationSnapshot>,
  { states }: DestinationSnapshot,
  session: AssignDependencies,
  storage: SharedStorage,
): Promise<Assignment> {
  const { client, options } = session;
  const id = getUnitId(unit);
  const { idempotencyKey } = options;
  const isDone = idempotencyKey !== undefined && (await isKeyUsed(client, id, idempotencyKey));
  const wanted = chooseMode(unit, isDone, !options.refresh && states.some((state) => isSameResource(state, id)));
  const [latest] = await client.readLoads({ ...id, limit: 1 });
  const stored = wanted === 'shards' ? await readSeenIfFew(unit, states, session) : undefined;
  // A local run keeps its entries on disk.
  const mode = wanted === 'shards' && !stored ? 'oversized' : wanted;
  const seen: [string, SeenEntry[]][] = [];
  const files: [string, SeenEntry[]][] = [];
  for (const { name } of listSpecs(unit)) {
    const entries = stored?.get(name) ?? [];
    const filePrefix = (name === id.resource ? '' : SEEN_PREFIX.ancestor(id.resource)) + SEEN_PREFIX.file;
    seen.push([name, entries.filter(([scope]) => !scope.startsWith(filePrefix))]);
    files.push([name, entries.filter(([scope]) => scope.startsWith(filePrefix))]);
  }
  const hasFiles = files.some(([, entries]) => entries.length > 0);
  return {
    unit: id,
    loadId: newLoadId(latest?.loadId),
    mode,
    snapshot,
    seen,
    loadedFiles: hasFiles ? await storage.put<SeenByResource>(files) : undefined,
    refusal: isDone ? undefined : findRefusal(unit, session),
  };
}

export async function assignUnits(
  units: readonly Unit[],
  session: AssignDependencies,
  storage: SharedStorage,
): Promise<Ref<Assignment>[]> {
  const { client, emptied } = session;
  const stuck = await settleRecordedLoads(session, (load) => !units.some((unit) => holdsUnit(load, unit)));
  const states = await client.readStates();
  const schemas = await client.readSchemas();
  const fixedRoots = units.flatMap(listSpecs).flatMap((spec) => fixedTableName(spec, session) ?? []);
  const writtenRoots = states
    .filter(({ source, resource }) =>
      units.some((unit) => unit.source === source && listSpecs(unit).some(({ name }) => name === resource)),
    )
    .flatMap((state) => parseState(state).tables);
  const roots = [...new Set([...fixedRoots, ...writtenRoots])];
  const names = roots.flatMap((root) => findSchema(schemas, root)?.tables.map(({ name }) => name) ?? []);
  const described = names.length > 0 ? await client.describe(names) : [];
  const snapshot: DestinationSnapshot = { place: client.place, states, schemas, described, emptied: [...emptied] };
  const ref = await storage.put(snapshot);
  const assignments: Ref<Assignment>[] = [];
  for (const unit of units) {
    const startsEarly = unit !== units[0] && listSpecs(unit).every(({ options }) => options.after === undefined);
    const assignment = await assignUnit(unit, ref, snapshot, session, storage);
    const [, failure] = [...stuck].find(([load]) => holdsUnit(load, unit)) ?? [];
    const refusal = failure ? { code: failure.code, message: redact(failure.message) } : assignment.refusal;
    assignments.push(await storage.put<Assignment>({ ...assignment, refusal, ...(startsEarly && { startsEarly }) }));
  }
  return assignments;
}
