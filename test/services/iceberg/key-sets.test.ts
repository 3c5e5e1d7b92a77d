import { iceberg } from 'millrace';
import { describe, expect, test } from 'vitest';
import { keys, openDataset } from '../../support/hand-built-loads.js';
import { testCatalog, testKeySets, type Target } from '../../support/key-sets.js';
import { front, isCommit, pass, seaweed } from './support.js';
import { destination } from './target.mjs';

const tableUrl = (dataset: string, table: string): string =>
  `${seaweed.catalogUrl}/v1/namespaces/${dataset}/tables/${table}`;

const openTarget = (): Target => ({
  destination: destination(),
  dropTable: (dataset, table) => fetch(tableUrl(dataset, table), { method: 'DELETE' }),
});

describe('shared cases', () => {
  testKeySets(openTarget);
  testCatalog(openTarget);
});

test('describe asks the catalog only for the named tables', async () => {
  const paths: string[] = [];
  const catalog = await front((call) => {
    paths.push(call.path);
    return pass(call);
  });
  const { name, client, commit } = await openDataset(iceberg({ ...seaweed, ...catalog }));
  await commit({ columns: { id: 'bigint' }, rows: [{ id: 1, tags: ['a'] }] });
  paths.length = 0;
  await client.describe(['t']);
  expect(paths).toEqual([`/v1/namespaces/${name}/tables/t`]);
});

test('deletions by a new nullable column are made again after another writer has changed the table', async () => {
  let rivalUrl: string | undefined;
  const catalog = await front(async (call) => {
    if (!rivalUrl || !isCommit(call, 't')) return pass(call);
    const updates = [{ action: 'set-properties', updates: { rival: 'yes' } }];
    await fetch(rivalUrl, { method: 'POST', body: JSON.stringify({ requirements: [], updates }) });
    rivalUrl = undefined;
    return { status: 409, body: JSON.stringify({ error: { message: 'The table has changed.' } }) };
  });
  const { name, commit, values } = await openDataset(iceberg({ ...seaweed, ...catalog }));
  const first = await commit({ columns: { id: 'bigint' }, rows: [{ id: 1, tags: ['a'] }] });
  await commit({ columns: { id: 'bigint' }, rows: [{ id: 2, tags: ['b'] }] });
  rivalUrl = tableUrl(name, 't');
  await commit({
    columns: { id: 'bigint', _mr_writer: 'bigint' },
    nullableKeys: ['_mr_writer'],
    deletions: [keys(['_mr_load_id', '_mr_writer'], { _mr_load_id: first })],
  });
  expect([rivalUrl, await values('SELECT id FROM t'), await values('SELECT tag FROM t__tags')]).toEqual([
    undefined,
    [2],
    ['b'],
  ]);
});
