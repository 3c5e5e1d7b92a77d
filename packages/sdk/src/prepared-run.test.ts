import { flow } from '@millrace/streams';
import { describe, expect, test } from 'vitest';
import { defineResource, defineSource } from './define.js';
import { planRun } from './prepared-run.js';
import { runUnits } from './run-units.test-util.js';

const orders = defineResource({ name: 'orders' }, () => [1]);
const lines = defineResource({ name: 'lines', from: orders }, (order) => [order]);
const shop = defineSource({ name: 'shop' }, [
  defineResource({ name: 'taxes', from: 'lines' }, (line) => [line]),
  orders,
  lines,
  defineResource({ name: 'notes', from: orders }, () => []),
  defineResource({ name: 'hidden', selected: false }, () => [2]),
]);

/** What would run, with the unselected in brackets. */
const planOf = async (input: unknown, options?: object) =>
  (await planRun('run()', input, options)).units.map((unit) =>
    [unit.resource, ...unit.transformers].map(({ name, options }) => (options.selected === false ? `(${name})` : name)),
  );

describe('selection', () => {
  test('parents come first, and what feeds no table does not run', async () => {
    expect(await planOf(shop)).toEqual([['orders', 'lines', 'taxes', 'notes']]);
  });

  test('only the named resources load, with the parents that they need', async () => {
    expect(await planOf(shop, { resources: ['taxes'] })).toEqual([['(orders)', '(lines)', 'taxes']]);
    expect(await planOf(shop, { resources: ['orders', 'hidden'] })).toEqual([['orders'], ['hidden']]);
    await expect(planOf(shop, { resources: ['line'] })).rejects.toThrow('Did you mean "lines"?');
  });

  test('a transformer that is run alone brings its parent', async () => {
    expect(await planOf(lines)).toEqual([['(orders)', 'lines']]);
    expect(await planOf([lines, orders])).toEqual([['orders', 'lines']]);
  });
});

describe('a source that finds its resources', () => {
  const table = (name: string) => ({ name, read: () => flow([{ name }]) });
  const kind = 'millrace.dynamicSource';
  const found = { kind, name: 'found', findResources: async () => [table('a'), table('b')] };
  const broken = { kind, name: 'broken', findResources: () => Promise.reject(new Error('No route')) };

  test('runs beside others, and takes a selection', async () => {
    expect(await planOf([found, orders])).toEqual([['a'], ['b'], ['orders']]);
    expect((await runUnits((await planRun('run()', found, { resources: ['b'] })).units)).rows).toEqual({
      b: [{ name: 'b' }],
    });
    await expect(planOf(found, { resources: ['c'] })).rejects.toThrow('there is no such resource');
  });

  test("a name after its source's picks the resource of that source alone", async () => {
    const other = { ...found, name: 'other' };
    const { units } = await planRun('run()', [found, other], { resources: ['other.a', 'b'] });
    expect(units.map(({ source, resource }) => `${source}.${resource.name}`)).toEqual([
      'found.b',
      'other.a',
      'other.b',
    ]);
    await expect(planOf(found, { resources: ['other.a'] })).rejects.toThrow('there is no such resource');
  });

  test('fails as one resource, whatever is selected', async () => {
    expect(await planOf([found, broken], { resources: ['a', 'its_table'] })).toEqual([['broken'], ['a']]);
    await expect(runUnits((await planRun('run()', broken)).units)).rejects.toThrow('No route');
  });
});

describe('data', () => {
  test('its options are split between the resource and the run', async () => {
    const job = await planRun('run()', [{ id: 1 }], { table: 'events', primaryKey: 'id', refresh: true });
    expect(job.options).toEqual({ refresh: true });
    expect(job.units).toMatchObject([
      { source: 'data', resource: { name: 'events', options: { table: 'events', primaryKey: 'id' } } },
    ]);
    expect((await runUnits(job.units)).rows).toEqual({ events: [{ id: 1 }] });
  });

  test('an empty list is data when a table is named', async () => {
    expect(await planOf([], { table: 'events' })).toEqual([['events']]);
    expect(await planOf([])).toEqual([]);
  });

  test.each([
    [[{ id: 1 }], undefined, 'data needs a table'],
    [[{ id: 1 }], { tabel: 'events' }, 'Did you mean "table"?'],
    [[{ id: 1 }], { table: () => 'events' }, 'give a "name" too'],
    [{ id: 1 }, { table: 'events' }, 'put it in an array'],
    ['events.csv', { table: 'events' }, 'or data: an array'],
    [function* () {}, { table: 'events' }, 'Pass what it returns'],
    [[shop, { id: 1 }], undefined, 'item 2 of the list is not a source'],
    [shop, { resource: ['orders'] }, 'Did you mean "resources"?'],
  ])('refuses %j with %j', async (input, options, message) => {
    await expect(planRun('run()', input, options)).rejects.toThrow(message);
  });
});

test('defineResource and defineSource refuse what cannot run', () => {
  expect(() => defineResource({ name: 'a', concurrency: 2 } as any, () => [])).toThrow('are for transformers');
  expect(() => defineResource({ name: 'a' }, [] as any)).toThrow('must be a function');
  expect(() => defineResource({} as any, () => [])).toThrow('"name" is required');
  expect(() => defineSource({ name: 'a' }, [() => []] as any)).toThrow('a list of resources');
});
