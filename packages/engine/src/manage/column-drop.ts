// Works out what `millrace drop --column` removes, and refuses a column that later loads depend on.
import {
  PipelineError,
  rootTableName,
  suggest,
  type ColumnDrop,
  type DestinationClient,
  type KeySchema,
  type Schema,
  type TableSchema,
} from '@millrace/core';
import { readKeyPaths } from '../changes/alter-columns.js';
import { findStoredKey } from '../masking/mask-paths.js';
import { flattenKeys } from '../normalize/schema/keys.js';
import { DatasetReader } from './dataset-reader.js';
import { findResource, type DropPlan } from './drop-plan.js';
import type { PackageSummary } from './packages.js';
import { findWrittenSchemas, parseStoredResource, qualifiedName, type StoredResource } from './resources.js';

export interface ColumnDropRequest {
  /** Each as `table.column`, or as a bare name among the tables of `within`. */
  readonly columns: readonly string[];
  /** Names of resources. */
  readonly within: readonly string[];
}

interface FoundColumn {
  readonly schema: Schema;
  readonly table: TableSchema;
  readonly column: string;
}

const refuse = (message: string): PipelineError => new PipelineError('INVALID_OPTION', message);
const fullName = ({ table, column }: FoundColumn): string => `${table.name}.${column}`;

/** Lists the columns that came from a source's keys, which leaves out Millrace's own. */
function listColumns(schema: Schema): FoundColumn[] {
  return schema.tables.flatMap((table) => {
    const names = flattenKeys(table.keys).flatMap(({ column, variants = [] }) => (column ? [column, ...variants] : []));
    return names.map((column) => ({ schema, table, column }));
  });
}

/** Gives the column and its variants, which hold values of the same key. */
function findColumns(name: string, known: readonly FoundColumn[], takesBareName: boolean): FoundColumn[] {
  const matches = known.filter((each) => fullName(each) === name || (takesBareName && each.column === name));
  const [match] = matches;
  if (!match) {
    const namesakes = known.filter(({ column }) => column === name).map(fullName);
    const advice =
      namesakes.length > 0 ? `Name its table too: ${namesakes.join(', ')}.` : suggest(name, known.map(fullName));
    throw refuse(`There is no column "${name}". ${advice}`);
  }
  if (matches.length > 1)
    throw refuse(`Several columns are "${name}". Choose from: ${matches.map(fullName).join(', ')}.`);
  const variants = flattenKeys(match.table.keys).find(({ column }) => column === match.column)?.variants ?? [];
  return [match, ...variants.map((column) => ({ ...match, column }))];
}

/** Lists the source's keys by which a resource matches its rows or finds its place. */
function listNeededPaths({ writing, cursor }: StoredResource): string[] {
  const keys = JSON.parse(writing?.keys ?? '[[], [], []]') as [string[], string[], [path: string][]];
  const [primaryKey, mergeKey, markers] = keys;
  return [...primaryKey, ...mergeKey, ...markers.map(([path]) => path), ...(cursor ? [cursor.path] : [])];
}

function checkUnneeded(found: FoundColumn, resources: readonly StoredResource[]): void {
  const isNeededBy = (resource: StoredResource): boolean =>
    findWrittenSchemas(resource, [found.schema]).length > 0 &&
    [...listNeededPaths(resource), ...readKeyPaths(resource, rootTableName(found.schema))].some((path) =>
      findStoredKey(found.schema, path).columns.includes(fullName(found)),
    );
  const user = resources.find(isNeededBy);
  if (!user) return;
  throw refuse(
    `${fullName(found)} is a key, a marker or the cursor of ${qualifiedName(user)}, whose later loads need it. ` +
      'Change that option and run it with refresh: true, or drop the whole resource.',
  );
}

