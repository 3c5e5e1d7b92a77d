import { openStore } from '@millrace/storage';
import { copyFiles, filesystem, readCsv, storageOf } from 'millrace';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { memoryProject, project, tempFolder } from '../support/project.js';
import { rowsIn } from '../support/tables.js';
import { all, LARGE, streamed, testStore } from './suite.js';

describe('a folder', () => {
  testStore(() => ({ bucketUrl: join(tempFolder(), 'not [yet] there') }));

  it('never shows half of a file', async () => {
    const root = tempFolder();
    const sizes = new Set();
    let isDone = false;
    const writing = Promise.all([
      openStore(root).create('a', LARGE),
      openStore(root).write('b', streamed(LARGE)),
    ]).finally(() => (isDone = true));
    for (let last = false; !last;) {
      last = isDone;
      for (const { size } of await all(openStore(root).list('*'))) sizes.add(size);
    }
    await writing;
    expect([...sizes]).toEqual([LARGE.length]);
  });

  it('writes into a folder that others keep emptying', async () => {
    const store = openStore(tempFolder());
    const churn = async (name) => {
      for (let round = 0; round < 15; round++)
        await store.write(`x/y/${name}`, name).then(() => store.delete([`x/y/${name}`]));
    };
    await Promise.all(['a', 'b', 'c'].map(churn));
    expect(readdirSync(store.location)).toEqual([]);
  });
});

describe('copyFiles', () => {
  it('is a Flow that copies only new files, and can be read on', async () => {
    const { pipe, data, write, folder } = project();
    const copies = () => copyFiles(filesystem({ bucketUrl: data, incremental: true }), join(folder, 'landing'));
    write('a.csv', 'n\n1\n');
    await pipe.run(copies(), { table: 'copies' });
    write('b.csv', 'n\n2\n');
    await pipe.run(copies(), { table: 'copies' });
    expect(await rowsIn(pipe, 'copies')).toMatchObject([
      { name: 'a.csv', size: 4, url: expect.stringContaining('/landing/a.csv') },
      { name: 'b.csv' },
    ]);
    await pipe.run(copies().pipe(readCsv()), { table: 'numbers' });
    expect(await rowsIn(pipe, 'numbers')).toEqual([{ n: 1 }, { n: 2 }]);
  });

  it('keeps the order over several pages, and takes a single item', async () => {
    const { data, write, folder } = memoryProject();
    const names = Array.from({ length: 120 }, (_, index) => `${1000 + index}.txt`);
    for (const name of names) write(name, name);
    const copies = await copyFiles(filesystem({ bucketUrl: data, filesPerPage: 7 }), join(folder, 'out'), {
      concurrency: 16,
    });
    expect(copies.map(({ name }) => name)).toEqual(names);
    await copyFiles(copies[3], join(folder, 'one'));
    expect(readFileSync(join(folder, 'one/1003.txt'), 'utf8')).toBe('1003.txt');
  });

  it('refuses what would lose a file or never end', async () => {
    const { data, write, folder } = memoryProject();
    for (const name of ['x/a.txt', 'y/a.txt']) write(name, name);
    const twins = await Promise.all(
      ['x', 'y'].map(async (name) => (await all(filesystem({ bucketUrl: join(data, name) }))).flat()),
    );
    await expect(async () => copyFiles(twins, join(folder, 'out'))).rejects.toThrow('would both become "a.txt"');
    await expect(async () =>
      copyFiles(filesystem({ bucketUrl: data, fileGlob: '**' }), join(data, 'y')),
    ).rejects.toThrow('in the folder that the copies go to');
    await expect(async () => copyFiles(['a.txt'], folder)).rejects.toMatchObject({ code: 'INVALID_SOURCE' });
    await expect(async () => copyFiles(twins[0], 'https://127.0.0.1:1/x/')).rejects.toThrow('can only be read');
    expect(() => copyFiles([], folder, { concurency: 2 })).toThrow('Did you mean "concurrency"');
  });
});

describe('storageOf', () => {
  it('leaves an emptied folder, and says what it cannot do', async () => {
    const { data, write } = memoryProject();
    write('inbox/a.txt', 'a');
    const files = filesystem({ bucketUrl: data, fileGlob: 'inbox/*' });
    const [[file]] = await all(files);
    await storageOf(file).delete([file.name]);
    expect(existsSync(join(data, 'inbox'))).toBe(true);
    await expect(storageOf(file).withClient(() => {})).rejects.toThrow('no client');
    for (const wrong of [[], { ...file }, files]) expect(() => storageOf(wrong)).toThrow('storageOf() takes');
  });
});
