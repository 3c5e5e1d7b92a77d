import { filesystem, flow, readJsonl, type FileItem } from 'millrace';
import { once } from 'node:events';
import { linkSync, mkdirSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { advised, healthy } from './support.js';

/** Twenty files, whose reader fetches each from a slow server. */
async function remoteFiles() {
  const place = memoryProject();
  for (let index = 0; index < 20; index++) place.write(`${index}.json`, '');
  const requests = { open: 0, most: 0 };
  const server = createServer((request, response) => {
    requests.most = Math.max(requests.most, ++requests.open);
    setTimeout(() => {
      requests.open--;
      response.end(JSON.stringify([{ path: request.url }]));
    }, 150);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  async function* download(pages: AsyncIterable<Pick<FileItem, 'name'>[]>) {
    for await (const files of pages) {
      for (const { name } of files)
        yield (await (
          await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}/${name}`)
        ).json()) as object[];
    }
  }
  return { ...place, requests, download, read: () => filesystem({ bucketUrl: place.data }).pipe(download) };
}

test('remote files read one by one', async () => {
  const { pipe, workDir, read, requests } = await remoteFiles();
  await pipe.run(read(), { table: 't' });
  const { finding, change } = advised(workDir, 'serial-files');
  expect(finding).toContain('20 files one at a time');
  expect(change).toContain('.parallelize()');
  expect(requests.most).toBe(1);

  await pipe.run(read().parallelize(), { table: 't' });
  expect(healthy(workDir).tables[0].rows).toBe(20);
  expect(requests.most).toBeGreaterThan(2);
});

test('.parallelize() with too few pages', async () => {
  const { pipe, workDir, download, requests } = await remoteFiles();
  const names = flow(Array.from({ length: 20 }, (_, index) => ({ name: `${index}.json` })));
  await pipe.run(names.pipe(download).parallelize(), { table: 't' });
  const { finding, change } = advised(workDir, 'few-pages');
  expect(finding).toContain('1 page for 5 workers');
  expect(requests.most).toBe(1);

  await pipe.run(
    names
      .chunk(Number(/\.chunk\((\d+)\)/.exec(change)![1]))
      .pipe(download)
      .parallelize(),
    { table: 't' },
  );
  expect(healthy(workDir).resources[0].counts.stepPages).toBe(10);
  expect(requests.most).toBeGreaterThan(2);
});

test('listing far more than the glob needs', async () => {
  const { pipe, workDir, write, data } = memoryProject();
  write('exports/orders.jsonl', '{"id":1}\n');
  const picture = write('picture.png', '');
  mkdirSync(join(data, 'pictures'));
  for (let index = 0; index < 20_000; index++) linkSync(picture, join(data, 'pictures', `${index}.png`));
  const run = (fileGlob) => pipe.run(filesystem({ bucketUrl: data, fileGlob }).pipe(readJsonl()), { table: 't' });
  await run('**/*.jsonl');
  const { finding, change } = advised(workDir, 'wide-listing');
  expect(finding).toContain('listed 20,004 names to match 1');
  expect(change).toContain('Start fileGlob with the folders');

  await run('exports/*.jsonl');
  expect(healthy(workDir).resources[0].counts).toMatchObject({ namesListed: 1, filesMatched: 1 });
});
