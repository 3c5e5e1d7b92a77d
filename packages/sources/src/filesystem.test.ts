import { flow } from '@millrace/streams';
import { join, relative } from 'node:path';
import { expect, it } from 'vitest';
import { filesystem } from './filesystem.js';
import { readJsonl } from './json/index.js';
import { collect, folderOf, rowsIn } from './test-support.js';

it('yields pages of files in path order, anew for each reading', async () => {
  const files = filesystem({
    bucketUrl: folderOf({ 'c.txt': '', 'a.txt': '', 'b.txt': '', 'deep/d.txt': '' }),
    filesPerPage: 2,
  });
  const namesOf = async () => (await collect(files)).map((page) => page.map(({ name }) => name));
  expect(await namesOf()).toEqual([['a.txt', 'b.txt'], ['c.txt']]);
  expect(await namesOf()).toEqual([['a.txt', 'b.txt'], ['c.txt']]);
});

it.each(['.', 'missing', 'a.txt'])('shows the resolved location when nothing matches in %s', async (folder) => {
  const location = join(folderOf({ 'a.txt': '' }), folder);
  const files = filesystem({ bucketUrl: relative('.', location), fileGlob: '*.csv' });
  await expect(rowsIn(files)).rejects.toMatchObject({
    code: 'NO_FILES',
    message: expect.stringContaining(`"*.csv" in ${location}.`),
  });
});

it('refuses bad options at once', () => {
  expect(() => filesystem({ bucketUrl: '.', fileGlobs: '*' })).toThrow('Did you mean "fileGlob"?');
  expect(() => filesystem({})).toThrow('"bucketUrl" is required');
  expect(() => filesystem({ bucketUrl: 'ftp://bucket' })).toThrow('ftp://');
});

it('lets files be filtered on their way to a reader, but not replaced', async () => {
  const files = filesystem({ bucketUrl: folderOf({ 'a.jsonl': '{"a":1}', 'b.jsonl': '{"a":2}' }) });
  expect(await rowsIn(files.filter(({ name }) => name !== 'a.jsonl').pipe(readJsonl()))).toEqual([{ a: 2 }]);
  await expect(rowsIn(flow(['a.jsonl']).pipe(readJsonl()))).rejects.toMatchObject({ code: 'INVALID_SOURCE' });
});
