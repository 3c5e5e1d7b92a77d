// What may happen between the steps in which workers write a load's data files. The steps are taken by hand, and the
// package does not export them, so this runs on the source.
import { ListObjectsV2Command } from '@aws-sdk/client-s3';
import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { ShardEngine } from '../../../packages/engine/src/shards/index.js';
import { prepare } from '../../../packages/sdk/src/index.js';
import { defineResource, files, iceberg, pipeline, type Destination } from '../../../src/index.js';
import { tempFolder } from '../../support/project.js';
import { imitateLakekeeper, imitateS3, refusal } from './imitations.js';
import { front, isCommit, pass, s3, seaweed } from './support.js';

const ROWS = [
  { id: 1, tags: ['a'] },
  { id: 2, tags: ['b', 'c'] },
];
const LOADED = [{ ids: '1,2', tags: 'a,b,c' }];

/** A dataset, with a distributed pipeline "fleet" and local ones. */
function createDataset(destination: Destination) {
  const dataset = `test_${randomBytes(6).toString('hex')}`;
  const local = (name: string) => pipeline({ name, dataset, destination, workDir: tempFolder(), progress: false });
  const stored: Buffer[] = [];
  const fetched: string[] = [];
  const getDocument = async (ref: string) => JSON.parse(stored[Number(ref)].toString());
  const getFile = async (name: string, path: string) => {
    fetched.push(name);
    writeFileSync(path, stored[Number(name)]);
  };
  const storage: any = {
    put: async (document: object) => String(stored.push(Buffer.from(JSON.stringify(document))) - 1),
    get: getDocument,
    getEach: (refs: string[]) => Promise.all(refs.map(getDocument)),
    files: {
      put: async (_loadId: string, path: string) => String(stored.push(readFileSync(path)) - 1),
      get: getFile,
      getEach: (wanted: [string, string][]) => Promise.all(wanted.map(([name, path]) => getFile(name, path))),
    },
  };

  /** Takes a run as far as its planned export. */
  async function start(options: object = {}) {
    const stopping = new AbortController();
    const { signal } = stopping;
    const resource = defineResource({ name: 't', ...options }, () => ROWS);
    const { units } = await prepare('test', resource, { signal });
    const input = { units, options: {}, storage, signal };
    const worker = { workDir: tempFolder(), reservedBytes: () => 0, listener: () => {} };
    const engine = new ShardEngine({ name: 'fleet', dataset, destination }, worker, 1000);
    const { units: ids, tally } = await engine.begin(input);
    const [assignment] = await engine.assign(input, ids, tally);
    const { ledger }: any = await engine.plan(input, assignment);
    const { exportPlan }: any = await engine.commit(input, assignment, ledger, tally, 'offered');
    return {
      exportPlan,
      stop: () => stopping.abort(),
      exportRows: () => engine.exportRows(input, assignment, exportPlan, 0),
      /** Gives whether the commit read any row. */
      async commit(result: any) {
        fetched.length = 0;
        await engine.commit(input, assignment, ledger, tally, { exportPlan, results: [result] });
        return fetched.length > 0;
      },
    };
  }

  const read = () =>
    local('reader').query(`SELECT
      (SELECT string_agg(id, ',' ORDER BY id) FROM t) AS ids,
      (SELECT string_agg(value, ',' ORDER BY value) FROM t__tags JOIN t ON t._mr_id = _mr_parent_id) AS tags`);
  return { dataset, local, start, read };
}

function inIceberg(options: object = {}) {
  const created = createDataset(iceberg({ ...seaweed, ...options }));
  async function countFiles() {
    const listing = new ListObjectsV2Command({ Bucket: seaweed.warehouse, Prefix: `${created.dataset}/` });
    const { Contents = [] } = await s3.send(listing);
    return Contents.filter(({ Key }) => /\.parquet$|\/note-/.test(Key!)).length;
  }
  return { ...created, countFiles };
}

function inFiles() {
  const folder = tempFolder();
  async function countFiles() {
    const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' });
    return paths.filter((path) => /\.parquet$|attempts\/.*\/t(__tags)?\/\d+$/.test(path)).length;
  }
  return { ...createDataset(files({ bucketUrl: folder })), countFiles };
}

