// What a load package holds, as it is stored. Plain data: any process can finish a package from its folder.
import type { ParquetColumn } from '@millrace/columnar';
import {
  rootTableName,
  type TableSchema,
  type FileStamp,
  type ResourceId,
  type RowCounts,
  type Schema,
  type SchemaChange,
  type StateChange,
  type TableWriter,
  type WriteRules,
} from '@millrace/core';

export const PACKAGE_FORMAT_VERSION = 2;

/** Some rows of one table. They have its link columns, as integers, and `columns`. */
export type Part = FilePart | ScanPart | StagedPart | StagedFilePart;

interface PartBase {
  readonly rows: number;
  readonly columns: readonly ParquetColumn[];
  /** The size before compression, where that is known. */
  readonly plainBytes?: number;
  /** Whether its rows are heavy, as the budget defines that. Such a part is small enough to load in one piece. */
  readonly isHeavy?: true;
  /** The offsets to add to `_mr_id`, `_mr_parent_id` and `_mr_root_id`, for a part that counts its rows from 0. */
  readonly firstIds?: readonly [id: number, parent: number, root: number];
}

/** A Parquet file in the package's folder. */
export interface FilePart extends PartBase {
  readonly file: string;
  readonly bytes: number;
}

/** A query over the user's own files, which are read in place instead of copied. */
export interface ScanPart extends PartBase {
  readonly sql: string;
  readonly sources: readonly FileStamp[];
}

/** A file that moved on to the destination's `FileStaging`, to stay within `storageLimit`. */
export interface StagedFilePart extends PartBase {
  readonly stagedFile: string;
  readonly bytes: number;
}

/** The rows of files that moved on to the destination's `QueryStaging`. */
export interface StagedPart extends PartBase {
  /** The destination's name for the staged rows, for use in a FROM clause. */
  readonly staged: string;
  /** How many files the rows came from. */
  readonly files: number;
  readonly bytes: number;
}

/** A `KeySet`. Its parts have the key's columns, and as `_mr_id` the id of the first row that the key leaves alone. */
export interface PackageKeys {
  readonly key: readonly string[];
  readonly parts: readonly Part[];
  /**
   * Whether the keys also apply to earlier rows of this load. Otherwise every `_mr_id` is 0, and they apply only to
   * stored rows.
   */
  readonly isOrdered?: true;
  readonly isTruncation?: true;
}

/** A resource that has rows in a write. Its mark is settled when the package loads. */
export interface PackageWriter extends Omit<TableWriter, 'mark'> {
  /** The id of its unit's first row. A write has one unit's rows after another's. */
  readonly firstRow: number;
  /** Whether its rows are to have no mark, even if other units write the table. */
  readonly isUnmarked?: true;
  /** Whether the write deletes the stored rows of its unit. */
  readonly clearsUnit?: true;
}

export interface PackageWrite extends WriteRules {
  readonly schema: Schema;
  /** The stored schema that `schema` grew from. */
  readonly base?: Schema;
  /** The parts of each table, in the order of the schema's tables. */
  readonly parts: readonly (readonly Part[])[];
  readonly deletions?: readonly PackageKeys[];
  readonly spared?: PackageKeys;
  /** The tables that may have earlier versions of its rows, since a `table` function reads more than their key. */
  readonly formerTables?: readonly string[];
  /** How many of the root table's rows only delete or mark a stored one. A report does not count them as loaded. */
  readonly deletingRows?: number;
  /** Absent for the quarantine, and in format version 1. */
  readonly writers?: readonly PackageWriter[];
}

/** A `SeenPage` as gzipped JSON, in the package's folder. */
export interface SeenFile {
  readonly file: string;
  readonly bytes: number;
}

export interface PackageState extends StateChange {
  /** The pages that come before `clearSeen` and `addSeen`. A `clearSeen` of `'all'` comes before them too. */
  readonly seenFiles?: readonly SeenFile[];
  /**
   * The load that wrote the state which extraction started from, or `null` if there was no state. If it is set, the
   * package may load only while the stored state is still that one.
   */
  readonly basedOn?: string | null;
  /** Whether the rows do not depend on this state. If `basedOn` is out of date, they then load without it. */
  readonly isOptional?: boolean;
}

