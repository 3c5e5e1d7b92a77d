// Resources that read what earlier ones have loaded.
import { defineResource, resource, source } from 'millrace';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

function shop(pipe, { after, fails = false }: { after?: string; fails?: boolean } = {}) {
  const orders = defineResource({ name: 'orders' }, async function* () {
    await sleep(100);
    if (fails) throw new Error('The shop is down.');
    yield { id: 1 };
  });
  const totals = defineResource({ name: 'totals', writeDisposition: 'replace', after }, () =>
    pipe.query('SELECT count(*) AS count FROM orders'),
  );
  return { orders, totals };
}

test('after puts a resource behind the one that it names, by its method too', async () => {
  const { pipe } = memoryProject();
  @source({ name: 'shop' })
  class Shop {
    @resource({ after: 'loadOrders' })
    totals() {
      return pipe.query('SELECT count(*) AS count FROM orders');
    }

    @resource({ name: 'orders' })
    async loadOrders() {
      await sleep(50);
      return [{ id: 1 }, { id: 2 }];
    }
  }
  await pipe.run(new Shop());
  await pipe.run(new Shop(), { resources: ['totals'] });
  expect(await rowsIn(pipe, 'totals')).toEqual([{ count: 2 }, { count: 2 }]);
});

test('without after, a query waits for the resources before its own', async () => {
  const { pipe } = memoryProject();
  const { orders, totals } = shop(pipe);
  await pipe.run(orders);
  await pipe.run([orders, totals]);
  expect(await rowsIn(pipe, 'totals')).toEqual([{ count: 2 }]);
});

test('a resource does not run after one that failed', async () => {
  const { pipe } = memoryProject();
  await pipe.run(shop(pipe).orders);
  const { orders, totals } = shop(pipe, { after: 'orders', fails: true });
  await expect(pipe.run([totals, orders])).rejects.toThrow(/"totals": It did not run, since it comes after "orders"/);
});

test('where nothing commits in between, a query and after are refused', async () => {
  const { pipe, open } = memoryProject();
  await pipe.run(shop(pipe).orders);
  const together = open({ chunkedLoad: false });
  await expect(together.run(Object.values(shop(pipe)))).rejects.toThrow(/would see old rows/);
  await expect(together.run(Object.values(shop(pipe, { after: 'orders' })))).rejects.toThrow(/commits only once/);
  await expect(pipe.extract(Object.values(shop(pipe, { after: 'orders' })))).rejects.toThrow(/commits nothing/);
  await expect(pipe.extract(Object.values(shop(pipe)))).rejects.toThrow(/would see old rows/);
});

test.each([
  [{ a: 'bb' }, /"after" names "bb".*Did you mean "b"/],
  [{ a: 'b', b: 'a' }, /cycle: "a" comes after "b" comes after "a"/],
  [{ a: 'a' }, /commits together with it/],
])('after: %j is refused', async (after, message) => {
  const resources = ['a', 'b'].map((name) => defineResource({ name, after: after[name] }, () => [{ id: 1 }]));
  await expect(memoryProject().pipe.run(resources)).rejects.toThrow(message);
});
