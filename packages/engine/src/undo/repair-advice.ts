// Works out the command that loads a load's data again, for when the cursor cannot go back.
import { quoteName } from '@millrace/columnar';
import {
  rootTable,
  rootTableName,
  type ColumnSchema,
  type KeySchema,
  type ResourceId,
  type Schema,
} from '@millrace/core';
import { askDestination } from '../compare/reread.js';
import { queryDestination } from '../compare/stored-pages.js';
import { toOrderedValue, type OrderedValue } from '../incremental/ordered-value.js';
import { hasPosition, type StoredCursor } from '../incremental/state-document.js';
import { findWrittenSchemas, type StoredResource } from '../manage/resources.js';
import type { Session } from '../run/session.js';
import { quoteArgument } from '../shell-argument.js';
import { isUndone } from './undone-loads.js';

/** A resource that a load's record names, with the stored states of it and of its transformers. */
export interface LoadedUnit extends ResourceId {
  readonly resources: readonly StoredResource[];
}

export interface Repair {
  readonly command: string;
}

/** `to` is exclusive. */
interface CursorRange {
  readonly from: string;
  readonly to: string;
}

const MS_PER_DAY = 86_400_000;
const MAX_HISTORY = 1000;

/** Gives `undefined` unless one column of the root table has all the cursor's values. */
function findCursorColumn(schema: Schema, path: string): ColumnSchema | undefined {
  const { keys, columns } = rootTable(schema);
  const findKey = (among: readonly KeySchema[] | undefined, name: string): KeySchema | undefined =>
    among?.find(({ spellings }) => spellings.includes(name));
  const [first = '', ...inner] = path.split('.');
  const key = findKey(keys, path) ?? inner.reduce((outer, name) => findKey(outer?.keys, name), findKey(keys, first));
  return key?.variants?.length ? undefined : columns.find(({ name }) => name === key?.column);
}

/** Spells a value a little past this one, in the direction `sign`. */
function stepPast({ kind, key }: OrderedValue, { type }: ColumnSchema, sign: 1 | -1): string | undefined {
  if (type === 'bigint' && kind === 'number') return String(BigInt(key) + BigInt(sign));
  if (type === 'double' && kind === 'number') return String(Math.round(Number(key)) + sign);
  if (type === 'text' && kind === 'text') return sign > 0 ? `${key}~` : undefined;
  if (kind !== 'time') return undefined;
  const ms = Math.floor(Number(key) / 1000);
  if (type === 'date') return new Date(ms + sign * MS_PER_DAY).toISOString().replace(/T.*/, '');
  if (type === 'datetime') return new Date(ms + sign).toISOString().replace('Z', '');
  return type === 'timestamp' ? new Date(ms + sign).toISOString() : undefined;
}

/** Finds the cursor's values in the rows that a table has from a load. */
async function readRange(
  loadId: string,
  schema: Schema,
  cursor: StoredCursor,
  session: Session,
): Promise<CursorRange | undefined> {
  const column = findCursorColumn(schema, cursor.path);
  if (!column || column.untyped || column.type === 'bool') return undefined;
  const name = quoteName(column.name);
  const [found] = await queryDestination(
    session,
    `SELECT min(${name}) AS lowest, max(${name}) AS highest, count(*) AS total, count(${name}) AS filled
     FROM ${quoteName(rootTable(schema).name)} WHERE _mr_load_id = $1`,
    [loadId],
  );
  // No range has the rows whose cursor is null.
  if (!found || Number(found['total']) === 0 || Number(found['filled']) < Number(found['total'])) return undefined;
  const [lowest, highest] = [toOrderedValue(found['lowest']), toOrderedValue(found['highest'])];
  const [first, last] = cursor.direction === 'asc' ? [lowest, highest] : [highest, lowest];
  // A column may hold the values in another form than the source's, such as times that came as numbers.
  const sourceKind = toOrderedValue(cursor.values[''])?.kind;
  if (!first || !last || last.kind !== sourceKind) return undefined;
  const sign = cursor.direction === 'asc' ? 1 : -1;
  const to = stepPast(last, column, sign);
  return to === undefined ? undefined : { from: String(first.value), to };
}

/**
 * Whether one of a unit's tables may have been behind the others before a load, since the load before left it out. The
 * rows of the transformers are then not those of the parent rows in the load.
 */
async function mayHaveCaughtUp(
  loadId: string,
  unit: LoadedUnit,
  schemas: readonly Schema[],
  session: Session,
): Promise<boolean> {
  const { client } = session;
  const { source, resource } = unit;
  const names = unit.resources.flatMap((each) => findWrittenSchemas(each, schemas)).map(rootTableName);
  const history = await askDestination(session, () => client.readLoads({ source, resource, limit: MAX_HISTORY }));
  for (const earlier of history.filter((record) => record.loadId < loadId)) {
    const written = names.filter((name) => name in earlier.tables);
    if (written.length === 0 || (await askDestination(session, () => isUndone(client, earlier.loadId)))) continue;
    return written.length < names.length;
  }
  return history.length === MAX_HISTORY;
}

/** `schemas` are those of the load's root tables. */
async function findBackfillRange(
  loadId: string,
  unit: LoadedUnit,
  schemas: readonly Schema[],
  session: Session,
): Promise<CursorRange | undefined> {
  const root = unit.resources.find(({ resource }) => resource === unit.resource);
  const [schema, ...others] = root ? findWrittenSchemas(root, schemas) : [];
  if (!root?.cursor || !schema || others.length > 0) return undefined;
  // A backfill calls a transformer for just the parent rows that it adds, and leaves its own position as it is.
  const followsRange = (transformer: StoredResource): boolean =>
    !hasPosition(transformer) && findWrittenSchemas(transformer, schemas).length > 0;
  if (!unit.resources.every((each) => each === root || followsRange(each))) return undefined;
  const hasAppendingTransformer = unit.resources.some(
    (each) => each !== root && each.writing?.disposition === 'append',
  );
  if (hasAppendingTransformer && (await mayHaveCaughtUp(loadId, unit, schemas, session))) return undefined;
  return readRange(loadId, schema, root.cursor, session);
}

/** Gives a backfill of the load's range. Where no range would load its rows again, it gives a run that loads all. */
export async function adviseRepair(
  loadId: string,
  unit: LoadedUnit,
  schemas: readonly Schema[],
  session: Session,
): Promise<Repair> {
  const names = new Set([unit.resource, ...unit.resources.map(({ resource }) => resource)]);
  const run = `millrace run ${quoteArgument(session.pipeline)} --only ${[...names].map(quoteArgument).join(' ')}`;
  const dispositions = unit.resources.flatMap(({ writing }) => writing?.disposition ?? []);
  if (dispositions.length > 0 && dispositions.every((disposition) => disposition === 'replace'))
    return { command: run };
  const range = await findBackfillRange(loadId, unit, schemas, session);
  if (!range) return { command: `${run} --refresh` };
  return { command: `${run} --from ${quoteArgument(range.from)} --to ${quoteArgument(range.to)}` };
}
