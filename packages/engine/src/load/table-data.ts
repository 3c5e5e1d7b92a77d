import { duckDBType, leaseEmbedded, queryPages, quoteName, quoteText } from '@millrace/columnar';
import {
  budgetOf,
  QUARANTINE_TABLE,
  rootNameOf,
  type FileStaging,
  type Piece,
  type Settings,
  type TableData,
  type TableSchema,
  type Write,
} from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { firstRowId } from '../packages/load-id.js';
import type { PackageWrite, Part } from '../packages/manifest.js';
import { groupParts, linkSql, partColumnSql, readGroupSql, sizeOfParts } from '../packages/part-sql.js';
import type { LoadPackage } from '../packages/store.js';
import type { Session } from '../run/session.js';

/** Planning time and open files grow with the branches of a union. */
const MOST_BRANCHES = 32;
/** Roughly what DuckDB keeps of a scan of the user's files. It can be made to let go only between statements. */
const SCAN_BYTES = 8 * 2 ** 20;
const SCAN_SHARE = 1 / 4;

function queryOf(
  loadId: string,
  folder: string,
  tables: readonly TableSchema[],
  index: number,
  group: readonly Part[],
): string {
  const { columns, parent } = tables[index]!;
  const present = new Set(group[0]!.columns.map(({ name }) => name));
  const values = columns.map(
    (column) =>
      `CAST(${present.has(column.name) ? partColumnSql(column.name) : 'NULL'} AS ${duckDBType(column)}) AS ${quoteName(column.name)}`,
  );
  const id = (link: string, position: 0 | 1 | 2, table: number): string =>
    `CAST(CAST('${firstRowId(loadId, table)}' AS UHUGEINT) + CAST(${linkSql(group, position)} AS UHUGEINT) AS UUID) AS ${link}`;
  const links = parent
    ? [
        id('_mr_id', 0, index),
        id(
          '_mr_parent_id',
          1,
          tables.findIndex(({ name }) => name === parent),
        ),
        id('_mr_root_id', 2, 0),
        '_mr_list_idx',
      ]
    : [`${quoteText(loadId)} AS _mr_load_id`, id('_mr_id', 0, index)];
  return `SELECT ${[...values, ...links].join(', ')} FROM ${readGroupSql(folder, group)}`;
}

/** Gives the groups that one piece reads. A staged file is a piece by itself, so that few are on disk at once. */
function* batchesOf(parts: readonly Part[], settings: Settings): Generator<Part[][]> {
  const mostScans = Math.max(settings.loadWorkers, (budgetOf(settings).duckDB * SCAN_SHARE) / SCAN_BYTES);
  const batch: Part[][] = [];
  for (const group of groupParts(parts)) {
    const isFull = batch.length === MOST_BRANCHES || batch.filter(([first]) => 'sql' in first!).length >= mostScans;
    if (isFull || (batch.length > 0 && ('stagedFile' in group[0]! || 'stagedFile' in batch[0]![0]!)))
      yield batch.splice(0);
    batch.push(group);
  }
  if (batch.length > 0) yield batch;
}

async function* piecesOf(
  from: LoadPackage,
  { schema, parts }: PackageWrite,
  index: number,
  { client, settings, signal }: Session,
): AsyncGenerator<Piece> {
  const pieceOf = (folder: string, groups: readonly Part[][]): Piece => ({
    query: groups.map((group) => queryOf(from.loadId, folder, schema.tables, index, group)).join(' UNION ALL '),
    ...sizeOfParts(groups.flat(), schema.tables[index]!.columns.length),
  });
  for (const groups of batchesOf(parts[index]!, settings)) {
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

async function* rowsOf(
  pieces: AsyncIterable<Piece>,
  { settings, signal }: Session,
): AsyncGenerator<Record<string, unknown>[]> {
  const lease = await leaseEmbedded(settings, signal);
  try {
    for await (const { query, rowBytes } of pieces)
      yield* queryPages(lease.connection, query, [], Math.ceil(budgetOf(settings).page / rowBytes));
  } finally {
    lease.release();
  }
}

/** A package's write as the destination takes it. */
export function writeOf(from: LoadPackage, write: PackageWrite, session: Session): Write {
  const { schema, base, parts, ...rules } = write;
  const tables = schema.tables.map(({ name, parent, columns }, index): TableData => {
    const pieces = (): AsyncIterable<Piece> => piecesOf(from, write, index, session);
    return {
      name,
      parent,
      columns,
      pieces,
      rows: () => rowsOf(pieces(), session),
      ...sizeOfParts(parts[index]!, columns.length),
    };
  });
  return rootNameOf(schema) === QUARANTINE_TABLE ? { ...rules, tables } : { ...rules, tables, schema, previous: base };
}
