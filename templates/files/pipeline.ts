import { duckdb, pipeline } from 'millrace';
import { Shop } from './source.js';

const shop = pipeline({ name: 'shop', destination: duckdb('shop.duckdb') });
await shop.run(new Shop('./data'));

console.table(
  await shop.query(`
    SELECT name, sum(quantity) AS sold, sum(quantity * price__amount) AS revenue
    FROM sales JOIN products USING (sku)
    GROUP BY name ORDER BY revenue DESC`),
);
