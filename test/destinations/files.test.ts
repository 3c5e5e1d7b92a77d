import { DuckDBInstance } from '@duckdb/node-api';
import { files, pipeline } from 'millrace';
import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { tempFolder } from '../support/project.js';

function lake(format = 'parquet', settings = {}) {
  const folder = tempFolder();
  const options = { name: 'shop', workDir: join(folder, 'work'), progress: false as const, ...settings };
  const as = (chosen) =>
    pipeline({ ...options, destination: files({ bucketUrl: join(folder, 'lake'), format: chosen }) });
  const at = (path = '') => join(folder, 'lake/main', path);
  const under = (path) =>
    readdirSync(at(path), { recursive: true, encoding: 'utf8' })
      .filter((name) => statSync(at(join(path, name))).isFile())
      .sort();
  return {
    folder,
    options,
    pipe: as(format),
    as,
    at,
    under,
    dataOf: (table) => under(table).filter((name) => !name.startsWith('_mr_table')),
  };
}

async function otherReader(sql) {
  const instance = await DuckDBInstance.create(':memory:');
  const rows = (await (await instance.connect()).runAndReadAll(sql)).getRowsJS();
  instance.closeSync();
  return rows;
}

test('partitions are Hive folders that another reader decodes, and no value leaves its folder', async () => {
  const { pipe, at, dataOf } = lake();
  const tags = ['NO', '../../up', 'a=b c%', null, '__HIVE_DEFAULT_PARTITION__', 'größe', 'x'.repeat(500)];
  await pipe.run(
    tags.map((tag, id) => ({ id, tag, at: '2025-01-31T23:30:00-02:00' })),
    { table: 't', partitionBy: [{ column: 'at', transform: 'day' }, 'tag'] },
  );
  const folders = dataOf('t').map((name) =>
    dirname(name)
      .replace('at_day=2025-02-01/tag=', '')
      .replace(/^x+~\w{16}$/, 'shortened'),
  );
  expect(folders.sort()).toEqual([
    '%2E.%2F..%2Fup',
    '%5F_HIVE_DEFAULT_PARTITION__',
    'NO',
    '__HIVE_DEFAULT_PARTITION__',
    'a%3Db%20c%25',
    'größe',
    'shortened',
  ]);
  expect(
    await otherReader(
      `SELECT tag FROM read_parquet('${at('t')}/**/*.parquet', hive_partitioning = true) WHERE id < 4 ORDER BY id`,
    ),
  ).toEqual(tags.slice(0, 4).map((tag) => [tag]));
  expect(await pipe.query('SELECT tag FROM t ORDER BY id')).toEqual(tags.map((tag) => ({ tag })));
});

test('a path that a store would not take is refused before the load is recorded', async () => {
  const { pipe } = lake();
  const row = Object.fromEntries(Array.from({ length: 9 }, (_, index) => [`key${index}`, 'x'.repeat(120)]));
  await expect(pipe.run([row], { table: 't', partitionBy: Object.keys(row) })).rejects.toThrow(
    /longer than 1024 bytes/,
  );
  await pipe.run([{ id: 1 }], { table: 't' });
  expect(await pipe.query('SELECT id FROM t')).toEqual([{ id: 1 }]);
});

test('clusterBy sorts the rows of a file', async () => {
  const { pipe, at } = lake();
  await pipe.run(
    [3, 1, 2].map((id) => ({ id })),
    { table: 't', clusterBy: 'id' },
  );
  expect(await otherReader(`SELECT id FROM '${at('t')}/*.parquet'`)).toEqual([[1n], [2n], [3n]]);
});

test("a marker lists a load's files, and a replace removes only Millrace's own", async () => {
  const { pipe, at, dataOf, under } = lake('jsonl', { loaderFileSize: 2 });
  await pipe.run([{ id: 0, tags: ['old'] }], { table: 't' });
  writeFileSync(at('t/README'), 'mine');
  const { loadIds } = await pipe.run(
    [1, 2, 3].map((id) => ({ id })),
    { table: 't', writeDisposition: 'replace' },
  );
  const { tables } = JSON.parse(readFileSync(at(`_mr_loads/${loadIds[0]}.json`), 'utf8'));
  expect(tables).toMatchObject([
    { name: 't', replaces: true, files: [{ rows: 2 }, { rows: 1 }] },
    { name: 't__tags', replaces: true, files: [] },
  ]);
  expect(dataOf('t').map((name) => `t/${name}`)).toEqual([...tables[0].files.map(({ path }) => path), 't/README']);
  expect([dataOf('t__tags'), await pipe.query('FROM t__tags')]).toEqual([[], []]);
  expect(under('_mr_work').filter((name) => !name.startsWith('journal'))).toEqual([]);
});

