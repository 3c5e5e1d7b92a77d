import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const shop = config.pipeline('shop');
// To keep the tables current until you stop it, use: npx millrace run --follow
const report = await shop.run().catch(exitWithError);

for (const table of Object.keys(report.tables)) {
  console.log(table);
  console.table(await shop.query(`SELECT * EXCLUDE (_mr_id) FROM "${table}" LIMIT 3`));
}
