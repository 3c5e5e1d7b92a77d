import { duckdb } from 'millrace';
import { distributedPipeline } from 'millrace/temporal';
import { Shop } from './source.js';

const shop = distributedPipeline({
  name: 'shop',
  // For workers on several machines, use a server: postgres(secret('DATABASE_URL')).
  destination: duckdb('shop.duckdb'),
  source: new Shop(process.env.BUCKET_URL || './data'),
  stagingUrl: process.env.MILLRACE_STAGING_URL || '.millrace/staging',
});

export default shop;

// A worker only imports this file. Running it asks the workers for a load.
if (process.argv[1] === import.meta.filename) {
  const report = await shop.run();
  console.log(`Loaded ${report.tables['orders']?.rows ?? 0} new rows.`);
  console.table(
    await shop.query(
      'SELECT store, count(*) AS orders, sum(total) AS revenue FROM orders GROUP BY store ORDER BY store',
    ),
  );
}
