// A truncation of a table that keeps its deleted rows is a delete of each key. This lists those keys.
import { leaseEmbedded, queryPages } from '@millrace/columnar';
import { PipelineError } from '@millrace/core';
import { openComparedTable } from '../compare/compared-schema.js';
import { StoredRows } from '../compare/stored-table.js';
import { listKeyParts } from '../compare/table-key.js';
import type { PackageOutput } from '../extract/output/package-output.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import { isStaged } from '../packages/manifest.js';
import type { ChangeDependencies } from './apply-patches.js';
import { aliasColumns, selectParts } from './patch-sql.js';
import type { TableChanges } from './table-changes.js';

type TakeKeys = (keys: readonly (readonly unknown[])[]) => Promise<void>;

const KEY_PAGE_ROWS = 2048;

/** Hands over the keys of the rows that the package has for a table so far. */
export async function readWrittenKeys(
  { output, keyPaths, definition }: TableChanges,
  { settings, signal }: RunningResource,
  take: TakeKeys,
): Promise<void> {
  const parts = await output.listRootParts();
  if (parts.length === 0) return;
  if (parts.some(isStaged))
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `The changes to "${definition.name}" before its truncation do not fit in the "storageLimit". Raise it.`,
    );
  const columns = keyPaths.map((path) => output.evolution.findRootField(path)?.column?.toSchema());
  // A nullable part of the key has no column until it has held a value.
  const selections = aliasColumns(
    'k',
    columns.map((column) => column ?? { name: '_mr_absent', type: 'text' }),
  );
  const sql = `SELECT DISTINCT * FROM (${selectParts(output.files.folder, parts, selections)})`;
  const lease = await leaseEmbedded(settings, signal);
  try {
    for await (const page of queryPages(lease.connection, sql, [], KEY_PAGE_ROWS))
      await take(page.map((row) => Object.values(row)));
  } finally {
    lease.release();
  }
}

/** Hands over the keys of the table's stored rows that are not marked as deleted. */
export async function readStoredKeys(
  table: TableChanges,
  resource: RunningResource,
  { catalog }: PackageOutput,
  services: ChangeDependencies,
  take: TakeKeys,
): Promise<void> {
  const { plan, keyPaths, output } = table;
  const name = output.evolution.rootName;
  if (catalog.hasPendingPackages && catalog.findSchema(name))
    throw new PipelineError(
      'INVALID_OPTION',
      `The truncation of "${name}" must mark the stored rows, and earlier packages have not loaded. Call load() first.`,
    );
  const compared = openComparedTable(name, catalog.findSchema(name), plan.spec.options);
  const stored = await StoredRows.open(compared, plan, resource.incrementalState.id, catalog, services);
  await stored?.readKeys(listKeyParts({ keeps: 'last', paths: keyPaths }, compared), take);
}
