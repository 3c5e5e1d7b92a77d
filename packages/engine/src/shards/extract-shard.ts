// The work of a distributed run's `plan` and `extract` steps: reads a unit or one of its shards with the code that a
// local run uses, and uploads the load files to the shared storage.
import {
  PipelineError,
  rootTableName,
  type Page,
  type InternalReadContext,
  type Schema,
  type SeenEntry,
  type ActiveSharding,
  type Unit,
} from '@millrace/core';
import { PackageFiles } from '../extract/output/package-files.js';
import { PackageOutput, type OutputContext } from '../extract/output/package-output.js';
import type { ExtractDependencies } from '../extract/scheduling/extractor.js';
import { RunningUnit, type ResourceWriters } from '../extract/scheduling/running-unit.js';
import { StorageRoom } from '../extract/output/storage-room.js';
import { checkStamps } from '../reconcile/reconcile-package.js';
import { timeOfLoad } from '../packages/load-id.js';
import { countRows, mapParts, type PackageWrite, type Part } from '../packages/manifest.js';
import type { EvolutionContext } from '../normalize/schema/evolution.js';
import { toStoredSchema } from '../normalize/schema/buffered-tables.js';
import type { BaseSchemas, ShardResult, ShardWrite, SharedStorage, DestinationSnapshot } from './documents.js';
import { openSnapshotCatalog, findSchema } from './assign.js';

/** What to read, and what to start from. */
export interface ShardRequest {
  readonly unit: Unit;
  readonly loadId: string;
  readonly snapshot: DestinationSnapshot;
  readonly seen: ReadonlyMap<string, readonly SeenEntry[]>;
  readonly baseSchemas: BaseSchemas;
  /** Absent when the unit is to be read in one piece. */
  readonly sharding: ActiveSharding | undefined;
  readonly startsEarly: boolean;
}

/** Makes the engine copy the rows of scanned files, since the worker that commits cannot see this one's disk. */
async function* forceCopies(pages: AsyncIterable<Page>): AsyncGenerator<Page> {
  for await (const page of pages) {
    yield page.kind === 'scan' ? { ...page, files: [] } : page;
    if (page.kind === 'scan') await checkStamps(page.files);
  }
}

async function uploadPart(
  part: Part,
  { loadId }: ShardRequest,
  files: PackageFiles,
  storage: SharedStorage,
  signal: AbortSignal,
): Promise<Part> {
  if (!('file' in part)) return part;
  const { file, ...rest } = part;
  return { ...rest, stagedFile: await storage.files.put(loadId, files.resolve(file), signal) };
}

/**
 * Tables start from the base schemas. Readers and contracts go by what was stored before the run, as in a local run.
 */
async function createOutputContext(
  { snapshot, baseSchemas }: ShardRequest,
  session: ExtractDependencies,
): Promise<OutputContext & Pick<EvolutionContext, 'isTableNew'>> {
  const { settings, abilities, options, recorder } = session;
  const stored = new Set(snapshot.schemas.flatMap(({ tables }) => tables.map(({ name }) => name)));
  return {
    settings,
    abilities,
    catalog: await openSnapshotCatalog(session.pipeline, {
      schemas: [...snapshot.schemas, ...baseSchemas],
      states: [],
      described: [],
    }),
    refresh: options.refresh ?? false,
    isRetyped: (table) => findSchema(baseSchemas, table) !== undefined,
    isTableNew: (name) => !stored.has(name),
    warn: (name, text) => recorder.warn(name, text),
  };
}

/** Finishes the output, and adds to each write what is needed to join it with those of other shards. */
async function finishWrites(
  output: PackageOutput,
  writers: ResourceWriters,
): Promise<(PackageWrite & Pick<ShardWrite, 'grown' | 'retypesColumns' | 'ids'>)[]> {
  const evolutions = new Map(
    [...writers.keys()]
      .flatMap(({ spec }) => output.listOutputs(spec))
      .map(({ evolution }) => [evolution.rootName, evolution]),
  );
  const retyped = [...writers.keys()]
    .filter(({ retypesColumns }) => retypesColumns)
    .flatMap(({ spec }) => output.listOutputs(spec))
    .map(({ evolution }) => evolution.rootName);
  // Finishing changes the schemas, so they are copied first.
  const grown = new Map<string, Schema>();
  for (const [root, { tables }] of evolutions) {
    if (tables.length > 0) grown.set(root, toStoredSchema(tables, true));
  }
  return (await output.finish()).map((write) => {
    const root = rootTableName(write.schema);
    return {
      ...write,
      grown: grown.get(root),
      retypesColumns: retyped.includes(root) || undefined,
      ids: evolutions.get(root)?.tables.map(({ firstId }) => firstId) ?? write.parts.map(countRows),
    };
  });
}

export async function extractShard(
  request: ShardRequest,
  session: ExtractDependencies,
  storage: SharedStorage,
): Promise<Pick<ShardResult, 'writes' | 'resources' | 'portion' | 'hasIdleDeletions'>> {
  const { unit, loadId, snapshot, seen, sharding } = request;
  const read: Unit['read'] = (context, given: InternalReadContext) =>
    forceCopies(unit.read(context, { ...given, sharding: sharding ?? given.sharding }));
  const catalog = await openSnapshotCatalog(session.pipeline, snapshot, seen);
  const running = await RunningUnit.start({ ...unit, read }, catalog, session, timeOfLoad(loadId));
  if (request.startsEarly) running.earlyQueryAdvice = 'Name those that it needs in "after".';
  const files = new PackageFiles((await session.store.create(loadId)).folder, session.meter, session.settings);
  const context = await createOutputContext(request, session);
  const output = new PackageOutput(files, new StorageRoom(loadId, files, session, true), context);
  try {
    const writers = await running.fill(output, loadId);
    if (!running.isDone)
      throw new PipelineError(
        'INVALID_SOURCE',
        `"${unit.resource.name}" has "commitEvery" on some workers only. Give every worker the same code.`,
      );
    const writes: ShardWrite[] = [];
    for (const { base: _base, ...write } of await finishWrites(output, writers))
      writes.push(await mapParts(write, (part) => uploadPart(part, request, files, storage, session.signal)));
    return {
      writes,
      resources: [...writers].map(([{ spec }, { counts, tables }]) => ({ name: spec.name, counts, tables })),
      portion: running.delta,
      hasIdleDeletions: [...writers.keys()].some(({ spec }) =>
        output.listOutputs(spec).some((each) => each.hasIdleDeletions),
      ),
    };
  } finally {
    await output.waitForWrites();
    await running.close();
  }
}
