import { defineConfig, duckdb } from 'millrace';
import { startSampleApi } from './sample-api.js';
import { Shop } from './source.js';

export default defineConfig({
  pipelines: {
    shop: {
      // For your own API: source: () => new Shop('https://api.example.com', secret('API_TOKEN')),
      async source() {
        const api = await startSampleApi();
        return new Shop(api.url, api.token);
      },
      destination: duckdb('shop.duckdb'),
    },
  },
});
