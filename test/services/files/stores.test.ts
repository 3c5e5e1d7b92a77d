import { files, pipeline } from 'millrace';
import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';

const ROOTS = {
  azurite: ({ bucket }) => `az://${bucket}`,
  gcs: ({ bucket }) => `gs://${bucket}`,
  sftp: ({ port, home }) => `sftp://127.0.0.1:${port}${home}`,
};

test.each(Object.keys(ROOTS))('append, a cursor, partitions and replace on %s', async (name) => {
  const destination = files({
    bucketUrl: `${ROOTS[name](server(name))}/files-${randomUUID()}`,
    credentials: server(name).credentials,
  });
  const pipe = () => pipeline({ name: 'shop', destination, workDir: tempFolder(), progress: false });
  const rows = [
    { id: 1, tag: 'a/b' },
    { id: 2, tag: null },
    { id: 3, tag: 'é' },
  ];
  for (const count of [2, 3])
    await pipe().run(rows.slice(0, count), { table: 't', partitionBy: 'tag', incremental: { cursor: 'id' } });
  expect(await pipe().query('SELECT id, tag FROM t ORDER BY id')).toEqual(rows);
  await pipe().run(rows.slice(2), { table: 't', writeDisposition: 'replace' });
  expect(await pipe().query('SELECT id, tag FROM t')).toEqual(rows.slice(2));
});
