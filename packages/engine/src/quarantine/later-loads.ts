// Holds a quarantined row against the stored rows: a later load may have brought the same row, a newer version of it,
// or a new set of rows for its group.
import { comparesKeys, type ResourceId } from '@millrace/core';
import { printHash, toKeyPart } from '../backfill/stored-cursors.js';
import type { Catalog } from '../catalog.js';
import { openComparedTable, type ComparedTable } from '../compare/compared-schema.js';
import { askDestination, type CompareDependencies } from '../compare/reread.js';
import { StoredRows } from '../compare/stored-table.js';
import { hashKeys, listKeyParts, toLabel, type KeyPart } from '../compare/table-key.js';
import { parseOrderedValue, printValue } from '../incremental/loaded-rows.js';
import { compare, toOrderedValue } from '../incremental/ordered-value.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { fixedTableName } from '../normalize/schema/table-names.js';
import { valueAt } from '../normalize/values/plain-values.js';
import type { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import { adviseRereading, hasDeleteMarker } from './replay-rules.js';

const ROW_BYTES = 256;
const LOAD_ID = toKeyPart({ name: '_mr_load_id', type: 'text' });

/** The key whose value shows which of two versions of a row is newer. `sign` is 1 if that is the higher. */
export function findVersionKey({ spec: { options } }: TablePlan): { path: string; sign: number } | undefined {
  const [path, column] = Object.entries(options.columns ?? {}).find(([, each]) => each?.dedupSort) ?? [];
  if (path !== undefined) return { path, sign: column?.dedupSort === 'desc' ? 1 : -1 };
  const { cursor, direction = 'asc' } = options.incremental ?? {};
  return cursor !== undefined && direction === 'asc' ? { path: cursor, sign: 1 } : undefined;
}

export class LaterLoads {
  /** By the hash of `rowPaths`, the id of each stored row's load, and under `merge` its version. */
  private readonly rows: SpillMap;
  /** By the hash of `groupPaths`, the ids of the loads that the group has rows from. */
  private readonly groups: SpillMap;
  private readonly rowPaths: readonly string[];
  private readonly groupPaths: readonly string[];
  private readonly table: ComparedTable;
  private oldestLoadId: string | undefined;
  private latestLoadId: string | undefined;
  private isShared = false;

  private constructor(
    private readonly plan: TablePlan,
    name: string,
    catalog: Catalog,
    area: SpillArea,
  ) {
    const { options } = plan.spec;
    const cursor = options.incremental?.cursor;
    const isMerged = plan.disposition === 'merge';
    // An appended row is known by its key and its cursor. Without a cursor, each run adds its rows again anyway.
    const appendedPaths = cursor === undefined ? [] : [...plan.key('primaryKey'), cursor];
    this.rowPaths = isMerged ? plan.key('primaryKey') : appendedPaths;
    this.groupPaths = isMerged ? plan.key('mergeKey') : [];
    this.rows = new SpillMap(area);
    this.groups = new SpillMap(area);
    // Only a declared path is looked up in the schema.
    const columns = { ...(cursor !== undefined && { [cursor]: {} }), ...options.columns };
    this.table = openComparedTable(name, catalog.findSchema(name), { ...options, columns });
  }

  static async read(
    plan: TablePlan,
    id: ResourceId,
    catalog: Catalog,
    area: SpillArea,
    services: CompareDependencies,
  ): Promise<LaterLoads> {
    const loads = new LaterLoads(plan, fixedTableName(plan.spec, services) ?? plan.name, catalog, area);
    const stored = await StoredRows.open(loads.table, plan, id, catalog, services);
    if (stored) await loads.readStored(stored);
    const [latest] = await askDestination(services, () => services.client.readLoads({ ...id, limit: 1 }));
    loads.latestLoadId = latest?.loadId;
    return loads;
  }

  /** Says why a row that `loadId` has quarantined must not load now, if it must not. */
  judge(row: unknown, loadId: string, hasOwnVersion: boolean): string | undefined {
    const advice = adviseRereading(this.plan.name);
    if (this.isShared) return `Nothing tells its table's rows from those of another resource. ${advice}`;
    if (this.plan.disposition === 'append') return this.judgeAppended(row, loadId);
    const groupLoads = this.groupPaths.length > 0 ? this.groups.get(this.hash(this.groupPaths, row)) : [];
    if (groupLoads.length > 0 && !groupLoads.includes(loadId))
      return `The rows of its "mergeKey" group are from another load, and may include it. ${advice}`;
    if (this.groupPaths.length > 0 && groupLoads.length === 0 && this.latestLoadId !== loadId)
      return `Its "mergeKey" group has no rows, and a later load may have emptied it. ${advice}`;
    if (this.rowPaths.length === 0) return undefined;
    const [storedLoadId, version] = this.rows.get(this.hash(this.rowPaths, row));
    if (storedLoadId === undefined) {
      // Without a cursor, every run gives all rows the id of its load.
      const mayBeRefreshed = this.plan.hasCursor && this.isOlderThanAllRows(loadId);
      const losesRows = mayBeRefreshed || hasDeleteMarker(this.plan) || comparesKeys(this.plan.spec.options);
      return losesRows ? `Its key is not in the table, and may have been deleted since. ${advice}` : undefined;
    }
    const lead = this.compareVersions(row, version);
    if (lead > 0 && hasOwnVersion) return undefined;
    if (lead < 0 || storedLoadId > loadId)
      return 'The table has a newer version of it, or one that loaded later. Clear it.';
    return storedLoadId === loadId ? `Its load had another version of it, which may be newer. ${advice}` : undefined;
  }

  private isOlderThanAllRows(loadId: string): boolean {
    return this.oldestLoadId !== undefined && this.oldestLoadId > loadId;
  }

  private judgeAppended(row: unknown, loadId: string): string | undefined {
    const advice = adviseRereading(this.plan.name);
    if (this.isOlderThanAllRows(loadId))
      return `All the table's rows have loaded since, and may include it. If they lack it: ${advice}`;
    const storedLoads = this.rowPaths.length > 0 ? this.rows.get(this.hash(this.rowPaths, row)) : [];
    if (this.plan.key('primaryKey').length > 0)
      return storedLoads.length > 0 ? 'The table has it already. Clear it.' : undefined;
    if (storedLoads.every((other) => other === loadId)) return undefined;
    return 'Another load has a row with the same cursor value, which may be this one. Give the resource a "primaryKey".';
  }

  /** Above zero if the row is newer than the stored version, and NaN if nothing shows that. */
  private compareVersions(row: unknown, printed: string | undefined): number {
    const key = findVersionKey(this.plan);
    const own = key && toOrderedValue(valueAt(row, key.path));
    const stored = printed === undefined ? undefined : parseOrderedValue(printed);
    return key && own && stored ? compare(own, stored) * key.sign : NaN;
  }

  private listParts(paths: readonly string[]): KeyPart[] {
    return listKeyParts({ keeps: 'any', paths }, this.table);
  }

  private hash(paths: readonly string[], row: unknown): string {
    const values = paths.map((path) => [toLabel(valueAt(row, path))]);
    return printHash(hashKeys(this.listParts(paths), values), 0);
  }

  private async readStored(stored: StoredRows): Promise<void> {
    this.isShared = stored.lookalike !== undefined;
    const versionPath = findVersionKey(this.plan)?.path;
    const [rowParts, groupParts] = [this.listParts(this.rowPaths), this.listParts(this.groupPaths)];
    const keyParts = [
      LOAD_ID,
      ...rowParts,
      ...groupParts,
      ...this.listParts(versionPath === undefined ? [] : [versionPath]),
    ];
    const reading = { keyParts, fields: [], hasVersions: false, boundary: undefined, rowBytes: ROW_BYTES };
    const addOnce = (map: SpillMap, key: string, loadId: string): void => {
      if (!map.get(key).includes(loadId)) map.add(key, [loadId]);
    };
    await stored.read(reading, ({ labels }) => {
      const [loadIds = [], ...others] = labels.key ?? [];
      const rowKeys = hashKeys(rowParts, others.splice(0, rowParts.length));
      const groupKeys = hashKeys(groupParts, others.splice(0, groupParts.length));
      const [versions] = others;
      for (const [row, loadId] of loadIds.map(String).entries()) {
        if (this.oldestLoadId === undefined || loadId < this.oldestLoadId) this.oldestLoadId = loadId;
        if (groupParts.length > 0) addOnce(this.groups, printHash(groupKeys, row), loadId);
        if (rowParts.length === 0) continue;
        if (this.plan.disposition === 'append') addOnce(this.rows, printHash(rowKeys, row), loadId);
        else this.rows.set(printHash(rowKeys, row), [loadId, printValue(toOrderedValue(versions?.[row])?.value)]);
      }
    });
  }
}
