// A flour mill's exports: nested JSONL orders and a CSV price list, with a transformer that plans each order's pallets.
import { duckdb, filesystem, pipeline, readCsv, readJsonl, resource, source, transformer } from 'millrace';
import { fileURLToPath } from 'node:url';

/** Only what the code reads. Every other key loads too. */
interface Order {
  id: number;
  lineItems: { sku: string; kilos: number }[];
}

interface Pallet {
  orderId: number;
  kilos: number;
}

const KILOS_PER_PALLET = 50;

@source({ name: 'mill', writeDisposition: 'replace' })
class Mill {
  constructor(private readonly folder: string) {}

  @resource()
  products() {
    return filesystem({ bucketUrl: this.folder, fileGlob: 'products.csv' }).pipe(readCsv());
  }

  @resource()
  orders() {
    return filesystem({ bucketUrl: this.folder, fileGlob: 'orders-*.jsonl' }).pipe(readJsonl<Order>());
  }

  @transformer({ from: 'orders' })
  *pallets(order: Order): Generator<Pallet> {
    const total = order.lineItems.reduce((sum, item) => sum + item.kilos, 0);
    for (let left = total; left > 0; left -= KILOS_PER_PALLET)
      yield { orderId: order.id, kilos: Math.min(left, KILOS_PER_PALLET) };
  }
}

const mill = pipeline({ name: 'mill', destination: duckdb('mill.duckdb') });
const report = await mill.run(new Mill(fileURLToPath(new URL('data', import.meta.url))));

for (const table of Object.keys(report.tables)) {
  console.log(`\n${table}`);
  console.table(await mill.query(`SELECT COLUMNS(lambda name: NOT starts_with(name, '_mr_')) FROM ${table} LIMIT 5`));
}

console.log('\nSales by city: nested rows join their parents on _mr_parent_id');
console.table(
  await mill.query(`
    SELECT customer__address__city AS city, sum(kilos) AS kilos, round(sum(kilos * price_per_kilo), 2) AS list_price
    FROM orders
    JOIN orders__line_items AS items ON items._mr_parent_id = orders._mr_id
    JOIN products USING (sku)
    GROUP BY city ORDER BY city`),
);
