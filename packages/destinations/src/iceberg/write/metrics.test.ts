import { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc } from '@millrace/columnar';
import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { findMetric } from '../format/manifest-schemas.js';
import { decodeValue } from '../format/values.js';
import { toManifestBounds, readMetrics } from './metrics.js';

const folder = mkdtempSync(join(tmpdir(), 'millrace-test-'));
const connection = await connectInUtc(await DuckDBInstance.create());
afterAll(() => {
  connection.closeSync();
  rmSync(folder, { recursive: true });
});

async function fileOf(name: string, select: string, rowCount: number) {
  const path = join(folder, name);
  await connection.run(
    `COPY (SELECT ${select} FROM range(${rowCount}) AS rows (i)) TO '${path}' (FORMAT parquet, ROW_GROUP_SIZE 2048)`,
  );
  return { path, rowCount, bytes: statSync(path).size, index: 0, partition: [] };
}

test('bounds cover every row group, or are left out', async () => {
  const columns = [
    ['long', 'CASE WHEN i >= 2048 THEN 3000 - i END', [-1999n, 952n]],
    ['decimal(9,2)', 'CAST(i - 128 AS DECIMAL(9,2))', [-12800n, 487100n]],
    ['decimal(38,9)', 'CAST(-i AS DECIMAL(38,9))', [-4999_000000000n, 0n]],
    ['double', "CASE WHEN i = 4999 THEN 'nan'::DOUBLE ELSE i END", [undefined, undefined]],
    ['double', '0::DOUBLE', [-0, 0]],
    // In UTF-16 these two sort the other way round.
    ['string', "CASE WHEN i < 2048 THEN '🌍' ELSE '～' END", ['～', '🌍']],
    [
      'uuid',
      "CAST(repeat(CASE WHEN i < 2048 THEN 'f' ELSE '1' END, 32) AS UUID)",
      [Buffer.alloc(16, 0x11), Buffer.alloc(16, 0xff)],
    ],
    ['date', 'NULL::DATE', [undefined, undefined]],
  ] as const;
  const file = await fileOf('bounds', columns.map(([, sql], id) => `${sql} AS c${id}`).join(', '), 5000);
  const metrics = await readMetrics(
    file,
    columns.map(([type], id) => ({ id, name: `c${id}`, type, required: false })),
  );
  const found = columns.map(([type], id) =>
    [metrics.lower_bounds, metrics.upper_bounds]
      .map((side) => findMetric(side, id))
      .map((bytes) => bytes && decodeValue(type, bytes)),
  );
  expect(found).toEqual(columns.map(([, , bounds]) => bounds));
  expect([
    findMetric(metrics.null_value_counts, 0),
    findMetric(metrics.null_value_counts, 7),
    metrics.split_offsets?.length,
  ]).toEqual([2048n, 5000n, 3]);
  expect(metrics.nan_value_counts).toEqual([
    { key: 3, value: 1n },
    { key: 4, value: 0n },
  ]);
});

test('long bounds are cut short, and still enclose the value', () => {
  const last = '\u{10ffff}';
  const cut = (text: string) => toManifestBounds('string', text, text);
  expect(cut('🌍'.repeat(17))).toEqual(['🌍'.repeat(16), `${'🌍'.repeat(15)}🌎`]);
  expect(cut(`a\ud7ff${last.repeat(20)}`)[1]).toBe('a\ue000');
  expect(cut(last.repeat(17))[1]).toBeUndefined();
  expect(cut('x'.repeat(16))).toEqual(['x'.repeat(16), 'x'.repeat(16)]);
  const bytes = Buffer.concat([Buffer.of(7), Buffer.alloc(20, 0xff)]);
  expect(toManifestBounds('binary', bytes, bytes)).toEqual([bytes.subarray(0, 16), Buffer.of(8)]);
});
