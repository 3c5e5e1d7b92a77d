// Which stored files may hold a key, by their bounds and their buckets.
import { quoteName } from '@millrace/columnar';
import type { SqlSession } from '@millrace/connector';
import { findMetric } from '../format/manifest-schemas.js';
import type { PrimitiveField, TableMetadata } from '../format/metadata.js';
import { transformSql } from '../format/transforms.js';
import { toDuckDBType } from '../format/types.js';
import { isFloating, literalSql, decodeValue } from '../format/values.js';
import type { StoredFile } from './stored-files.js';

const FILES_IN_A_QUERY = 5000;

/** The numbers of the files whose bounds enclose no value of the field in `keys`. */
async function outOfBounds(
  session: SqlSession,
  stored: readonly StoredFile[],
  { id, name, type }: PrimitiveField,
  keys: string,
): Promise<number[]> {
  const ranges = stored.flatMap(({ number, lower_bounds, upper_bounds }) => {
    const bounds = [lower_bounds, upper_bounds].flatMap((side) => findMetric(side, id) ?? []);
    return bounds.length === 2
      ? `(${number}, ${bounds.map((bytes) => `CAST(${literalSql(type, decodeValue(type, bytes))} AS ${toDuckDBType(type)})`).join(', ')})`
      : [];
  });
  const numbers: number[] = [];
  while (ranges.length > 0) {
    // Each range meets the least value that is not below it.
    const values = `(SELECT ${quoteName(name)} AS value FROM ${keys} WHERE ${quoteName(name)} IS NOT NULL)`;
    const pairs = `(VALUES ${ranges.splice(0, FILES_IN_A_QUERY).join(', ')}) AS ranges (number, least, most) ASOF LEFT JOIN ${values} ON least <= value`;
    for (const { number } of await session.select<{ number: number }>(
      `SELECT number FROM ${pairs} WHERE value IS NULL OR value > most`,
    ))
      numbers.push(number);
  }
  return numbers;
}

/** Bounds tell nothing here, since a bucket has values from all over. */
async function inOtherBuckets(
  session: SqlSession,
  metadata: TableMetadata,
  stored: readonly StoredFile[],
  { id, name, type }: PrimitiveField,
  keys: string,
): Promise<number[]> {
  const numbers: number[] = [];
  for (const spec of metadata['partition-specs']) {
    const own = stored.filter(({ specId }) => specId === spec['spec-id']);
    const index = spec.fields.findIndex((field) => field['source-id'] === id && field.transform.startsWith('bucket'));
    if (index < 0 || own.length === 0) continue;
    const found = await session.select<{ bucket: number }>(
      `SELECT DISTINCT CAST(${transformSql(spec.fields[index]!.transform, type, quoteName(name))} AS INTEGER) AS bucket FROM ${keys}`,
    );
    const buckets = new Set<unknown>(found.map(({ bucket }) => bucket));
    for (const { number, partition } of own) if (!buckets.has(partition[index])) numbers.push(number);
  }
  return numbers;
}

async function hasNull(session: SqlSession, { name }: PrimitiveField, keys: string): Promise<boolean> {
  return (await session.select(`SELECT 1 FROM ${keys} WHERE ${quoteName(name)} IS NULL LIMIT 1`)).length > 0;
}

/**
 * The files that may have a row that agrees with one in the table `keys` in all the fields of `key`.
 * In the fields `nullable`, null agrees with null.
 */
export async function filesThatMayMatch(
  session: SqlSession,
  metadata: TableMetadata,
  stored: readonly StoredFile[],
  key: readonly PrimitiveField[],
  keys: string,
  nullable: readonly PrimitiveField[] = [],
): Promise<StoredFile[]> {
  let left = [...stored];
  // Bounds leave NaN out.
  for (const field of key.filter(({ type }) => !isFloating(type))) {
    const ruledOut = new Set([
      ...(await outOfBounds(session, left, field, keys)),
      ...(await inOtherBuckets(session, metadata, left, field, keys)),
    ]);
    const seeksNull = nullable.includes(field) && (await hasNull(session, field, keys));
    left = left.filter(({ number, null_value_counts: nullCounts, rows }) => {
      // A file from before the column was added has no count, and only nulls.
      const nullCount = findMetric(nullCounts, field.id);
      if (seeksNull && nullCount !== 0n) return true;
      return !ruledOut.has(number) && nullCount !== BigInt(rows);
    });
  }
  return left;
}
