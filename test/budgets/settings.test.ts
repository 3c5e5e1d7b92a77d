import { DuckDBConnection } from '@duckdb/node-api';
import { defineResource, filesystem, flow, readCsv, readJsonl, secret, type PipelineOptions } from 'millrace';
import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { memoryProject, project } from '../support/project.js';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const ROWS = Array.from({ length: 1000 }, (_, id) => ({ id, noise: randomBytes(1000) }));

/** The load files that extracting some rows makes. */
async function filesOf(settings: Partial<PipelineOptions>, options: object = {}, rows: object[] = ROWS) {
  const { pipe, workDir } = memoryProject(settings);
  await pipe.extract(rows, { table: 't', ...options });
  const manifest = join(
    workDir,
    readdirSync(workDir, { recursive: true, encoding: 'utf8' }).find((name) => name.endsWith('manifest.json'))!,
  );
  const parts: { file: string; rows: number; bytes: number }[] = JSON.parse(readFileSync(manifest, 'utf8')).writes[0]
    .parts[0];
  const [found] = await pipe.query<{ groups: number }>(
    'SELECT sum(num_row_groups) AS groups FROM parquet_file_metadata($1)',
    [join(manifest, '..', '*.parquet')],
  );
  return { parts, rowGroups: found!.groups };
}

test('a resource overrides the pipeline, and the environment overrides both', async () => {
  expect((await filesOf({ pageSize: 100 })).rowGroups).toBe(10);
  expect((await filesOf({ pageSize: 100 }, { pageSize: 250 })).rowGroups).toBe(4);
  vi.stubEnv('MILLRACE_PAGE_SIZE', '500');
  expect((await filesOf({ pageSize: 100 }, { pageSize: 250 })).rowGroups).toBe(2);
});

test('wide rows make for shorter pages, and more so under a lower memoryLimit', async () => {
  const large = Array.from({ length: 1000 }, () => ({ text: 'x'.repeat(50_000) }));
  expect((await filesOf({ memoryLimit: '1Gi' }, {}, large)).rowGroups).toBe(2);
  expect((await filesOf({ memoryLimit: '256Mi' }, {}, large)).rowGroups).toBeGreaterThan(10);
});

test('large rows reach user code in short pages', async () => {
  const { write, data } = project();
  const large = Array.from({ length: 100 }, (_, id) => ({ id, text: 'x'.repeat(200_000) }));
  write('a.jsonl', large.map((row) => JSON.stringify(row)).join('\n'));
  write('a.csv', ['id,text', ...large.map(({ id, text }) => `${id},${text}`)].join('\n'));
  const files = (fileGlob: string) => filesystem({ bucketUrl: data, fileGlob });
  for (const rows of [flow(large), files('*.jsonl').pipe(readJsonl()), files('*.csv').pipe(readCsv())]) {
    const lengths: number[] = [];
    for await (const page of rows) lengths.push(page.length);
    expect(Math.max(...lengths)).toBeLessThan(25);
    expect(lengths.reduce((sum, length) => sum + length)).toBe(100);
  }
});

test('loaderFileSize bounds the rows of a file', async () => {
  expect((await filesOf({ loaderFileSize: 300 })).parts.map(({ rows }) => rows)).toEqual([300, 300, 300, 100]);
});

test.each(['code', 'MILLRACE_FILE_MAX_BYTES', 'DATA_WRITER__FILE_MAX_BYTES'])(
  'fileMaxBytes from %s bounds the bytes of a file',
  async (where) => {
    if (where !== 'code') vi.stubEnv(where, '200Ki');
    const { parts } = await filesOf({ pageSize: 30, ...(where === 'code' && { fileMaxBytes: '200Ki' }) });
    expect(parts).toHaveLength(6);
    expect(Math.max(...parts.map(({ bytes }) => bytes))).toBeLessThanOrEqual(200 * 1024);
  },
);

