import { exitWithError } from 'millrace';
import { distributedPipeline } from 'millrace/temporal';
import { shopOptions } from './millrace.config.js';

const shop = distributedPipeline({
  name: 'shop',
  ...shopOptions,
  stagingUrl: process.env.MILLRACE_STAGING_URL || '.millrace/staging',
});

export default shop;

// A worker only imports this file. Running it asks the workers for a load.
if (process.argv[1] === import.meta.filename) {
  const report = await shop.run().catch(exitWithError);
  console.log(`Loaded ${report.tables['orders']?.rows ?? 0} new rows.`);
  console.table(
    await shop.query(
      'SELECT store, count(*) AS orders, sum(total) AS revenue FROM orders GROUP BY store ORDER BY store',
    ),
  );
}
