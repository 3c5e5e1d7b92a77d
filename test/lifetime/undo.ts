// `millrace undo`, through the manager that the command uses. Its output is tested in test/cli.
import { defineResource, defineSource, filesystem, readJsonl, type RunReport } from 'millrace';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PipelineManager } from '../../packages/engine/src/manage/index.js';
import { setUp, type Target } from './support.js';

export async function setUpUndo(target: Target) {
  const project = await setUp(target);
  const manager = new PipelineManager(project.place);
  const undo = ({ loadIds }: Pick<RunReport, 'loadIds'>) => manager.undo(loadIds.at(-1)!);
  const keepsVersions = project.place.destination.abilities.keepsVersions === true;
  return { ...project, manager, undo, keepsVersions };
}

const order = (id: number, day: number, n: unknown = id) => ({
  id,
  n,
  at: `2025-03-0${day}T10:00:00Z`,
  items: [{ sku: `s${id}` }],
});

/** Orders with nested rows, bad rows and a transformer. */
const shop = (rows: object[], options = {}) =>
  defineSource({ name: 'shop' }, [
    defineResource(
      {
        name: 'orders',
        primaryKey: 'id',
        incremental: { cursor: 'at' },
        onBadRow: 'quarantine',
        columns: { n: { type: 'bigint' } },
        ...options,
      },
      () => [rows],
    ),
    defineResource({ name: 'ships', from: 'orders' }, ({ id }: any) => [{ id }]),
  ]);

type Read = Awaited<ReturnType<typeof setUp>>['read'];
const readShop = async (read: Read) => [
  await read('orders', 'id, n'),
  await read('orders__items', 'sku'),
  await read('ships'),
];
/** What a fresh load of these orders gives. */
const fresh = (...ids: number[]) => [ids.map((id) => `${id}:${id}`), ids.map((id) => `s${id}`), ids.map(String)];

export function testUndo(target: Target) {
  const undoes = test.runIf(target.merges);

  undoes('undo takes back the latest append with its cursor, bad rows and key, once', async () => {
    const { pipe, open, read, undo, data } = await setUpUndo(target);
    await pipe.run(shop([order(1, 1)]));
    const rows = [order(1, 1), order(2, 1), order(3, 2), order(4, 2, 'four')];
    const bad = await pipe.run(shop(rows), { idempotencyKey: 'job' });
    const elsewhere = open({ workDir: join(data, 'elsewhere') });
    await elsewhere.extract(shop([...rows, order(5, 3)]));
    expect(await undo(bad)).toMatchObject({
      tables: ['orders', 'orders__items', 'ships'].map((name) => ({ name, rows: 2 })),
      quarantinedRows: 1,
      idempotencyKeys: ['job'],
      repairs: [],
    });
    expect([...(await readShop(read)), await read('_mr_quarantine', 'resource')]).toEqual([...fresh(1), []]);
    await expect(undo(bad)).rejects.toThrow(/undone already/);

    // The package that waits elsewhere was extracted from the undone cursor, and would skip orders 2 and 3.
    await elsewhere.run(shop([...rows, order(5, 3)]), { idempotencyKey: 'job' });
    expect(await readShop(read)).toEqual(fresh(1, 2, 3, 5));
    expect(await read('_mr_quarantine', 'resource')).toEqual(['orders']);
    expect((await pipe.run(shop([order(6, 4)]), { idempotencyKey: 'job' })).loadIds).toEqual([]);
  });

  undoes('undo of an earlier append leaves the cursor, and gives the backfill', async () => {
    const { pipe, read, undo } = await setUpUndo(target);
    const rows = [order(1, 1), order(2, 2), order(3, 3)];
    const bad = await pipe.run(shop(rows.slice(0, 2)));
    await pipe.run(shop(rows));
    const { restored, repairs } = await undo(bad);
    expect([restored, await readShop(read)]).toEqual([[], fresh(3)]);
    const [, from, to] = /^millrace run shop --only orders ships --from (\S+) --to (\S+)$/.exec(repairs[0].command)!;
    const backfill = await pipe.run(shop(rows), { backfill: { from, to } });
    expect(await readShop(read)).toEqual(fresh(1, 2, 3));
    expect(await undo(backfill)).toMatchObject({ restored: [], repairs });
  });

  undoes('undo forgets the files of a load, also of the first, and leaves other rows of a shared table', async () => {
    const { pipe, read, undo, write, data } = await setUpUndo(target);
    const files = defineResource({ name: 'files', table: 't' }, () =>
      filesystem({ bucketUrl: data, incremental: true }).pipe(readJsonl()),
    );
    write('a.jsonl', '{"id":1}\n');
    const first = await pipe.run(files);
    await pipe.run(defineResource({ name: 'other', table: 't' }, () => [{ id: 9 }]));
    expect((await undo(first)).restored).toMatchObject([{ resource: 'files', startsAnew: true }]);
    await pipe.run(files);
    write('a.jsonl', '{"id":1}\n{"id":2}\n');
    write('b.jsonl', '{"id":3}\n');
    await undo(await pipe.run(files));
    expect(await read('t')).toEqual(['1', '9']);
    await pipe.run(files);
    expect(await read('t')).toEqual(['1', '2', '3', '9']);
  });

  undoes.each(['merge', 'replace'])('undo rolls back a %s, or says why not', async (writeDisposition) => {
    const { pipe, read, undo, keepsVersions } = await setUpUndo(target);
    const options = { writeDisposition, ...(writeDisposition !== 'merge' && { incremental: undefined }) };
    const first = await pipe.run(shop([order(1, 1), order(2, 1)], options));
    const bad = await pipe.run(shop([order(2, 2, 200), order(3, 2)], options));
    const repair = writeDisposition === 'merge' ? '--from 2025-03-0' : '--only orders ships';
    await expect(undo(first)).rejects.toThrow(repair);
    if (!keepsVersions) return expect(undo(bad)).rejects.toThrow(/keeps no earlier version[^]*millrace run shop/);
    await undo(bad);
    expect(await readShop(read)).toEqual(fresh(1, 2));
    if (writeDisposition === 'replace') {
      await undo(first);
      expect(await readShop(read)).toEqual(fresh());
    }
    await pipe.run(shop([order(1, 1), order(2, 1), order(3, 2)], options));
    expect(await readShop(read)).toEqual(fresh(1, 2, 3));
  });

  undoes('undo rolls back a refresh with its cursor, but not past the load of another resource', async () => {
    const { pipe, read, undo, keepsVersions } = await setUpUndo(target);
    await pipe.run(shop([order(1, 1), order(2, 2)]));
    const bad = await pipe.run(shop([order(7, 7)]), { refresh: true });
    if (!keepsVersions) return expect(undo(bad)).rejects.toThrow(/keeps no earlier version/);
    await undo(bad);
    await pipe.run(shop([order(1, 1), order(2, 2), order(3, 3)]));
    expect(await readShop(read)).toEqual(fresh(1, 2, 3));
    const again = await pipe.run(shop([order(7, 7)]), { refresh: true });
    await pipe.run(defineResource({ name: 'other', table: 'ships' }, () => [{ id: 9 }]));
    await expect(undo(again)).rejects.toThrow(/something else has changed "ships"/);
  });

  test.runIf(!target.merges)('undo is refused where published rows cannot be deleted', async () => {
    const { pipe, undo } = await setUpUndo(target);
    await expect(undo(await pipe.run(shop([order(1, 1)])))).rejects.toThrow(/cannot delete single rows/);
  });
}
