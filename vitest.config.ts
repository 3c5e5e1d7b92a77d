import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

const setupFiles = ['test/support/sample.ts'];

export default defineConfig({
  test: {
    // The default leaves a core idle, which on a small machine is half of it.
    maxWorkers: availableParallelism(),
    projects: [
      // Workspaces resolve to their source, so these need no build.
      { test: { name: 'unit', include: ['packages/*/src/**/*.test.ts'], testTimeout: 60_000 } },
      {
        test: {
          name: 'e2e',
          setupFiles,
          include: ['test/**/*.test.ts'],
          exclude: ['test/package/**', 'test/report/**', 'test/services/**'],
          testTimeout: 120_000,
          hookTimeout: 120_000,
          // Node loads the bundle itself, as it does for users.
          server: { deps: { external: [/\/dist\//] } },
        },
      },
      {
        test: {
          name: 'package',
          setupFiles,
          include: ['test/package/**/*.test.ts'],
          testTimeout: 300_000,
          hookTimeout: 300_000,
          server: { deps: { external: [/\/dist\//] } },
        },
      },
      // Needs the servers that test/services/run.mjs starts.
      {
        test: {
          name: 'services',
          setupFiles,
          include: ['test/services/**/*.test.ts'],
          testTimeout: 180_000,
          hookTimeout: 180_000,
          server: { deps: { external: [/\/dist\//] } },
        },
      },
      // Needs Chromium, so `npm test` leaves it out.
      {
        test: {
          name: 'browser',
          include: ['test/report/**/*.test.ts'],
          testTimeout: 120_000,
          hookTimeout: 120_000,
          server: { deps: { external: [/\/dist\//] } },
        },
      },
    ],
  },
});
