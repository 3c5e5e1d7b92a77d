// The steps of a distributed run, taken by hand. The package does not export them, so this runs on the source.
import * as arrow from 'apache-arrow';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ShardEngine } from '../../packages/engine/src/shards/index.js';
import { prepare } from '../../packages/sdk/src/index.js';
import { defineResource, duckdb, filesystem, pipeline, readParquet } from '../../src/index.js';
import { memoryProject } from '../support/project.js';
import { parquetOf } from './support.js';

function createStaging(): any {
  const documents: string[] = [];
  const get = async (ref: string) => JSON.parse(documents[Number(ref)]);
  return {
    put: async (document: object) => String(documents.push(JSON.stringify(document)) - 1),
    get,
    getEach: (refs: string[]) => Promise.all(refs.map(get)),
    files: { put: async (_loadId: string, path: string) => path, clear: async () => {} },
  };
}

test('a first load stops if one shard has a duration and another a bare number', async () => {
  const { data } = memoryProject();
  const writer = new arrow.RecordBatchStreamWriter();
  writer.reset(undefined, new arrow.Schema([new arrow.Field('took', new arrow.Duration(arrow.TimeUnit.MILLISECOND))]));
  const schema = Buffer.from(writer.finish().toUint8Array(true)).toString('base64');
  const query = 'SELECT 5::BIGINT AS took';
  mkdirSync(data, { recursive: true });
  writeFileSync(join(data, 'a.parquet'), await parquetOf(query, `, KV_METADATA {'ARROW:schema': '${schema}'}`));
  writeFileSync(join(data, 'b.parquet'), await parquetOf(query));

  const laps = defineResource({ name: 'laps' }, () =>
    filesystem({ bucketUrl: data, fileGlob: '*.parquet', filesPerPage: 1 }).pipe(readParquet()),
  );
  const { signal } = new AbortController();
  const { units } = await prepare('test', laps, { signal });
  const input = { units, options: {}, storage: createStaging(), signal };
  const worker = { workDir: join(data, 'work'), reservedBytes: () => 0, listener: () => {} };
  const engine = new ShardEngine({ name: 'race', destination: duckdb(':memory:') }, worker, 1000);

  const begun = await engine.begin(input);
  const [assignment] = await engine.assign(input, begun.units, begun.tally);
  const { ledger, shards }: any = await engine.plan(input, assignment);
  const results = [];
  for (const index of [0, 1]) results.push(await engine.extract(input, assignment, shards.plan, index, undefined));
  const { objection }: any = await engine.settle(input, assignment, ledger, results);
  expect((await input.storage.get(objection)).reason).toContain('unit of ["took"]');
  await expect(engine.plan(input, assignment, objection)).rejects.toThrow('a bare number of unknown unit');
});

/** Takes a listing of incremental files through all the steps, on a worker that can pass on 4,096 characters. */
async function runOnSmallWorker(data: string, filesPerPage: number) {
  const notes = defineResource({ name: 'notes' }, () =>
    filesystem({ bucketUrl: data, incremental: true, filesPerPage }),
  );
  const { signal } = new AbortController();
  const { units } = await prepare('test', notes, { signal });
  const input = { units, options: {}, storage: createStaging(), signal };
  const worker = { workDir: join(data, '../work'), reservedBytes: () => 2 ** 28 - 2 ** 16, listener: () => {} };
  const destination = duckdb(join(data, '../out.duckdb'));
  const engine = new ShardEngine({ name: 'small', destination, memoryLimit: '256Mi' }, worker, 1000);

  const begun = await engine.begin(input);
  const [assignment] = await engine.assign(input, begun.units, begun.tally);
  const planned: any = await engine.plan(input, assignment);
  const results = [];
  for (let index = 0; index < (planned.shards?.count ?? 0); index++)
    results.push(await engine.extract(input, assignment, planned.shards.plan, index, undefined));
  let { ledger } = planned;
  for (const result of results) ({ ledger } = (await engine.settle(input, assignment, ledger, [result])) as any);
  const commit = () => engine.commit(input, assignment, ledger, begun.tally);
  const { tally }: any = await commit();
  return { commit, shards: results.length, totals: JSON.stringify(await input.storage.get(tally)) };
}

test('a unit that remembers more than a worker can pass on is run by one worker', async () => {
  const { data, write, folder } = memoryProject();
  for (let id = 0; id < 40; id++) write(`${id}.txt`, '');
  await expect(runOnSmallWorker(data, 100)).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  const first = await runOnSmallWorker(data, 10);
  expect(first).toMatchObject({ shards: 4, totals: expect.stringContaining('read again by one worker') });
  for (let id = 40; id < 43; id++) write(`${id}.txt`, '');
  const second = await runOnSmallWorker(data, 1);
  expect(second.shards).toBe(0);
  // A step that is repeated after its commit must not read the source again.
  write('late.txt', '');
  await second.commit();
  const reader = pipeline({
    name: 'small',
    destination: duckdb(join(folder, 'out.duckdb')),
    workDir: join(folder, 'query'),
  });
  expect(await reader.query('SELECT count(*) AS rows, count(DISTINCT name) AS names FROM notes')).toEqual([
    { rows: 43, names: 43 },
  ]);
});
