import {
  appendFileSync,
  mkdirSync,
  mkdtempSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { describe, expect, it, onTestFinished } from 'vitest';
import { compileGlob } from './glob.js';
import { openStorage, getFileStamp } from './index.js';

function parentFolder(...names) {
  const root = mkdtempSync(join(tmpdir(), 'millrace [a]#%20*-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const name of names) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), name);
  }
  return root;
}

async function list(root, glob) {
  const files = [];
  for await (const file of openStorage(root).list(glob)) files.push(file);
  return files;
}

const namesOf = async (root, glob) => (await list(root, glob)).map(({ name }) => name);

describe('listing', () => {
  it('goes in the byte order of whole paths', async () => {
    const names = ['B.csv', 'a-b.csv', 'a.csv', 'a/z.csv', 'a0.csv', '～.csv', '🌍.csv'];
    expect(await namesOf(parentFolder(...names), '**/*.csv')).toEqual(names);
  });

  it.each([
    ['*', ['a.csv', 'b.json']],
    ['./x/*.csv', ['x/c.csv']],
    ['*/*.csv', ['x/c.csv', 'y/e.csv']],
    ['x/**/*.csv', ['x/c.csv', 'x/deep/d.csv']],
    ['{x/deep,y}/*.csv', ['x/deep/d.csv', 'y/e.csv']],
    ['[!a].*', ['b.json']],
    ['**/.*', ['.hidden.csv']],
    ['.git/*', ['.git/f.csv']],
    ['missing/*', []],
    ['a.csv/*', []],
  ])('matches %s', async (glob, expected) => {
    expect(
      await namesOf(
        parentFolder('a.csv', 'b.json', 'x/c.csv', 'x/deep/d.csv', 'y/e.csv', '.hidden.csv', '.git/f.csv'),
        glob,
      ),
    ).toEqual(expected);
  });

  it('looks only where a match can be', () => {
    const glob = compileGlob('logs/eu/2025-*/*.csv');
    expect(glob.prefix).toBe('logs/eu/');
    expect(
      ['logs/eu/2025-01', 'logs/eu/2024-01', 'logs/eu/2025-01/old'].map((folder) => glob.mayMatchBelow(folder)),
    ).toEqual([true, false, false]);
    expect(compileGlob('**/*.csv').mayMatchBelow('a/.git')).toBe(false);
  });

  it('reads a folder only when the listing gets there', async () => {
    const root = parentFolder('a/1.csv', 'b/2.csv');
    const names = [];
    for await (const { name } of openStorage(root).list('**'))
      if (names.push(name) === 1) writeFileSync(join(root, 'b/3.csv'), '');
    expect(names).toEqual(['a/1.csv', 'b/2.csv', 'b/3.csv']);
  });

  it.each([
    'a b',
    '50%25',
    'no#1',
    '[1]',
    'st*r',
    `it's "so"`,
    'café',
    'report (1)',
    'a+b',
    'a|b',
    '!a',
    'two\nlines',
    'q?',
  ])('takes %j as a name', async (stem) => {
    const name = `${stem}/${stem}.csv`;
    const root = parentFolder(name);
    for (const glob of ['**/*.csv', name, `${stem}/${stem}.*`])
      expect(await namesOf(pathToFileURL(root).href, glob)).toEqual([name]);
    const [file] = await list(root, '*/*');
    expect(fileURLToPath(file.url)).toBe(join(root, name));
    expect([await text(file.open()), String(await file.readBytes())]).toEqual([name, name]);
  });

  it('matches an accent however it is composed', async () => {
    expect(await namesOf(parentFolder('cafe\u0301.csv'), 'caf\u00e9*')).toHaveLength(1);
  });

  it('follows links, but not round a loop', async () => {
    const root = parentFolder('a/1.csv');
    symlinkSync(root, join(root, 'a/loop'));
    symlinkSync(parentFolder('2.csv'), join(root, 'b'));
    symlinkSync('self', join(root, 'self'));
    expect(await namesOf(root, '**/*.csv')).toEqual(['a/1.csv', 'b/2.csv']);
    expect(await namesOf(root, 'a/**/*.csv')).toEqual(['a/1.csv']);
  });

  it('reports a broken link that matches', async () => {
    const root = parentFolder();
    symlinkSync('gone', join(root, 'a.csv'));
    await expect(list(root, '*.csv')).rejects.toMatchObject({
      code: 'FILE_UNREADABLE',
      message: expect.stringContaining('a.csv'),
    });
  });

  it('refuses other schemes without showing credentials, and globs that leave the folder', async () => {
    expect(() => openStorage('ftp://me:hunter2@example.invalid/x')).toThrow(/^(?!.*hunter2).*ftp:\/\/.*local path/);
    expect(() => openStorage('file://data/x')).toThrow('file:///absolute/path');
    for (const glob of ['../*.csv', '/etc/*'])
      await expect(list('.', glob)).rejects.toMatchObject({ code: 'INVALID_OPTION' });
  });
});

describe('a file item', () => {
  it('shows only its facts, and keeps an exact stamp', async () => {
    const path = join(parentFolder('a.csv'), 'a.csv');
    const [file] = await list(dirname(path), '*');
    expect({ ...file }).toEqual({
      url: pathToFileURL(path).href,
      name: 'a.csv',
      size: 5,
      modifiedAt: statSync(path).mtime,
    });
    expect(getFileStamp(file)).toEqual({ path, size: 5, modifiedMs: statSync(path).mtimeMs });
    expect(() => getFileStamp({ ...file })).toThrow('filesystem()');
  });

  it.each([
    ['grew', (path) => appendFileSync(path, 'more')],
    ['was rewritten at the same size', (path) => utimesSync(path, 1, 1)],
    ['was deleted', (path) => rmSync(path)],
  ])('notices that it %s', async (_how, change) => {
    const root = parentFolder('a.csv');
    const [file] = await list(root, '*');
    change(join(root, 'a.csv'));
    const failure = { code: 'FILE_CHANGED', message: expect.stringContaining('a.csv') };
    await expect(text(file.open())).rejects.toMatchObject(failure);
    await expect(file.readBytes()).rejects.toMatchObject(failure);
  });

  it('notices a change in the middle of a read', async () => {
    const root = parentFolder();
    writeFileSync(join(root, 'big'), Buffer.alloc(6 << 20));
    const [file] = await list(root, '*');
    const read = async () => {
      for await (const _chunk of file.open()) appendFileSync(join(root, 'big'), 'x');
    };
    await expect(read()).rejects.toMatchObject({ code: 'FILE_CHANGED' });
  });
});

it('refuses a range of numbers, which would match only some of them', () => {
  for (const glob of ['{1..12}.csv', 'day-{01..15}/*'])
    expect(() => openStorage('.').list(glob)).toThrow('range of numbers');
});
