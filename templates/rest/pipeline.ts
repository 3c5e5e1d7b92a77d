import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const shop = config.pipeline('shop');
await shop.run().catch(exitWithError);

console.table(
  await shop.query(`
    SELECT customer__city AS city, count(DISTINCT orders.id) AS orders, count(shipments.id) AS shipments
    FROM orders LEFT JOIN shipments ON shipments.order_id = orders.id
    GROUP BY ALL ORDER BY city`),
);
