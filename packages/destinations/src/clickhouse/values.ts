// Results come as lines of JSON in which strings keep their raw bytes. So a line is read as Latin-1, which has one
// character for each byte, and each string is then decoded by its column's type.
import { parseJson, toInteger } from '@millrace/core';
import { toColumnType, parseType } from './types.js';

export type ClickHouseRow = Record<string, unknown>;
type CellConverter = (value: never) => unknown;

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

/** U+2028 and U+2029 are the only characters past ASCII that the server escapes, so they are not raw bytes. */
const decodeBytes = (raw: string): Buffer =>
  Buffer.from(
    raw.replace(/[\u2028\u2029]/g, (separator) => Buffer.from(separator).toString('latin1')),
    'latin1',
  );
const decodeText = (raw: string): string => (/[\x80-\uffff]/.test(raw) ? decodeBytes(raw).toString() : raw);
const decodeNumber = (value: string | number): number =>
  typeof value === 'number' ? value : Number(value.replace('inf', 'Infinity'));

/** Keeps as many groups of three digits as the fraction needs. */
const trimFraction = (text: string): string =>
  text.replace(/\.(\d+)/, (_, digits: string) =>
    `.${digits.padEnd(9, '0')}`.replace(/(?:000)+$/, '').replace(/\.$/, ''),
  );

function decodeJson(raw: string): unknown {
  try {
    return parseJson(decodeText(raw));
  } catch {
    // A json column also admits NaN and trailing commas. The text loses nothing.
    return decodeText(raw);
  }
}

/** Decodes each string in a value of any shape as text. */
function decodeUntyped(value: unknown): unknown {
  if (typeof value === 'string') return decodeText(value);
  if (typeof value !== 'object' || value === null) return value;
  return Array.isArray(value)
    ? value.map(decodeUntyped)
    : Object.fromEntries(Object.entries(value).map(([key, member]) => [decodeText(key), decodeUntyped(member)]));
}

/** A member is a type, with a name before it if the tuple has names. */
function parseTupleMember(member: string): { name: string | undefined; convert: CellConverter } {
  const [, bareName, quotedName, typeName = member] = /^(?:(\w+)|`((?:[^`\\]|\\.)*)`) ([^]+)$/.exec(member) ?? [];
  return { name: bareName ?? quotedName?.replace(/\\(.)/g, '$1'), convert: createConverter(typeName) };
}

/** A tuple becomes an object if it has names, and otherwise an array. */
function tupleConverter(parameters: readonly string[]): CellConverter {
  const members = parameters.map(parseTupleMember);
  if (members[0]?.name === undefined)
    return (items: never[]) => members.map(({ convert }, index) => convert(items[index]!));
  return (items: never[]) =>
    Object.fromEntries(members.map(({ name, convert }, index) => [name, convert(items[index]!)]));
}

function nonNullConverter(typeName: string): CellConverter {
  const parsed = parseType(typeName);
  const { family, parameters } = parsed;
  if (family === 'Tuple') return tupleConverter(parameters);
  const itemType = family === 'Array' || family === 'Map' ? parameters.at(-1) : undefined;
  if (itemType) {
    const convertItem = createConverter(itemType);
    if (family === 'Array') return (items: never[]) => items.map(convertItem);
    return (map: Record<string, never>) =>
      Object.fromEntries(Object.entries(map).map(([key, value]) => [decodeText(key), convertItem(value)]));
  }
  switch (toColumnType(parsed).type) {
    case 'bigint':
      return (value: string | number) => (typeof value === 'number' ? value : toInteger(BigInt(value)));
    case 'double':
      return decodeNumber;
    case 'binary':
      return (raw: string) => new Uint8Array(decodeBytes(raw));
    case 'json':
      return decodeJson;
    case 'time':
    case 'timestamp':
      return trimFraction;
    case 'datetime':
      return (text: string) => trimFraction(text).slice(0, -1);
    default:
      return decodeUntyped;
  }
}

function createConverter(typeName: string): CellConverter {
  const convert = nonNullConverter(typeName);
  return (value) => (value === null ? null : convert(value));
}

/** A name that repeats becomes `name:1`, `name:2`, as in DuckDB. */
function makeDistinct(names: readonly string[]): string[] {
  const taken = new Set<string>();
  for (const given of names) {
    let name = given;
    for (let repeat = 1; taken.has(name); repeat++) name = `${given}:${repeat}`;
    taken.add(name);
  }
  return [...taken];
}

/** A result's rows as user code sees them, in pages as they arrive. */
export async function* readPages(body: AsyncIterable<Buffer>): AsyncGenerator<ClickHouseRow[]> {
  let unfinished = '';
  let names: string[] | undefined;
  let converters: CellConverter[] | undefined;
  for await (const chunk of body) {
    const lines = chunk.toString('latin1').split('\n');
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop()!;
    const page: ClickHouseRow[] = [];
    // An empty line comes before the row of WITH TOTALS.
    for (const line of lines.filter(Boolean)) {
      const cells = JSON.parse(line) as never[];
      // The first line has the names, and the second the types.
      if (!names) names = makeDistinct(cells.map(decodeText));
      else if (!converters) converters = cells.map((type) => createConverter(decodeText(type)));
      else page.push(Object.fromEntries(names.map((name, index) => [name, converters![index]!(cells[index]!)])));
    }
    yield page;
  }
}
