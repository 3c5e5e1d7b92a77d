import { files, type Pipeline } from 'millrace';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { project, tempFolder } from '../support/project.js';

const TABLE = { table: 't' } as const;

async function expectRaisedByCommit(pipe: Pipeline): Promise<void> {
  const content = (): Promise<unknown> => pipe.query('SELECT id, version FROM t, _mr_format ORDER BY id');
  await pipe.run([]);
  expect(await content()).toEqual([{ id: 1, version: 1 }]);
  await pipe.run([{ id: 2 }], TABLE);
  expect(await content()).toEqual([1, 2].map((id) => ({ id, version: 2 })));
}

function setJournalVersion(bucketUrl: string, formatVersion: number): void {
  const folder = join(bucketUrl, 'main/_mr_work/journal/entries');
  for (const name of readdirSync(folder)) {
    const entry: object = JSON.parse(readFileSync(join(folder, name), 'utf8'));
    writeFileSync(join(folder, name), JSON.stringify({ ...entry, formatVersion }));
  }
}

test('a DuckDB dataset of version 1 becomes version 2 with its next commit', async () => {
  const { pipe, file } = project();
  await pipe.run([{ id: 1 }], TABLE);
  expect(await pipe.query('FROM _mr_format')).toEqual([{ version: 2 }]);
  await runByHand('UPDATE _mr_format SET version = 1', file);
  await expectRaisedByCommit(pipe);
});

test('a journal of version 1 has its intent finished, and becomes version 2 with its next commit', async () => {
  const bucketUrl = tempFolder();
  const { pipe, open } = project({ destination: files({ bucketUrl }) });
  // A file in the place of the markers' folder fails the load after its intent.
  const obstacle = join(bucketUrl, 'main/_mr_loads');
  mkdirSync(join(bucketUrl, 'main'));
  writeFileSync(obstacle, '');
  await expect(pipe.run([{ id: 1 }], TABLE)).rejects.toThrow('is recorded');
  rmSync(obstacle);
  setJournalVersion(bucketUrl, 1);
  const elsewhere = open({ workDir: tempFolder() });
  await expectRaisedByCommit(elsewhere);
  expect(await elsewhere.query('SELECT count(*) AS loads FROM _mr_loads')).toEqual([{ loads: 2 }]);

  setJournalVersion(bucketUrl, 3);
  await expect(elsewhere.query('FROM t')).rejects.toMatchObject({ code: 'FORMAT_TOO_NEW' });
});
