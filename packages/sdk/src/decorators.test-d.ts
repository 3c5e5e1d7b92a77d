// Compiled by types.test.ts with standard and with legacy decorators.
import type { KeyOf, PathOf, ResourceContext } from '@millrace/core';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { RecordBatch, Table } from 'apache-arrow';
import { of } from 'rxjs';
import { expectTypeOf } from 'vitest';
import {
  defineResource,
  defineSource,
  flow,
  resource,
  source,
  transformer,
  type Flow,
  type Pipeline,
  type Validated,
} from './index.js';

interface Order {
  id: number;
  updatedAt: string;
  customer?: { id: number; since: Date } | null;
  lines: { sku: string }[];
}
interface Shipment {
  code: string;
}
interface Category {
  name: string;
  parent: Category;
}
declare const orders: Order[];
declare const table: Table;
declare const untyped: Flow<Record<string, unknown>>;

expectTypeOf<PathOf<Order>>().toEqualTypeOf<
  'id' | 'updatedAt' | 'customer' | 'customer.id' | 'customer.since' | 'lines'
>();
expectTypeOf<KeyOf<Order>>().toEqualTypeOf<PathOf<Order> | 'lines.sku'>();
expectTypeOf<PathOf<{ a: 1 } | { b: 2 }>>().toEqualTypeOf<'a' | 'b'>();
expectTypeOf<PathOf<{ meta: Record<string, number> }>>().toEqualTypeOf<'meta' | `meta.${string}`>();
expectTypeOf<PathOf<number>>().toEqualTypeOf<'value'>();
expectTypeOf<PathOf<unknown>>().toEqualTypeOf<string>();
expectTypeOf<PathOf<any>>().toEqualTypeOf<string>();
expectTypeOf<PathOf<never>>().toEqualTypeOf<string>();
expectTypeOf<PathOf<object>>().toEqualTypeOf<string>();
expectTypeOf<KeyOf<Record<string, unknown>>>().toEqualTypeOf<string>();
expectTypeOf<'parent.parent.parent.parent.parent.name'>().toExtend<PathOf<Category>>();
expectTypeOf<'parent.nam'>().not.toExtend<PathOf<Category>>();

@source({ name: (shop) => `shop_${shop.tenant}`, writeDisposition: 'append' })
export class Shop {
  constructor(readonly tenant: string) {}

  @resource({
    primaryKey: ['id', 'customer.id'],
    columns: { 'lines.sku': { type: 'text' } },
    incremental: { cursor: 'updatedAt', initialValue: '2025-01-01' },
  })
  async *orders({ incremental, state }: ResourceContext<string, { page: number }>): AsyncGenerator<Order[]> {
    state.page = 1;
    yield orders.filter((order) => order.updatedAt >= incremental.startValue);
  }

  @resource({ incremental: { cursor: 'updatedAt' } })
  fromTheStart({ incremental }: ResourceContext<string | undefined>) {
    return orders.filter((order) => order.updatedAt >= (incremental.startValue ?? ''));
  }

  @resource({ table: (order) => `orders_${order.id}`, mergeKey: 'id' })
  inferred() {
    return flow(orders);
  }

  @resource({ primaryKey: 'id' })
  async promised() {
    return of(orders);
  }

  @resource({ primaryKey: 'anything' })
  arrow() {
    return table;
  }

  @resource({ primaryKey: 'anything' })
  loose() {
    return untyped;
  }

  @resource({ primaryKey: 'anything' })
  parsed() {
    return JSON.parse('[]');
  }

  @resource()
  *plain() {
    yield* orders;
  }

  @transformer({ from: 'orders', concurrency: 4, primaryKey: 'code' })
  async *shipments(order: Order, { log }: ResourceContext) {
    log('called');
    yield [{ code: String(order.id) }];
  }

  @transformer({ from: 'shipments', primaryKey: 'code' })
  async perhaps(shipment: Shipment) {
    return shipment.code ? [shipment] : undefined;
  }

  @transformer({ from: 'inferred', batch: true })
  pages(page: readonly Order[]) {
    return page;
  }

  @transformer({ from: 'arrow', batch: true })
  batches(batch: RecordBatch) {
    return [batch];
  }

