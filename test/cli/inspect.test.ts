import { defineResource, duckdb } from 'millrace';
import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { shop, shopFolder } from './support.js';

const refusal = (message: string) => ({ status: 1, out: '', error: expect.stringContaining(message) });

test.each(['status', 'trace', 'schema', 'query', 'retry', 'undo', 'drop'])('%s has help', async (command) => {
  expect(await shopFolder().cli(command, '--help')).toMatchObject({
    status: 0,
    out: expect.stringMatching(/--json[^]*--duckdb <file>/),
  });
});

describe('finding the pipeline', () => {
  test('says what to do where none has run, and makes no file', async () => {
    const { cli, file, workDir, open } = shopFolder();
    expect(await cli('status')).toEqual(refusal('No pipeline has used the working folder'));
    expect(await cli('drop', '--all', '--yes', '--duckdb', 'shop.duckdb')).toEqual({
      status: 1,
      out: '',
      error: `error: ${file} does not exist yet. Run the pipeline first.\n`,
    });
    expect(await cli('status', '--duckdb', '')).toEqual(refusal('It is empty'));
    expect([file, workDir].filter((path) => existsSync(path))).toEqual([]);
    await open({ destination: duckdb(':memory:') }).run([{ id: 1 }], { table: 'events' });
    expect(await cli('status')).toEqual(refusal("Only pipelines into ':memory:'"));
  });

  test('asks which of several, unless they share the dataset that is wanted', async () => {
    const { cli, json, open, pipe } = shopFolder();
    await pipe.run(shop());
    await open({ name: 'web logs' }).run([{ id: 1 }], { table: 'visits' });
    expect(await cli('status')).toEqual(refusal("  --pipeline 'web logs'\n  --pipeline shop\n"));
    expect(await cli('status', '--pipeline', 'shp')).toEqual(refusal('Did you mean "shop"?'));
    expect(await json('status', '--pipeline', 'web logs')).toMatchObject({ resources: [{ resource: 'visits' }] });
    expect(await json('query', 'SELECT id FROM visits')).toEqual([{ id: 1 }]);
  });

  test('tells apart pipelines of one name by their destination', async () => {
    const { cli, json, open, pipe, folder, file } = shopFolder();
    await pipe.run(shop());
    await open({ destination: duckdb(join(folder, 'copy.duckdb')) }).run([{ id: 1 }], { table: 'visits' });
    expect(await cli('query', 'SELECT 1')).toEqual(refusal(`--pipeline shop --duckdb ${file} --dataset main`));
    expect(await json('status', '--duckdb', 'copy.duckdb', '--dataset', 'main')).toMatchObject({
      resources: [{ resource: 'visits' }],
    });
  });

  test('takes the default dataset for one, named or not', async () => {
    const { json, open, pipe } = shopFolder();
    await pipe.run([{ id: 1 }], { table: 'visits' });
    await open({ dataset: 'main' }).extract([{ id: 2 }], { table: 'visits' });
    expect(await json('status')).toMatchObject({
      resources: [{ resource: 'visits' }],
      packages: [{ status: 'pending' }],
    });
  });

  test('takes --work-dir before the environment', async () => {
    const { withEnv, pipe, workDir, folder } = shopFolder();
    await pipe.run(shop());
    const { loadIds } = await pipe.extract([{ id: 1 }], { table: 'events' });
    renameSync(workDir, join(folder, 'scratch'));
    expect((await withEnv({ MILLRACE_WORK_DIR: 'scratch' })('status')).out).toContain(`millrace retry ${loadIds[0]}\n`);
    expect((await withEnv({ MILLRACE_WORK_DIR: 'other' })('status', '--work-dir', 'scratch')).out).toContain(
      `millrace retry ${loadIds[0]} --work-dir scratch\n`,
    );
  });

  test('needs only the file on a new machine, also with a dataset named like it', async () => {
    const { cli, json, open, workDir } = shopFolder();
    await open({ dataset: 'shop' }).run(shop());
    rmSync(workDir, { recursive: true });
    expect(await json('status', '--duckdb', 'shop.duckdb')).toMatchObject({
      pipeline: 'shop',
      dataset: 'shop',
      resources: [{ resource: 'orders' }, { resource: 'users' }],
    });
    expect(await cli('schema', '--duckdb', 'shop.duckdb', '--dataset', 'shp')).toEqual(refusal('Did you mean "shop"?'));
    expect(await json('drop', 'users', '--yes', '--duckdb', 'shop.duckdb')).toMatchObject({
      tables: [{ name: 'users', rows: 1 }],
    });
  });

  test('names a damaged working folder', async () => {
    const { cli, workDir } = shopFolder();
    mkdirSync(join(workDir, 'shop'), { recursive: true });
    writeFileSync(join(workDir, 'shop/pipeline.json'), '{');
    expect(await cli('status')).toEqual(refusal(`Cannot read the working folder ${workDir}`));
  });
});

