import { transformSync } from 'esbuild';
import { describe, expect, test } from 'vitest';
import { resource, source, transformer } from './decorators.js';
import { planRun } from './prepared-run.js';
import { runUnits } from './run-units.test-util.js';

describe.each([
  ['standard', false],
  ['legacy', true],
])('%s decorators', (_mode, experimentalDecorators) => {
  /** Runs class declarations as a user's compiler would emit them, and gives the value of `result`. */
  function declare(classes: string, result: string) {
    const { code } = transformSync(classes, {
      loader: 'ts',
      target: 'es2022',
      tsconfigRaw: { compilerOptions: { experimentalDecorators } },
    });
    // oxlint-disable-next-line typescript/no-implied-eval
    return new Function('source', 'resource', 'transformer', `${code}; return ${result};`)(
      source,
      resource,
      transformer,
    );
  }
  const unitsOf = async (input: unknown) => (await planRun('run()', input)).units;

  const SHOP = `
    @source({ name: (self) => 'shop_' + self.tenant, writeDisposition: 'merge', primaryKey: 'id', schemaContract: { tables: 'freeze' } })
    class Shop {
      calls = 0;
      #first = 1;
      constructor(readonly tenant: string) {}
      @resource({ name: 'sales', schemaContract: { columns: 'freeze' }, primaryKey: undefined })
      *orders() { this.calls++; yield { id: this.#first }; yield { id: 2 }; }
      @transformer({ from: 'orders', writeDisposition: 'append' })
      lines(order) { return [{ of: order.id, tenant: this.tenant }]; }
    }`;

  test('a class becomes a unit, with defaults applied, and nothing runs until it is read', async () => {
    const shop = declare(SHOP, `new Shop('a')`);
    const units = await unitsOf(shop);
    expect(units).toMatchObject([
      {
        source: 'shop_a',
        resource: {
          name: 'sales',
          options: {
            writeDisposition: 'merge',
            primaryKey: 'id',
            schemaContract: { tables: 'freeze', columns: 'freeze' },
          },
        },
        transformers: [{ name: 'lines', from: 'sales', options: { writeDisposition: 'append' } }],
      },
    ]);
    expect(shop.calls).toBe(0);
    expect((await runUnits(units)).rows).toEqual({
      sales: [{ id: 1 }, { id: 2 }],
      lines: [1, 2].map((of) => ({ of, tenant: 'a' })),
    });
  });

  test('a subclass adds and overrides without altering its parent', async () => {
    const outlet = `${SHOP}
      @source({ name: 'outlet' })
      class Outlet extends Shop {
        *orders() { yield { id: 9 }; }
        @transformer({ from: 'orders', table: 'items' })
        lines(order) { return super.lines(order); }
        @resource() stock() { return [{ id: 5 }]; }
      }
      class Plain extends Shop {}`;
    const [child, parent, plain] = await Promise.all(
      (declare(outlet, `[new Outlet('b'), new Shop('a'), new Plain('c')]`) as unknown[]).map(unitsOf),
    );
    expect(child[0].source).toBe('outlet');
    expect(child[0].transformers[0].options).toMatchObject({ table: 'items', writeDisposition: 'merge' });
    expect((await runUnits(child)).rows).toEqual({
      sales: [{ id: 9 }],
      lines: [{ of: 9, tenant: 'b' }],
      stock: [{ id: 5 }],
    });
    expect(parent).toHaveLength(1);
    expect(parent[0].transformers[0].options).not.toHaveProperty('table');
    expect(plain[0].source).toBe('shop_c');
  });

  test('another decorator may wrap the method', async () => {
    const wrapped = `
      const twice = (method, _name, descriptor) => {
        const inner = descriptor?.value ?? method;
        const value = function () { return [...inner.call(this), ...inner.call(this)]; };
        return descriptor ? { ...descriptor, value } : value;
      };
      @source() class Wrapped { @twice @resource() rows() { return [1]; } }`;
    const units = await unitsOf(declare(wrapped, 'new Wrapped()'));
    expect(units[0]!.source).toBe('Wrapped');
    expect((await runUnits(units)).rows).toEqual({ rows: [1, 1] });
  });

  test('tenants of one class need names of their own', async () => {
    expect((await unitsOf(declare(SHOP, `[new Shop('a'), new Shop('b')]`))).map((unit) => unit.source)).toEqual([
      'shop_a',
      'shop_b',
    ]);
    await expect(unitsOf(declare(SHOP, `[new Shop('a'), new Shop('a')]`))).rejects.toThrow(
      'Two sources named "shop_a"',
    );
  });

  test.each([
    [
      `@source() class A { @transformer({ from: 'b' }) a() {} @transformer({ from: 'a' }) b() {} }`,
      'cycle: a reads from b reads from a',
    ],
    [`@source() class A { @transformer({ from: 'a' }) a() {} }`, 'cycle: a reads from a'],
    [`@source() class A { a() {} @transformer({ from: 'a' }) b() {} }`, 'A.b() reads from a(), which is not decorated'],
    [`@source() class A { @resource() orders() {} @transformer({ from: 'order' }) b() {} }`, 'Did you mean "orders"?'],
    [`@source() class A { @resource() a() {} @resource({ name: 'a' }) b() {} }`, 'two resources named "a"'],
    [
      `@source() class A { @resource({ primarykey: 'id' }) a() {} }`,
      '@resource on a(): unknown option "primarykey". Did you mean "primaryKey"?',
    ],
    [`@source({ nam: 'a' }) class A {}`, 'Did you mean "name"?'],
    [`@source() class A { @transformer({}) a() {} }`, '"from" is required'],
    [
      `@source() class A { @resource() a() {} @transformer({ from: 'a', concurrency: 0 }) b() {} }`,
      '"concurrency" must be a whole number',
    ],
    [`@source() class A { @resource a() {} }`, '@resource needs parentheses'],
    [`@source class A {}`, '@source needs parentheses'],
    [`@source() class A { @resource() static a() {} }`, 'neither static nor #private'],
    [`@source() class A { @resource() a = () => []; }`, 'goes on a method'],
    [`class A { @resource() a() {} }`, 'Put @source({ name }) on the class'],
    [`@source() class A { a() {} }`, 'A has no resources'],
    [`@source({ name: (self) => self.missing }) class A { @resource() a() {} }`, 'must return a string'],
  ])('refuses %s', async (classes, message) => {
    await expect(async () => unitsOf(declare(classes, 'new A()'))).rejects.toThrow(
      expect.objectContaining({ name: 'PipelineError', message: expect.stringContaining(message) }),
    );
  });

  test('asks for an instance in place of the class', async () => {
    await expect(unitsOf(declare(SHOP, 'Shop'))).rejects.toThrow('Pass an instance: new Shop(…)');
    await expect(unitsOf(declare(SHOP, '[Shop]'))).rejects.toThrow('Pass an instance: new Shop(…)');
  });
});
