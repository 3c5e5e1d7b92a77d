import { resolveSettings, type Schema } from '@millrace/core';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { RowWalk } from '../normalize/row-walk.js';
import { SchemaEvolution } from '../normalize/schema/evolution.js';
import { toStoredSchema } from '../normalize/schema/buffered-tables.js';
import { foldSchema } from './fold-schema.js';

const settings = resolveSettings();

/** The schema after some rows, and the cells that they filled. */
function walk(from: Schema | undefined, rows: unknown[], widensIntegers: boolean) {
  const abilities = { maxNameBytes: 63, widensIntegers, dispositions: [], commitsTogether: true };
  const evolution = new SchemaEvolution('t', from, {
    options: {},
    settings,
    abilities,
    truncates: false,
    refresh: false,
    countTables: () => 0,
    isTableTaken: () => false,
    warn: () => {},
  });
  const walker = new RowWalk(evolution);
  for (const row of rows) walker.write(row, undefined);
  const cells = evolution.tables.flatMap(({ name, columns, rows: count }) =>
    columns.flatMap((column) =>
      Array.from({ length: count }, (_, row) =>
        column.buffer.isValid(row) ? [`${name}.${column.name} ${row}`] : [],
      ).flat(),
    ),
  );
  return {
    schema: evolution.tables.length > 0 ? toStoredSchema(evolution.tables, true) : undefined,
    cells: cells.sort(),
  };
}

const key = fc.constantFrom('a', 'a', 'a', 'b', 'b', 'A', 'a_b', 'aB', 'a__b', 'a__v_text', 'a_2');
const scalar = fc.constantFrom<unknown>(
  1,
  1,
  1,
  2.5,
  2.5,
  '3',
  '4.5',
  'x',
  true,
  null,
  '2025-03-09',
  2n ** 60n,
  10n ** 25n,
);
const objectOf = (value: fc.Arbitrary<unknown>) => fc.dictionary(key, value, { maxKeys: 2 });
const value = fc.oneof(
  { arbitrary: scalar, weight: 8 },
  objectOf(scalar),
  fc.array(fc.oneof(scalar, objectOf(scalar)), { maxLength: 2 }),
);
const rows = (minLength: number): fc.Arbitrary<unknown[]> => fc.array(objectOf(value), { minLength, maxLength: 3 });

test('a shard that is accepted gave the schema, and filled the cells, that it would have from the folded schema', () => {
  const counts = { accepted: 0, refused: 0 };
  const property = fc.property(rows(0), rows(1), rows(1), fc.boolean(), (stored, earlier, own, mayWiden) => {
    const base = walk(undefined, stored, mayWiden).schema;
    const folded = walk(base, earlier, mayWiden).schema!;
    const shard = walk(base, own, mayWiden);
    const schema = foldSchema(folded, base, shard.schema!, { mayWiden });
    counts[schema ? 'accepted' : 'refused']++;
    if (schema) expect({ schema, cells: shard.cells }).toEqual(walk(folded, own, mayWiden));
  });
  const examples: [unknown[], unknown[], unknown[], boolean][] = [
    [[{ a: 1 }], [{ a: 1, A: 1 }], [{ A: [{}] }, { A: 1, a: 1 }], true],
    [[], [{ aB: 1 }], [{ a__b: { a: null } }], true],
  ];
  fc.assert(property, {
    examples,
    numRuns: Number(process.env['FOLD_RUNS'] ?? 3000),
    seed: Number(process.env['FOLD_SEED'] ?? 1),
  });
  expect(Math.min(counts.accepted, counts.refused)).toBeGreaterThan(500);
});