describe('status', () => {
  test('shows cursors, tables and loads, and state only when asked', async () => {
    const { cli, json, pipe } = shopFolder();
    const { loadIds } = await pipe.run(shop());
    const { out, status } = await cli('status');
    expect(status).toBe(0);
    for (const text of [
      'updatedAt at "2025-03-02T10:00:00.654321Z"',
      'orders__line_items (3 rows)',
      'No load is pending or failed',
      ...loadIds,
    ])
      expect(out).toContain(text);
    const data = await json('status', '--loads', '1');
    expect(data).toMatchObject({
      resources: [{ cursor: { path: 'updatedAt', value: '2025-03-02T10:00:00.654321Z' } }, { cursor: null }],
      loads: [{ loadId: loadIds[1] }],
    });
    expect(out + JSON.stringify(data)).not.toContain('hunter2');
    expect((await cli('status', '--state')).out).toContain('{"token":"hunter2"}');
  });

  test('keeps a long cursor exact, and counts bad rows', async () => {
    const { cli, pipe } = shopFolder();
    await pipe.run([{ id: 2n ** 63n - 1n }, { id: null }], {
      table: 'events',
      incremental: { cursor: 'id' },
      onBadRow: 'quarantine',
    });
    expect((await cli('status', '--json')).out).toMatch(/"value": 9223372036854775807\n[^]*"quarantinedRows": 1/);
  });

  test('lists packages while the destination is busy, and when it is missing', async () => {
    const { cli, json, pipe, failLoad, file } = shopFolder();
    const failed = await failLoad([{ id: 1 }], { table: 'events' });
    let busy;
    await pipe.extract(defineResource({ name: 'slow' }, async () => ((busy = await cli('status')), [{ id: 1 }])));
    expect(busy).toMatchObject({
      status: 1,
      out: expect.stringContaining(`${failed}  failed  data.events  1 row`),
      error: expect.stringContaining('is open in another process'),
    });
    expect(busy.out).toMatch(/The server said no[^]*millrace retry[^]*millrace drop --load/);
    rmSync(file);
    expect(await json('status')).toMatchObject({
      resources: null,
      packages: [{ status: 'failed' }, { status: 'pending' }],
      error: { code: 'DESTINATION_FAILED' },
    });
  });

  test("lists the packages of a user's own destination", async () => {
    const { cli, open, file } = shopFolder();
    await open({ destination: { ...duckdb(file), id: 'own:place' } }).extract([{ id: 1 }], { table: 'events' });
    expect(await cli('status')).toMatchObject({
      status: 1,
      out: expect.stringContaining('pending  data.events'),
      error: expect.stringContaining('cannot open own:place'),
    });
  });
});

