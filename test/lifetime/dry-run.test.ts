import { copyFiles, defineResource, defineSource, duckdb, filesystem, readCsv, restClient, storageOf } from 'millrace';
import { defineChangeSource } from 'millrace/connector';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { destination as lake } from '../destinations/files-target.mjs';
import { project, tempFolder } from '../support/project.js';

const DRY = { dryRun: true };
const listFiles = (folder: string) => readdirSync(folder, { recursive: true }).sort();

test.for([(folder: string) => duckdb(join(folder, 'new', 'a.duckdb')), lake])(
  'it makes no file or folder',
  async (at) => {
    const place = tempFolder();
    const { open, folder } = project();
    const destination = at(place);
    const before = listFiles(place);
    const report = await open({ destination }).run([{ id: 1, tags: ['a'] }], { table: 't', ...DRY });
    expect(report).toMatchObject({ dryRun: true, loadIds: [], resources: { t: { status: 'sampled' } } });
    expect(report.tables).toEqual({ t: { rows: 1 }, t__tags: { rows: 1 } });
    expect([listFiles(place), listFiles(folder)]).toEqual([before, []]);
  },
);

test('it leaves a database and its working folder as they are, under refresh and with bad rows', async () => {
  const { pipe, folder, file } = project();
  const options = { table: 't', writeDisposition: 'merge', primaryKey: 'id', onBadRow: 'quarantine' } as const;
  await pipe.run([{ id: 1, n: 1 }], options);
  const before = [listFiles(folder), readFileSync(file, 'base64')];
  const report = await pipe.run([{ id: 2, n: 'two' }, { n: 3 }], { ...options, ...DRY });
  expect(report.resources.t.quarantinedRows).toBe(1);
  expect(report.schemaChanges).toMatchObject([{ column: 'n__v_text', change: 'new variant' }]);
  await pipe.run([{ id: 3 }], { ...options, ...DRY, refresh: true });
  expect([listFiles(folder), readFileSync(file, 'base64')]).toEqual(before);
});

test('it samples an endless source past its cursor, and calls a transformer a few times', async () => {
  const { pipe } = project();
  let [calls, isClosed] = [0, false];
  const numbers = defineResource({ name: 'numbers', incremental: { cursor: 'n', initialValue: 5000 } }, function* () {
    try {
      for (let n = 0; ; n += 300) yield Array.from({ length: 300 }, (_, index) => ({ n: n + index }));
    } finally {
      isClosed = true;
    }
  });
  const details = defineResource({ name: 'details', from: 'numbers' }, (_row: any, { isDryRun }: any) => {
    calls++;
    return isDryRun ? [{ a: 1 }] : [];
  });
  const { tables } = await pipe.run(defineSource({ name: 's' }, [numbers, details]), DRY);
  expect([tables, calls, isClosed]).toEqual([{ numbers: { rows: 1000 }, details: { rows: 20 } }, 20, true]);
});

test('it fails as the run would, and samples the other resources', async () => {
  const { pipe } = project();
  const frozen = (row: object) => defineResource({ name: 'a', schemaContract: { columns: 'freeze' } }, () => [row]);
  await pipe.run(frozen({ id: 1 }));
  await expect(
    pipe.run([frozen({ id: 2, more: 1 }), defineResource({ name: 'b' }, () => [{ id: 1 }])], DRY),
  ).rejects.toMatchObject({
    code: 'CONTRACT_VIOLATED',
    report: { resources: { b: { status: 'sampled' } } },
  });
});

test('it shows what a backfill would add', async () => {
  const { pipe } = project();
  const options = { table: 't', incremental: { cursor: 'id' } } as const;
  await pipe.run([{ id: 1 }, { id: 9 }], options);
  const { tables } = await pipe.run([{ id: 1 }, { id: 2 }], { ...options, ...DRY, backfill: { from: 0, to: 5 } });
  expect(tables).toEqual({ t: { rows: 1 } });
});

test('it copies, deletes and remembers no file', async () => {
  const { pipe, write, data, folder } = project();
  write('a.csv', `id\n${Array.from({ length: 1500 }, (_, id) => id).join('\n')}\n`);
  const archived = defineResource({ name: 'rows', incremental: { commitEvery: 10 } }, () =>
    copyFiles(filesystem({ bucketUrl: data, incremental: true }), join(folder, 'archive')).pipe(readCsv()),
  );
  const tidy = defineResource({ name: 'tidy' }, async function* () {
    await copyFiles(filesystem({ bucketUrl: data }), join(folder, 'done'));
    for await (const files of filesystem({ bucketUrl: data })) await storageOf(files).delete('a.csv');
    yield { id: 1 };
  });
  expect((await pipe.run([archived, tidy], DRY)).tables.rows).toEqual({ rows: 1000 });
  expect(listFiles(folder)).toEqual(['data', join('data', 'a.csv')]);
  expect((await pipe.run(archived)).tables.rows).toEqual({ rows: 1500 });
});

test('it samples the tables of a change log, and neither reads nor acknowledges the log', async () => {
  const { pipe } = project();
  const table = { name: 't', primaryKey: 'id' };
  const calls: string[] = [];
  const source = defineChangeSource<number>({
    name: 'log',
    open: () => ({
      read: () => (
        calls.push('read'),
        [
          { operation: 'insert', table, rows: [{ id: 1 }] },
          { operation: 'checkpoint', position: 1 },
        ]
      ),
      acknowledge: () => void calls.push('acknowledge'),
      readTables: () => [{ table, read: () => [{ rows: [{ id: 1, note: 'x' }] }] }],
    }),
  });
  await pipe.run(source);
  calls.length = 0;
  expect((await pipe.run(source, DRY)).schemaChanges).toMatchObject([{ table: 't', column: 'note' }]);
  expect(calls).toEqual([]);
});

test('it hands a rotated refresh token to onRefreshToken, since the old one has ended', async () => {
  const server = createServer((request, response) => {
    const body = request.url === '/token' ? { access_token: 'access-1', refresh_token: 'rotated-1' } : [{ id: 1 }];
    response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  onTestFinished(() => void server.close());
  const saved: string[] = [];
  const api = restClient({
    baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    auth: {
      type: 'oauth2',
      tokenUrl: '/token',
      clientId: 'me',
      refreshToken: 'original-1',
      onRefreshToken: (token) => void saved.push(token),
    },
  });
  await project().pipe.run(
    defineResource({ name: 'rows' }, () => api.paginate('/rows')),
    DRY,
  );
  expect(saved).toEqual(['rotated-1']);
});
