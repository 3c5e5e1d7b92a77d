import { duckdb, pipeline } from 'millrace';
import { findUrl, SERVER_NEEDED } from './server.js';
import { shopDatabase } from './source.js';

const url = findUrl();
if (!url) {
  console.error(SERVER_NEEDED);
  process.exit(1);
}

const shop = pipeline({ name: 'shop', destination: duckdb('shop.duckdb') });
// To keep the tables current until you stop it, call shop.follow(shopDatabase(url), { every: '5s' }) instead.
const report = await shop.run(shopDatabase(url));

for (const table of Object.keys(report.tables)) {
  console.log(table);
  console.table(await shop.query(`SELECT * EXCLUDE (_mr_id) FROM "${table}" LIMIT 3`));
}