describe('schema', () => {
  test('shows types, parents and the keys that are not obvious', async () => {
    const { cli, json, pipe } = shopFolder();
    await pipe.run(shop());
    expect((await cli('schema', 'orders')).out).toMatchInlineSnapshot(`
      "orders
        id                bigint
        updated_at        timestamp  from updatedAt
        buyer__post_code  text       from buyer."Post Code"

      orders__line_items (nested in orders, from lineItems)
        sku  text
      "
    `);
    expect(await json('schema', 'orders__line_items')).toMatchObject({
      tables: [{ parent: 'orders', sourcePath: [['lineItems']], columns: [{ name: 'sku', type: 'text' }] }],
    });
    expect(await cli('schema', 'order')).toEqual(refusal('Did you mean "orders"?'));
  });

  test('explains variants and keys that collide', async () => {
    const { cli, pipe } = shopFolder();
    await pipe.run([{ n: 1, userId: 1, user_id: 2 }, { n: 'many' }], { table: 'events' });
    const { out } = await cli('schema');
    expect(out).toMatch(/user_id_2 +bigint +from user_id\n/);
    expect(out).toMatch(/n__v_text +text +values that did not fit n\n/);
  });

  test('keeps names as text in Mermaid', async () => {
    const { cli, open } = shopFolder();
    await open({ naming: 'direct' }).run([{ uk: 1, 'a"}\n%%b': 2, by_år: 3, tags: ['x'] }], { table: '<b>"x"]' });
    expect((await cli('schema', '--mermaid')).out).toMatchInlineSnapshot(`
      "erDiagram
        t1["#60;b#62;#34;x#34;#93;"] {
          bigint _uk "uk"
          bigint a_____b "a#34;#125;#10;#37;#37;b"
          bigint by_år
        }
        t2["#60;b#62;#34;x#34;#93;#95;#95;tags"] {
          text value
        }
        t1 ||--o{ t2 : "_mr_parent_id"
      "
    `);
  });
});

describe('query', () => {
  async function loaded() {
    const folder = shopFolder();
    await folder.pipe.run(
      [
        { id: 1, name: '東京' },
        { id: 20, name: null },
        { id: 3, name: 'NULL' },
        { id: 4, name: '\x1b[2J\n' },
        { id: 5, name: '語'.repeat(99) },
      ],
      { table: 'towns' },
    );
    return folder;
  }

  test('prints a table that wide, null, long and hostile values keep readable', async () => {
    const { cli } = await loaded();
    expect((await cli('query', 'SELECT name, id FROM towns', '--max-width', '14')).out).toMatchInlineSnapshot(`
      "name           id
      ─────────────  ──
      東京            1
      NULL           20
      "NULL"          3
      "\\u001b[2J\\n"   4
      語語語語語語…   5

      5 rows
      "
    `);
  });

  test('keeps the order of columns, names those of no rows, and says when it stops early', async () => {
    const { cli } = await loaded();
    expect((await cli('query', 'SELECT name, id AS "2025" FROM towns WHERE false;')).out).toBe(
      'name  2025\n────  ────\n\n0 rows\n',
    );
    expect((await cli('query', 'FROM range(5000)')).out).toContain('The first 100 of 5,000 rows.');
  });

  test('gives exact JSON, with every row', async () => {
    const { cli, json } = await loaded();
    const columns = `9223372036854775807 AS a, sum(id) AS b, 1.50 AS c, '{"n":0.12345678901234567890123}'::JSON AS d, 'nan'::DOUBLE AS e, 'infinity'::DATE AS f, '-infinity'::TIMESTAMP AS g`;
    const row =
      '{"a":9223372036854775807,"b":33,"c":"1.50","d":{"n":0.12345678901234567890123},"e":"NaN","f":"infinity","g":"-infinity"}';
    expect((await cli('query', `SELECT ${columns} FROM towns`, '--json')).out).toBe(`[\n  ${row}\n]\n`);
    expect(await json('query', 'FROM range(5000)')).toHaveLength(5000);
    expect(await json('query', `SELECT [{ s: sum(id) }] AS a, MAP { 'k': sum(id) } AS b FROM towns`)).toEqual([
      { a: [{ s: 33 }], b: { k: 33 } },
    ]);
    expect(await json('query', 'FROM range(0)')).toEqual([]);
  });

  test('changes nothing, and reports bad SQL without a stack', async () => {
    const { cli, pipe } = await loaded();
    for (const sql of ['DELETE FROM towns', 'DROP TABLE towns; SELECT 1'])
      expect(await cli('query', sql)).toEqual(refusal('only reads'));
    expect(await pipe.query('FROM towns')).toHaveLength(5);
    expect(await cli('query', '; -- nothing')).toEqual(refusal('The query is empty'));
    const failed = await cli('query', 'FROM town');
    expect(failed).toEqual(refusal('town'));
    expect(failed.error).not.toContain('.js:');
  });
});
