import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { LongestFirst } from './test/support/sequencer.js';
import { SWEEP_FILES, SWEEP_ONLY_FILES } from './test/support/sweep-files.js';

/** These only load data and read it back, so their files can share a process, which spares each a cold start. */
const SHARE_A_PROCESS = [
  'conformance',
  'destinations',
  'excel',
  'incremental-files',
  'lifetime',
  'model',
  'routes',
  'rules',
].map((folder) => `test/${folder}/**/*.test.ts`);

/** A project whose tests run on dist/. */
function onBundle(name: string, timeoutSeconds: number, options: object) {
  return {
    test: {
      name,
      setupFiles: ['test/support/sample.ts'],
      testTimeout: timeoutSeconds * 1000,
      hookTimeout: timeoutSeconds * 1000,
      // Node loads the bundle itself, as it does for users.
      server: { deps: { external: [/\/dist\//] } },
      ...options,
    },
  };
}

// Without this flag, `npx vitest run PATH` would run a sweep's file twice: in part and in full.
const isSweeping = process.argv.some((argument) => /^(?:--project=)?sweeps$/.test(argument));

export default defineConfig({
  test: {
    // The default leaves a core idle, which on a small machine is half of it.
    maxWorkers: availableParallelism(),
    sequence: { sequencer: LongestFirst },
    projects: [
      // Workspaces resolve to their source, so these need no build.
      { test: { name: 'unit', include: ['packages/*/src/**/*.test.ts'], testTimeout: 60_000 } },
      onBundle('data', 120, { include: SHARE_A_PROCESS, exclude: SWEEP_ONLY_FILES, isolate: false }),
      onBundle('e2e', 120, {
        include: ['test/**/*.test.ts'],
        exclude: ['test/{package,report,services}/**', ...SHARE_A_PROCESS, ...SWEEP_ONLY_FILES],
      }),
      onBundle('package', 120, { include: ['test/package/**/*.test.ts'], exclude: SWEEP_ONLY_FILES }),
      onBundle('sweeps', 600, {
        include: isSweeping ? [...SWEEP_FILES, ...SWEEP_ONLY_FILES] : SWEEP_ONLY_FILES,
        provide: { sweeps: true },
      }),
      // Needs the servers that test/services/run.mjs starts.
      onBundle('services', 180, { include: ['test/services/**/*.test.ts'], provide: { sweeps: true } }),
      // Needs Chromium.
      onBundle('browser', 120, { include: ['test/report/**/*.test.ts'] }),
    ],
  },
});
