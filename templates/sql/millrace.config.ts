import { defineConfig, duckdb } from 'millrace';
import { shopDatabase } from './source.js';

export default defineConfig({
  pipelines: {
    shop: {
      // For a server, pass secret('DATABASE_URL') instead.
      source: () => shopDatabase('sqlite:shop.db'),
      destination: duckdb('shop.duckdb'),
    },
  },
});
