// Turns a package's writes into what a destination takes: for each table, queries that give its rows in their final
// types.
import { duckDBType, isPlainType, leaseEmbedded, queryPages, quoteName, quoteText } from '@millrace/columnar';
import {
  splitBudget,
  QUARANTINE_TABLE,
  rootTable,
  rootTableName,
  type FileStaging,
  type KeySet,
  type RowQuery,
  type Settings,
  type TableData,
  type TableSchema,
  type Write,
} from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { firstRowId } from '../packages/load-id.js';
import { WRITER_COLUMN, writerMarkSql } from '../ownership/writers.js';
import { isStaged, listTableParts, type PackageKeys, type PackageWrite, type Part } from '../packages/manifest.js';
import {
  type PartGroup,
  groupIntoPieces,
  groupParts,
  linkSql,
  partColumnSql,
  readGroupSql,
  estimateDataSize,
} from '../packages/part-sql.js';
import type { LoadPackage } from '../packages/store.js';
import type { Session } from '../run/session.js';

export type TableDataDependencies = Pick<Session, 'client' | 'settings' | 'signal'>;

/** Planning time and open files grow with the branches of a union. */
const MAX_UNION_BRANCHES = 32;
/** Roughly the memory that DuckDB keeps for each scan of the user's files. It frees that only between statements. */
const SCAN_BYTES = 8 * 2 ** 20;
/** Roughly the same for each column of any branch. */
const BRANCH_BYTES_PER_COLUMN = 64 << 10;
/** The share of DuckDB's memory that the scans of one query may keep. */
const SCAN_SHARE = 1 / 4;

/** The rows of one table, or of a key set, as a package holds them. */
interface PackageRows {
  readonly table: Pick<TableSchema, 'name' | 'parent' | 'columns'>;
  readonly parts: readonly Part[];
  /** The indexes of the table and of its parent in the schema, which are part of their rows' ids. */
  readonly index: number;
  readonly parentIndex: number;
  /** Returns SQL for the `_mr_writer` mark of a root table's row. */
  readonly markSql?: (rowId: string) => string;
}

const LOAD_ID_COLUMN = '_mr_load_id';

/** Returns a query for the rows of one group, with the table's columns in their final types and the `_mr_` columns. */
function selectGroupSql(loadId: string, folder: string, rows: PackageRows, group: PartGroup): string {
  const { table, index, parentIndex, markSql } = rows;
  const present = new Map(group[0].columns.map(({ name, type }) => [name, type]));
  const valueSql = (name: string): string => {
    if (name === WRITER_COLUMN && markSql) return markSql(linkSql(group, 0));
    return present.has(name) ? partColumnSql(name) : 'NULL';
  };
  const values = table.columns.map((column) => {
    const value = valueSql(column.name);
    const name = quoteName(column.name);
    const isAsStored = value === name && isPlainType(column.type) && present.get(column.name) === column.type;
    return isAsStored ? name : `CAST(${value} AS ${duckDBType(column)}) AS ${name}`;
  });
  const idSql = (link: string, position: 0 | 1 | 2, tableIndex: number): string => {
    const firstId = `CAST('${firstRowId(loadId, tableIndex)}' AS UHUGEINT)`;
    const rowNumber = `CAST(${linkSql(group, position)} AS UHUGEINT)`;
    return `CAST(${firstId} + ${rowNumber} AS UUID) AS ${link}`;
  };
  // A key set may name the rows of earlier loads, and then has load ids of its own.
  const loadIdSql = present.has(LOAD_ID_COLUMN) ? LOAD_ID_COLUMN : `${quoteText(loadId)} AS ${LOAD_ID_COLUMN}`;
  const links = table.parent
    ? [idSql('_mr_id', 0, index), idSql('_mr_parent_id', 1, parentIndex), idSql('_mr_root_id', 2, 0), '_mr_list_idx']
    : [loadIdSql, idSql('_mr_id', 0, index)];
  return `SELECT ${[...values, ...links].join(', ')} FROM ${readGroupSql(folder, group)}`;
}

/** The groups that one query reads. */
type GroupBatch = [PartGroup, ...PartGroup[]];

/**
 * Splits groups among queries. A staged file gets a query of its own, so that few are on disk at once. So do staged
 * rows, whose scan keeps a block of every column, and heavy rows, which need other settings.
 */
