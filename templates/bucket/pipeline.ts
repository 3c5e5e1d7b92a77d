import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const warehouse = config.pipeline('exports');
const report = await warehouse.run().catch(exitWithError);

console.log(`Loaded ${report.tables['orders']?.rows ?? 0} new rows.`);
console.table(
  await warehouse.query(
    'SELECT store, count(*) AS orders, sum(total) AS revenue FROM orders GROUP BY store ORDER BY store',
  ),
);
