import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const shop = config.pipeline('shop');
await shop.run().catch(exitWithError);

console.table(
  await shop.query(`
    SELECT name, count(*) AS orders, sum(total) AS spent
    FROM orders JOIN customers ON customers.id = customer_id
    GROUP BY name ORDER BY spent DESC`),
);