function* batchGroups(groups: readonly PartGroup[], settings: Settings): Generator<GroupBatch> {
  const scansBytes = splitBudget(settings).duckDB * SCAN_SHARE;
  const maxScans = Math.max(settings.loadWorkers, scansBytes / SCAN_BYTES);
  const standsAlone = ([first]: PartGroup): boolean => isStaged(first) || first.isHeavy === true;
  const canJoin = (batch: GroupBatch, group: PartGroup): boolean => {
    const scans = batch.filter(([first]) => 'sql' in first).length;
    const maxBranches = Math.min(MAX_UNION_BRANCHES, scansBytes / (group[0].columns.length * BRANCH_BYTES_PER_COLUMN));
    const hasRoom = batch.length < maxBranches || ('sql' in group[0] && batch.length < settings.loadWorkers);
    return hasRoom && scans < maxScans && !standsAlone(batch[0]) && !standsAlone(group);
  };
  let batch: GroupBatch | undefined;
  for (const group of groups) {
    if (batch && canJoin(batch, group)) {
      batch.push(group);
      continue;
    }
    if (batch) yield batch;
    batch = [group];
  }
  if (batch) yield batch;
}

/** Yields queries for the rows. A staged file is fetched before its query, and deleted when the next is asked for. */
async function* buildQueries(
  from: LoadPackage,
  rows: PackageRows,
  allGroups: readonly PartGroup[],
  { client, settings, signal }: TableDataDependencies,
): AsyncGenerator<RowQuery> {
  const toQuery = (folder: string, groups: GroupBatch): RowQuery => ({
    query: groups.map((group) => selectGroupSql(from.loadId, folder, rows, group)).join(' UNION ALL '),
    ...estimateDataSize(groups.flat(), rows.table.columns.length),
  });
  for (const groups of batchGroups(allGroups, settings)) {
    const part = groups[0][0];
    if (!('stagedFile' in part)) {
      yield toQuery(from.folder, groups);
      continue;
    }
    const file = `staged-${randomUUID()}.parquet`;
    const path = join(settings.scratchDir, file);
    try {
      await (client.staging as FileStaging).get(part.stagedFile, path, signal);
      yield toQuery(settings.scratchDir, [[{ ...part, file }]]);
    } finally {
      await rm(path, { force: true });
    }
  }
}

async function* readRows(
  queries: AsyncIterable<RowQuery>,
  { settings, signal }: TableDataDependencies,
): AsyncGenerator<Record<string, unknown>[]> {
  const lease = await leaseEmbedded(settings, signal);
  try {
    for await (const { query, rowBytes } of queries)
      yield* queryPages(lease.connection, query, [], Math.ceil(splitBudget(settings).page / rowBytes));
  } finally {
    lease.release();
  }
}

function toTableData(from: LoadPackage, rows: PackageRows, dependencies: TableDataDependencies): TableData {
  const { name, parent, columns } = rows.table;
  const queries = (): AsyncIterable<RowQuery> => buildQueries(from, rows, groupParts(rows.parts), dependencies);
  return {
    name,
    parent,
    columns,
    queries,
    async *pieces() {
      for (const piece of groupIntoPieces(rows.parts, splitBudget(dependencies.settings).duckDB))
        yield* buildQueries(from, rows, [piece], dependencies);
    },
    rows: () => readRows(queries(), dependencies),
    ...estimateDataSize(rows.parts, columns.length),
  };
}

/** Converts a package's write to the form that a destination takes. */
export function toDestinationWrite(from: LoadPackage, write: PackageWrite, dependencies: TableDataDependencies): Write {
  const { schema, base, parts: _parts, deletions, spared, writers: _writers, formerTables: _former, ...rules } = write;
  const tables = listTableParts(write).map(([table, parts], index) => {
    const parentIndex = schema.tables.findIndex(({ name }) => name === table.parent);
    const markSql = (rowId: string): string => writerMarkSql(write, rowId);
    return toTableData(from, { table, parts, index, parentIndex, markSql }, dependencies);
  });
  const rootColumns = rootTable(schema).columns;
  const toKeySet = (keys: PackageKeys): KeySet => {
    const columns = keys.key.flatMap((key) => rootColumns.find(({ name }) => name === key) ?? []);
    const rows = { table: { name: '_mr_keys', columns }, parts: keys.parts, index: 0, parentIndex: 0 };
    return {
      key: keys.key,
      table: toTableData(from, rows, dependencies),
      ...(keys.isTruncation && { isTruncation: true }),
    };
  };
  if (rootTableName(schema) === QUARANTINE_TABLE)
    return { ...rules, tables, ...(deletions && { deletions: deletions.map(toKeySet) }) };
  // A table's first writer has null as its mark, so a deletion by writer must match null.
  const deletesByWriter = deletions?.some(({ key }) => key.includes(WRITER_COLUMN));
  return {
    ...rules,
    tables,
    schema,
    previous: base,
    ...(deletesByWriter && { nullableKeys: [...(rules.nullableKeys ?? []), WRITER_COLUMN] }),
    ...(deletions && { deletions: deletions.map(toKeySet) }),
    ...(spared && rules.disposition === 'scd2' && { spared: toKeySet(spared) }),
  };
}
