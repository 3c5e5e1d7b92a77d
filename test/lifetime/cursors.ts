import { defineResource, flow } from 'millrace';
import { describe, expect, test } from 'vitest';
import { ROUTES, setUp, type Target } from './support.js';

const feed = (data: unknown, options: object = {}, incremental: object = {}) =>
  defineResource({ name: 'events', incremental: { cursor: 'u', ...incremental }, ...options }, () => data as any);

const MERGE = { writeDisposition: 'merge', primaryKey: 'id' };
const event = (id: number, u: unknown, more = {}) => ({ id, u, ...more });
const day = (number: number) => `2025-01-0${number}T00:00:00Z`;

export function testCursors(target: Target, routes: string[]) {
  describe.each(routes)('a cursor over %s', (route) => {
    const give = ROUTES[route];

    test.each(target.merges ? [{}, MERGE] : [{}])('with %j does not pass the present', async (options) => {
      const { pipe, read } = await setUp(target);
      const rows = [event(1, day(1)), event(2, '2205-01-01T00:00:00Z')];
      await pipe.run(feed(give(rows), options));
      rows.push(event(3, day(2)), event(4, day(3)));
      await pipe.run(feed(give(rows), options));
      const idle = await pipe.run(feed(give(rows), options));
      expect([await read('events'), idle.loadIds]).toEqual([['1', '2', '3', '4'], []]);
    });

    test("compares HTTP's dates as times", async () => {
      const { pipe, read } = await setUp(target);
      const rows = [event(1, 'Wed, 01 Jan 2025 10:00:00 GMT')];
      await pipe.run(feed(give(rows)));
      await pipe.run(feed(give([...rows, event(2, 'Thu, 02 Jan 2025 10:00:00 GMT')])));
      expect(await read('events')).toEqual(['1', '2']);
    });

    test('appends a row without a value once, and counts repeats', async () => {
      const { pipe, read } = await setUp(target);
      const rows = [event(1, 1), event(2, null)];
      for (const more of [[], [event(3, 2)], [event(2, null)], []]) {
        rows.push(...more);
        await pipe.run(feed(give(rows), {}, { onNull: 'include' }));
      }
      expect(await read('events')).toEqual(['1', '2', '2', '3']);
    });

    test('quarantines a bad row once, and loads it when it is no longer bad', async () => {
      const { pipe, read } = await setUp(target);
      const rows = [event(1, 1, { n: '1' }), event(2, 9, { n: 'x' })];
      const strict = { onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } };
      for (let run = 0; run < 3; run++) await pipe.run(feed(give(rows), strict));
      expect(await read('_mr_quarantine', 'resource')).toEqual(['events']);
      await pipe.run(feed(give([rows[0], event(2, 9, { n: '2' })]), strict));
      expect(await read('events')).toEqual(['1', '2']);
    });

    test.each(target.merges ? ['merge', 'replace'] : ['replace'])('carries on from %s to append', async (before) => {
      const { pipe, read } = await setUp(target);
      const rows = [event(1, 1), event(2, 2)];
      await pipe.run(feed(give(rows), { ...MERGE, writeDisposition: before }));
      await pipe.run(feed(give([...rows, event(3, 2), event(4, 3)])));
      expect(await read('events')).toEqual(['1', '2', '3', '4']);
    });

    test.runIf(target.merges)('merges a row that changes and changes back at one value', async () => {
      const { pipe, read } = await setUp(target);
      for (const state of ['a', 'b', 'a'])
        await pipe.run(feed(give([event(1, 1, { state }), event(2, 1, { state: 'z' })]), MERGE));
      expect(await read('events', 'id, state')).toEqual(['1:a', '2:z']);
    });

    test.runIf(target.merges)('keeps the older rows of a group that the source sends whole', async () => {
      const { pipe, read } = await setUp(target);
      const grouped = { writeDisposition: 'merge', mergeKey: 'cart' };
      const rows = [event(1, 1, { cart: 1 }), event(2, 2, { cart: 1 })];
      await pipe.run(feed(give(rows), grouped));
      await pipe.run(feed(give([...rows, event(3, 3, { cart: 1 })]), grouped));
      expect(await read('events')).toEqual(['1', '2', '3']);
    });

    test('no longer stops early once rows have broken rowOrder', async () => {
      const { pipe, read } = await setUp(target);
      await pipe.run(feed(give([event(1, 1), event(2, 2)]), {}, { rowOrder: 'desc' }));
      await pipe.run(feed([[event(1, 1)], [event(3, 3)]], {}, { rowOrder: 'desc' }));
      expect(await read('events')).toEqual(['1', '2', '3']);
    });

    test('stops a reading that ends early, unless its rows are sorted', async () => {
      const { pipe, read } = await setUp(target);
      const down = [5, 4, 3, 2].map((id) => event(id, id));
      await expect(pipe.run(feed(flow(give(down)).limit(2)))).rejects.toThrow(
        /ended the reading early.*rowOrder: 'asc'/,
      );
      await pipe.run(feed(flow(give(down.toReversed())).limit(2), {}, { rowOrder: 'asc' }));
      expect(await read('events')).toEqual(['2', '3']);
      await pipe.run(feed(give(down)));
      expect(await read('events')).toEqual(['2', '3', '4', '5']);
    });
  });

  describe.runIf(target.merges)('a change of the way of writing', () => {
    test('to merge reads the source again, so that no key stays twice', async () => {
      const { pipe, read } = await setUp(target);
      await pipe.run(feed([event(1, 1), event(1, 2), event(2, 3)]));
      const { warnings } = await pipe.run(feed([event(1, 2), event(2, 3)], MERGE));
      expect(await read('events', 'id, u')).toEqual(['1:2', '2:3']);
      expect(warnings[0].message).toMatch(/from the beginning, since its writeDisposition is now 'merge'/);
    });

    test('to append with a new cursor stops, and one more merge cures that', async () => {
      const { pipe, read } = await setUp(target);
      const rows = [event(1, 1)];
      await pipe.run(defineResource({ name: 'events', ...MERGE } as any, () => rows));
      await expect(pipe.run(feed(rows))).rejects.toThrow(/Run it once more under 'merge'/);
      await pipe.run(feed(rows, MERGE));
      await pipe.run(feed([...rows, event(2, 2)]));
      expect(await read('events')).toEqual(['1', '2']);
    });
  });

  test('a resource that is given another table fills it from the beginning', async () => {
    const { pipe, read } = await setUp(target);
    const rows = [event(1, 1), event(2, 2)];
    await pipe.run(feed(rows));
    await pipe.run(feed(rows, { table: 'log' }));
    expect(await read('log')).toEqual(['1', '2']);
  });

  test('rows that break rowOrder between pieces stop the run, and their cursor is not trusted afterwards', async () => {
    const pages = [[event(1, 1)], [event(5, 5)], [event(3, 3)]];
    const pieces = { rowOrder: 'asc', commitEvery: 1 };
    for (const options of target.merges ? [{}, MERGE] : [{}]) {
      const { pipe, read } = await setUp(target);
      await expect(pipe.run(feed(pages, options, pieces))).rejects.toThrow(/not sorted by "u"/);
      if (options !== MERGE) await expect(pipe.run(feed(pages, options))).rejects.toThrow(/refresh: true/);
      await pipe.run(feed(pages, options), { refresh: options !== MERGE });
      expect(await read('events')).toEqual(['1', '3', '5']);
    }
  });
}
