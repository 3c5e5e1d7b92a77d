// The operations of a change log. The engine turns them into a merge, and reads stored rows back through `query`.
import { defineChangeSource, type ChangePage, type ChangeTable } from '@millrace/connector';
import { DATA_TYPES, type DynamicSource } from '@millrace/core';
import assert from 'node:assert/strict';
import { range, type SuiteCheck } from './case-context.js';

const isFor: SuiteCheck['isFor'] = ({ dispositions, matchesKeySets }) =>
  dispositions.includes('merge') && matchesKeySets === true;

/** A log that gives these pages, and then a checkpoint. */
function changeLog(...pages: ChangePage<number>[]): DynamicSource {
  return defineChangeSource<number>({
    name: 'log',
    commitEvery: { rows: 1 },
    open: () => ({ read: (position = 0) => [...pages, { operation: 'checkpoint', position: position + 1 }] }),
  });
}

const ORDERS: ChangeTable = { name: 'orders', primaryKey: 'id' };

/** A value of each type that a key can have, by the type's name. */
const VALUES = {
  text: "it's \\ $1",
  bigint: 9007199254740993n,
  double: 0.1,
  decimal: '-12.500000000',
  bool: true,
  timestamp: '2025-03-09T08:15:00.123456Z',
  datetime: '2025-03-09T08:15:00.123456',
  date: '2025-03-09',
  time: '08:15:00.123456',
  binary: new Uint8Array([0, 39, 255]),
} as const;

