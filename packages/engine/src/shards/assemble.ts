// The first half of a distributed run's `commit` step: joins a unit's accepted shards into the manifest of one load
// package. It numbers their rows on from each other, and combines their schemas, key sets and cursors.
import { rootTableName, type RowCounts, type Schema, type SeenEntry, type Unit } from '@millrace/core';
import assert from 'node:assert';
import { isDeepStrictEqual } from 'node:util';
import { changesAnything, checkKeySets } from '../extract/scheduling/extract-package.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { RunningUnit, type UnitDependencies } from '../extract/scheduling/running-unit.js';
import { isSameWriter } from '../ownership/writers.js';
import { timeOfLoad } from '../packages/load-id.js';
import {
  countRows,
  listTableParts,
  PACKAGE_FORMAT_VERSION,
  type Manifest,
  type PackageKeys,
  type PackageState,
  type PackageWrite,
  type Part,
} from '../packages/manifest.js';
import { toStoredSchema, openTables } from '../normalize/schema/buffered-tables.js';
import type { BaseSchemas, SplitRejection, ShardResult, ShardWrite, DestinationSnapshot } from './documents.js';
import { foldSchema } from './fold-schema.js';
import { openSnapshotCatalog, findSchema } from './assign.js';

/** The writes of several shards to one root table, in source order. */
type TableWrites = [ShardWrite, ...ShardWrite[]];

/** All that a unit's shards have produced, and what they started from. */
export interface UnitShards {
  readonly unit: Unit;
  readonly loadId: string;
  readonly snapshot: DestinationSnapshot;
  readonly seen: ReadonlyMap<string, readonly SeenEntry[]>;
  readonly baseSchemas: BaseSchemas;
  readonly results: readonly ShardResult[];
}

/** Finishes a schema as a local load does: columns without values go last, and keys without values are dropped. */
function finishSchema(writes: TableWrites, folded: Schema | undefined): Schema {
  let schema = folded ?? writes[0].schema;
  for (const { grown, schema: finished } of writes) {
    if (isDeepStrictEqual(grown, finished)) continue;
    schema = foldSchema(schema, grown, finished, { mayWiden: false, keepsTypes: true }) ?? schema;
  }
  return toStoredSchema(openTables(schema, []));
}

/**
 * Each shard numbered its rows from 0. This makes each continue from the shard before it, so that the last row of a
 * key is still the last.
 */
function renumberParts(writes: TableWrites, schema: Schema): Part[][] {
  const root = rootTableName(schema);
  const partsByTable = new Map(schema.tables.map(({ name }): [string, Part[]] => [name, []]));
  const usedIds = new Map<string | undefined, number>();
  const nextId = (table: string | undefined): number => usedIds.get(table) ?? 0;
  for (const write of writes) {
    for (const [{ name, parent }, parts] of listTableParts(write)) {
      const renumbered = partsByTable.get(name);
      for (const part of parts) {
        assert(renumbered, `The folded schema lacks the table "${name}".`);
        const [id, parentId, rootId] = part.firstIds ?? [0, 0, 0];
        renumbered.push({ ...part, firstIds: [nextId(name) + id, nextId(parent) + parentId, nextId(root) + rootId] });
      }
    }
    for (const [index, { name }] of write.schema.tables.entries()) {
      const used = write.ids[index];
      assert(used !== undefined, `A shard did not count the row ids of "${name}".`);
      usedIds.set(name, nextId(name) + used);
    }
  }
  return [...partsByTable.values()];
}

/** Joins the shards' key sets that have the same key. The ids of an ordered set continue as the root table's do. */
function joinKeySets(
  writes: readonly ShardWrite[],
  pickKeys: (write: ShardWrite) => readonly PackageKeys[],
): PackageKeys[] {
  const joined = new Map<string, PackageKeys>();
  let firstId = 0;
  for (const write of writes) {
    for (const keys of pickKeys(write)) {
      const id = JSON.stringify([keys.key, keys.isTruncation]);
      const parts = keys.parts.map((part): Part => (keys.isOrdered ? { ...part, firstIds: [firstId, 0, 0] } : part));
      joined.set(id, { ...keys, parts: [...(joined.get(id)?.parts ?? []), ...parts] });
    }
    firstId += write.ids[0] ?? 0;
  }
  return [...joined.values()];
}

