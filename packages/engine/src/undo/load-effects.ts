// A load's record says what the load did to each root table, since nothing shows that later.
import {
  QUARANTINE_TABLE,
  rootTableName,
  type Abilities,
  type LoadedTable,
  type LoadEffect,
  type LoadRecord,
  type ResourceId,
  type Schema,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { isSameWriter } from '../ownership/writers.js';
import { countRowsByTable, type Manifest, type PackageWrite } from '../packages/manifest.js';

const includesAll = <Item>(items: readonly Item[] = [], wanted: readonly Item[] = []): boolean =>
  wanted.every((each) => items.some((item) => isDeepStrictEqual(item, each)));

const keepsWriters = (base: Schema, schema: Schema): boolean =>
  includesAll(schema.writers, base.writers) && schema.hasUnlistedWriters === base.hasUnlistedWriters;

const keepsColumns = (base: Schema, schema: Schema): boolean =>
  base.tables.every(({ name, columns }) =>
    includesAll(schema.tables.find((table) => table.name === name)?.columns, columns),
  );

function findEffect({ disposition, truncate, base, schema }: PackageWrite): LoadEffect {
  // An append with deletions is written as a merge.
  if (disposition === 'append' && !truncate) return 'append';
  if (!base) return 'overwrite';
  const hasKeptColumns = !truncate || keepsColumns(base, schema);
  return hasKeptColumns && base.writers && keepsWriters(base, schema) ? 'overwrite' : 'rebuild';
}

function listNewWriters({ base, schema }: PackageWrite): ResourceId[] {
  // A writer that the schema did not list may have had rows all the same.
  if (base && (!base.writers || base.hasUnlistedWriters)) return [];
  const added = schema.writers?.filter((writer) => !base?.writers?.some((other) => isSameWriter(other, writer))) ?? [];
  return added.map(({ source, resource }) => ({ source, resource }));
}

/** Gives the `tables` of a load's record. `writes` are the package's, reconciled with the stored schemas. */
export function describeLoadedTables(
  manifest: Manifest,
  writes: readonly PackageWrite[],
  { matchesKeySets }: Abilities,
): LoadRecord['tables'] {
  const tables: Record<string, LoadedTable> = countRowsByTable(manifest);
  // No load can be undone where rows cannot be deleted.
  if (!matchesKeySets) return tables;
  const isReplay = writes.some(({ schema, deletions }) => rootTableName(schema) === QUARANTINE_TABLE && deletions);
  for (const write of writes) {
    const root = rootTableName(write.schema);
    if (root === QUARANTINE_TABLE) continue;
    const newWriters = listNewWriters(write);
    tables[root] = {
      rows: tables[root]?.rows ?? 0,
      effect: isReplay ? 'replay' : findEffect(write),
      ...(newWriters.length > 0 && { newWriters }),
    };
  }
  return tables;
}

/** Leaves out what only `millrace undo` needs. */
export const pickRowCounts = (tables: LoadRecord['tables']): LoadRecord['tables'] =>
  Object.fromEntries(Object.entries(tables).map(([name, { rows }]) => [name, { rows }]));
