// Keys, layout and sizes that the conformance cases are too small or too plain to show.
import { WRITE_DISPOSITIONS, type Abilities, type PartitionKey } from '@millrace/core';
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { withoutInternalColumns, expectFailure, range, rowsWithIds, type SuiteCheck } from './case-context.js';

const MATCHING = ['merge', 'scd2'] as const;

const can =
  (disposition: Abilities['dispositions'][number]) =>
  ({ dispositions }: Abilities): boolean =>
    dispositions.includes(disposition);

const noise = (id: number): string =>
  createHash('shake256', { outputLength: 3000 }).update(String(id)).digest('base64');

export const WRITING_CHECKS: readonly SuiteCheck[] = [
  ...WRITE_DISPOSITIONS.map((writeDisposition): SuiteCheck => ({
    name: `${writeDisposition} is refused before anything is read`,
    isFor: (abilities) => !can(writeDisposition)(abilities),
    async run(context) {
      const unread = { [Symbol.iterator]: (): Iterator<{ id: number }> => assert.fail('The source was read.') };
      const failure = await expectFailure(
        context.pipeline().run(unread, { table: 't', writeDisposition, primaryKey: 'id' }),
      );
      assert.match(failure.message, /which this destination cannot do/);
      assert.deepEqual(await context.columns(), {});
    },
  })),
  ...MATCHING.map((writeDisposition): SuiteCheck => ({
    name: `composite keys do not run together under ${writeDisposition}`,
    isFor: can(writeDisposition),
    async run(context) {
      const rows = [
        { a: '4', b: '56' },
        { a: '45', b: '6' },
        { a: 'x|', b: 'y' },
        { a: 'x', b: '|y' },
        { a: 'X', b: '|y' },
        { a: 'x ', b: '|y' },
      ];
      for (const some of [rows.filter((_, index) => index % 2 === 0), rows])
        await context.pipeline().run(some, { table: 't', writeDisposition, primaryKey: ['a', 'b'] });
      const stored = await context.rows('t');
      assert.deepEqual(
        stored.map((row) => JSON.stringify([row.a, row.b, row._mr_valid_to ?? null])).sort(),
        rows.map(({ a, b }) => JSON.stringify([a, b, null])).sort(),
      );
    },
  })),
  {
    name: 'scd2 sees a change in a value of any type, and none in the same values',
    isFor: can('scd2'),
    async run(context) {
      const base = {
        text: '',
        n: 1,
        x: NaN,
        d: '1.5',
        flag: true,
        at: '2024-01-01T00:00:00.000001Z',
        day: '2024-01-01',
        bytes: Uint8Array.of(1),
        doc: { a: 1, b: [2] },
        list: [1, 2],
      };
      const other = {
        text: null,
        n: 2,
        x: 0.5,
        d: '1.6',
        flag: false,
        at: '2024-01-01T00:00:00.000002Z',
        day: '2024-01-02',
        bytes: Uint8Array.of(2),
        doc: { a: 1, b: [3] },
        list: [2, 1],
      };
      const options = {
        table: 't',
        writeDisposition: 'scd2',
        primaryKey: 'id',
        columns: { d: { type: 'decimal' }, doc: { type: 'json' } },
      } as const;
      const changes = [
        ...Object.entries(other).map(([key, value]) => ({ [key]: value })),
        { doc: { b: [2], c: null, a: 1 } },
      ];
      await context.pipeline().run(
        changes.map((_, id) => ({ id, ...base })),
        options,
      );
      await context.pipeline().run(
        changes.map((change, id) => ({ id, ...base, ...change })),
        options,
      );
      const retired = (await context.rows('t')).filter(({ _mr_valid_to }) => _mr_valid_to !== null);
      assert.deepEqual(
        retired.map(({ id }) => id),
        range(changes.length - 1),
      );
    },
  },
  {
    name: 'many small files, each with other columns, load in order',
    async run(context) {
      const rows = range(40).map((id) => ({ id, [`c${id}`]: id }));
      await context.pipeline({ loaderFileSize: 1, loadWorkers: 2 }).run(rows, { table: 't' });
      assert.deepEqual(
        (await context.data('t')).map((row) =>
          Object.fromEntries(Object.entries(row).filter(([, value]) => value !== null)),
        ),
        rows,
      );
    },
  },
  ...(['append', 'merge'] as const).map((writeDisposition): SuiteCheck => ({
    name: `${writeDisposition} of more than the storageLimit goes through staging, or fails clearly`,
    isFor: can(writeDisposition),
    async run(context) {
      const pipe = context.pipeline({ storageLimit: '2Mi' });
      const rows = range(1000).map((id) => ({ id, noise: noise(id), tags: [id] }));
      const run = pipe.run(rows, { table: 't', writeDisposition, primaryKey: 'id' });
      if (!(await context.read(async (client) => client.staging !== undefined)))
        return assert.equal((await expectFailure(run)).code, 'LIMIT_EXCEEDED');
      assert.ok((await run).peakStorageBytes <= 2 * 2 ** 20, 'The working folder outgrew the limit.');
      const [stored, tags] = [await context.rows('t'), await context.rows('t__tags')];
      assert.ok(
        stored.length === rows.length && stored.every((row, id) => row.id === id && row.noise === noise(id)),
        'The rows differ.',
      );
      assert.deepEqual(
        tags.map(({ value, _mr_parent_id }) => [value, _mr_parent_id]),
        stored.map(({ id, _mr_id }) => [id, _mr_id]),
      );
    },
  })),
  {
    name: 'partitionBy and clusterBy change no row',
    async run(context) {
      const offered = context.abilities.partitionTransforms ?? ['identity'];
      const first = { id: 1, at: '1969-12-31T23:59:59.999999Z', tag: '../a/b=%2F' };
      const second = { id: 2, at: '2024-02-29T05:00:00Z', tag: '' };
      const third = { id: 3, at: null, tag: null };
      const rows = [first, second, third];
      const isMerged = can('merge')(context.abilities);
      for (const transform of offered) {
        const partitionBy: PartitionKey =
          transform === 'bucket'
            ? { column: 'id', transform, buckets: 4 }
            : { column: transform === 'identity' ? 'tag' : 'at', transform };
        const options = {
          table: transform,
          partitionBy,
          clusterBy: 'at',
          primaryKey: 'id',
          writeDisposition: isMerged ? 'merge' : 'append',
        } as const;
        // Under merge, a row moves to another partition.
        await context.pipeline().run<object[]>(isMerged ? [{ ...second, id: 1 }, second] : [second], options);
        await context.pipeline().run<object[]>([first, third], options);
        assert.deepEqual(
          (await context.rows(transform))
            .map(withoutInternalColumns)
            .sort((a, b) => (a.id as number) - (b.id as number)),
          rows,
          transform,
        );
      }
    },
  },
  {
    name: 'a refresh empties the table and takes its types anew',
    async run(context) {
      await context.pipeline().run([{ id: 'a', tags: [1] }], { table: 't' });
      await context.pipeline().run(rowsWithIds([1]), { table: 't', refresh: true });
      assert.deepEqual(
        [(await context.columns()).t, await context.data('t'), await context.data('t__tags')],
        [{ id: 'bigint' }, [{ id: 1 }], []],
      );
    },
  },
];
