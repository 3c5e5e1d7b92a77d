import { defineConfig, duckdb } from 'millrace';
import { findUrl, SERVER_NEEDED } from './server.js';
import { shopDatabase } from './source.js';

export default defineConfig({
  pipelines: {
    shop: {
      source() {
        const url = findUrl();
        if (!url) throw new Error(SERVER_NEEDED);
        return shopDatabase(url);
      },
      destination: duckdb('shop.duckdb'),
    },
  },
});
