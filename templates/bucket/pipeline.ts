import { duckdb, pipeline, type Credentials } from 'millrace';
import { Exports } from './source.js';

const { BUCKET_URL, BUCKET_CREDENTIALS } = process.env;

/** Without them, the store's own variables and files apply, such as AWS_PROFILE. */
function credentials(): Credentials | undefined {
  try {
    return BUCKET_CREDENTIALS ? (JSON.parse(BUCKET_CREDENTIALS) as Credentials) : undefined;
  } catch {
    // The parser's own message would quote the secret.
    throw new Error('BUCKET_CREDENTIALS must be JSON, such as {"accessKeyId":"…","secretAccessKey":"…"}.');
  }
}

const warehouse = pipeline({ name: 'exports', destination: duckdb('warehouse.duckdb') });
const report = await warehouse.run(new Exports(BUCKET_URL || './data', credentials()));

console.log(`Loaded ${report.tables['orders']?.rows ?? 0} new rows.`);
console.table(
  await warehouse.query(
    'SELECT store, count(*) AS orders, sum(total) AS revenue FROM orders GROUP BY store ORDER BY store',
  ),
);
