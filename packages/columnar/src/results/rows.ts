import { DuckDBTypeId, type DuckDBDataChunk, type DuckDBType } from '@duckdb/node-api';
import { parseJson, type LongFraction } from '@millrace/core';
import { scalarGetter, type Getter } from './scalars.js';
import type { ResultColumn, ChunkSlice } from './slices.js';
import { RawVector } from './vector.js';

type ResultRow = Record<string, unknown>;
type OnLongFraction = (fraction: LongFraction) => unknown;

export const isJson = (type: DuckDBType): boolean => type.typeId === DuckDBTypeId.VARCHAR && type.alias === 'JSON';

/** JSON text of a value as user code sees it. A `bigint` keeps its digits, and bytes become base64. */
export function jsonText(value: unknown): string {
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return `"${value}"`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (value instanceof Uint8Array) return `"${Buffer.from(value).toString('base64')}"`;
  if (Array.isArray(value)) return `[${value.map(jsonText).join(',')}]`;
  return `{${Object.entries(value)
    .map(([key, member]) => `${JSON.stringify(key)}:${jsonText(member)}`)
    .join(',')}}`;
}

function objectGetter(keys: readonly string[], members: readonly Getter[]): (row: number) => ResultRow {
  // Every key is already an own property of the copy, so assigning to `__proto__` sets a value like any other.
  const blank: ResultRow = Object.fromEntries(keys.map((key) => [key, null]));
  return (row) => {
    const object = { ...blank };
    for (let index = 0; index < keys.length; index++) object[keys[index]!] = members[index]!(row);
    return object;
  };
}

function listGetter<Item>(
  vector: RawVector,
  type: DuckDBType,
  getterFor: (items: RawVector) => (row: number) => Item,
): (row: number) => Item[] {
  const lists = vector.lists(type);
  const item = getterFor(lists.items);
  return (row) => {
    const list: Item[] = [];
    for (let at = lists.start(row), end = at + lists.length(row); at < end; at++) list.push(item(at));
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

function presentGetter(vector: RawVector, type: DuckDBType, onLongFraction?: OnLongFraction): Getter {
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
        const [keyAt, valueAt] = [inner(items.member(0), type.keyType), inner(items.member(1), type.valueType)];
        return (row): [string, unknown] => {
          const key = keyAt(row);
          if (key instanceof Uint8Array) return [Buffer.from(key).toString('base64'), valueAt(row)];
          return [typeof key === 'object' ? jsonText(key) : String(key as string), valueAt(row)];
        };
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

/** Reads a vector's values as user code sees them. */
export function makeGetter(vector: RawVector, type: DuckDBType, onLongFraction?: OnLongFraction): Getter {
  const present = presentGetter(vector, type, onLongFraction);
  return (row) => (vector.has(row) ? present(row) : null);
}

/** Rows as user code sees them, from the first `columns.length` columns. `onLongFraction` is that of `parseJson`. */
export function slicesToRows(
  slices: readonly ChunkSlice[],
  columns: readonly ResultColumn[],
  onLongFraction?: OnLongFraction,
): ResultRow[] {
  const names = columns.map(({ name }) => name);
  const rows: ResultRow[] = [];
  for (const { chunk, start, end } of slices) {
    const rowAt = objectGetter(
      names,
      columns.map(({ type }, index) => makeGetter(RawVector.of(chunk, index), type, onLongFraction)),
    );
    for (let row = start; row < end; row++) rows.push(rowAt(row));
  }
  return rows;
}

/** A chunk's rows as user code sees them, from its first `names.length` columns. */
export function chunkToRows(chunk: DuckDBDataChunk, names: readonly string[]): ResultRow[] {
  const columns = names.map((name, index) => ({ name, type: RawVector.of(chunk, index).type }));
  return slicesToRows([{ chunk, start: 0, end: chunk.rowCount }], columns);
}
