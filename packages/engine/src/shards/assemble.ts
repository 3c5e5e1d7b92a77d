// Makes one load package of a unit's accepted shards.
import { rootTableName, type Schema, type SeenEntry, type Unit } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { changesAnything, checkKeySets } from '../extract/scheduling/extract-package.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { RunningUnit } from '../extract/scheduling/running-unit.js';
import { isSameWriter } from '../ownership/writers.js';
import { timeOfLoad } from '../packages/load-id.js';
import {
  countRows,
  PACKAGE_FORMAT_VERSION,
  type Manifest,
  type PackageKeys,
  type PackageState,
  type PackageWrite,
  type Part,
  type RowCounts,
} from '../packages/manifest.js';
import type { Session } from '../run/session.js';
import { toStoredSchema, openTables } from '../normalize/schema/buffered-tables.js';
import type { BaseSchemas, SplitRejection, ShardResult, ShardWrite, DestinationSnapshot } from './documents.js';
import { foldSchema } from './fold-schema.js';
import { openSnapshotCatalog, findSchema } from './assign.js';

export interface Shards {
  readonly unit: Unit;
  readonly loadId: string;
  readonly snapshot: DestinationSnapshot;
  readonly seen: ReadonlyMap<string, readonly SeenEntry[]>;
  readonly basis: BaseSchemas;
  readonly results: readonly ShardResult[];
}

/** As at the end of a local load, columns without values come after all that have some, and idle keys go. */
function finalSchema(writes: readonly ShardWrite[], folded: Schema | undefined): Schema {
  let schema = folded ?? writes[0]!.schema;
  for (const { grown, schema: own } of writes) {
    if (!isDeepStrictEqual(grown, own))
      schema = foldSchema(schema, grown, own, { mayWiden: false, keepsTypes: true }) ?? schema;
  }
  return toStoredSchema(openTables(schema, []));
}

/** Each shard counted its rows from 0. Here they go on from the shard before, so that the last row of a key is still the last. */
function renumberedParts(writes: readonly ShardWrite[], { tables }: Schema): Part[][] {
  const parts = new Map(tables.map(({ name }) => [name, [] as Part[]]));
  const used = new Map<string | undefined, number>();
  for (const write of writes) {
    for (const [index, { name, parent }] of write.schema.tables.entries()) {
      for (const part of write.parts[index]!) {
        const [id, parentId, rootId] = [name, parent, tables[0]!.name].map(
          (table, link) => (used.get(table) ?? 0) + (part.firstIds?.[link] ?? 0),
        );
        parts.get(name)!.push({ ...part, firstIds: [id!, parentId!, rootId!] });
      }
    }
    for (const [index, { name }] of write.schema.tables.entries())
      used.set(name, (used.get(name) ?? 0) + write.ids[index]!);
  }
  return [...parts.values()];
}

/** The key sets of all the shards, by their key. An ordered one's ids go on as the root table's do. */
function joinKeys(writes: readonly ShardWrite[], keysOf: (write: ShardWrite) => readonly PackageKeys[]): PackageKeys[] {
  const joined = new Map<string, PackageKeys>();
  let firstId = 0;
  for (const write of writes) {
    for (const keys of keysOf(write)) {
      const id = keys.key.join('\n');
      const parts = keys.parts.map((part): Part => (keys.isOrdered ? { ...part, firstIds: [firstId, 0, 0] } : part));
      joined.set(id, { ...keys, parts: [...(joined.get(id)?.parts ?? []), ...parts] });
    }
    firstId += write.ids[0] ?? 0;
  }
  return [...joined.values()];
}

function joinWrites(writes: readonly ShardWrite[], { snapshot, basis }: Shards): PackageWrite {
  const root = rootTableName(writes[0]!.schema);
  const schema = finalSchema(writes, findSchema(basis, root));
  // Only a shard with rows knows the columns of its keys.
  const filled = writes.filter(({ parts }) => countRows(parts[0]!) > 0);
  const {
    grown: _grown,
    ids: _ids,
    ...rules
  } = filled.at(-1) ?? writes.findLast((write) => write.deletions) ?? writes.at(-1)!;
  const deletions = joinKeys(writes, (write) => write.deletions ?? []);
  const [spared] = joinKeys(writes, (write) => (write.spared ? [write.spared] : []));
  const writers = writes.flatMap((write) => write.writers ?? []);
  const hardDelete = [...new Set(filled.flatMap((write) => write.hardDelete))];
  const dedupSort = filled.find((write) => write.dedupSort)?.dedupSort;
  return {
    ...rules,
    disposition: deletions.length > 0 && rules.disposition === 'append' ? 'merge' : rules.disposition,
    deletions: deletions.length > 0 ? deletions : undefined,
    spared,
    writers:
      rules.writers && writers.filter((writer) => writers.find((other) => isSameWriter(other, writer)) === writer),
    hardDelete,
    dedupSort,
    schema,
    base: findSchema(snapshot.schemas, root),
    parts: renumberedParts(writes, schema),
  };
}

function writesOf(shards: Shards): PackageWrite[] {
  const byRoot = new Map<string, ShardWrite[]>();
  for (const write of shards.results.flatMap(({ writes }) => writes)) {
    const root = rootTableName(write.schema);
    (byRoot.get(root) ?? byRoot.set(root, []).get(root)!).push(write);
  }
  return [...byRoot.values()].map((writes) => joinWrites(writes, shards)).filter(changesAnything);
}

function totalOf(counts: readonly RowCounts[]): RowCounts {
  const total: Record<string, number> = {};
  for (const [name, count] of counts.flatMap((each) => Object.entries(each))) total[name] = (total[name] ?? 0) + count;
  return total;
}

export async function assemble(shards: Shards, session: Session): Promise<Manifest | SplitRejection> {
  const { unit, loadId, snapshot, seen, results } = shards;
  const { idempotencyKey } = session.options;
  const writes = writesOf(shards);
  checkKeySets(writes, session.abilities);
  const written = new Set(writes.map(({ schema }) => rootTableName(schema)));
  const running = await RunningUnit.start(
    unit,
    await openSnapshotCatalog(session.pipeline, snapshot, seen),
    session,
    timeOfLoad(loadId),
  );
  const isWhole = running.absorb(results.flatMap(({ portion }) => portion ?? []));
  await running.close();
  if (!isWhole) return { reason: `what "${unit.resource.name}" remembers depends on rows of other shards` };
  running.announceRestarts();
  const states: PackageState[] = [];
  const resources: [string, RowCounts][] = [];
  for (const { spec, incrementalState: progress } of running.resources) {
    const own = results.flatMap((result) => result.resources.filter(({ name }) => name === spec.name));
    const tables = [...new Set(own.flatMap((resource) => resource.tables))].filter((table) => written.has(table));
    const state = progress.checkpoint(loadId, tables, writes.length > 0);
    if (state) states.push(state);
    resources.push([spec.name, totalOf(own.map(({ counts }) => counts))]);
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
  };
}
