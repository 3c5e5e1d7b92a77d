// The loads that follow a comparison: one deletes or marks the rows with some keys, another loads such rows again.
// Neither moves a cursor.
import { PipelineError, rootTableName, type ResourceSpec, type SeenEntry, type Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { applyPatches } from '../changes/apply-patches.js';
import { TableChanges } from '../changes/table-changes.js';
import { PackageFiles } from '../extract/output/package-files.js';
import { PackageOutput } from '../extract/output/package-output.js';
import { StorageRoom } from '../extract/output/storage-room.js';
import { RowWriter } from '../extract/routes/row-writer.js';
import { changesAnything, checkKeySets } from '../extract/scheduling/extract-package.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import type { RunningUnit } from '../extract/scheduling/running-unit.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { listSpecs, type AncestorLink } from '../lineage/table-plan.js';
import { newLoadId } from '../packages/load-id.js';
import {
  countRows,
  PACKAGE_FORMAT_VERSION,
  type Manifest,
  type PackageState,
  type PackageWrite,
} from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import type { ComparedRows } from './compared-rows.js';
import { toKeyId } from './key-tally.js';
import { askDestination, isBadRowScope, readCatalog, startRereading, type CompareDependencies } from './reread.js';
import { spellStoredKey } from './table-key.js';
import type { UnitTables } from './unit-tables.js';

/** Fills a package, and gives what each resource left out. */
type Fill = (running: RunningUnit, output: PackageOutput, loadId: string) => Promise<Manifest['resources']>;

/** What a deleted key adds to the buffers, near enough. */
const KEY_BYTES = 32;

/**
 * A scheduled load may stand for a whole group, or under `scd2` for the whole table. This one has only some rows, so it
 * must match each by its own key. Gives nothing for a write that has no work.
 */
export function matchRowByRow(write: PackageWrite): PackageWrite[] {
  const { disposition, primaryKey, mergeKey, deletions, truncate, schema, parts } = write;
  if (truncate)
    throw new PipelineError(
      'INVALID_OPTION',
      `"${rootTableName(schema)}" must be loaded anew. Run the pipeline first.`,
    );
  if (!deletions && countRows(parts[0] ?? []) === 0) return [];
  if (disposition !== 'scd2') return [{ ...write, mergeKey: primaryKey.length > 0 ? [] : mergeKey }];
  return [{ ...write, mergeKey: primaryKey.length > 0 ? primaryKey : (deletions?.[0]?.key ?? mergeKey) }];
}

/**
 * The only state that changes: which bad rows the quarantine has, so that none is put there twice, and the `fileRecords`
 * of a replay. The rows are wrong without those records, but can do without the rest.
 */
function rememberChanges(
  { incrementalState }: RunningResource,
  catalog: Catalog,
  loadId: string,
  fileRecords: readonly SeenEntry[],
): PackageState[] {
  const stored = catalog.findState(incrementalState.id);
  const change = incrementalState.takeStateChange(loadId, [], false);
  const badRows =
    change && change.clearSeen !== 'all' ? { add: change.addSeen, clear: change.clearSeen } : { add: [], clear: [] };
  const addSeen = [...badRows.add.filter(([scope]) => isBadRowScope(scope)), ...fileRecords];
  const clearSeen = [...badRows.clear.filter(isBadRowScope), ...fileRecords.map(([scope]) => scope)];
  if (!stored || addSeen.length + clearSeen.length === 0) return [];
  const isOptional = fileRecords.length === 0;
  return [{ ...incrementalState.id, state: stored.state, addSeen, clearSeen, basedOn: stored.loadId, isOptional }];
}

/** Yields the package, unless it would change nothing. A failure leaves none. */
export async function* writePackage(
  unit: Unit,
  services: CompareDependencies,
  fill: Fill,
  matchRows: (write: PackageWrite) => PackageWrite[] = matchRowByRow,
  listFileRecords: (resource: string) => readonly SeenEntry[] = () => [],
): AsyncGenerator<SealedPackage> {
  const { store, recorder, settings, abilities, meter, client } = services;
  const id = { source: unit.source, resource: unit.resource.name };
  const catalog = await readCatalog(services);
  const [latest] = await askDestination(services, () => client.readLoads({ ...id, limit: 1 }));
  const loadId = newLoadId(latest?.loadId);
  const draft = await store.create(loadId);
  const files = new PackageFiles(draft.folder, meter, settings);
  const context = { settings, abilities, catalog, refresh: false, warn: recorder.warn.bind(recorder) };
  const output = new PackageOutput(files, new StorageRoom(loadId, files, services, true), context);
  const { running } = await startRereading(unit, catalog, { confirmVisible: () => {} }, services);
  let sealed: SealedPackage | undefined;
  try {
    sealed = await recorder.timed('extract', id, loadId, async () => {
      const resources = await fill(running, output, loadId);
      const writes = (await output.finish()).flatMap(matchRows).filter(changesAnything);
      if (writes.length === 0) return undefined;
      checkKeySets(writes, abilities);
      const states = running.resources.flatMap((resource) =>
        rememberChanges(resource, catalog, loadId, listFileRecords(resource.spec.name)),
      );
      const formatVersion = PACKAGE_FORMAT_VERSION;
      const manifest: Manifest = { formatVersion, loadId, place: client.place, ...id, resources, writes, states };
      recorder.hold(manifest);
      return store.seal(draft, manifest, 'extracted');
    });
  } finally {
    await running.close();
    await output.waitForWrites();
    // The next run sweeps up what cannot be removed now.
    if (!sealed) await store.remove(draft).catch(() => {});
  }
  if (sealed) yield sealed;
}

/** Deletes or marks the stored rows with these keys, as `deletes` says. The followers of a deleted row go with it. */
export function deleteRows(
  unit: Unit,
  table: ComparedRows,
  keys: readonly (readonly unknown[])[],
  services: CompareDependencies,
): AsyncGenerator<SealedPackage> {
  const { paths } = table.key;
  return writePackage(unit, services, async ({ root, resources }, output) => {
    const { plan, settings } = root;
    const changes = new TableChanges({ name: table.name, primaryKey: paths }, output.openRoot(root, table.name), plan);
    const followers = resources.slice(1).map((resource) => new RowWriter(resource, output));
    for (const values of keys) {
      const key = changes.output.convertKey(paths, values);
      if (!key) continue;
      if (plan.marksDeletes) {
        changes.mark(key);
      } else {
        changes.output.addKey('deletes', key.columns, key.cells);
        for (const text of followers.length > 0 ? spellStoredKey(table.keyParts, values) : []) {
          const event = {
            type: 'replaced',
            plan,
            kind: plan.identifyingKind,
            key: text,
            targets: plan.subtree,
          } as const;
          for (const follower of followers) follower.applyAncestorEvent(event);
        }
      }
      if (output.countAndCheckFull(1, KEY_BYTES * paths.length, settings)) await output.flush();
    }
    if (plan.marksDeletes) {
      await output.flush();
      const stored = output.findSchemaIfRowsStay(changes.output);
      await applyPatches({ table: changes, stored, resource: root, services, isStoredCurrent: true });
    }
    return { [plan.name]: {} };
  });
}

/** The keys of one table whose rows are to load again. */
export interface WantedKeys {
  readonly tables: UnitTables;
  readonly table: ComparedRows;
  /** What `toKeyId` gives for them. */
  readonly ids: ReadonlySet<number>;
}

/** Takes the other rows out of a screened page. For a follower, that is a page of the rows that it follows. */
async function keepWanted(
  { tables, table, ids }: WantedKeys,
  resource: RunningResource,
  screening: PageScreening,
): Promise<void> {
  const { plan } = resource;
  const { places, rowTargets } = screening;
  const indices = table.key.link ? [...places.keys()] : ((await tables.splitRows(plan, screening)).get(table) ?? []);
  const keys = table.key.link ? table.hashParentKeys(screening, resource) : table.hashOwnKeys(screening, indices).keys;
  const wanted = new Set(indices.filter((_, row) => ids.has(toKeyId(keys, row))));
  for (const [index, place] of places.entries()) if (!wanted.has(index)) rowTargets[place] = 0n;
  screening.removeUnwanted();
}

/** Reads a unit again, and loads the rows with the wanted keys into the tables that it selects. */
export function reloadRows(
  unit: Unit,
  wanted: WantedKeys,
  services: CompareDependencies,
): AsyncGenerator<SealedPackage> {
  const { key, plan } = wanted.table;
  const keyOwner = (key.link?.ancestor ?? plan).name;
  return writePackage(unit, services, async (running, output, loadId) => {
    for (const resource of running.resources.filter(({ spec }) => spec.name === keyOwner))
      resource.inspector = { isReadOnly: false, inspect: (screening) => keepWanted(wanted, resource, screening) };
    const writers = await running.fill(output, loadId);
    // A group, or an ancestor's row, has other rows too, which do not load again and must stay.
    const isTooWide = ({ ancestor, kind }: AncestorLink): boolean =>
      kind !== ancestor.identifyingKind || !ancestor.ancestry.some(({ name }) => name === keyOwner);
    for (const {
      plan: { links },
      spec,
    } of running.resources) {
      for (const root of output.listOutputs(spec))
        root.dropDeletions(links.filter(isTooWide).map(({ column }) => column));
    }
    const loaded = [...writers].filter(([resource]) => resource.plan.loadsTable);
    return Object.fromEntries(loaded.map(([{ spec }, writer]) => [spec.name, writer.counts]));
  });
}

/** Gives the unit with other specs. `change` may leave a transformer's table out, but the transformer still runs. */
export function changeSpecs(unit: Unit, change: (spec: ResourceSpec) => ResourceSpec): Unit {
  const [resource = unit.resource, ...transformers] = listSpecs(unit).map(change);
  return { ...unit, resource, transformers };
}

export const leaveOut = (spec: ResourceSpec): ResourceSpec => ({
  ...spec,
  isLeftOut: spec.isLeftOut || spec.options.selected !== false,
  options: { ...spec.options, selected: false },
});

/** Whether a transformer's table is right after it has been given a row a second time. */
export const takesRowsAgain = ({
  options: { writeDisposition, mergeKey, primaryKey },
  follows,
}: ResourceSpec): boolean =>
  writeDisposition === 'merge' ||
  (writeDisposition === 'scd2' && (follows === true || (mergeKey ?? primaryKey) !== undefined));
