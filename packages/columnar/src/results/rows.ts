// Turns DuckDB results into rows as user code sees them.
import { DuckDBTypeId, type DuckDBDataChunk, type DuckDBType } from '@duckdb/node-api';
import { parseJson, type LongFraction } from '@millrace/core';
import { objectGetter } from './object-getter.js';
import { scalarGetter, type Getter } from './scalars.js';
import type { ResultColumn, ChunkSlice } from './slices.js';
import { RawVector } from './vector.js';

type UserRow = Record<string, unknown>;
type OnLongFraction = (fraction: LongFraction) => unknown;

export const isJson = (type: DuckDBType): boolean => type.typeId === DuckDBTypeId.VARCHAR && type.alias === 'JSON';

/** Writes a value, as user code sees it, as JSON. A `bigint` keeps its digits, and bytes become base64. */
export function jsonText(value: unknown): string {
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return `"${value}"`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (value instanceof Uint8Array) return `"${Buffer.from(value).toString('base64')}"`;
  if (Array.isArray(value)) return `[${value.map(jsonText).join(',')}]`;
  const members = Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}:${jsonText(member)}`);
  return `{${members.join(',')}}`;
}

function listGetter<Item>(
  vector: RawVector,
  type: DuckDBType,
  makeItemGetter: (items: RawVector) => (row: number) => Item,
): (row: number) => Item[] {
  const lists = vector.lists(type);
  const item = makeItemGetter(lists.items);
  return (row) => {
    const list: Item[] = [];
    const start = lists.start(row);
    const end = start + lists.length(row);
    for (let index = start; index < end; index++) list.push(item(index));
    return list;
  };
}

function jsonGetter(text: Getter, onLongFraction?: OnLongFraction): Getter {
  return (row) => {
    const json = text(row) as string;
    try {
      return parseJson(json, onLongFraction);
    } catch {
      // DuckDB's JSON also admits NaN and trailing commas. The text loses nothing.
      return json;
    }
  };
}

/** An object's keys are text, so a map's key of another type is written as JSON would show it. */
function toObjectKey(key: unknown): string {
  if (key instanceof Uint8Array) return Buffer.from(key).toString('base64');
  return typeof key === 'object' ? jsonText(key) : String(key as string);
}

/** The getter must not be called for a row that is null. */
function nonNullGetter(vector: RawVector, type: DuckDBType, onLongFraction?: OnLongFraction): Getter {
  const inner = (child: RawVector, childType: DuckDBType): Getter => makeGetter(child, childType, onLongFraction);
  switch (type.typeId) {
    case DuckDBTypeId.LIST:
    case DuckDBTypeId.ARRAY:
      return listGetter(vector, type, (items) => inner(items, type.valueType));
    case DuckDBTypeId.STRUCT: {
      const members = type.entryTypes.map((memberType, index) => inner(vector.member(index), memberType));
      // The members of a tuple have no names.
      return members.length > 1 && type.isTuple
        ? (row) => members.map((member) => member(row))
        : objectGetter(type.entryNames, members);
    }
    case DuckDBTypeId.MAP: {
      const entries = listGetter(vector, type, (items) => {
        const keyAt = inner(items.member(0), type.keyType);
        const valueAt = inner(items.member(1), type.valueType);
        return (row): [string, unknown] => [toObjectKey(keyAt(row)), valueAt(row)];
      });
      return (row) => Object.fromEntries(entries(row));
    }
    case DuckDBTypeId.UNION: {
      const tags = vector.member(0).view(Uint8Array);
      const members = type.memberTypes.map((memberType, index) => inner(vector.member(index + 1), memberType));
      return (row) => members[tags[row]!]!(row);
    }
    default:
      return isJson(type) ? jsonGetter(scalarGetter(vector, type), onLongFraction) : scalarGetter(vector, type);
  }
}

/** Makes a function that reads a vector's values as user code sees them. */
export function makeGetter(vector: RawVector, type: DuckDBType, onLongFraction?: OnLongFraction): Getter {
  const nonNull = nonNullGetter(vector, type, onLongFraction);
  return (row) => (vector.has(row) ? nonNull(row) : null);
}

/**
 * Makes a function that reads the first `columns.length` columns of each page of a result as rows. `onLongFraction` is
 * passed to `parseJson`.
 */
export function createRowReader(
  columns: readonly ResultColumn[],
  onLongFraction?: OnLongFraction,
): (slices: readonly ChunkSlice[]) => UserRow[] {
  const names = columns.map(({ name }) => name);
  // A chunk of wide rows makes many pages, and its getters are costly to make.
  let current: { chunk: DuckDBDataChunk; rowAt: (row: number) => UserRow } | undefined;
  return (slices) => {
    const rows: UserRow[] = [];
    for (const { chunk, start, end } of slices) {
      if (current?.chunk !== chunk) {
        const getters = columns.map(({ type }, index) => makeGetter(RawVector.of(chunk, index), type, onLongFraction));
        current = { chunk, rowAt: objectGetter(names, getters) };
      }
      const { rowAt } = current;
      for (let row = start; row < end; row++) rows.push(rowAt(row));
      if (end === chunk.rowCount) current = undefined;
    }
    return rows;
  };
}

/** Reads the first `names.length` columns of a chunk as rows. */
export function chunkToRows(chunk: DuckDBDataChunk, names: readonly string[]): UserRow[] {
  const columns = names.map((name, index) => ({ name, type: RawVector.of(chunk, index).type }));
  return createRowReader(columns)([{ chunk, start: 0, end: chunk.rowCount }]);
}
