// What a destination that declares `matchesKeySets` must do, and the refusal that any other gets.
import type { Abilities } from '@millrace/core';
import { defineResource, defineSource, type Source } from '@millrace/sdk';
import assert from 'node:assert/strict';
import { failureOf, type Check } from './trial.js';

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

export const KEY_SET_CHECKS: readonly Check[] = [
  {
    name: 'deletions remove stored rows, and earlier rows of the same load',
    isFor: matchesKeySets,
    async run(trial) {
      await trial.pipeline().run(
        shop([
          { id: 1, ships: 'ab' },
          { id: 2, ships: 'c' },
          { id: 3, ships: 'd' },
        ]),
      );
      await trial.pipeline().run(
        shop([
          { id: 1, ships: 'x' },
          { id: 2, ships: '' },
          { id: 1, ships: 'y' },
        ]),
      );
      assert.deepEqual(await trial.data('ships'), [{ name: 'd' }, { name: 'y' }]);
    },
  },
  {
    name: 'null matches null in a nullable key',
    isFor: matchesKeySets,
    async run(trial) {
      const options = {
        table: 't',
        writeDisposition: 'merge',
        primaryKey: ['id', 'part'],
        columns: { part: { nullable: true } },
      } as const;
      await trial.pipeline().run(
        [
          { id: 1, part: 1, name: 'a' },
          { id: 1, part: null, name: 'b' },
        ],
        options,
      );
      await trial.pipeline().run([{ id: 1, part: null, name: 'c' }], options);
      assert.deepEqual(
        (await trial.data('t')).map(({ name }) => name),
        ['a', 'c'],
      );
    },
  },
  {
    name: 'a spared version stays current',
    isFor: (abilities) => matchesKeySets(abilities) && abilities.dispositions.includes('scd2'),
    async run(trial) {
      const options = {
        table: 't',
        writeDisposition: 'scd2',
        primaryKey: 'id',
        onBadRow: 'quarantine',
        columns: { n: { type: 'bigint' } },
      } as const;
      await trial.pipeline().run(
        [
          { id: 1, n: '1' },
          { id: 2, n: '2' },
        ],
        options,
      );
      await trial.pipeline().run([{ id: 1, n: 'bad' }], options);
      const current = (await trial.rows('t')).filter((row) => !row._mr_valid_to);
      assert.deepEqual(
        current.map(({ id }) => id),
        [1],
      );
    },
  },
  {
    name: 'a transformer that follows a merge is refused before anything is read',
    isFor: (abilities) => merges(abilities) && !matchesKeySets(abilities),
    async run(trial) {
      const failure = await failureOf(trial.pipeline().run(shop([{ id: 1, ships: 'a' }])));
      assert.match(failure.message, /cannot delete rows/);
      assert.deepEqual(await trial.columns(), {});
    },
  },
  {
    name: 'a delete marker that is a false form keeps its row',
    isFor: merges,
    async run(trial) {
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
      await trial.pipeline().run(rows, options);
      assert.deepEqual(await trial.ids(), [1]);
    },
  },
];
