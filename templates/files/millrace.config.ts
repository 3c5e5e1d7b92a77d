import { defineConfig, duckdb } from 'millrace';
import { Shop } from './source.js';

export default defineConfig({
  pipelines: {
    shop: {
      source: new Shop('./data'),
      destination: duckdb('shop.duckdb'),
      // What differs under `millrace run --env production`:
      // env: { production: { destination: () => postgres(secret('DATABASE_URL')) } },
    },
  },
});
