import { duckDBType, leaseEmbedded, queryPages, quoteName, quoteText } from '@millrace/columnar';
import {
  splitBudget,
  QUARANTINE_TABLE,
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
import type { PackageKeys, PackageWrite, Part } from '../packages/manifest.js';
import { groupParts, linkSql, partColumnSql, readGroupSql, estimateDataSize } from '../packages/part-sql.js';
import type { LoadPackage } from '../packages/store.js';
import type { Session } from '../run/session.js';

/** Planning time and open files grow with the branches of a union. */
const MAX_UNION_BRANCHES = 32;
/** Roughly what DuckDB keeps of a scan of the user's files. It can be made to let go only between statements. */
const SCAN_BYTES = 8 * 2 ** 20;
const SCAN_SHARE = 1 / 4;

/** The rows of one table, or of a key set, as a package holds them. */
interface PackageRows {
  readonly table: Pick<TableSchema, 'name' | 'parent' | 'columns'>;
  readonly parts: readonly Part[];
  /** The places of the table and of its parent in the schema, which are part of their rows' ids. */
  readonly index: number;
  readonly parentIndex: number;
  /** For a root table's own rows. */
  readonly markSql?: (rowId: string) => string;
}

const LOAD_ID_COLUMN = '_mr_load_id';

function selectGroupSql(loadId: string, folder: string, rows: PackageRows, group: readonly Part[]): string {
  const { table, index, parentIndex, markSql } = rows;
  const present = new Set(group[0]!.columns.map(({ name }) => name));
  const valueOf = (name: string): string => {
    if (name === WRITER_COLUMN && markSql) return markSql(linkSql(group, 0));
    return present.has(name) ? partColumnSql(name) : 'NULL';
  };
  const values = table.columns.map(
    (column) => `CAST(${valueOf(column.name)} AS ${duckDBType(column)}) AS ${quoteName(column.name)}`,
  );
  const id = (link: string, position: 0 | 1 | 2, tableIndex: number): string =>
    `CAST(CAST('${firstRowId(loadId, tableIndex)}' AS UHUGEINT) + CAST(${linkSql(group, position)} AS UHUGEINT) AS UUID) AS ${link}`;
  // A key set may name the rows of earlier loads.
  const load = present.has(LOAD_ID_COLUMN) ? LOAD_ID_COLUMN : `${quoteText(loadId)} AS ${LOAD_ID_COLUMN}`;
  const links = table.parent
    ? [id('_mr_id', 0, index), id('_mr_parent_id', 1, parentIndex), id('_mr_root_id', 2, 0), '_mr_list_idx']
    : [load, id('_mr_id', 0, index)];
  return `SELECT ${[...values, ...links].join(', ')} FROM ${readGroupSql(folder, group)}`;
}

/** Gives the groups that one piece reads. A staged file is a piece by itself, so that few are on disk at once. */
function* batchGroups(parts: readonly Part[], settings: Settings): Generator<Part[][]> {
  const mostScans = Math.max(settings.loadWorkers, (splitBudget(settings).duckDB * SCAN_SHARE) / SCAN_BYTES);
  const batch: Part[][] = [];
  for (const group of groupParts(parts)) {
    const isFull =
      batch.length === MAX_UNION_BRANCHES || batch.filter(([first]) => 'sql' in first!).length >= mostScans;
    if (isFull || (batch.length > 0 && ('stagedFile' in group[0]! || 'stagedFile' in batch[0]![0]!)))
      yield batch.splice(0);
    batch.push(group);
  }
  if (batch.length > 0) yield batch;
}

async function* buildQueries(
  from: LoadPackage,
  rows: PackageRows,
  { client, settings, signal }: Session,
): AsyncGenerator<RowQuery> {
  const pieceOf = (folder: string, groups: readonly Part[][]): RowQuery => ({
    query: groups.map((group) => selectGroupSql(from.loadId, folder, rows, group)).join(' UNION ALL '),
    ...estimateDataSize(groups.flat(), rows.table.columns.length),
  });
  for (const groups of batchGroups(rows.parts, settings)) {
    const part = groups[0]![0]!;
    if (!('stagedFile' in part)) {
      yield pieceOf(from.folder, groups);
      continue;
    }
    const file = `staged-${randomUUID()}.parquet`;
    const path = join(settings.scratchDir, file);
    try {
      await (client.staging as FileStaging).get(part.stagedFile, path, signal);
      yield pieceOf(settings.scratchDir, [[{ ...part, file }]]);
    } finally {
      await rm(path, { force: true });
    }
  }
}

async function* readRows(
  pieces: AsyncIterable<RowQuery>,
  { settings, signal }: Session,
): AsyncGenerator<Record<string, unknown>[]> {
  const lease = await leaseEmbedded(settings, signal);
  try {
    for await (const { query, rowBytes } of pieces)
      yield* queryPages(lease.connection, query, [], Math.ceil(splitBudget(settings).page / rowBytes));
  } finally {
    lease.release();
  }
}

function toTableData(from: LoadPackage, rows: PackageRows, session: Session): TableData {
  const { name, parent, columns } = rows.table;
  const pieces = (): AsyncIterable<RowQuery> => buildQueries(from, rows, session);
  return {
    name,
    parent,
    columns,
    queries: pieces,
    rows: () => readRows(pieces(), session),
    ...estimateDataSize(rows.parts, columns.length),
  };
}

/** A package's write as the destination takes it. */
export function toDestinationWrite(from: LoadPackage, write: PackageWrite, session: Session): Write {
  const { schema, base, parts, deletions, spared, writers: _writers, ...rules } = write;
  const tables = schema.tables.map((table, index) => {
    const parentIndex = schema.tables.findIndex(({ name }) => name === table.parent);
    const markSql = (rowId: string): string => writerMarkSql(write, rowId);
    return toTableData(from, { table, parts: parts[index]!, index, parentIndex, markSql }, session);
  });
  if (rootTableName(schema) === QUARANTINE_TABLE) return { ...rules, tables };
  const keySet = (keys: PackageKeys): KeySet => {
    const columns = keys.key.flatMap((key) => schema.tables[0]!.columns.find(({ name }) => name === key) ?? []);
    const rows = { table: { name: '_mr_keys', columns }, parts: keys.parts, index: 0, parentIndex: 0 };
    return { key: keys.key, table: toTableData(from, rows, session) };
  };
  // The first writer of a table has no mark.
  const isByWriter = deletions?.some(({ key }) => key.includes(WRITER_COLUMN));
  return {
    ...rules,
    tables,
    schema,
    previous: base,
    ...(isByWriter && { nullableKeys: [...(rules.nullableKeys ?? []), WRITER_COLUMN] }),
    ...(deletions && { deletions: deletions.map(keySet) }),
    ...(spared && rules.disposition === 'scd2' && { spared: keySet(spared) }),
  };
}
