import { defineResource, resource, source } from 'millrace';
import { describe, expect, test } from 'vitest';
import { setUp, type Target } from './support.js';

function desk(tenant: string, ids: number[], options: object = {}) {
  @source({ name: (self: any) => `desk_${self.tenant}` })
  class Desk {
    readonly tenant = tenant;

    @resource({ incremental: { cursor: 'id' }, ...options } as any)
    tickets() {
      return ids.map((id) => ({ tenant, id, tags: [tenant] }));
    }
  }
  return new Desk();
}

const MERGE = { writeDisposition: 'merge', primaryKey: ['tenant', 'id'] };

export function testTenants(target: Target) {
  describe('tenants that share a table', () => {
    test
      .runIf(target.merges)
      .each([
        ['append', {}, true],
        ['merge', MERGE, true],
        ...(target.remote ? [] : [['one commit', MERGE, false] as const]),
      ])('under %s keep their rows when one is refreshed', async (_, options, chunkedLoad) => {
      const { pipe, read } = await setUp(target, { chunkedLoad });
      await pipe.run(['a', 'b', 'c'].map((tenant) => desk(tenant, [1, 2], options)));
      await pipe.run(desk('b', [2, 3], options), { refresh: true });
      await pipe.run(desk('a', [4], options), { refresh: true });
      await pipe.run([desk('a', [4], options), desk('b', [2, 3], options), desk('c', [1, 2, 5], options)]);
      expect(await read('tickets', 'tenant, id')).toEqual(['a:4', 'b:2', 'b:3', 'c:1', 'c:2', 'c:5']);
      expect(await read('tickets__tags', 'value')).toEqual(['a', 'b', 'b', 'c', 'c', 'c']);
    });

    test.skipIf(target.merges)('cannot be refreshed alone where rows cannot be deleted, but can together', async () => {
      const { pipe, read } = await setUp(target);
      await pipe.run([desk('a', [1]), desk('b', [1])]);
      await expect(pipe.run(desk('a', [2]), { refresh: true })).rejects.toThrow(/cannot delete/);
      await pipe.run([desk('a', [2]), desk('b', [3])], { refresh: true });
      expect(await read('tickets', 'tenant, id')).toEqual(['a:2', 'b:3']);
    });

    test('cannot each replace it', async () => {
      const { pipe, read } = await setUp(target);
      await pipe.run(desk('a', [1], { writeDisposition: 'replace' }));
      await expect(pipe.run(desk('b', [1], { writeDisposition: 'replace' }))).rejects.toThrow(/would undo the rows/);
      expect(await read('tickets', 'tenant')).toEqual(['a']);
    });
  });

  test('a resource whose rows another pipeline has replaced loads them again', async () => {
    const { pipe, open, read } = await setUp(target);
    await pipe.run(desk('a', [1, 2]));
    const seed = defineResource({ name: 'tickets', writeDisposition: 'replace' }, () => [{ tenant: 'seed', id: 0 }]);
    await open({ name: 'seed' }).run(seed);
    await pipe.run(desk('a', [1, 2]));
    await pipe.run(desk('a', [1, 2]));
    expect(await read('tickets', 'tenant, id')).toEqual(['a:1', 'a:2', 'seed:0']);
  });

  test('a class without a name stops when it has been renamed, and its old name carries on', async () => {
    const { pipe, read } = await setUp(target);
    class Base {
      @resource({ incremental: { cursor: 'id' } })
      tickets() {
        return [{ id: 1 }, { id: 2 }];
      }
    }
    @source()
    class Desk extends Base {}
    @source()
    class HelpDesk extends Base {}
    @source({ name: 'Desk' })
    class Named extends Base {}

    await pipe.run(new Desk());
    await expect(pipe.run(new HelpDesk())).rejects.toThrow(/has no "name".*@source\(\{ name: 'Desk' \}\)/);
    await pipe.run(new Named());
    expect(await read('tickets')).toEqual(['1', '2']);
  });
}