  @transformer({ from: 'loose' })
  narrowed(_row: Order): void {}

  @transformer({ from: 'plain' })
  partOfRow(order: { id: number }) {
    return [order];
  }
}

@source({ name: 'outlet' })
export class Outlet extends Shop {
  @transformer({ from: 'orders' })
  inherited(order: Order) {
    return order.lines;
  }
}

// @ts-expect-error no such property
@source({ name: (wrong) => wrong.tenant })
export class Wrong {
  limit = 3;

  @resource()
  orders(): Order[] {
    return orders;
  }

  // @ts-expect-error misspelt key
  @resource({ primaryKey: 'idd' })
  a(): Order[] {
    return orders;
  }

  // @ts-expect-error misspelt key in a list
  @resource({ mergeKey: ['id', 'customer.idd'] })
  async *b() {
    yield orders;
  }

  // @ts-expect-error misspelt cursor
  @resource({ incremental: { cursor: 'updated_at' } })
  c() {
    return flow(orders);
  }

  // @ts-expect-error the first run has no startValue
  @resource({ incremental: { cursor: 'updatedAt' } })
  noStart(_context: ResourceContext<string>) {
    return orders;
  }

  // @ts-expect-error nor has a transformer's
  @transformer({ from: 'orders', incremental: { cursor: 'updatedAt' } })
  noStartForParent(order: Order, _context: ResourceContext<string>) {
    return [order];
  }

  // @ts-expect-error unknown option of the cursor
  @resource({ incremental: { cursor: 'updatedAt', lagg: 1 } })
  misspeltLag() {
    return orders;
  }

  // @ts-expect-error misspelt column
  @resource({ columns: { 'lines.skew': { type: 'text' } } })
  d() {
    return of(orders);
  }

  // @ts-expect-error unknown option
  @resource({ primarykey: 'id' })
  e() {
    return orders;
  }

  // @ts-expect-error not data
  @resource()
  f() {
    return 3;
  }

  // @ts-expect-error a resource has no parent
  @resource()
  g(order: Order) {
    return [order];
  }

  // @ts-expect-error misspelt parent
  @transformer({ from: 'order' })
  h(order: Order) {
    return [order];
  }

  // @ts-expect-error not a method
  @transformer({ from: 'limit' })
  i(order: Order) {
    return [order];
  }

  // @ts-expect-error an order is not a shipment
  @transformer({ from: 'orders' })
  j(shipment: Shipment) {
    return [shipment];
  }

  // @ts-expect-error a page needs batch
  @transformer({ from: 'orders' })
  k(page: Order[]) {
    return page;
  }

  // @ts-expect-error batch gives pages
  @transformer({ from: 'orders', batch: true })
  l(order: Order) {
    return [order];
  }

  // @ts-expect-error the key is of the transformer's own rows
  @transformer({ from: 'orders', primaryKey: 'id' })
  m(order: Order) {
    return order.lines;
  }

  // @ts-expect-error unknown option
  @transformer({ from: 'orders', concurency: 2 })
  n(order: Order) {
    return order.lines;
  }
}

const parent = defineResource({ name: 'orders', primaryKey: 'id' }, ({ signal }) => (signal.aborted ? [] : orders));
const since = defineResource(
  { name: 'since', incremental: { cursor: 'updatedAt' } },
  async function* (_context: ResourceContext<string>) {
    yield orders;
  },
);
const routed = defineResource({ name: 'routed', table: (order) => order.updatedAt }, () => orders);
const lines = defineResource({ name: 'lines', from: parent, primaryKey: 'sku' }, (order) => order.lines);
const counts = defineResource({ name: 'counts', from: lines, batch: true }, (page) => [
  { skus: page.map((line) => line.sku) },
]);
const byName = defineResource({ name: 'byName', from: 'orders' }, (order: Order) => order.lines);
const defined = defineSource({ name: 'shop' }, [parent, since, routed, lines, counts, byName]);
// @ts-expect-error misspelt key
defineResource({ name: 'orders', primaryKey: 'idd' }, () => orders);
// @ts-expect-error misspelt key, with a context whose type is inferred
defineResource({ name: 'orders', primaryKey: 'idd' }, (_context) => orders);
// @ts-expect-error an order is not a shipment
defineResource({ name: 'wrong', from: parent }, (shipment: Shipment) => [shipment]);

