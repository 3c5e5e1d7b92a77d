import { defineConfig, duckdb } from 'millrace';
import { HelpDeskApi } from './api.js';
import { HelpDesk } from './source.js';

export default defineConfig({
  pipelines: {
    help_desk: {
      source: () => new HelpDesk(new HelpDeskApi()),
      destination: duckdb('help_desk.duckdb'),
    },
  },
});
