// Results come as lines of JSON in which strings keep their raw bytes, so a line is read as Latin-1: one character a byte.
import { parseJson, toInteger } from '@millrace/core';
import { columnTypeOf, parseType } from './types.js';

export type Row = Record<string, unknown>;
type Convert = (value: never) => unknown;

export const RESULT_SETTINGS = {
  default_format: 'JSONCompactEachRowWithNamesAndTypes',
  date_time_output_format: 'iso',
  output_format_decimal_trailing_zeros: 1,
  output_format_json_quote_64bit_integers: 1,
  output_format_json_quote_decimals: 1,
  output_format_json_quote_denormals: 1,
  output_format_json_validate_utf8: 0,
  output_format_json_named_tuples_as_objects: 0,
  output_format_json_map_as_array_of_tuples: 0,
} as const;

/** These two are the only characters past ASCII that the server escapes. */
const bytesOf = (raw: string): Buffer =>
  Buffer.from(
    raw.replace(/[\u2028\u2029]/g, (separator) => Buffer.from(separator).toString('latin1')),
    'latin1',
  );
const textOf = (raw: string): string => (/[\x80-\uffff]/.test(raw) ? bytesOf(raw).toString() : raw);
const numberOf = (value: string | number): number =>
  typeof value === 'number' ? value : Number(value.replace('inf', 'Infinity'));

/** Keeps as many groups of three digits as the fraction needs. */
const trimFraction = (text: string): string =>
  text.replace(/\.(\d+)/, (_, digits: string) =>
    `.${digits.padEnd(9, '0')}`.replace(/(?:000)+$/, '').replace(/\.$/, ''),
  );

function jsonOf(raw: string): unknown {
  try {
    return parseJson(textOf(raw));
  } catch {
    // A json column also admits NaN and trailing commas. The text loses nothing.
    return textOf(raw);
  }
}

function anyOf(value: unknown): unknown {
  if (typeof value === 'string') return textOf(value);
  if (typeof value !== 'object' || value === null) return value;
  return Array.isArray(value)
    ? value.map(anyOf)
    : Object.fromEntries(Object.entries(value).map(([key, member]) => [textOf(key), anyOf(member)]));
}

function tupleConverter(members: readonly string[]): Convert {
  const named = members.map((member) => /^(?:(\w+)|`((?:[^`\\]|\\.)*)`) ([^]+)$/.exec(member));
  const converters = members.map((member, index) => converterOf(named[index]?.[3] ?? member));
  const valuesOf = (items: never[]): unknown[] => items.map((item, index) => converters[index]!(item));
  if (!named[0]) return valuesOf;
  return (items: never[]) =>
    Object.fromEntries(
      valuesOf(items).map((value, index) => [named[index]![1] ?? named[index]![2]!.replace(/\\(.)/g, '$1'), value]),
    );
}

function presentConverter(spelt: string): Convert {
  const parsed = parseType(spelt);
  const { family, parameters } = parsed;
  if (family === 'Tuple') return tupleConverter(parameters);
  if (family === 'Array' || family === 'Map') {
    const item = converterOf(parameters.at(-1)!);
    if (family === 'Array') return (items: never[]) => items.map(item);
    return (map: Record<string, never>) =>
      Object.fromEntries(Object.entries(map).map(([key, value]) => [textOf(key), item(value)]));
  }
  switch (columnTypeOf(parsed).type) {
    case 'bigint':
      return (value: string | number) => (typeof value === 'number' ? value : toInteger(BigInt(value)));
    case 'double':
      return numberOf;
    case 'binary':
      return (raw: string) => new Uint8Array(bytesOf(raw));
    case 'json':
      return jsonOf;
    case 'time':
    case 'timestamp':
      return trimFraction;
    case 'datetime':
      return (text: string) => trimFraction(text).slice(0, -1);
    default:
      return anyOf;
  }
}

function converterOf(spelt: string): Convert {
  const present = presentConverter(spelt);
  return (value) => (value === null ? null : present(value));
}

/** A name that repeats becomes `name:1`, `name:2`, as in DuckDB. */
function distinct(names: readonly string[]): string[] {
  const taken = new Set<string>();
  for (const given of names) {
    let name = given;
    for (let repeat = 1; taken.has(name); repeat++) name = `${given}:${repeat}`;
    taken.add(name);
  }
  return [...taken];
}

/** A result's rows as user code sees them, in pages as they arrive. */
export async function* pagesOf(body: AsyncIterable<Buffer>): AsyncGenerator<Row[]> {
  let unfinished = '';
  let names: string[] | undefined;
  let converters: Convert[] | undefined;
  for await (const chunk of body) {
    const lines = chunk.toString('latin1').split('\n');
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop()!;
    const page: Row[] = [];
    // An empty line comes before the row of WITH TOTALS.
    for (const line of lines.filter(Boolean)) {
      const cells = JSON.parse(line) as never[];
      if (!names) names = distinct(cells.map(textOf));
      else if (!converters) converters = cells.map((type) => converterOf(textOf(type)));
      else page.push(Object.fromEntries(names.map((name, index) => [name, converters![index]!(cells[index]!)])));
    }
    yield page;
  }
}