export const CHANGE_CHECKS: readonly SuiteCheck[] = [
  {
    name: 'inserts, updates, deletes and truncations reach several tables, each by its own key',
    isFor,
    async run(context) {
      const stock: ChangeTable = { name: 'stock', primaryKey: ['shop', 'sku'] };
      const events: ChangeTable = { name: 'events' };
      await context
        .pipeline()
        .run(
          changeLog(
            { operation: 'insert', table: ORDERS, rows: range(4).map((id) => ({ id, total: id })) },
            { operation: 'insert', table: stock, rows: ['a', 'b'].map((sku) => ({ shop: 1, sku })) },
            { operation: 'insert', table: events, rows: [{ name: 'old' }] },
          ),
        );
      await context
        .pipeline()
        .run(
          changeLog(
            { operation: 'delete', table: ORDERS, rows: [{ id: 0 }, { id: 1 }] },
            { operation: 'insert', table: ORDERS, rows: [{ id: 1, total: 10 }] },
            { operation: 'update', table: ORDERS, rows: [{ id: 7, total: 20 }], previousKeys: [{ id: 2 }] },
            { operation: 'delete', table: stock, rows: [{ shop: 1, sku: 'a' }] },
            { operation: 'insert', table: events, rows: [{ name: 'brief' }] },
            { operation: 'truncate', table: events },
            { operation: 'insert', table: events, rows: [{ name: 'new' }] },
          ),
        );
      assert.deepEqual(await context.data('orders'), [
        { id: 3, total: 3 },
        { id: 1, total: 10 },
        { id: 7, total: 20 },
      ]);
      assert.deepEqual(await context.data('stock'), [{ shop: 1, sku: 'b' }]);
      assert.deepEqual(await context.data('events'), [{ name: 'new' }]);
    },
  },
  {
    name: 'a patch keeps what it omits, of a stored row and of one in the same load, also under a new key',
    isFor,
    async run(context) {
      const order = (id: number): object => ({ id, total: id, note: `note ${id}`, tags: [`tag ${id}`] });
      // One run commits twice, so the client that made the dataset must find its rows.
      await context
        .pipeline()
        .run(
          changeLog(
            { operation: 'insert', table: ORDERS, rows: [order(1), order(2)] },
            { operation: 'checkpoint', position: 0 },
            { operation: 'insert', table: ORDERS, rows: [order(3)] },
            { operation: 'patch', table: ORDERS, rows: [{ id: 1, total: null, tags: ['new'] }] },
            { operation: 'patch', table: ORDERS, rows: [{ id: 5 }, { id: 2 }], previousKeys: [{ id: 2 }, { id: 3 }] },
            { operation: 'patch', table: ORDERS, rows: [{ id: 5, total: 50 }] },
          ),
        );
      const orders = await context.rows('orders');
      const tags = await context.rows('orders__tags');
      const found = orders.map(({ id, total, note, _mr_id }) => {
        const own = tags.filter((tag) => tag._mr_parent_id === _mr_id).map(({ value }) => value);
        return [id, total, note, ...own];
      });
      assert.equal(tags.length, 3);
      assert.deepEqual(found, [
        [1, null, 'note 1', 'new'],
        [2, 3, 'note 3', 'tag 3'],
        [5, 50, 'note 2', 'tag 2'],
      ]);
    },
  },
  {
    name: 'under scd2, each change of a row is a version, also within one load',
    isFor: (abilities) => isFor(abilities) && abilities.dispositions.includes('scd2'),
    async run(context) {
      const table: ChangeTable = { ...ORDERS, writeDisposition: 'scd2' };
      const put = (id: number, ...totals: number[]): ChangePage<number> => ({
        operation: 'update',
        table,
        rows: totals.map((total) => ({ id, total })),
      });
      await context.pipeline().run(changeLog(put(1, 10), put(2, 20), put(3, 30)));
      await context
        .pipeline()
        .run(changeLog(put(1, 10, 11, 11, 10), { operation: 'delete', table, rows: [{ id: 2 }] }, put(3, 30)));
      const rows = await context.rows('orders');
      const versions = rows.map(({ id, total, _mr_valid_to }) => [id, total, _mr_valid_to === null]);
      assert.deepEqual(versions, [
        [1, 10, false],
        [2, 20, false],
        [3, 30, true],
        [1, 11, false],
        [1, 10, true],
      ]);
      assert.deepEqual(
        [rows[0]?._mr_valid_to, rows[3]?._mr_valid_to],
        [rows[3]?._mr_valid_from, rows[4]?._mr_valid_from],
      );

      // A row that changes, and is given again after a truncation, has that version once.
      await context.pipeline().run(changeLog(put(1, 12), put(3, 31), { operation: 'truncate', table }, put(1, 12)));
      const added = (await context.rows('orders')).filter(({ total }) => total === 12 || total === 31);
      assert.deepEqual(
        added.map(({ total, _mr_valid_to }) => [total, _mr_valid_to === null]),
        [
          [12, true],
          [31, false],
        ],
      );
    },
  },
  {
    name: 'a patch finds its row by a key of any type, and keeps a value of any type',
    isFor,
    async run(context) {
      const columns = Object.fromEntries(DATA_TYPES.map((type) => [type, { type }]));
      const row = { id: 1, ...VALUES, json: { list: [1, 'é'] }, version: 1 };
      const byId: ChangeTable = { name: 'by_id', primaryKey: 'id', columns };
      const byAll: ChangeTable = { name: 'by_all', primaryKey: Object.keys(VALUES), columns };
      await context
        .pipeline()
        .run(
          changeLog(
            { operation: 'insert', table: byId, rows: [row, { id: 2 }] },
            { operation: 'insert', table: byAll, rows: [row] },
          ),
        );
      const before = [...(await context.data('by_id')), ...(await context.data('by_all'))];
      await context
        .pipeline()
        .run(
          changeLog(
            { operation: 'patch', table: byId, rows: [1, 2].map((id) => ({ id, version: 2 })) },
            { operation: 'patch', table: byAll, rows: [{ ...VALUES, version: 2 }] },
          ),
        );
      const after = [...(await context.data('by_id')), ...(await context.data('by_all'))];
      assert.deepEqual(
        after,
        before.map((stored) => ({ ...stored, version: 2 })),
      );
    },
  },
];