describe.for([
  ['Iceberg', inIceberg],
  ['files()', inFiles],
] as const)('%s', ([, create]) => {
  test('steps that run twice load once, and the files of an abandoned run go', async () => {
    const { start, read, countFiles } = create();
    const abandoned = await start();
    await abandoned.exportRows();
    const run = await start();
    await run.exportRows();
    const result = await run.exportRows();
    expect(await run.commit(result)).toBe(false);
    await run.commit(result);
    expect(await countFiles()).toBe(2);
    expect(await read()).toEqual(LOADED);
  });

  test('the commit writes the files itself after another pipeline has changed the schema', async () => {
    const { start, read, local, countFiles } = create();
    const run = await start();
    const result = await run.exportRows();
    await local('other').run([{ note: 'first', id: 0.5 }], { table: 't' });
    expect(await run.commit(result)).toBe(true);
    expect(await read()).toEqual([{ ids: '0.5,1.0,2.0', tags: 'a,b,c' }]);
    expect(await countFiles()).toBe(3);
  });

  test('the commit writes the files itself after a sweep, and those of a late worker go', async () => {
    const { start, read, local, countFiles } = create();
    const run = await start();
    const result = await run.exportRows();
    await local('fleet').run([{ id: 1 }], { table: 'elsewhere' });
    await run.exportRows();
    expect(await run.commit(result)).toBe(true);
    expect(await countFiles()).toBe(3);
    expect(await read()).toEqual(LOADED);
  });

  test("a second writer's rows keep their mark", async () => {
    const { start, local } = create();
    await local('other').run([{ id: 0 }], { table: 't' });
    const run = await start();
    expect(await run.commit(await run.exportRows())).toBe(false);
    const marks = await local('reader').query('SELECT _mr_writer AS mark FROM t ORDER BY id');
    expect(marks).toEqual([{ mark: null }, { mark: 1 }, { mark: 1 }]);
  });
});

test('a merge is not exported', async () => {
  const { start, read } = inIceberg();
  expect((await start({ writeDisposition: 'merge', primaryKey: 'id' })).exportPlan).toBeUndefined();
  expect(await read()).toEqual(LOADED);
});

test('files are not used once another engine has taken their field ids', async () => {
  const { start, local, dataset } = inIceberg();
  await local('fleet').run([{ other: 0 }], { table: 't' });
  const run = await start();
  const result = await run.exportRows();

  const url = `${seaweed.catalogUrl}/v1/namespaces/${dataset}/tables/t`;
  const { metadata }: any = await (await fetch(url)).json();
  const id = metadata['last-column-id'] + 1;
  const fields = [...metadata.schemas.at(-1).fields, { id, name: 'theirs', type: 'long', required: false }];
  const updates = [
    { action: 'add-schema', schema: { type: 'struct', 'schema-id': 9, fields }, 'last-column-id': id },
    { action: 'set-current-schema', 'schema-id': -1 },
  ];
  await fetch(url, { method: 'POST', body: JSON.stringify({ requirements: [], updates }) });

  await expect(run.exportRows()).rejects.toThrow('was changed during the load');
  expect(await run.commit(result)).toBe(true);
  expect(await local('reader').query('SELECT count(id) AS ids, count(theirs) AS theirs FROM t')).toEqual([
    { ids: 2, theirs: 0 },
  ]);
});

test('a recorded load keeps its exported files until a later run finishes it', async () => {
  let refuses = true;
  const catalog = await front(async (call) => {
    if (!refuses || !isCommit(call, 't__tags')) return pass(call);
    run.stop();
    return refusal(403, 'No');
  });
  const { start, read, local, countFiles } = inIceberg(catalog);
  const run = await start();
  await expect(run.commit(await run.exportRows())).rejects.toThrow();
  // This run cannot finish the load, and sweeps what no load needs.
  await local('other').run([]);
  refuses = false;
  await local('other').run([]);
  expect(await read()).toEqual(LOADED);
  expect(await countFiles()).toBe(2);
});

test('new tables are staged only once where the catalog keeps them and vends their keys', async () => {
  const { options, stagings } = await imitateLakekeeper((await imitateS3()).endpoint);
  const { start, read } = inIceberg(options);
  const run = await start();
  expect(await run.commit(await run.exportRows())).toBe(false);
  expect(stagings).toHaveLength(2);
  expect(await read()).toEqual(LOADED);
});
