import { flow, readCsv, readJson, readJsonl, readParquet, type FileItem } from 'millrace';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { bucketOf, parquetOf } from './support.js';

async function* readText(pages: AsyncIterable<FileItem[]>) {
  for await (const files of pages)
    for (const file of files) yield [{ text: (await file.readBytes()).toString(), file: file.url }];
}

const options = { fileColumn: 'file' };
const names = Array.from({ length: 20 }, (_, index) => `f${10 + index}`);

test.each([
  ['readCsv', readCsv(options), () => 'id,v\n1,x\n'],
  ['readJsonl', readJsonl(options), () => '{"id":1}\n'],
  ['readJson', readJson(options), () => '[{"id":1}]'],
  ['readParquet', readParquet(options), () => parquetOf('SELECT 1 AS id')],
  ['a custom reader', readText, () => 'x'],
])(
  '%s fetches twenty files one at a time, or several at once below .parallelize(), in order',
  async (_, reader: any, make) => {
    const content = await make();
    for (const [isParallel, most] of [
      [false, 1],
      [true, 4],
    ]) {
      // Among files that start together, the later ones finish first.
      const { files, traffic } = bucketOf(Object.fromEntries(names.map((name) => [name, content])), {
        delay: (index) => 9 - 2 * (index % 4),
      });
      const { pipe } = memoryProject({ extractParallelism: 4 });
      await pipe.run(isParallel ? files().pipe(reader).parallelize() : files().pipe(reader), { table: 't' });
      expect(await pipe.query('SELECT file FROM t ORDER BY _mr_id')).toEqual(
        names.map((name) => ({ file: `s3://bucket/${name}` })),
      );
      expect(traffic.mostOpen).toBe(most);
    }
  },
);

test.each([
  ['readCsv', readCsv()],
  ['readJsonl', readJsonl()],
  ['readParquet', readParquet()],
])('an abort ends the stalled downloads of %s', async (_, reader) => {
  const controller = new AbortController();
  const streams: Readable[] = [];
  const open = () => {
    if (streams.push(new Readable({ read() {} })) === 3) setImmediate(() => controller.abort());
    return streams.at(-1);
  };
  const files: any[] = names.map((name) => ({ url: `s3://bucket/${name}`, name, size: 10, open }));
  await expect(
    memoryProject().pipe.run(flow(files).pipe(reader).parallelize(), { table: 't', signal: controller.signal }),
  ).rejects.toMatchObject({ code: 'ABORTED' });
  expect(streams.every(({ destroyed }) => destroyed)).toBe(true);
});