declare const shop: Pipeline;
void shop.run(new Shop('a'), { resources: ['orders'], refresh: true });
void shop.run([new Shop('a'), defined, parent]);
void shop.run(orders, { table: 'orders', primaryKey: 'id', refresh: true });
void shop.run(flow(orders), { name: 'orders', table: (order) => order.updatedAt });
void shop.extract(table, { table: 'arrow' });
// @ts-expect-error misspelt key
void shop.run(orders, { table: 'orders', primaryKey: 'idd' });
// @ts-expect-error the class, not an instance
void shop.run(Shop);

export function loadAny<Row extends object>(rows: Row[], options: { table: string }): Promise<unknown> {
  return shop.run(rows, options);
}

export function tableOf<Row>(name: string, rows: Flow<Row>) {
  return defineResource({ name, writeDisposition: 'replace' }, () => rows);
}

// @ts-expect-error misspelt resource
void shop.run(new Shop('a'), { resources: ['orders', 'shipment'] });
// @ts-expect-error misspelt resource, in a list of sources
void shop.verify([new Shop('a'), new Outlet('b')], { resources: ['order'] });
// @ts-expect-error misspelt resource, under follow
void shop.follow(new Shop('a'), { resources: ['order'] });
// @ts-expect-error unknown option
void shop.run(new Shop('a'), { resource: ['orders'] });
void shop.run(new Shop('a'), { resources: ['shop_a.renamed'] });
void shop.run(new Shop('a'), { resources: process.argv.slice(2) });
void shop.run([new Shop('a'), defined], { resources: ['byName'] });

// @ts-expect-error no resource has that key
@source({ primaryKey: 'idd' })
export class MisspeltKey {
  label(): string {
    return 'shop';
  }

  @resource()
  orders() {
    return orders;
  }
}

const shared = { writeDisposition: 'merge', primaryKey: ['id'], incremental: { cursor: 'updatedAt' } };
const sharedTypes = { columns: { id: { type: 'bigint' } }, schemaContract: { columns: 'freeze' } };

@source({ ...shared, name: (self) => self.tenant })
export class Sharing {
  tenant = 'a';

  @resource(shared)
  orders() {
    return orders;
  }

  @transformer({ ...sharedTypes, from: 'orders', table: (order) => order.updatedAt })
  copies(order: Order) {
    return [order];
  }

  // @ts-expect-error unknown option beside shared ones
  @resource({ ...shared, tabel: 'a' })
  misspelt() {
    return orders;
  }

  // @ts-expect-error a literal is still checked
  @resource({ writeDisposition: 'merged' })
  literal() {
    return orders;
  }
}
defineSource({ ...shared, name: 'shop' }, [defineResource({ ...shared, name: 'orders' }, () => orders)]);
void shop.run(orders, { ...shared, table: 'orders' });

interface Parsed {
  orderId: number;
  at: Date;
}
declare const parsing: StandardSchemaV1<Order, Parsed>;

@source({ primaryKey: 'id' })
export class Validating {
  @resource({ validate: parsing, primaryKey: 'orderId', incremental: { cursor: 'updatedAt' } })
  orders() {
    return orders;
  }

  @transformer({ from: 'orders' })
  years(order: Validated<typeof parsing>) {
    return [{ year: order.at.getFullYear() }];
  }

  @transformer({ from: 'orders', batch: true })
  pages(page: Validated<typeof parsing>[]) {
    return page;
  }

  // @ts-expect-error the validator's output has no such key
  @resource({ validate: parsing, primaryKey: 'id' })
  keyOfInput() {
    return orders;
  }
}
const validated = defineResource({ name: 'orders', validate: parsing }, () => orders);
defineResource({ name: 'years', from: validated }, (order) => [{ year: order.at.getFullYear() }]);
// @ts-expect-error a transformer gets the validator's output
defineResource({ name: 'lines', from: validated }, (order: Order) => order.lines);
