/** The files that `npm test` runs in part, by way of sweeps.ts, and `npm run test:sweeps` in full. */
export const SWEEP_FILES = [
  'test/conformance/conformance.test.ts',
  'test/convergence/convergence.test.ts',
  'test/crash/crash.test.ts',
  'test/destinations/duckdb-instance.test.ts',
  'test/destinations/files-suite.test.ts',
  'test/destinations/key-sets.test.ts',
  'test/files/dialects.test.ts',
  'test/lifetime/duckdb.test.ts',
  'test/model/model.test.ts',
  'test/package/tarball.test.ts',
  'test/routes/cursors.test.ts',
  'test/routes/json.test.ts',
  'test/routes/typed.test.ts',
];

/** The files that only `npm run test:sweeps` runs. Each repeats, by a slow route, what a file of `npm test` shows. */
export const SWEEP_ONLY_FILES = [
  'test/lifetime/lake.test.ts',
  'test/package/git.test.ts',
  'test/package/image.test.ts',
];
