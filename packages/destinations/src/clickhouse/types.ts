import type { ColumnType, DataType } from '@millrace/core';
import { withoutQuoted } from './sql.js';

/** ClickHouse has no time without a zone. This other name for UTC marks one, and no server's own zone can move it. */
export const NO_ZONE = 'Etc/Universal';

/**
 * `binary` and `json` are strings under a wrapper that marks them. The marker changes nothing in a MergeTree, but a
 * query's result still shows it.
 */
const TYPES: Readonly<Record<Exclude<DataType, 'decimal'>, string>> = {
  text: 'Nullable(String)',
  bigint: 'Nullable(Int64)',
  double: 'Nullable(Float64)',
  bool: 'Nullable(Bool)',
  timestamp: "Nullable(DateTime64(6, 'UTC'))",
  datetime: `Nullable(DateTime64(6, '${NO_ZONE}'))`,
  date: 'Nullable(Date32)',
  time: 'Nullable(Time64(6))',
  binary: 'SimpleAggregateFunction(anyLast, Nullable(String))',
  json: 'SimpleAggregateFunction(any, Nullable(String))',
};

/** A column's type, spelt as the server's catalog spells it. */
export function typeSql(type: ColumnType | 'uuid'): string {
  if (type === 'uuid') return 'UUID';
  return type.type === 'decimal' ? `Nullable(Decimal(${type.precision}, ${type.scale}))` : TYPES[type.type];
}

/** The type that holds the same values, with no wrapper to mark them. */
export const withoutMarker = (typeName: string): string =>
  typeName.replace(/^SimpleAggregateFunction\(\w+, (.*)\)$/, '$1');

const WRAPPERS = ['Nullable', 'LowCardinality', 'SimpleAggregateFunction'];

export interface ParsedType {
  /** Such as `Decimal`, or `binary` or `json` for Millrace's marked strings. */
  readonly family: string;
  readonly parameters: readonly string[];
}

/** Splits at the commas that are outside brackets and quotes. */
function splitAtCommas(list: string): string[] {
  const parts: string[] = [];
  let depth = 0;
  let start = 0;
  for (const { 0: mark, index } of withoutQuoted(list).matchAll(/[(),]/g)) {
    if (mark !== ',') depth += mark === '(' ? 1 : -1;
    else if (depth === 0) {
      parts.push(list.slice(start, index));
      start = index + 1;
    }
  }
  return [...parts, list.slice(start)].map((part) => part.trim());
}

/** Looks through the wrappers that leave values as they are. */
export function parseType(typeName: string): ParsedType {
  const marked = (['binary', 'json'] as const).find((type) => TYPES[type] === typeName);
  if (marked) return { family: marked, parameters: [] };
  const [, family = typeName, list] = /^(\w+)\(([^]*)\)$/.exec(typeName) ?? [];
  const parameters = list ? splitAtCommas(list) : [];
  const wrapped = WRAPPERS.includes(family) ? parameters.at(-1) : undefined;
  return wrapped ? parseType(wrapped) : { family, parameters };
}

/** The reverse of `typeSql`. Any other type becomes the nearest one, or text if none is near, as for a UUID. */
export function toColumnType({ family, parameters }: ParsedType): ColumnType {
  if (family === 'binary' || family === 'json') return { type: family };
  if (family === 'Decimal') return { type: 'decimal', precision: Number(parameters[0]), scale: Number(parameters[1]) };
  if (/^U?Int\d+$/.test(family)) return { type: 'bigint' };
  if (/^B?Float\d+$/.test(family)) return { type: 'double' };
  if (family.startsWith('DateTime')) return { type: parameters.at(-1) === `'${NO_ZONE}'` ? 'datetime' : 'timestamp' };
  if (family.startsWith('Date')) return { type: 'date' };
  if (/^Time(64)?$/.test(family)) return { type: 'time' };
  return { type: family === 'Bool' ? 'bool' : 'text' };
}
