// What a destination that declares `matchesKeySets` must do, and the refusal that any other gets.
import type { Abilities } from '@millrace/core';
import { defineResource, defineSource, type Source } from '@millrace/sdk';
import assert from 'node:assert/strict';
import { expectFailure, type SuiteCheck } from './case-context.js';

const merges = ({ dispositions }: Abilities): boolean => dispositions.includes('merge');
const matchesKeySets = (abilities: Abilities): boolean => merges(abilities) && abilities.matchesKeySets === true;

interface Order {
  readonly id: number;
  readonly ships: string;
}

/** Each letter of an order's `ships` is a row of the transformer's table. */
function shop(orders: readonly Order[]): Source {
  const parent = defineResource({ name: 'orders', writeDisposition: 'merge', primaryKey: 'id' }, () => orders);
  const ships = defineResource({ name: 'ships', from: parent }, (order) =>
    order.ships.split('').map((name) => ({ name })),
  );
  return defineSource({ name: 'shop' }, [parent, ships]);
}

export const KEY_SET_CHECKS: readonly SuiteCheck[] = [
  {
    name: 'deletions remove stored rows, and earlier rows of the same load',
    isFor: matchesKeySets,
    async run(context) {
      await context.pipeline().run(
        shop([
          { id: 1, ships: 'ab' },
          { id: 2, ships: 'c' },
          { id: 3, ships: 'd' },
        ]),
      );
      await context.pipeline().run(
        shop([
          { id: 1, ships: 'x' },
          { id: 2, ships: '' },
          { id: 1, ships: 'y' },
        ]),
      );
      assert.deepEqual(await context.data('ships'), [{ name: 'd' }, { name: 'y' }]);
    },
  },
  {
    name: 'null matches null in a nullable key',
    isFor: matchesKeySets,
    async run(context) {
      const options = {
        table: 't',
        writeDisposition: 'merge',
        primaryKey: ['id', 'part'],
        columns: { part: { nullable: true } },
      } as const;
      await context.pipeline().run(
        [
          { id: 1, part: 1, name: 'a' },
          { id: 1, part: null, name: 'b' },
        ],
        options,
      );
      await context.pipeline().run([{ id: 1, part: null, name: 'c' }], options);
      assert.deepEqual(
        (await context.data('t')).map(({ name }) => name),
        ['a', 'c'],
      );
    },
  },
  {
    name: 'a spared version stays current',
    isFor: (abilities) => matchesKeySets(abilities) && abilities.dispositions.includes('scd2'),
    async run(context) {
      const options = {
        table: 't',
        writeDisposition: 'scd2',
        primaryKey: 'id',
        onBadRow: 'quarantine',
        columns: { n: { type: 'bigint' } },
      } as const;
      await context.pipeline().run(
        [
          { id: 1, n: '1' },
          { id: 2, n: '2' },
        ],
        options,
      );
      await context.pipeline().run([{ id: 1, n: 'bad' }], options);
      const current = (await context.rows('t')).filter((row) => !row._mr_valid_to);
      assert.deepEqual(
        current.map(({ id }) => id),
        [1],
      );
    },
  },
  {
    name: 'a transformer that follows a merge is refused before anything is read',
    isFor: (abilities) => merges(abilities) && !matchesKeySets(abilities),
    async run(context) {
      const failure = await expectFailure(context.pipeline().run(shop([{ id: 1, ships: 'a' }])));
      assert.match(failure.message, /cannot delete rows/);
      assert.deepEqual(await context.columns(), {});
    },
  },
  {
    name: 'a delete marker that is a false form keeps its row',
    isFor: merges,
    async run(context) {
      const options = {
        table: 't',
        writeDisposition: 'merge',
        primaryKey: 'id',
        columns: { flag: { hardDelete: true }, word: { hardDelete: true } },
      } as const;
      const rows = [
        { id: 1, flag: 0, word: 'No' },
        { id: 2, flag: 1, word: '' },
        { id: 3, flag: 0, word: 'yes' },
      ];
      await context.pipeline().run(rows, options);
      assert.deepEqual(await context.ids(), [1]);
    },
  },
];