test("a resource's own file limits win over the pipeline's", async () => {
  const { pipe, dataOf } = lake('jsonl', { loaderFileSize: 2 });
  const rows = Array.from({ length: 6000 }, (_, id) => ({ id }));
  await pipe.run(rows.slice(0, 6), { table: 'counted', loaderFileSize: 3 });
  await pipe.run(rows, { table: 'sized', loaderFileSize: 6000, fileMaxBytes: '64Ki' });
  expect([dataOf('counted').length, dataOf('sized').length]).toEqual([2, 3]);
});

test('text formats hold what the manual says', async () => {
  const row = {
    text: '',
    none: null,
    real: NaN,
    bytes: Uint8Array.of(255, 0),
    at: '2025-01-31T08:00:00.000001Z',
    price: '1.5',
  };
  const lineIn = async (format) => {
    const { pipe, at, dataOf } = lake(format);
    await pipe.run([row], {
      table: 't',
      columns: { none: { type: 'text' }, price: { type: 'decimal', precision: 9, scale: 2 } },
    });
    return readFileSync(at(`t/${dataOf('t')[0]}`), 'utf8')
      .trim()
      .split('\n');
  };
  const [names, cells] = (await lineIn('csv')).map((line) => line.split(','));
  const written = { real: 'NaN', bytes: '/wA=', at: row.at, price: '1.50' };
  expect(Object.fromEntries(names.map((name, index) => [name, cells[index]]))).toMatchObject({
    ...written,
    text: '""',
    none: '',
  });
  expect(JSON.parse((await lineIn('jsonl'))[0])).toMatchObject({ ...written, text: '', none: null });
});

test('columns that were added, widened and typed late read right across formats, as does a very long value', async () => {
  const { as } = lake();
  const long = 'line\n'.repeat(700_000);
  await as('csv').run([{ id: 1, size: 1, note: long }], { table: 't', columns: { late: {} } } as any);
  await as('jsonl').run([{ id: 2, size: 2, late: true, note: long }], { table: 't' });
  await as('parquet').run([{ id: 3, size: 2.5, added: '2025-01-31' }], { table: 't' });
  expect(await as('csv').query('SELECT size, late, added, note = $1 AS note FROM t ORDER BY id', [long])).toEqual([
    { size: 1, late: null, added: null, note: true },
    { size: 2, late: true, added: null, note: true },
    { size: 2.5, late: null, added: '2025-01-31', note: null },
  ]);
});

test("a folder that the user deleted is forgotten, and someone else's is refused", async () => {
  const { pipe, at } = lake();
  await pipe.run([{ id: 1 }], { table: 't' });
  rmSync(at('t'), { recursive: true });
  await pipe.run([{ id: 'now text' }], { table: 't' });
  expect(await pipe.query('SELECT id FROM t')).toEqual([{ id: 'now text' }]);
  mkdirSync(at('theirs'));
  writeFileSync(at('theirs/part.parquet'), '');
  await expect(pipe.run([{ id: 1 }], { table: 'theirs' })).rejects.toThrow('Millrace did not make it');
});

test('merge and unknown options are refused in words', async () => {
  await expect(
    lake().pipe.run([{ id: 1 }], { table: 't', writeDisposition: 'merge', primaryKey: 'id' }),
  ).rejects.toThrow(/merge.*'append', 'replace'/);
  expect(() => files({ bucketUrl: 'x', formt: 'csv' } as any)).toThrow('Did you mean "format"?');
});

test('a second run in the same working folder is refused, in this process or another', async () => {
  const { pipe, as, options, folder } = lake();
  const script = `import { files, pipeline } from 'millrace';
    await pipeline({ ...${JSON.stringify(options)}, destination: files({ bucketUrl: ${JSON.stringify(join(folder, 'lake'))} }) }).run([]).catch((error) => console.log(error.code));`;
  async function* rows() {
    await expect(as('parquet').run([])).rejects.toMatchObject({ code: 'ALREADY_RUNNING' });
    expect((await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script])).stdout).toBe(
      'ALREADY_RUNNING\n',
    );
    yield { id: 1 };
  }
  await pipe.run(rows(), { table: 't' });
  expect(await pipe.query('SELECT id FROM t')).toEqual([{ id: 1 }]);
});
