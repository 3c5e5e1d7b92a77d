import { defineConfig, duckdb, type Credentials } from 'millrace';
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

export default defineConfig({
  pipelines: {
    exports: {
      source: () => new Exports(BUCKET_URL || './data', credentials()),
      destination: duckdb('warehouse.duckdb'),
    },
  },
});
