// What has happened to a source's columns since the last run.
import { describeType, sameType, type DescribedColumn, type TableDescription } from '@millrace/core';
import { castsWithoutLoss } from '../normalize/values/convert.js';
import { toSeenCatalog, type RecordedColumn, type SeenCatalog } from './catalog-record.js';
import type { StoredColumn, StoredColumns } from './stored-columns.js';
import { findWiderType } from './widening.js';

export interface ColumnChange {
  /**
   * A `moved` column has another place in a table whose columns have no ids, so it may be a new one under an old name.
   * A `pending` one changed before an earlier run, which did not follow that.
   */
  readonly kind: 'added' | 'dropped' | 'renamed' | 'retyped' | 'moved' | 'pending';
  readonly key: string;
  /** The earlier name or type, and the new type. */
  readonly from?: string;
  readonly to?: string;
  /** Whether the stored rows still have the values that the source gives for them. */
  readonly keepsValues?: boolean;
  /** Whether it is no migration that is known to be new, so that it is neither reported nor refused. */
  readonly isQuiet?: boolean;
}

export function describeChange({ kind, key, from, to }: ColumnChange): string {
  if (kind === 'renamed') return `the column "${from}" was renamed to "${key}"`;
  if (kind === 'retyped') return `the column "${key}" changed from ${from} to ${to}`;
  if (kind === 'moved') return `the name "${key}" may now belong to another column`;
  return `the column "${key}" ${kind === 'pending' ? 'changed earlier' : `was ${kind}`}`;
}

/** Of the same keys in two orders, gives those that now come later, and those that have swapped places. */
function findReordered(before: readonly string[], now: readonly string[]): string[] {
  const places = new Map(before.map((key, place) => [key, place]));
  let furthestPlace = -1;
  return now.filter((key, index) => {
    const place = places.get(key) ?? index;
    const isSwapped = place !== index && now[place] === before[index];
    furthestPlace = Math.max(furthestPlace, place);
    return isSwapped || place < furthestPlace;
  });
}

/** Where columns have no ids, only their places show that a name may now belong to another column. */
function findMovedKeys(before: readonly RecordedColumn[], now: readonly RecordedColumn[]): Set<string> {
  const earlierKeys = new Set(before.map(({ key }) => key));
  const types = new Map(now.map(({ key, nativeType, type }) => [key, nativeType ?? type]));
  const keptKeys = [...earlierKeys].filter((key) => types.has(key));
  const moved = new Set(
    findReordered(
      keptKeys,
      [...types.keys()].filter((key) => earlierKeys.has(key)),
    ),
  );

  // A column that is dropped and added again goes to the end, behind any that was added meanwhile.
  const lastKey = before.at(-1)?.key;
  const firstNewPlace = now.findIndex(({ key }) => !earlierKeys.has(key));
  if (lastKey && firstNewPlace >= 0 && now.findIndex(({ key }) => key === lastKey) > firstNewPlace) moved.add(lastKey);

  // A column that seems to be gone may have taken the name of a neighbour.
  for (const [place, { key, nativeType, type }] of before.entries()) {
    if (types.has(key)) continue;
    const isKept = (column: RecordedColumn): boolean => types.has(column.key);
    for (const neighbour of [before.slice(0, place).findLast(isKept), before.slice(place).find(isKept)])
      if (neighbour && types.get(neighbour.key) === (nativeType ?? type)) moved.add(neighbour.key);
  }
  return moved;
}

function compareTypes(before: RecordedColumn, now: RecordedColumn, table: TableDescription): ColumnChange[] {
  const hasNativeTypes = before.nativeType !== undefined && now.nativeType !== undefined;
  const spell = ({ nativeType, type }: RecordedColumn): string => (hasNativeTypes ? nativeType : type) || 'no type';
  const [from, to] = [spell(before), spell(now)];
  if (from === to) return [];
  return [{ kind: 'retyped', key: now.key, from, to, keepsValues: table.keepsValues?.(from, to) }];
}

