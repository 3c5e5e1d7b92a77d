// What a table remembers of its source's catalog. It is one of the notes in the resource's state.
import { describeType, type TableDescription } from '@millrace/core';
import { deflateRawSync, inflateRawSync } from 'node:zlib';

export const CATALOG_NOTE = 'source catalog';

export interface RecordedColumn {
  readonly key: string;
  /** As `describeType` spells it. */
  readonly type?: string;
  readonly nativeType?: string;
  readonly id?: string;
}

/** The source's table as a run saw it. */
export interface SeenCatalog {
  readonly columns: readonly RecordedColumn[];
  readonly unreadColumns: readonly string[];
  /** Absent if the source did not say. */
  readonly primaryKey?: readonly string[];
  readonly revision?: string;
}

export interface CatalogRecord extends SeenCatalog {
  /** The columns whose change is still to be followed, since a contract or a backfill put that off. */
  readonly pendingColumns: readonly string[];
  /** Under `append`: the columns in which older rows may not have the values that the source now gives for them. */
  readonly staleColumns: readonly string[];
  /** The columns of the keys that it had before. A row that was gone by then has only those. */
  readonly formerKeyColumns: readonly string[];
  /** Whether the cursor still remembers some rows by the columns that they had before a migration. */
  readonly hasOldHashes: boolean;
}

export function toSeenCatalog({ columns, unreadColumns = [], primaryKey, revision }: TableDescription): SeenCatalog {
  return {
    columns: columns.map(({ key, type, nativeType, id }) => ({
      key,
      type: type && describeType(type),
      nativeType,
      id,
    })),
    unreadColumns,
    primaryKey,
    revision,
  };
}

const decode = (note: string): string => inflateRawSync(Buffer.from(note, 'base64')).toString();

export function readRecord(notes: ReadonlyMap<string, string>): CatalogRecord | undefined {
  const note = notes.get(CATALOG_NOTE);
  return note === undefined ? undefined : (JSON.parse(decode(note)) as CatalogRecord);
}

/**
 * The record is compressed, since each commit writes it. That also keeps a column such as `password_hash` from being
 * taken for a secret in the state, where the database's password is `password`.
 */
export function writeRecord(notes: Map<string, string>, record: CatalogRecord): void {
  const text = JSON.stringify(record);
  const stored = notes.get(CATALOG_NOTE);
  if (stored === undefined || decode(stored) !== text) notes.set(CATALOG_NOTE, deflateRawSync(text).toString('base64'));
}
