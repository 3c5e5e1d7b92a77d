// Rules out the stored files that cannot hold a key, by their bounds and their buckets.
import { quoteName } from '@millrace/columnar';
import type { SqlSession } from '@millrace/connector';
import { findMetric } from '../format/manifest-schemas.js';
import type { PrimitiveField, TableMetadata } from '../format/metadata.js';
import { transformSql } from '../format/transforms.js';
import { toDuckDBType } from '../format/types.js';
import { decodeValue, isFloating, literalSql } from '../format/values.js';
import type { StoredFile } from './stored-files.js';

const FILES_PER_QUERY = 5000;

/** Finds the numbers of the files whose bounds enclose none of the field's values in `keys`. */
async function findOutOfBounds(
  session: SqlSession,
  files: readonly StoredFile[],
  { id, name, type }: PrimitiveField,
  keys: string,
): Promise<number[]> {
  const boundSql = (bytes: Buffer): string =>
    `CAST(${literalSql(type, decodeValue(type, bytes))} AS ${toDuckDBType(type)})`;
  const ranges = files.flatMap((file) => {
    const lower = findMetric(file.lower_bounds, id);
    const upper = findMetric(file.upper_bounds, id);
    return lower && upper ? [`(${file.number}, ${boundSql(lower)}, ${boundSql(upper)})`] : [];
  });
  const column = quoteName(name);
  const numbers: number[] = [];
  for (let start = 0; start < ranges.length; start += FILES_PER_QUERY) {
    // The ASOF join pairs each range with the smallest value that is not below it.
    const rows = await session.select<{ number: number }>(`
      SELECT number
      FROM (VALUES ${ranges.slice(start, start + FILES_PER_QUERY).join(', ')}) AS ranges (number, low, high)
      ASOF LEFT JOIN (SELECT ${column} AS value FROM ${keys} WHERE ${column} IS NOT NULL) ON low <= value
      WHERE value IS NULL OR value > high`);
    for (const { number } of rows) numbers.push(number);
  }
  return numbers;
}

/** Finds the numbers of the files in buckets that no key falls in. Bounds cannot tell, as a bucket spans all values. */
async function findInOtherBuckets(
  session: SqlSession,
  metadata: TableMetadata,
  files: readonly StoredFile[],
  { id, name, type }: PrimitiveField,
  keys: string,
): Promise<number[]> {
  const numbers: number[] = [];
  for (const spec of metadata['partition-specs']) {
    const specFiles = files.filter(({ specId }) => specId === spec['spec-id']);
    const bucketField = spec.fields.find((field) => field['source-id'] === id && field.transform.startsWith('bucket'));
    if (!bucketField || specFiles.length === 0) continue;
    const bucketSql = transformSql(bucketField.transform, type, quoteName(name));
    const rows = await session.select<{ bucket: number }>(
      `SELECT DISTINCT CAST(${bucketSql} AS INTEGER) AS bucket FROM ${keys}`,
    );
    const buckets = new Set<unknown>(rows.map(({ bucket }) => bucket));
    const index = spec.fields.indexOf(bucketField);
    for (const { number, partition } of specFiles) {
      if (!buckets.has(partition[index])) numbers.push(number);
    }
  }
  return numbers;
}

async function hasNull(session: SqlSession, { name }: PrimitiveField, keys: string): Promise<boolean> {
  const rows = await session.select(`SELECT 1 FROM ${keys} WHERE ${quoteName(name)} IS NULL LIMIT 1`);
  return rows.length > 0;
}

/**
 * Picks the files that may have a row that equals a row of the table `keys` in all of `keyFields`. In the `nullable`
 * fields, null equals null.
 */
export async function filesThatMayMatch(
  session: SqlSession,
  metadata: TableMetadata,
  files: readonly StoredFile[],
  keyFields: readonly PrimitiveField[],
  keys: string,
  nullable: readonly PrimitiveField[] = [],
): Promise<StoredFile[]> {
  let candidates = [...files];
  for (const field of keyFields) {
    // Bounds leave NaN out, so they rule out nothing for a float.
    if (isFloating(field.type)) continue;
    const ruledOut = new Set([
      ...(await findOutOfBounds(session, candidates, field, keys)),
      ...(await findInOtherBuckets(session, metadata, candidates, field, keys)),
    ]);
    const seeksNull = nullable.includes(field) && (await hasNull(session, field, keys));
    candidates = candidates.filter((file) => {
      // A file from before the column was added has no count, and only nulls.
      const nullCount = findMetric(file.null_value_counts, field.id);
      if (seeksNull && nullCount !== 0n) return true;
      return !ruledOut.has(file.number) && nullCount !== BigInt(file.rows);
    });
  }
  return candidates;
}