/** A load that has yet to commit would bring the values back. */
function checkNoPackage({ table }: FoundColumn, packages: readonly PackageSummary[]): void {
  const waiting = packages.find(({ tables }) => Object.hasOwn(tables, table.name));
  if (!waiting) return;
  const { loadId, status } = waiting;
  throw refuse(
    `The ${status} load ${loadId} has rows for "${table.name}". ` +
      `Load it with "millrace retry ${loadId}", or delete it with "millrace drop --load ${loadId}".`,
  );
}

/** A key stays without its column, and tells the next run that the stored rows have lost its values. */
function removeFromKeys(keys: readonly KeySchema[], names: ReadonlySet<string>): KeySchema[] {
  return keys.map(({ column, variants = [], ...key }) => {
    const keptVariants = variants.filter((variant) => !names.has(variant));
    const wasDropped = (column !== undefined && names.has(column)) || keptVariants.length < variants.length;
    return {
      ...key,
      ...(wasDropped && { wasDropped }),
      ...(column !== undefined && !names.has(column) && { column }),
      ...(keptVariants.length > 0 && { variants: keptVariants }),
      ...(key.keys && { keys: removeFromKeys(key.keys, names) }),
    };
  });
}

function toColumnDrop(previous: Schema, found: readonly FoundColumn[]): ColumnDrop {
  const dropped: { name: string; columns: string[] }[] = [];
  const tables = previous.tables.map((table) => {
    const names = new Set(found.filter((each) => each.table === table).map(({ column }) => column));
    if (names.size === 0) return table;
    dropped.push({ name: table.name, columns: [...names] });
    const columns = table.columns.filter(({ name }) => !names.has(name));
    return { ...table, columns, keys: removeFromKeys(table.keys, names) };
  });
  return { previous, schema: { ...previous, tables }, tables: dropped };
}

function cannotDropColumns(schema: Schema, resources: readonly StoredResource[]): PipelineError {
  const writer = resources.find((resource) => findWrittenSchemas(resource, [schema]).length > 0);
  return refuse(
    `This destination cannot drop a column of "${rootTableName(schema)}". To remove its values, leave it out of the ` +
      `source, and run with refresh: true. To remove the column too, first use "millrace drop ` +
      `${writer ? qualifiedName(writer) : rootTableName(schema)}".`,
  );
}

export async function planColumnDrop(
  client: DestinationClient,
  pipeline: string,
  packages: readonly PackageSummary[],
  { columns, within }: ColumnDropRequest,
): Promise<DropPlan> {
  const reader = await DatasetReader.open(client);
  const schemas = await client.readSchemas();
  const own = (await client.readStates()).map(parseStoredResource);
  const all = [...own, ...(await reader.readOtherPipelinesStates(pipeline)).map(parseStoredResource)];
  const named = within.length > 0 ? within.map((name) => findResource(name, own, schemas)) : own;
  const known = findWrittenSchemas({ tables: named.flatMap(({ tables }) => tables) }, schemas).flatMap(listColumns);
  const found = columns.flatMap((name) => findColumns(name, known, within.length > 0));
  for (const column of found) {
    if (!client.dropColumns) throw cannotDropColumns(column.schema, own);
    checkUnneeded(column, all);
    checkNoPackage(column, packages);
  }

  const changed = [...new Set(found.map(({ schema }) => schema))];
  const writers = own.filter((resource) => findWrittenSchemas(resource, changed).length > 0);
  const quarantined = (await reader.quarantined(pipeline)).filter((id) =>
    writers.some((writer) => qualifiedName(writer) === qualifiedName(id)),
  );
  const warnings = [
    'A column comes back if the source still gives it. Leave it out there, or mask it.',
    'The values may stay in backups, old snapshots and freed disk space until the destination clears those.',
    ...quarantined.map((each) => `The bad rows of ${qualifiedName(each)} stay in _mr_quarantine (${each.rows}).`),
  ];
  const columnDrops = changed.map((schema) => toColumnDrop(schema, found));
  return { roots: [], tables: [], resources: [], packages: [], sharers: [], warnings, columnDrops };
}
