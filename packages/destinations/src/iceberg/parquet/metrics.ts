// A data file's statistics for its manifest, from its own footer: Parquet encodes bounds nearly as Iceberg does.
import { createReadStream } from 'node:fs';
import type { ExportedFile } from '@millrace/connector';
import type { ContentFile } from '../format/manifest-schemas.js';
import type { Primitive } from '../format/metadata.js';
import { bytesOf, compare, decimalOf, isFloating, valueOf, type Value } from '../format/values.js';
import { chunkOf, readFooter } from './footer.js';
import { binaryOf, integerOf, structOf } from './thrift.js';

/** Characters of text, or bytes. It is Iceberg's default. */
const BOUND_LENGTH = 16;
const FIXED_LENGTH = 7;

interface Tally {
  bytes: number;
  /** NaN if a row group does not tell. */
  nulls: number;
  nans: number;
  /** False once a row group that has values gives no bounds, as with a NaN or very long text. */
  isBounded: boolean;
  lower?: Value;
  upper?: Value;
}

/** The least text of at most that length that is not below `value`. There is none if it starts with nothing but the last character of all. */
function roundUp(value: string | Buffer): string | Buffer | undefined {
  const isText = typeof value === 'string';
  const units = isText ? Array.from(value, (character) => character.codePointAt(0)!) : [...value];
  if (units.length <= BOUND_LENGTH) return value;
  const at = units.slice(0, BOUND_LENGTH).findLastIndex((unit) => unit < (isText ? 0x10ffff : 0xff));
  if (at < 0) return undefined;
  // Surrogates are not characters.
  const raised = [...units.slice(0, at), units[at] === 0xd7ff ? 0xe000 : units[at]! + 1];
  return isText ? String.fromCodePoint(...raised) : Buffer.from(raised);
}

export function boundsOf(type: string, lower: Value, upper: Value): [lower: Value, upper: Value | undefined] {
  if (type === 'string')
    return [
      Array.from(lower as string)
        .slice(0, BOUND_LENGTH)
        .join(''),
      roundUp(upper as string),
    ];
  if (type === 'binary') return [(lower as Buffer).subarray(0, BOUND_LENGTH), roundUp(upper as Buffer)];
  // Parquet does not tell the two zeros apart.
  return isFloating(type) ? [lower === 0 ? -0 : lower, upper === 0 ? 0 : upper] : [lower, upper];
}

/** `fields` are the file's columns, in order. */
export async function metricsOf(file: ExportedFile, fields: readonly Primitive[]): Promise<Partial<ContentFile>> {
  const footer = await readFooter(
    { size: file.bytes, open: ({ start, end }) => createReadStream(file.path, { start, end: end - 1 }) },
    file.path,
  );
  const tallies = fields.map((): Tally => ({ bytes: 0, nulls: 0, nans: 0, isBounded: true }));
  const offsets: bigint[] = [];
  for (const group of footer.rowGroups) {
    for (const [index, encoded] of group.chunks().entries()) {
      const [{ metadata, start, end }, tally, { type }] = [chunkOf(encoded), tallies[index]!, fields[index]!];
      if (index === 0) offsets.push(BigInt(start));
      const statistics = structOf(metadata.get(12)?.bytes ?? Buffer.of(0));
      const nulls = integerOf(statistics.get(3)) ?? NaN;
      tally.bytes += end - start;
      tally.nulls += nulls;
      if (nulls === group.rows) continue;
      tally.nans += integerOf(statistics.get(9)) ?? NaN;
      const held = decimalOf(type) && integerOf(metadata.get(1)) !== FIXED_LENGTH ? 'long' : type;
      const [lower, upper] = [6, 5]
        .map((id) => binaryOf(statistics.get(id)))
        .map((bytes) => bytes && valueOf(held, bytes));
      if (lower === undefined || upper === undefined || Number.isNaN(lower) || Number.isNaN(upper))
        tally.isBounded = false;
      else {
        if (tally.lower === undefined || compare(lower, tally.lower) < 0) tally.lower = lower;
        if (tally.upper === undefined || compare(upper, tally.upper) > 0) tally.upper = upper;
      }
    }
  }
  const each = <Item>(measure: (tally: Tally, field: Primitive) => Item | undefined): { key: number; value: Item }[] =>
    fields.flatMap((field, index) => {
      const value = measure(tallies[index]!, field);
      return value === undefined ? [] : { key: field.id, value };
    });
  const count = (value: number): bigint | undefined => (Number.isInteger(value) ? BigInt(value) : undefined);
  const bound =
    (side: 0 | 1) =>
    ({ isBounded, lower, upper }: Tally, { type }: Primitive): Buffer | undefined => {
      const value = isBounded && lower !== undefined ? boundsOf(type, lower, upper!)[side] : undefined;
      return value === undefined ? undefined : bytesOf(type, value);
    };
  return {
    column_sizes: each(({ bytes }) => count(bytes)),
    value_counts: each(() => count(file.rowCount)),
    null_value_counts: each(({ nulls }) => count(nulls)),
    nan_value_counts: each(({ nans }, { type }) => (isFloating(type) ? count(nans) : undefined)),
    lower_bounds: each(bound(0)),
    upper_bounds: each(bound(1)),
    split_offsets: offsets,
  };
}