export interface ManifestUnit extends ResourceId {
  /** The resource and its transformers. */
  readonly resources: Readonly<Record<string, RowCounts>>;
}

export interface Manifest extends ManifestUnit {
  readonly formatVersion: number;
  readonly loadId: string;
  readonly idempotencyKey?: string;
  /** Whether a backfill chose its rows by the stored ones, so that it must load before any later load. */
  readonly isBackfill?: true;
  /** The client's `place`, if it has one. */
  readonly place?: string;
  /** The further units of a package that commits a whole run. */
  readonly companions?: readonly ManifestUnit[];
  readonly writes: readonly PackageWrite[];
  readonly states: readonly PackageState[];
  /** What has changed in the sources' catalogs, beyond what the writes' schemas show. */
  readonly sourceChanges?: readonly SchemaChange[];
}

export const listUnits = (manifest: Manifest): ManifestUnit[] => [manifest, ...(manifest.companions ?? [])];

export const countRows = (parts: readonly Part[]): number => parts.reduce((sum, { rows }) => sum + rows, 0);

export const isStaged = (part: Part): part is StagedPart | StagedFilePart => 'staged' in part || 'stagedFile' in part;

export const listParts = (manifest: Pick<Manifest, 'writes'>): Part[] =>
  manifest.writes.flatMap(({ parts, deletions = [], spared }) => [
    ...parts.flat(),
    ...deletions.flatMap((keys) => keys.parts),
    ...(spared?.parts ?? []),
  ]);

/** Returns a copy of the write with `change` applied to each of its parts, one after another. */
export async function mapParts<Write extends Omit<PackageWrite, 'base'>>(
  write: Write,
  change: (part: Part) => Part | Promise<Part>,
): Promise<Write> {
  async function changeAll(parts: readonly Part[]): Promise<Part[]> {
    const changed: Part[] = [];
    for (const part of parts) changed.push(await change(part));
    return changed;
  }
  const parts: Part[][] = [];
  for (const own of write.parts) parts.push(await changeAll(own));
  const deletions: PackageKeys[] = [];
  for (const keys of write.deletions ?? []) deletions.push({ ...keys, parts: await changeAll(keys.parts) });
  const spared = write.spared && { ...write.spared, parts: await changeAll(write.spared.parts) };
  return { ...write, parts, ...(write.deletions && { deletions }), ...(spared && { spared }) };
}

/** The user's root tables that a package writes. */
export const listRootTables = ({ writes }: Manifest): string[] =>
  writes.map(({ schema }) => rootTableName(schema)).filter((name) => !name.startsWith('_mr_'));

/** The root tables whose stored schemas a package builds on, in lower case. */
export const listWrittenRoots = ({ writes }: Manifest): string[] =>
  writes.flatMap(({ schema, formerTables = [] }) =>
    [rootTableName(schema), ...formerTables].map((root) => root.toLowerCase()),
  );

/** The resources whose state a package changes. */
export const listStateIds = ({ states }: Manifest): ResourceId[] =>
  states.map(({ source, resource }) => ({ source, resource }));

/** Pairs each table of a write with its parts. */
export function listTableParts(write: Pick<PackageWrite, 'schema' | 'parts'>): [TableSchema, readonly Part[]][] {
  return write.schema.tables.map((table, index) => {
    const parts = write.parts[index];
    if (!parts) throw new Error(`The package lists no parts for the table "${table.name}".`);
    return [table, parts];
  });
}

/** Counts the rows that a package brings to each of the user's tables. */
export function countRowsByTable({ writes }: Manifest): Record<string, { rows: number }> {
  const userTables = writes.flatMap(listTableParts).filter(([{ name }]) => !name.startsWith('_mr_'));
  return Object.fromEntries(userTables.map(([{ name }, parts]) => [name, { rows: countRows(parts) }]));
}

/** Like `countRowsByTable`, without the rows that only delete. */
export function countLoadedRows(manifest: Manifest): Record<string, { rows: number }> {
  const counts = countRowsByTable(manifest);
  for (const { schema, deletingRows = 0 } of manifest.writes) {
    const count = counts[rootTableName(schema)];
    // A mark for a row that the table lacks has been dropped from the package.
    if (count) count.rows = Math.max(0, count.rows - deletingRows);
  }
  return counts;
}
