// The log still has changes from before a migration. This asks the catalog what is left of their types and partitions.
import type { PgConnection } from '../postgres/connection.js';
import { TypeCatalog } from '../postgres/types.js';
import type { SqlColumn } from '../session.js';
import type { Capture } from './captured-tables.js';
import type { TablePlan } from './table-plan.js';
import { isRead, keepsDeletedRows, type TableRecord } from './table-record.js';

export interface FormerType {
  /** It is absent if the type has been dropped. */
  readonly nativeType: string | undefined;
  readonly loadedAs: SqlColumn['type'] | undefined;
}

export interface FormerCatalog {
  readonly types: TypeCatalog;
  /** By `typeId`, the types that columns had at the last reading. */
  readonly formerTypes: ReadonlyMap<string, FormerType>;
  /** By the id of a leaf that has left its table and may still be published, the transaction in which it left. */
  readonly departures: ReadonlyMap<number, number>;
  /** By their own ids and their leaves', the tables that keep their deleted rows, and have been dropped since the last reading. */
  readonly droppedTables: ReadonlyMap<number, TableRecord>;
}

/** Transaction ids have 32 bits, and wrap around. */
export const isEarlierTransaction = (xid: number, other: number): boolean => ((xid - other) | 0) < 0;

/** Detaching a partition rewrites the catalog's row of each of its columns. */
const selectDetachment = (leaf: number): string => `
  SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = ${leaf} AND attnum > 0 AND NOT attisdropped
  ORDER BY age(xmin) DESC LIMIT 1`;

/** Renaming a table renames its row type, which little else touches. */
const selectRenaming = (table: number): string => `SELECT xmin FROM pg_catalog.pg_type WHERE typrelid = ${table}`;

/** `unread` has the records of the tables that the last reading read, and this one does not. */
export async function readFormerCatalog(
  control: PgConnection,
  plans: readonly TablePlan[],
  entries: Capture['entries'],
  unread: readonly TableRecord[] = [],
): Promise<FormerCatalog> {
  const findValue = async (sql: string): Promise<string | undefined> => (await control.rows<[string]>(sql))[0]?.[0];
  const types = new TypeCatalog(control);
  const formerTypes = new Map<string, FormerType>();
  const departures = new Map<number, number>();
  for (const { stored, table, formerLeaves } of plans.filter((plan) => plan.keepsDeletedRows)) {
    if (!stored) continue;
    for (const { name, typeId } of stored.columns.filter(isRead)) {
      if (!typeId || table.catalog.columns.some((now) => now.name === name && now.typeId === typeId)) continue;
      const [oid = 0, modifier = -1] = typeId.split(':').map(Number);
      const nativeType = await findValue(
        `SELECT format_type(oid, ${modifier}) FROM pg_catalog.pg_type WHERE oid = ${oid}`,
      );
      await types.fetch([{ oid, modifier }]);
      formerTypes.set(typeId, { nativeType, loadedAs: new Map(stored.types).get(name) });
    }
    for (const leaf of formerLeaves) {
      const isDetached = stored.oid === table.catalog.oid;
      if (isDetached && stored.entry !== undefined && !entries.has(leaf)) continue;
      const xid = await findValue(isDetached ? selectDetachment(leaf) : selectRenaming(stored.oid));
      if (xid !== undefined) departures.set(leaf, Number(xid));
    }
  }

  const droppedTables = new Map<number, TableRecord>();
  for (const record of unread.filter(keepsDeletedRows)) {
    if ((await findValue(`SELECT oid FROM pg_catalog.pg_class WHERE oid = ${record.oid}`)) !== undefined) continue;
    for (const { oid } of [record, ...record.leaves]) droppedTables.set(oid, record);
  }
  return { types, formerTypes, departures, droppedTables };
}
