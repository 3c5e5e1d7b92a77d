import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const shop = config.pipeline('shop');
await shop.run().catch(exitWithError);

console.table(
  await shop.query(`
    SELECT name, sum(quantity) AS sold, sum(quantity * price__amount) AS revenue
    FROM sales JOIN products USING (sku)
    GROUP BY name ORDER BY revenue DESC`),
);
