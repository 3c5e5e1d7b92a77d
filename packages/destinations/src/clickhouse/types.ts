import type { ColumnType, DataType } from '@millrace/core';
import { withoutQuoted } from './sql.js';

/** ClickHouse has no time without a zone. This other name for UTC marks one, and no server's own zone can move it. */
export const ZONELESS = 'Etc/Universal';

/** `binary` and `json` are strings under a wrapper that changes nothing in a MergeTree, but that a query's result still shows. */
const TYPES: Readonly<Record<Exclude<DataType, 'decimal'>, string>> = {
  text: 'Nullable(String)',
  bigint: 'Nullable(Int64)',
  double: 'Nullable(Float64)',
  bool: 'Nullable(Bool)',
  timestamp: "Nullable(DateTime64(6, 'UTC'))",
  datetime: `Nullable(DateTime64(6, '${ZONELESS}'))`,
  date: 'Nullable(Date32)',
  time: 'Nullable(Time64(6))',
  binary: 'SimpleAggregateFunction(anyLast, Nullable(String))',
  json: 'SimpleAggregateFunction(any, Nullable(String))',
};

/** Spelt as the server's catalog spells it. */
export function typeSql(type: ColumnType | 'uuid'): string {
  if (type === 'uuid') return 'UUID';
  return type.type === 'decimal' ? `Nullable(Decimal(${type.precision}, ${type.scale}))` : TYPES[type.type];
}

/** The type that holds the same values, with no wrapper to mark them. */
export const unmarked = (spelt: string): string => spelt.replace(/^SimpleAggregateFunction\(\w+, (.*)\)$/, '$1');

export interface ParsedType {
  /** Such as `Decimal`, or `binary` or `json` for Millrace's marked strings. */
  readonly family: string;
  readonly parameters: readonly string[];
}

function splitAtCommas(list: string): string[] {
  const parts: string[] = [];
  let [depth, start] = [0, 0];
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
export function parseType(spelt: string): ParsedType {
  const marked = (['binary', 'json'] as const).find((type) => TYPES[type] === spelt);
  if (marked) return { family: marked, parameters: [] };
  const [, family = spelt, list] = /^(\w+)\(([^]*)\)$/.exec(spelt) ?? [];
  const parameters = list ? splitAtCommas(list) : [];
  return ['Nullable', 'LowCardinality', 'SimpleAggregateFunction'].includes(family)
    ? parseType(parameters.at(-1)!)
    : { family, parameters };
}

/** The reverse of `typeSql`, and the nearest for other types. Those with none, such as a UUID, count as text. */
export function columnTypeOf({ family, parameters }: ParsedType): ColumnType {
  if (family === 'binary' || family === 'json') return { type: family };
  if (family === 'Decimal') return { type: 'decimal', precision: Number(parameters[0]), scale: Number(parameters[1]) };
  if (/^U?Int\d+$/.test(family)) return { type: 'bigint' };
  if (/^B?Float\d+$/.test(family)) return { type: 'double' };
  if (family.startsWith('DateTime')) return { type: parameters.at(-1) === `'${ZONELESS}'` ? 'datetime' : 'timestamp' };
  if (family.startsWith('Date')) return { type: 'date' };
  if (/^Time(64)?$/.test(family)) return { type: 'time' };
  return { type: family === 'Bool' ? 'bool' : 'text' };
}