export function compareCatalogs(seen: SeenCatalog, table: TableDescription): ColumnChange[] {
  const { columns } = toSeenCatalog(table);
  const byKey = new Map(seen.columns.map((column) => [column.key, column]));
  const byId = new Map(seen.columns.map((column) => [column.id, column]));
  // A table that was made anew, as by a restore, shares no id with the old one. Its columns go by name.
  const hasIds = columns.some(({ id }) => id !== undefined && byId.has(id));
  const isStillThere = ({ key }: RecordedColumn): boolean => table.unreadColumns?.includes(key) === true;
  const comparable = seen.columns.filter((column) => !isStillThere(column));
  const movedKeys = hasIds ? new Set() : findMovedKeys(comparable, columns);
  const unmatched = new Set(seen.columns);
  const changes: ColumnChange[] = [];
  for (const column of columns) {
    const { key, id } = column;
    const before = hasIds ? byId.get(id) : byKey.get(key);
    if (!before) {
      changes.push({ kind: 'added', key, isQuiet: seen.unreadColumns.includes(key) });
      continue;
    }
    unmatched.delete(before);
    if (before.key !== key) changes.push({ kind: 'renamed', key, from: before.key });
    changes.push(...compareTypes(before, column, table));
    if (movedKeys.has(key)) changes.push({ kind: 'moved', key, isQuiet: true });
  }
  for (const { key } of unmatched) changes.push({ kind: 'dropped', key, isQuiet: table.unreadColumns?.includes(key) });
  return changes;
}

/**
 * A last column that was dropped and added again has the same name and place. It shows only in that the table was
 * altered, and that all the earlier rows now have one value in it.
 */
export async function findRenewedColumn(
  seen: SeenCatalog,
  table: TableDescription,
  changes: readonly ColumnChange[],
): Promise<ColumnChange[]> {
  if (seen.revision === undefined || seen.revision === table.revision) return [];
  const key = seen.columns.findLast((column) => table.columns.some((now) => now.key === column.key))?.key;
  const isOutdated = changes.some((change) => change.key === key && !change.keepsValues);
  if (key === undefined || isOutdated || table.primaryKey?.includes(key)) return [];
  return ((await table.hasOneEarlierValue?.(key)) ?? true) ? [{ kind: 'moved', key, isQuiet: true }] : [];
}

async function compareStoredType(
  { key, type: usualType, measureType }: DescribedColumn,
  stored: StoredColumn,
  isReplaced: boolean,
): Promise<ColumnChange[]> {
  if (!usualType || stored.untyped || sameType(stored, usualType)) return [];
  const type = (await measureType?.()) ?? usualType;
  const wider = findWiderType(stored, type);
  // Such a column may have its type from the values of an earlier load, and holds the source's.
  const isLenient = measureType !== undefined || stored.type === 'text' || stored.type === 'double';
  const holdsValues = wider ? sameType(wider, stored) : isLenient;
  if (isReplaced ? sameType(stored, type) : holdsValues) return [];
  const keepsValues = castsWithoutLoss(stored, type, false) || (stored.type === 'bigint' && type.type === 'decimal');
  return [{ kind: 'retyped', key, from: describeType(stored), to: describeType(type), keepsValues }];
}

/** Stands in for `compareCatalogs` where no catalog was recorded, as for a table that an older Millrace loaded. */
export async function compareWithStored(
  stored: StoredColumns,
  table: TableDescription,
  isReplaced: boolean,
): Promise<ColumnChange[]> {
  const changes: ColumnChange[] = [];
  for (const column of table.columns) {
    const { key } = column;
    const [found] = stored.find(key);
    if (!found) changes.push({ kind: 'added', key });
    else if (!stored.isTypeFixed(key)) changes.push(...(await compareStoredType(column, found, isReplaced)));
  }
  // These may have gone long ago.
  for (const key of stored.listOtherKeys()) changes.push({ kind: 'dropped', key, isQuiet: true });
  return changes;
}
