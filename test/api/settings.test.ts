// Each setting by each of its names. What the settings then do is tested in test/budgets.
import { secret } from 'millrace';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { memoryProject } from '../support/project.js';
import { lastTrace } from '../trace/support.js';

const MIB = 2 ** 20;

/** A setting, a value for the code with what it means, and a variable with its text and what that means. */
const SETTINGS = [
  ['pageSize', 10, 10, 'MILLRACE_PAGE_SIZE', '20', 20],
  ['extractParallelism', 2, 2, 'MILLRACE_EXTRACT_PARALLELISM', '3', 3],
  ['cpuLimit', 4, 4, 'MILLRACE_CPU_LIMIT', '5', 5],
  ['normalizeWorkers', 1, 1, 'MILLRACE_NORMALIZE_WORKERS', '2', 2],
  ['loadWorkers', 2, 2, 'MILLRACE_LOAD_WORKERS', '3', 3],
  ['loaderFileSize', 100, 100, 'MILLRACE_LOADER_FILE_SIZE', '200', 200],
  ['fileMaxBytes', 5000, 5000, 'MILLRACE_FILE_MAX_BYTES', '6000', 6000],
  ['memoryLimit', '1.5Gi', 1536 * MIB, 'MILLRACE_MEMORY_LIMIT', '500M', 500e6],
  ['storageLimit', '512Mi', 512 * MIB, 'MILLRACE_STORAGE_LIMIT', '1G', 1e9],
  ['storageRequest', '1Ki', 1024, 'MILLRACE_STORAGE_REQUEST', '2Ki', 2048],
  ['chunkedLoad', true, true, 'MILLRACE_CHUNKED_LOAD', 'false', false],
  ['retention', '12h', 12 * 3600e3, 'MILLRACE_RETENTION', '2d', 48 * 3600e3],
  ['profile', 'time', 'time', 'MILLRACE_PROFILE', 'resource', 'resource'],
  ['naming', 'snake_case', 'snake_case', 'MILLRACE_NAMING', 'direct', 'direct'],
  ['maxNestingDepth', 5, 5, 'MILLRACE_MAX_NESTING_DEPTH', '6', 6],
  ['maxRowBytes', '1Mi', MIB, 'MILLRACE_MAX_ROW_BYTES', '2Mi', 2 * MIB],
  ['maxColumns', 50, 50, 'MILLRACE_MAX_COLUMNS', '60', 60],
  ['maxTables', 7, 7, 'MILLRACE_MAX_TABLES', '8', 8],
] as const;

const bySetting = (place: number) => Object.fromEntries(SETTINGS.map((row) => [row[0], row[place]]));

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
  syncBuiltinESMExports();
});

async function applied(options: object) {
  const { pipe, workDir } = memoryProject(options);
  await pipe.run([{ id: 1 }], { table: 't' });
  return lastTrace(workDir).settings;
}

test('each setting applies from the code, and from its variable over that', async () => {
  expect(await applied(bySetting(1))).toMatchObject(bySetting(2));
  for (const [, , , variable, text] of SETTINGS) vi.stubEnv(variable, text);
  vi.stubEnv('MILLRACE_PROGRESS', 'false');
  expect(await applied({ ...bySetting(1), progress: 'json' })).toMatchObject({ ...bySetting(5), progress: false });
});

test('the defaults are those of the manual', async () => {
  const settings = await applied({ cpuLimit: 3 });
  expect(settings).toMatchObject({
    pageSize: 50_000,
    extractParallelism: 5,
    normalizeWorkers: 3,
    loadWorkers: 3,
    fileMaxBytes: 128 * MIB,
    chunkedLoad: true,
    retention: 30 * 86_400e3,
    profile: 'balanced',
    naming: 'snake_case',
  });
  expect(settings.memoryLimit).toBeLessThanOrEqual(1024 * MIB);
  expect(Object.keys(settings).filter((name) => ['loaderFileSize', 'storageLimit'].includes(name))).toEqual([]);
});

test('secret() falls back on /run/secrets', () => {
  const { write, data } = memoryProject();
  write('MILLRACE_TEST_MOUNTED', 'mounted-value\n');
  // A test may not write there, so that folder is read from another.
  const read = fs.readFileSync;
  vi.spyOn(fs, 'readFileSync').mockImplementation((path, ...rest) =>
    read(typeof path === 'string' ? path.replace(/^\/run\/secrets\//, join(data, '/')) : path, ...rest),
  );
  syncBuiltinESMExports();
  expect(secret('MILLRACE_TEST_MOUNTED')).toBe('mounted-value');
});
