import { openStore } from '@millrace/storage';
import { filesystem, readCsv } from 'millrace';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { namesOf, testStore } from '../../storage/suite.js';
import { memoryProject, tempFolder } from '../../support/project.js';
import { rowsIn } from '../../support/tables.js';
import { server } from '../support/servers.mjs';
import { readInProgram, testBucket, testRemote } from './remote.js';

const { port, bucket: open, credentials, wrongKey } = server('gcs');
const { endpoint, projectId } = credentials;
const bucket = `${open}-private`;
const placeAt = (at, id) => ({
  bucketUrl: `gs://${bucket}/storage ${id}%20`,
  credentials: { ...credentials, endpoint: `http://127.0.0.1:${at}` },
});
const target = { port, placeAt, wrong: { credentials: { key: wrongKey }, secret: 'not-the-secret' } };

testStore(() => placeAt(port, crypto.randomUUID()));
testRemote(target);
testBucket(target, (client, key, bytes, contentEncoding) =>
  client.bucket(bucket).file(key).save(bytes, { resumable: false, validation: false, metadata: { contentEncoding } }),
);

it('signs in by the default credentials or a token, and lets the process end', async () => {
  const { bucketUrl } = placeAt(port, crypto.randomUUID());
  await openStore(bucketUrl, { endpoint, projectId, accessToken: 'gcs-access-token' }).write('a', 'found');
  await expect(
    namesOf(openStore(bucketUrl, { endpoint, projectId, accessToken: 'an-expired-token' }).list('*')),
  ).rejects.toMatchObject({ code: 'ACCESS_DENIED' });
  const keyFile = join(tempFolder(), 'key.json');
  writeFileSync(keyFile, credentials.key);
  expect(
    await readInProgram(
      { bucketUrl, credentials: { endpoint, projectId, anonymous: false } },
      { GOOGLE_APPLICATION_CREDENTIALS: keyFile },
    ),
  ).toBe('found');
});

it('does not sign in to an emulator unless given a key', async () => {
  const store = openStore(`gs://${open}/${crypto.randomUUID()}`, { endpoint });
  await store.write('a', 'a');
  expect(await namesOf(store.list('*'))).toEqual(['a']);
  await expect(namesOf(openStore(`gs://${bucket}`, { endpoint }).list('*'))).rejects.toMatchObject({
    code: 'ACCESS_DENIED',
  });
});

it('does not load a file again for new metadata, which moves its time, but does for new bytes', async () => {
  const folder = crypto.randomUUID();
  const bucketUrl = `gs://${open}/${folder}`;
  const store = openStore(bucketUrl, { endpoint });
  const { pipe } = memoryProject();
  // The emulator takes this call only at its short path.
  const patch = {
    method: 'PATCH',
    headers: { 'content-type': 'application/json' },
    body: '{"metadata":{"owner":"sales"}}',
  };
  const relabel = async () =>
    expect((await fetch(`${endpoint}/b/${open}/o/${folder}%2Fa.csv`, patch)).status).toBe(200);
  for (const change of [() => store.write('a.csv', 'n\n1\n'), relabel, () => store.write('a.csv', 'n\n2\n')]) {
    await change();
    await pipe.run(
      filesystem({ bucketUrl, credentials: { endpoint }, incremental: true, onChange: 'append' }).pipe(readCsv()),
      {
        table: 't',
      },
    );
  }
  expect(await rowsIn(pipe, 't')).toEqual([{ n: 1 }, { n: 2 }]);
});
