import { defineResource, duckdb, filesystem, readCsv } from 'millrace';
import { randomBytes } from 'node:crypto';
import { copyFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { memoryProject, project } from '../support/project.js';
import { lastTrace, rowsOf, traceFiles, traceFolder } from './support.js';

const MIB = 2 ** 20;

test('a run leaves its stages, tables and settings on disk, and no row', async () => {
  const { pipe, workDir } = memoryProject({ pageSize: 700 });
  const report = await pipe.run(
    rowsOf(1000, (id) => ({ id, note: 'private words', tags: [1, 2] })),
    { table: 'items' },
  );
  const trace = lastTrace(workDir);
  expect(trace).toMatchObject({
    formatVersion: 1,
    pipeline: 'test',
    settings: { pageSize: 700 },
    advice: [],
    failures: [],
  });
  expect(trace.settings).not.toHaveProperty('storageLimit');
  expect(trace.spans).toMatchObject(
    ['extract', 'normalize', 'load'].map((stage) => ({
      stage,
      resource: 'items',
      loadId: report.loadIds[0],
      rows: 3000,
      files: 2,
      failed: false,
    })),
  );
  expect(trace.tables).toMatchObject([
    { name: 'items', rows: 1000, columns: 2, files: 1, disposition: 'append', largestColumn: { name: 'note' } },
    { name: 'items__tags', parent: 'items', rows: 2000 },
  ]);
  expect(trace.tables[0].loadSeconds).toBeGreaterThan(0);
  expect(trace.tables[0].bytes + trace.tables[1].bytes).toBe(trace.spans[0].bytes);
  expect(report).toMatchObject({
    peakMemoryBytes: trace.peakMemoryBytes,
    peakStorageBytes: trace.peakStorageBytes,
    advice: [],
  });
  expect(Math.max(...trace.samples.map(({ memoryBytes }) => memoryBytes))).toBe(trace.peakMemoryBytes);
  expect(trace.peakStorageBytes).toBeGreaterThan(trace.spans[0].bytes);
  expect(trace.pod.memoryBytes * 0.75).toBeGreaterThan(trace.peakMemoryBytes);
  expect(trace.pod.storageBytes).toBeGreaterThan(trace.peakStorageBytes);
  expect(JSON.stringify(trace)).not.toContain('private words');
});

test('files that are read in place count as the bytes of their table, and not as scratch', async () => {
  const { pipe, workDir, write, data } = memoryProject();
  const path = write('a.csv', `id\n${rowsOf(100_000, String).join('\n')}`);
  write('b.txt', '');
  await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*.csv' }).pipe(readCsv()), { table: 't' });
  const { tables, resources, peakStorageBytes } = lastTrace(workDir);
  const { size } = statSync(path);
  expect(tables).toMatchObject([{ bytes: size, files: 1, filesInPlace: 1 }]);
  expect(resources[0].counts).toMatchObject({ namesListed: 2, filesMatched: 1, filesRead: 1, bytesRead: size });
  expect(peakStorageBytes).toBeLessThan(size / 10);
});

test('schema changes are listed by the run that made them', async () => {
  const { pipe, workDir } = memoryProject();
  await pipe.run([{ a: 1, b: 1 }], { table: 't' });
  expect(lastTrace(workDir).schemaChanges).toEqual([{ table: 't', change: 'new table' }]);
  await pipe.run([{ a: 1.5, b: 'x', c: true }], { table: 't' });
  expect(lastTrace(workDir).schemaChanges).toEqual([
    { table: 't', column: 'a', change: 'new type', from: 'bigint', to: 'double' },
    { table: 't', column: 'b__v_text', change: 'new variant', to: 'text' },
    { table: 't', column: 'c', change: 'new column', to: 'bool' },
  ]);
});

test('resources that commit together each keep their tables and their status', async () => {
  const { pipe, workDir } = memoryProject({ chunkedLoad: false });
  const report = await pipe.run([
    defineResource({ name: 'first' }, () => [{ a: 1 }]),
    defineResource({ name: 'second', table: 'otherRows' }, () => [{ a: 2 }]),
  ]);
  expect(report.resources).toEqual({ first: { status: 'loaded' }, second: { status: 'loaded' } });
  expect(lastTrace(workDir).tables).toMatchObject([
    { name: 'first', resource: 'first' },
    { name: 'other_rows', resource: 'second' },
  ]);
});

test('a failed run has a trace, with how far it came', async () => {
  const { pipe, workDir } = memoryProject();
  function* broken() {
    yield [{ id: 1 }, { id: 2 }];
    throw new Error('gone');
  }
  await expect(pipe.run(broken(), { table: 't' })).rejects.toThrow('gone');
  expect(lastTrace(workDir)).toMatchObject({
    spans: [{ stage: 'extract', failed: true, rows: 2 }],
    failures: [{ resource: 't', code: 'SOURCE_FAILED', message: 'gone' }],
  });
  await expect(pipe.run([{ id: 1 }], { table: 't', signal: AbortSignal.abort() })).rejects.toThrow('aborted');
  expect(lastTrace(workDir)).toMatchObject({ spans: [], failures: [{ resource: 'test', code: 'ABORTED' }] });
});

test('retries count for the stage that needed them', async () => {
  const inner = duckdb(':memory:');
  let refusals = 2;
  const connect = async (options) => {
    const client = await inner.connect(options);
    const commit = client.commit.bind(client);
    return Object.assign(client, {
      commit: (load, signal) => (refusals-- > 0 ? Promise.reject(new Error('busy')) : commit(load, signal)),
    });
  };
  const { pipe, workDir } = project({ destination: { ...inner, connect, isTransient: () => true } });
  await pipe.run([{ id: 1 }], { table: 't' });
  expect(lastTrace(workDir).spans.map(({ retries }) => retries)).toEqual([0, 0, 2]);
});

test('a run that is refused for the lock leaves none', async () => {
  const { pipe, open, workDir } = project();
  async function* rows() {
    await expect(open().run([{ id: 2 }], { table: 't' })).rejects.toMatchObject({ code: 'ALREADY_RUNNING' });
    yield { id: 1 };
  }
  await pipe.run(rows(), { table: 't' });
  expect(traceFiles(workDir)).toHaveLength(1);
});

test('a trace that cannot be written does not fail the run', async () => {
  const { pipe, workDir } = memoryProject();
  await pipe.run([{ id: 1 }], { table: 't' });
  rmSync(traceFolder(workDir), { recursive: true });
  writeFileSync(traceFolder(workDir), 'in the way');
  expect((await pipe.run([{ id: 2 }], { table: 't' })).tables).toEqual({ t: { rows: 1 } });
});

test('old traces go: by age, by number and by their share of storageLimit', async () => {
  const { pipe, open, workDir } = memoryProject();
  const run = (settings = {}) => open(settings).run([{ id: 1 }], { table: 't' });
  await pipe.run([{ id: 1 }], { table: 't' });
  const [first] = traceFiles(workDir);
  const plant = (name) => copyFileSync(traceFiles(workDir).at(-1)!, join(traceFolder(workDir), name));
  plant('20200101-000000-000.json');
  plant('20200101-000000-001.json.new');
  await run();
  expect(traceFiles(workDir)).toEqual([first, expect.stringMatching(/\d\.json$/)]);

  for (let index = 100; index < 140; index++) plant(`20200101-000000-${index}.json`);
  await run({ retention: '36500d' });
  expect(traceFiles(workDir)).toHaveLength(30);
  expect(basename(traceFiles(workDir)[0]!)).toBe('20200101-000000-113.json');

  await run({ retention: '36500d', storageLimit: '1Mi' });
  expect(traceFiles(workDir).reduce((sum, path) => sum + statSync(path).size, 0)).toBeLessThanOrEqual(MIB / 32);
  expect(lastTrace(workDir).settings.storageLimit).toBe(MIB);
  expect(readdirSync(traceFolder(workDir)).length).toBeGreaterThan(1);
});

test("the peaks are this run's, and one that passes while the main thread is busy is seen", async () => {
  const { pipe, workDir } = memoryProject();
  const burst = process.resourceUsage().maxRSS * 1024 + 200 * MIB;
  function* spiking() {
    // A resizable buffer gives its memory back at once.
    const buffer = new (ArrayBuffer as any)(burst, { maxByteLength: burst });
    new Uint8Array(buffer).fill(1);
    buffer.resize(0);
    yield rowsOf(100, () => ({ noise: randomBytes(10_000) }));
  }
  const first = await pipe.run(spiking(), { table: 't' });
  expect(lastTrace(workDir).spans[0].peakMemoryBytes).toBeGreaterThan(burst);
  expect(first.peakStorageBytes).toBeGreaterThan(1_000_000);
  const second = await pipe.run([{ id: 1 }], { table: 'u' });
  expect(second.peakMemoryBytes).toBeLessThan(burst);
  expect(second.peakStorageBytes).toBeLessThan(100_000);
});

test('time that a transformer holds the source back is backpressure, and not time in the source', async () => {
  const { pipe, workDir } = memoryProject();
  const parent = defineResource({ name: 'parent' }, function* () {
    for (let id = 0; id < 30; id++) yield [{ id }];
  });
  const child = defineResource({ name: 'child', from: parent }, async (row) => setTimeout(10, [row]));
  await pipe.run([parent, child]);
  const [extract] = lastTrace(workDir).spans;
  expect(extract.backpressureSeconds).toBeGreaterThan(extract.sourceSeconds);
});