/** Joins the shards' writes to one root table into one write. */
function joinWrites(writes: TableWrites, { snapshot, baseSchemas }: UnitShards): PackageWrite {
  const root = rootTableName(writes[0].schema);
  const schema = finishSchema(writes, findSchema(baseSchemas, root));
  // The rules come from a shard with rows if there is one, since only such a shard knows the columns of its keys.
  const withRows = writes.filter(({ parts: [rootParts = []] }) => countRows(rootParts) > 0);
  const lastWrite = writes.at(-1) ?? writes[0];
  const template = withRows.at(-1) ?? writes.findLast((write) => write.deletions) ?? lastWrite;
  const { grown: _grown, ids: _ids, ...rules } = template;
  const deletions = joinKeySets(writes, (write) => write.deletions ?? []);
  const [spared] = joinKeySets(writes, (write) => (write.spared ? [write.spared] : []));
  const writers = writes.flatMap((write) => write.writers ?? []);
  const distinctWriters = writers.filter((writer) => writers.find((other) => isSameWriter(other, writer)) === writer);
  const hardDelete = [...new Set(withRows.flatMap((write) => write.hardDelete))];
  const dedupSort = withRows.find((write) => write.dedupSort)?.dedupSort;
  return {
    ...rules,
    disposition: deletions.length > 0 && rules.disposition === 'append' ? 'merge' : rules.disposition,
    deletions: deletions.length > 0 ? deletions : undefined,
    spared,
    writers: rules.writers && distinctWriters,
    hardDelete,
    dedupSort,
    deletingRows: writes.reduce((sum, { deletingRows = 0 }) => sum + deletingRows, 0) || undefined,
    formerTables: writes.find((write) => write.formerTables)?.formerTables,
    schema,
    base: findSchema(snapshot.schemas, root),
    parts: renumberParts(writes, schema),
  };
}

function joinAllWrites(shards: UnitShards): PackageWrite[] {
  const byRoot = new Map<string, TableWrites>();
  for (const write of shards.results.flatMap(({ writes }) => writes)) {
    const root = rootTableName(write.schema);
    const earlier = byRoot.get(root);
    if (earlier) earlier.push(write);
    else byRoot.set(root, [write]);
  }
  return [...byRoot.values()].map((writes) => joinWrites(writes, shards)).filter(changesAnything);
}

function sumCounts(counts: readonly RowCounts[]): RowCounts {
  const total: Record<string, number> = {};
  for (const [name, count] of counts.flatMap((each) => Object.entries(each))) total[name] = (total[name] ?? 0) + count;
  return total;
}

/** Returns the manifest of the unit's load, or the reason why its shards cannot be joined. */
export async function assemble(shards: UnitShards, session: UnitDependencies): Promise<Manifest | SplitRejection> {
  const { unit, loadId, snapshot, seen } = shards;
  const writes = joinAllWrites(shards);
  checkKeySets(writes, session.abilities);
  const catalog = await openSnapshotCatalog(session.pipeline, snapshot, seen);
  const running = await RunningUnit.start(unit, catalog, session, timeOfLoad(loadId));
  try {
    return buildManifest(shards, writes, running, session.options.idempotencyKey);
  } finally {
    await running.close();
  }
}

function buildManifest(
  { unit, loadId, snapshot, results }: UnitShards,
  writes: readonly PackageWrite[],
  running: RunningUnit,
  idempotencyKey: string | undefined,
): Manifest | SplitRejection {
  const written = new Set(writes.map(({ schema }) => rootTableName(schema)));
  const isConsistent = running.absorb(results.flatMap(({ portion }) => portion ?? []));
  if (!isConsistent) return { reason: `what "${unit.resource.name}" remembers depends on rows of other shards` };
  running.announceRestarts();
  const states: PackageState[] = [];
  const resources: [string, RowCounts][] = [];
  for (const { spec, incrementalState } of running.resources) {
    const own = results.flatMap((result) => result.resources.filter(({ name }) => name === spec.name));
    const tables = [...new Set(own.flatMap((resource) => resource.tables))].filter((table) => written.has(table));
    const state = incrementalState.takeStateChange(loadId, tables, writes.length > 0);
    if (state) states.push(state);
    resources.push([spec.name, sumCounts(own.map(({ counts }) => counts))]);
  }
  return {
    formatVersion: PACKAGE_FORMAT_VERSION,
    loadId,
    place: snapshot.place,
    ...getUnitId(unit),
    resources: Object.fromEntries(resources),
    idempotencyKey,
    writes,
    states,
    sourceChanges: running.follower.takeChanges(),
  };
}
