// What a load package holds, as it is stored. Plain data: any process can finish a package from its folder.
import type { ParquetColumn } from '@millrace/columnar';
import {
  rootTableName,
  type FileStamp,
  type ResourceId,
  type ResourceReport,
  type Schema,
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
  /** Before compression, where that is known. */
  readonly plainBytes?: number;
  /** To add to `_mr_id`, `_mr_parent_id` and `_mr_root_id`, where the part counts from 0. */
  readonly firstIds?: readonly [id: number, parent: number, root: number];
}

/** A Parquet file in the package's folder. */
export interface FilePart extends PartBase {
  readonly file: string;
  readonly bytes: number;
}

/** The user's own files, read where they lie. */
export interface ScanPart extends PartBase {
  readonly sql: string;
  readonly sources: readonly FileStamp[];
}

/** A file that moved on to the destination's `FileStaging`, to stay within `storageLimit`. */
export interface StagedFilePart extends PartBase {
  readonly stagedFile: string;
  readonly bytes: number;
}

/** The rows of files that moved on to its `QueryStaging`. */
export interface StagedPart extends PartBase {
  /** As the destination named it. */
  readonly staged: string;
  /** Of the files that it was. */
  readonly files: number;
  readonly bytes: number;
}

/** A `KeySet`. Its parts have the key's columns, and as `_mr_id` the id of the first row that the key leaves alone. */
export interface PackageKeys {
  readonly key: readonly string[];
  readonly parts: readonly Part[];
  /** Without it every `_mr_id` is 0, and the keys apply to stored rows alone. */
  readonly isOrdered?: true;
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
  /** In the order of the schema's tables. */
  readonly parts: readonly (readonly Part[])[];
  readonly deletions?: readonly PackageKeys[];
  readonly spared?: PackageKeys;
  /** Absent for the quarantine, and in format version 1. */
  readonly writers?: readonly PackageWriter[];
}

export interface PackageState extends StateChange {
  /** If set, the package holds only while the stored state is still the one from this load, or `null` for none. */
  readonly basedOn?: string | null;
  /** The rows do not depend on this state, so past `basedOn` they load without it. */
  readonly isOptional?: boolean;
}

export type RowCounts = Pick<ResourceReport, 'quarantinedRows' | 'discardedRows' | 'discardedValues'>;

export interface ManifestUnit extends ResourceId {
  /** The resource and its transformers. */
  readonly resources: Readonly<Record<string, RowCounts>>;
}

export interface Manifest extends ManifestUnit {
  readonly formatVersion: number;
  readonly loadId: string;
  readonly idempotencyKey?: string;
  /** The client's `place`, if it has one. */
  readonly place?: string;
  /** The further units of a package that commits a whole run. */
  readonly companions?: readonly ManifestUnit[];
  readonly writes: readonly PackageWrite[];
  readonly states: readonly PackageState[];
}

export const listUnits = (manifest: Manifest): ManifestUnit[] => [manifest, ...(manifest.companions ?? [])];

export const countRows = (parts: readonly Part[]): number => parts.reduce((sum, { rows }) => sum + rows, 0);

export const isStaged = (part: Part): part is StagedPart | StagedFilePart => 'staged' in part || 'stagedFile' in part;

export const listParts = (manifest: Manifest): Part[] =>
  manifest.writes.flatMap(({ parts, deletions = [], spared }) => [
    ...parts.flat(),
    ...deletions.flatMap((keys) => keys.parts),
    ...(spared?.parts ?? []),
  ]);

/** The same write with each of its parts changed, one after another. */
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

export const countFileBytes = (manifest: Manifest): number =>
  listParts(manifest).reduce((sum, part) => sum + ('file' in part ? part.bytes : 0), 0);

/** The user's root tables that a package writes. */
export const listRootTables = ({ writes }: Manifest): string[] =>
  writes.map(({ schema }) => rootTableName(schema)).filter((name) => !name.startsWith('_mr_'));

/** The rows that a package brings to each of the user's tables. */
export function countRowsByTable({ writes }: Manifest): Record<string, { rows: number }> {
  const tables = writes.flatMap(({ schema, parts }) =>
    schema.tables.map(({ name }, index) => [name, { rows: countRows(parts[index]!) }] as const),
  );
  return Object.fromEntries(tables.filter(([name]) => !name.startsWith('_mr_')));
}
