import { defineConfig, duckdb } from 'millrace';
import { Shop } from './source.js';

export const shopOptions = {
  source: new Shop(process.env.BUCKET_URL || './data'),
  // For workers on several machines, use a server: postgres(secret('DATABASE_URL')).
  destination: duckdb('shop.duckdb'),
};

// `millrace run` loads on this machine alone, as a backfill must. pipeline.ts asks the workers.
export default defineConfig({ pipelines: { shop: shopOptions } });
