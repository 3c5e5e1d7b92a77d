import { tableFromArrays } from 'apache-arrow';
import { defineResource, defineSource, filesystem, readCsv, readJsonl } from 'millrace';
import { setTimeout } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

const merge = { table: 't', writeDisposition: 'merge', primaryKey: 'id' } as const;

describe('keys', () => {
  test.each([
    [[{ id: 1 }, { id: 1.5 }], { schemaContract: { dataType: 'discard-value' } }],
    [[{ id: 1, ID: 9 }, { ID: 2 }], {}],
    [[{ ID: 1 }, { ID: 2, id: 3 }], {}],
    [[{ a: { id: 1 } }, { 'a.id': 2 }], { primaryKey: 'a.id' }],
  ])('%j never stores a null key', async (rows, options) => {
    await expect(memoryProject().pipe.run(rows, { ...merge, ...options } as any)).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringMatching(/row 2: .* must have a value/),
    });
  });

  test.each([
    [true, { columns: 'discard-value' }],
    ['2025-03-09', { dataType: 'discard-value' }],
  ])('the marker %j deletes under %j', async (gone, schemaContract) => {
    const { pipe } = memoryProject();
    const options = { ...merge, columns: { gone: { hardDelete: true } }, schemaContract } as any;
    await pipe.run([{ id: 1, ...(gone !== true && { gone: false }) }, { id: 2 }], options);
    await pipe.run([{ id: 1, gone }], options);
    expect((await rowsIn(pipe, 't')).map(({ id }) => id)).toEqual([2]);
  });

  test('a refresh takes its types anew', async () => {
    const { pipe } = memoryProject();
    await pipe.run([{ id: 1, at: '2025-03-09' }], merge);
    await pipe.run([{ id: 'a' }], { ...merge, refresh: true });
    await pipe.run([{ id: 'b', at: 5 }], merge);
    expect(await rowsIn(pipe, 't')).toEqual([
      { id: 'a', at: null },
      { id: 'b', at: 5 },
    ]);
  });
});

describe('cursors', () => {
  const options = {
    incremental: { cursor: 'at' },
    columns: { at: { type: 'timestamp', unit: 's' } },
    onBadRow: 'quarantine',
  };
  const asResource = (rows: object[]) => defineResource({ name: 't', ...options } as any, () => rows);
  function asTransformer(rows: object[]) {
    const parent = defineResource({ name: 'parent', primaryKey: 'id', selected: false }, () => [{ id: 1 }]);
    return defineSource({ name: 's' }, [
      parent,
      defineResource({ name: 't', from: parent, ...options } as any, () => rows),
    ]);
  }

  const asBatches = (rows: object[]) =>
    asTransformer([tableFromArrays({ at: BigInt64Array.from(rows as { at: number }[], ({ at }) => BigInt(at)) })]);

  test.each([asResource, asTransformer, asBatches])(
    'a quarantined row does not move the cursor: %o',
    async (sourceOf) => {
      const { pipe } = memoryProject();
      await pipe.run(sourceOf([{ at: 1_700_000_000 }, { at: 1_700_000_001_000 }]));
      await pipe.run(sourceOf([{ at: 1_700_000_000 }, { at: 1_700_000_005 }]));
      expect(await rowsIn(pipe, 't')).toEqual([{ at: '2023-11-14T22:13:20Z' }, { at: '2023-11-14T22:13:25Z' }]);
    },
  );

  test('parents with binary keys have cursors of their own', async () => {
    const { pipe } = memoryProject();
    const run = (ticks: number[][]) => {
      const parent = defineResource({ name: 'parent', primaryKey: 'id', selected: false }, () => [
        { id: Uint8Array.of(0) },
        { id: Uint8Array.of(1) },
      ]);
      return pipe.run(
        defineSource({ name: 's' }, [
          parent,
          defineResource({ name: 't', from: parent, incremental: { cursor: 'n' } }, ({ id }) =>
            ticks[id[0]!]!.map((n) => ({ n })),
          ),
        ]),
      );
    };
    await run([[100], [1]]);
    expect((await run([[100], [1, 2]])).tables).toEqual({ t: { rows: 1 } });
  });

  test('it warns of a false rowOrder in a file', async () => {
    const { pipe, write, data } = memoryProject();
    write('a.csv', 'id\n7\n1\n8\n');
    const rows = filesystem({ bucketUrl: data }).pipe(readCsv());
    const first = await pipe.run(rows, { ...merge, incremental: { cursor: 'id', rowOrder: 'desc' } });
    expect(first.warnings.map(({ message }) => message)).toEqual([expect.stringContaining('not sorted')]);
  });
});

test.each([{ incremental: { cursor: 'id' } }, { writeDisposition: 'scd2', maxTableNesting: 0 }])(
  'a change in the 20th digit is a change under %j',
  async (options) => {
    const { pipe, write, data } = memoryProject();
    for (const digit of [1, 2]) {
      write('a.jsonl', `{"id":1,"doc":{"x":0.1234567890123456789${digit}}}`);
      await pipe.run(filesystem({ bucketUrl: data }).pipe(readJsonl()), { table: 't', ...options } as any);
    }
    expect(await rowsIn(pipe, 't')).toHaveLength(2);
  },
);

test('every Arrow integer type arrives exactly', async () => {
  const { pipe } = memoryProject();
  const columns = {
    a: Int8Array.of(-1, 2),
    b: Uint16Array.of(65_535, 2),
    c: Uint32Array.of(2 ** 32 - 1, 2),
    d: BigInt64Array.of(-(2n ** 63n), 2n),
    e: BigUint64Array.of(2n ** 64n - 1n, 2n),
  };
  await pipe.run(tableFromArrays(columns), { table: 't' });
  expect(await rowsIn(pipe, 't')).toEqual([
    { a: -1, b: 65_535, c: 2 ** 32 - 1, d: -(2n ** 63n), e: '18446744073709551615' },
    { a: 2, b: 2, c: 2, d: 2, e: '2' },
  ]);
});

test('a getter that throws while its row is read ahead fails only its resource', async () => {
  const throwing = Object.defineProperty({}, 'x', { enumerable: true, get: () => JSON.parse('{') });
  const resources = [
    defineResource({ name: 'a' }, () => setTimeout(100, [{ id: 1 }])),
    defineResource({ name: 'b' }, () => [[throwing]]),
  ];
  await expect(memoryProject().pipe.run(defineSource({ name: 's' }, resources))).rejects.toMatchObject({
    report: { resources: { a: { status: 'loaded' }, b: { status: 'failed' } } },
  });
});
