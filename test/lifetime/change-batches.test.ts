import { Float64, type RecordBatch, Table, Utf8, vectorFromArray } from 'apache-arrow';
import { defineChangeSource } from 'millrace/connector';
import { expect, test } from 'vitest';
import { seededRandom } from '../convergence/random.mjs';
import { memoryProject } from '../support/project.js';

const sourceOf = (pages: any[]) =>
  defineChangeSource<number>({
    name: 'log',
    open: () => ({
      read: (position = 0) => [...pages.slice(position), { operation: 'checkpoint', position: pages.length }],
    }),
  });

function toBatch(rows: any[]): RecordBatch {
  const pick = (key: string) => rows.map((row) => row[key]);
  return new Table({ id: vectorFromArray(pick('id'), new Utf8()), size: vectorFromArray(pick('size'), new Float64()) })
    .batches[0];
}

test.each([
  { seed: 1, deletes: 'remove', patchChance: 0 },
  { seed: 2, deletes: 'remove', patchChance: 0.02 },
  { seed: 3, deletes: 'remove', patchChance: 0.3 },
  { seed: 4, deletes: 'mark', patchChance: 0.01 },
  { seed: 5, deletes: 'keep', patchChance: 0.01 },
])(
  'batches apply in their order, under $deletes with patches at $patchChance',
  async ({ seed, deletes, patchChance }) => {
    const { pipe } = memoryProject();
    const random = seededRandom(seed);
    const table = { name: 't', primaryKey: 'id', deletes };
    const expected = new Map<string, { size: number; isDeleted: boolean }>();
    const pages: any[] = [];
    let serial = 0.5;

    function addBatch() {
      const [rows, changes]: any[][] = [[], []];
      for (let left = 400; left > 0; left--) {
        const [id, otherId] = [`k${random.between(1, 150)}`, `k${random.between(1, 150)}`];
        const old = expected.get(id);
        const after = rows.length;
        if (old && !expected.has(otherId) && random.chance(patchChance * 3)) {
          changes.push({ operation: 'patch', row: { id: otherId }, previousKey: { id }, after });
          expected.delete(id);
          expected.set(otherId, { size: old.size, isDeleted: false });
        } else if (old && random.chance(deletes === 'remove' ? 0.3 : 0.03)) {
          changes.push({ operation: 'delete', row: { id }, after });
          if (deletes === 'remove') expected.delete(id);
          old.isDeleted = deletes === 'mark';
        } else {
          rows.push({ id, size: ++serial });
          expected.set(id, { size: serial, isDeleted: false });
        }
      }
      pages.push({ operation: 'batch', table, rows: toBatch(rows), changes });
    }

    for (const batches of [1, 3]) {
      for (let left = batches; left > 0; left--) addBatch();
      await pipe.run(sourceOf(pages));
      const stored = await pipe.query('SELECT * FROM t');
      expect(stored).toHaveLength(expected.size);
      expect(new Map(stored.map((row) => [row.id, { size: row.size, isDeleted: !!row._mr_deleted_at }]))).toEqual(
        expected,
      );
    }
  },
);

test('a batch that needs the row path keeps its deletes in their places', async () => {
  const { pipe } = memoryProject();
  const rows = toBatch(Array.from({ length: 50 }, (_, size) => ({ id: size === 9 ? null : `k${size % 2}`, size })));
  const changes = [48, 50].map((after, index) => ({ operation: 'delete', row: { id: `k${index}` }, after }));
  const page = { operation: 'batch', table: { name: 't', primaryKey: 'id' }, rows, changes };
  const source = defineChangeSource({
    name: 'log',
    options: { onBadRow: 'quarantine' },
    open: () => ({ read: () => [page, { operation: 'checkpoint', position: 1 }] as any }),
  });
  expect((await pipe.run(source)).resources.changes.quarantinedRows).toBe(1);
  expect(await pipe.query('SELECT id, size FROM t')).toEqual([{ id: 'k0', size: 48 }]);
});

test.each([
  [{ rows: [{ id: 1 }] }, /Arrow RecordBatch/],
  [{ changes: [{ operation: 'truncate', row: {} }] }, /"operation" in each/],
  [{ changes: [{ operation: 'insert', row: {}, after: 1 }] }, /in their order/],
  [{ changes: [{ operation: 'delete', row: { id: 1 } }] }, /no "primaryKey"/],
])('a malformed batch is refused: %j', async (members, message) => {
  const pages = [{ operation: 'batch', table: { name: 't' }, ...members }];
  await expect(memoryProject().pipe.run(sourceOf(pages))).rejects.toThrow(message);
});
