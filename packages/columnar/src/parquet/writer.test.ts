import {
  formatDate,
  formatDecimal,
  formatMoment,
  formatTime,
  resolveSettings,
  toInteger,
  type ColumnType,
} from '@millrace/core';
import fc from 'fast-check';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ColumnBuffer, leaseEmbedded, ParquetWriter, queryRows, quotePath } from '../index.js';

interface Kind {
  type: ColumnType;
  values: fc.Arbitrary<any>;
  set: (buffer: ColumnBuffer, row: number, value: any) => unknown;
  seen?: (value: any) => unknown;
}

const long = (bits: bigint) => fc.bigInt({ min: -(2n ** bits), max: 2n ** bits - 1n });
const setLong: Kind['set'] = (buffer, row, value) => buffer.setLong(row, value);
const text = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.nat(70_000).map((length) => 'x'.repeat(length % 9 ? length % 300 : length)),
);

const KINDS: Kind[] = [
  { type: { type: 'text' }, values: text, set: (buffer, row, value) => buffer.setText(row, value) },
  {
    type: { type: 'json' },
    values: fc.array(fc.nat()),
    set: (buffer, row, value) => buffer.setText(row, JSON.stringify(value)),
  },
  {
    type: { type: 'binary' },
    values: fc.uint8Array({ maxLength: 70 }),
    set: (buffer, row, value) => buffer.setBytes(row, value),
  },
  { type: { type: 'bool' }, values: fc.boolean(), set: (buffer, row, value) => buffer.setBool(row, value) },
  { type: { type: 'double' }, values: fc.double(), set: (buffer, row, value) => buffer.setDouble(row, value) },
  { type: { type: 'bigint' }, values: fc.maxSafeInteger(), set: (buffer, row, value) => buffer.setInteger(row, value) },
  { type: { type: 'bigint' }, values: long(63n), set: setLong, seen: toInteger },
  {
    type: { type: 'decimal', precision: 38, scale: 4 },
    values: long(126n),
    set: setLong,
    seen: (value) => formatDecimal(value, 4),
  },
  {
    type: { type: 'decimal', precision: 4, scale: 2 },
    values: long(13n),
    set: setLong,
    seen: (value) => formatDecimal(value, 2),
  },
  {
    type: { type: 'date' },
    values: fc.integer({ min: -700_000, max: 2_900_000 }),
    set: (buffer, row, value) => buffer.setInt32(row, value),
    seen: formatDate,
  },
  {
    type: { type: 'time' },
    values: fc.nat(2 ** 31 - 1),
    set: (buffer, row, value) => buffer.setInteger(row, value),
    seen: (value) => formatTime(value),
  },
  ...(['timestamp', 'datetime'] as const).map((type): Kind => ({
    type: { type },
    values: long(55n),
    set: setLong,
    seen: (value) => formatMoment(value, type),
  })),
];

test.each(KINDS)(
  'DuckDB reads back $type.type, with any nulls and over several row groups',
  async ({ type, values, set, seen = (value) => value }) => {
    const folder = mkdtempSync(join(tmpdir(), 'millrace-test-'));
    const lease = await leaseEmbedded(resolveSettings());
    onTestFinished(() => {
      lease.release();
      rmSync(folder, { recursive: true });
    });
    const group = fc
      .constantFrom(values, fc.constant(null), fc.option(values, { freq: 2 }))
      .chain((cell) => fc.array(cell, { minLength: 1, maxLength: 300, size: 'max' }));
    let files = 0;
    await fc.assert(
      fc.asyncProperty(fc.array(group, { minLength: 1, maxLength: 3 }), async (groups) => {
        const writer = new ParquetWriter(join(folder, `${files++}.parquet`), [{ name: 'v', ...type }]);
        const buffer = new ColumnBuffer(type);
        for (const cells of groups) {
          cells.forEach((cell, row) => cell !== null && set(buffer, row, cell));
          await writer.writeRowGroup([buffer], cells.length);
          buffer.truncate(0, cells.length);
        }
        await writer.close();
        const rows = await queryRows(lease.connection, `FROM read_parquet(${quotePath(writer.path)})`);
        expect(rows.map(({ v }) => v)).toEqual(groups.flat().map((cell) => (cell === null ? null : seen(cell))));
      }),
      { seed: 5, numRuns: 15 },
    );
  },
);
