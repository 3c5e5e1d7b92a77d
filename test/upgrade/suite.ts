// Restores what the release stored, and carries on from it with the present code.
import * as millrace from 'millrace';
import { readdirSync, rmSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { tempFolder } from '../support/project.js';
import { restoreFixture } from './fixtures.mjs';
import { datasetOf, desk, openPipeline, shop, shopWithPlainTransformer, workDirOf, writeVisits } from './scenario.mjs';

/** Each row as its values, joined by spaces. The rows are sorted. */
async function select(pipe: millrace.Pipeline, sql: string) {
  const rows = await pipe.query<Record<string, string | number>>(sql);
  return rows.map((row) => Object.values(row).join(' ')).sort();
}

async function selectEach(pipe: millrace.Pipeline, checks: Record<string, string[]>) {
  const found: Record<string, string[]> = {};
  for (const sql of Object.keys(checks)) found[sql] = await select(pipe, sql);
  return found;
}

/** A nested row that has lost its parent shows with no parent's value. */
const withParent = (parent: string, parentColumn: string, nested: string, column: string) =>
  `SELECT p.${parentColumn}, n.${column} FROM ${nested} n LEFT JOIN ${parent} p ON p._mr_id = n._mr_parent_id`;

function eventsUpTo(lastId: number) {
  const ids = Array.from({ length: lastId }, (_, index) => index + 1);
  return {
    'SELECT id, amount FROM events': ids.map((id) => `${id} ${id * 10}`),
    [withParent('events', 'id', 'events__labels', 'value')]: ids.map((id) => `${id} label-${id}`),
    'SELECT resource FROM _mr_quarantine': ['events'],
  };
}

const APPENDED_BY_DAY_3 = {
  ...eventsUpTo(7),
  'SELECT id FROM visits': ['11', '12', '21', '22', '31', '32'],
  'SELECT day FROM notes': ['1', '2', '3'],
};

const ITEMS_ON_DAY_1 = ['1 a1', '1 a2', '2 b1', '2 b2', '3 c1'];
const ITEMS_ON_DAY_3 = ['1 a3', '2 b3', '3 c1', '4 d1'];

const ORDERS_ON_DAY_3 = {
  'SELECT id FROM orders': ['1', '2', '3', '4'],
  [withParent('orders', 'id', 'orders__items', 'sku')]: ITEMS_ON_DAY_3,
  [withParent('orders__items', 'sku', 'orders__items__tags', 'value')]: [
    'a3 a3-tag',
    'b3 b3-tag',
    'c1 c1-tag',
    'd1 d1-tag',
  ],
};

const MERGED_BY_DAY_3 = {
  ...ORDERS_ON_DAY_3,
  'SELECT order_id, sku FROM lines': ITEMS_ON_DAY_3,
  'SELECT id, plan FROM customers WHERE _mr_valid_to IS NULL': ['1 free', '2 paid', '3 gold', '4 free'],
  // Customer 1 has no retired version, so a row that the release stored still counts as unchanged.
  'SELECT id, plan FROM customers WHERE _mr_valid_to IS NOT NULL': ['2 free', '3 free'],
};

const packagesIn = (folder: string) =>
  readdirSync(workDirOf(folder), { recursive: true, encoding: 'utf8' }).filter((path) =>
    path.endsWith('manifest.json'),
  );

/** `store` is a module like stores/duckdb.mjs. */
export function testUpgrade(store: any, { canMerge = true } = {}) {
  async function restore(fixture: string) {
    const place = { folder: tempFolder(), dataset: datasetOf(fixture), canMerge };
    const destination = store.destination(millrace, place);
    await restoreFixture(store, fixture, destination, place);
    const pipe: millrace.Pipeline = openPipeline(millrace, destination, place);
    return { pipe, place };
  }

  describe(`what the release stored in ${store.name}`, () => {
    test('a run loads the waiting packages and the new rows, each once, and the next run is idle', async () => {
      const { pipe, place } = await restore('waiting');
      const expected = canMerge ? { ...APPENDED_BY_DAY_3, ...MERGED_BY_DAY_3 } : APPENDED_BY_DAY_3;
      expect(packagesIn(place.folder)).toHaveLength(canMerge ? 5 : 3);
      writeVisits(place.folder, 3);

      const { warnings } = await pipe.run(shop(millrace, place, 3));
      expect(await selectEach(pipe, expected)).toEqual(expected);
      expect(packagesIn(place.folder)).toEqual([]);
      expect(warnings.filter(({ message }) => /discard|set aside/i.test(message))).toEqual([]);

      const { resources } = await pipe.run(shop(millrace, place, 3));
      expect(await selectEach(pipe, expected)).toEqual(expected);
      // Merge and scd2 may write unchanged rows again, so only the appended resources must be skipped.
      for (const name of ['events', 'visits', 'notes']) expect(resources[name].status, name).toBe('skipped');
    });

    if (store.interruptCommit)
      test('a run finishes the intent in the journal, even with no working folder', async () => {
        const { pipe, place } = await restore('intent');
        rmSync(workDirOf(place.folder), { recursive: true });
        expect(await select(pipe, 'SELECT resource FROM _mr_loads'), 'the finished loads').toEqual(['events']);

        await pipe.run([]);
        expect(await selectEach(pipe, eventsUpTo(5))).toEqual(eventsUpTo(5));
        await pipe.run(shop(millrace, place, 3), { resources: ['events'] });
        expect(await selectEach(pipe, eventsUpTo(7))).toEqual(eventsUpTo(7));
      });

    if (canMerge)
      test('a transformer whose rows have no link to their merged parent stops until it is refreshed', async () => {
        const { pipe } = await restore('transformer');
        const ships = 'SELECT order_id, sku FROM ships';
        const source = shopWithPlainTransformer(millrace, 3);
        const before = {
          [ships]: ITEMS_ON_DAY_1,
          [withParent('orders', 'id', 'orders__items', 'sku')]: ITEMS_ON_DAY_1,
        };
        expect(await selectEach(pipe, before)).toEqual(before);

        await expect(pipe.run(source)).rejects.toThrow(/refresh: true/);
        expect(await selectEach(pipe, before)).toEqual(before);

        await pipe.run(source, { resources: ['ships'], refresh: true });
        expect(await select(pipe, ships)).toEqual(ITEMS_ON_DAY_3);

        await pipe.run(source);
        const after = { ...ORDERS_ON_DAY_3, [ships]: ITEMS_ON_DAY_3 };
        expect(await selectEach(pipe, after)).toEqual(after);
      });

    test('tenants that shared a table can be refreshed together, but not alone', async () => {
      const { pipe } = await restore('tenants');
      const tickets = () => select(pipe, 'SELECT tenant, id FROM tickets');
      const north = desk(millrace, 'north', [2, 3]);
      const south = desk(millrace, 'south', [1, 4]);
      const before = ['north 1', 'north 2', 'south 1', 'south 2'];
      expect(await tickets()).toEqual(before);

      await expect(pipe.run(north, { refresh: true })).rejects.toThrow(millrace.PipelineError);
      expect(await tickets()).toEqual(before);

      await pipe.run([north, south], { refresh: true });
      expect(await tickets()).toEqual(['north 2', 'north 3', 'south 1', 'south 4']);

      await pipe.run([north, desk(millrace, 'south', [1, 4, 5])]);
      expect(await tickets()).toEqual(['north 2', 'north 3', 'south 1', 'south 4', 'south 5']);
    });
  });
}