/** How the DuckDB that checks a CSV file, and the one that loads it, are set while they do so. */
async function duckDBSettings(settings: Partial<PipelineOptions>) {
  const found: Record<string, { threads: number; mebibytes: number }> = {};
  const run = Object.getOwnPropertyDescriptor(DuckDBConnection.prototype, 'run')!.value;
  const spy = vi.spyOn(DuckDBConnection.prototype, 'run').mockImplementation(async function (
    this: DuckDBConnection,
    sql,
    ...rest
  ) {
    if (sql.includes('read_csv')) {
      const result = await run.call(
        this,
        `SELECT current_setting('threads')::INT AS threads, (parse_formatted_bytes(current_setting('memory_limit')) >> 20)::INT AS mebibytes`,
      );
      [found[sql.startsWith('INSERT') ? 'load' : 'normalize']] = await result.getRowObjects();
    }
    return run.call(this, sql, ...rest);
  });
  const { pipe, write, data } = project(settings);
  write('a.csv', 'id\n1\n');
  await pipe.run(filesystem({ bucketUrl: data }).pipe(readCsv()), { table: 't' });
  spy.mockRestore();
  return found as Record<'normalize' | 'load', (typeof found)[string]>;
}

test('cpuLimit, normalizeWorkers and loadWorkers set the threads', async () => {
  expect(await duckDBSettings({ cpuLimit: 3 })).toMatchObject({ normalize: { threads: 3 }, load: { threads: 3 } });
  expect(await duckDBSettings({ cpuLimit: 3, normalizeWorkers: 1, loadWorkers: 8 })).toMatchObject({
    normalize: { threads: 1 },
    load: { threads: 3 },
  });
  vi.stubEnv('LOAD__WORKERS', '2');
  expect(await duckDBSettings({ cpuLimit: 3 })).toMatchObject({ load: { threads: 2 } });
});

test("the defaults follow the container's limits", async () => {
  const { write, data } = project();
  write('cpu.max', '50000 100000\n');
  write('memory.max', `${400 * 2 ** 20}\n`);
  vi.stubEnv('MILLRACE_CGROUP_ROOT', data);
  expect(await duckDBSettings({})).toEqual(await duckDBSettings({ cpuLimit: 1, memoryLimit: '300Mi' }));
  expect((await duckDBSettings({})).normalize).toEqual({ threads: 1, mebibytes: 80 });
});

test('a profile is a preset that single settings override', async () => {
  const [resource, balanced, time] = [
    await duckDBSettings({ profile: 'resource' }),
    await duckDBSettings({}),
    await duckDBSettings({ profile: 'time' }),
  ];
  expect(resource.load.threads).toBe(1);
  expect(resource.normalize.mebibytes).toBeLessThan(balanced.normalize.mebibytes);
  expect(time.normalize.mebibytes).toBeGreaterThan(balanced.normalize.mebibytes);
  expect((await duckDBSettings({ profile: 'resource', memoryLimit: '1Gi' })).normalize.mebibytes).toBe(
    balanced.normalize.mebibytes,
  );
});

test('pipelines that run at once share memoryLimit', async () => {
  const alone = await duckDBSettings({ memoryLimit: '1Gi' });
  const shared = await new Promise<typeof alone>(
    (resolve) =>
      void memoryProject().pipe.run(
        defineResource({ name: 'other' }, () =>
          duckDBSettings({ memoryLimit: '1Gi' }).then((found) => (resolve(found), [])),
        ),
      ),
  );
  expect(shared.normalize.mebibytes).toBe(alone.normalize.mebibytes / 2);
});

test('a bad value names the setting and where it came from', () => {
  expect(() => project({ memoryLimit: '64Mi' })).toThrow(
    `pipeline(): "memoryLimit" must be a number of bytes or a quantity such as '512Mi', at least '256Mi', not '64Mi'.`,
  );
  expect(() => project({ storageLimt: '1Gi' } as any)).toThrow('Did you mean "storageLimit"?');
  vi.stubEnv('MILLRACE_CHUNKED_LOAD', 'no');
  expect(() => project()).toThrow(
    '"chunkedLoad" must be true or false, but the environment variable MILLRACE_CHUNKED_LOAD is "no".',
  );
});

test('a secret is refused in state', async () => {
  vi.stubEnv('STATE_TOKEN', 'state-token-value');
  const careless = defineResource({ name: 't' }, ({ state }) => [{ id: (state.token = secret('STATE_TOKEN')).length }]);
  await expect(memoryProject().pipe.run(careless)).rejects.toThrow('The state holds the value of a secret');
});
