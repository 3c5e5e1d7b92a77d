// What every store must do. It runs on disk here, and on the servers in test/services/storage.
import { isUnfinished, openStore, type Credentials } from '@millrace/storage';
import { copyFiles, filesystem, readCsv, storageOf } from 'millrace';
import { createHash, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { expect, it } from 'vitest';
import { memoryProject, project, tempFolder } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

export interface Place {
  bucketUrl: string;
  credentials?: Credentials;
}

/** Quick to retry, so that a test of a failure does not sit out the waits. */
export const HASTY = { maxAttempts: 3, firstDelayMs: 5, stallMs: 60_000 };
export const MIB = 2 ** 20;
/** More than one part of an upload. */
export const LARGE = randomBytes(9 * MIB);

export const digestOf = (bytes: Uint8Array) => createHash('sha1').update(bytes).digest('hex');
export const streamed = (bytes: Buffer, size = bytes.length) => ({ size, open: () => Readable.from(pieces(bytes)) });

function* pieces(bytes: Buffer) {
  for (let at = 0; at < bytes.length; at += 100_003) yield bytes.subarray(at, at + 100_003);
}

export async function all<Item>(items: AsyncIterable<Item>) {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

export const namesOf = async (files: AsyncIterable<{ name: string }>) => (await all(files)).map(({ name }) => name);
export const inByteOrder = (names: string[]) =>
  names.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));

/** `newPlace` gives an empty folder of the store. */
export function testStore(newPlace: () => Place) {
  async function storeWith(...names: string[]) {
    const place = newPlace();
    const store = openStore(place.bucketUrl, place.credentials, HASTY);
    await Promise.all(names.map((name) => store.write(name, name)));
    return { place, store };
  }

  it('takes every name literally, and gives each a URL of its own', async () => {
    const stems = ['a b', 'a%20b', 'a+b', '50%', 'no#1', 'q?x=1', '[1]', 'st*r', 'café', 'a&b<c>', `it's "so"`, '日本'];
    const names = inByteOrder(stems.map((stem) => `${stem}/${stem}.csv`));
    const { store } = await storeWith(...names);
    const files = await all(store.list('*/*.csv'));
    expect(files.map(({ name }) => name)).toEqual(names);
    expect(new Set(files.map(({ url }) => url)).size).toBe(names.length);
    for (const file of files) {
      expect(await text(file.open())).toBe(file.name);
      expect(await store.file(file.name)).toMatchObject({ url: file.url, size: Buffer.byteLength(file.name) });
      expect(await namesOf(store.list(file.name))).toContain(file.name);
      await store.copy(file.name, `copies/${file.name}`);
      expect(String(await (await store.file(`copies/${file.name}`))!.readBytes())).toBe(file.name);
    }
    await store.delete([...names, ...names.map((name) => `copies/${name}`), 'never there']);
    expect([await namesOf(store.filesIn('')), await store.folders('')]).toEqual([[], []]);
  });

  it('lists in byte order, by glob and by folder', async () => {
    const names = ['B.csv', 'a-b.csv', 'a.csv', 'a/deep/y.csv', 'a/z.csv', 'a0.csv', 'b/x.csv', '～.csv', '🌍.csv'];
    const { store } = await storeWith(...names, 'a/.hidden.csv', 'a/z.json');
    expect(await namesOf(store.list('**/*.csv'))).toEqual(names);
    expect(await namesOf(store.list('a*.csv'))).toEqual(['a-b.csv', 'a.csv', 'a0.csv']);
    expect(await namesOf(store.list('*/*.csv'))).toEqual(['a/z.csv', 'b/x.csv']);
    expect(await namesOf(store.list('*/deep/*'))).toEqual(['a/deep/y.csv']);
    expect(await namesOf(store.list('{a/deep,b}/*.csv'))).toEqual(['a/deep/y.csv', 'b/x.csv']);
    expect(await namesOf(store.filesIn('a/'))).toEqual(['a/.hidden.csv', 'a/deep/y.csv', 'a/z.csv', 'a/z.json']);
    expect([await store.folders(''), await store.folders('a/'), await store.folders('none/')]).toEqual([
      ['a', 'b'],
      ['deep'],
      [],
    ]);
    expect([
      await namesOf(store.list('none/*')),
      await namesOf(store.list('a.csv/*')),
      await store.file('a'),
      await store.file('none'),
    ]).toEqual([[], [], undefined, undefined]);
  });

  it('counts what it lists and reads', async () => {
    const { store } = await storeWith('a.csv', 'b.csv', 'c.txt');
    const counts = {};
    const [file] = await all(
      store.list('*.csv', undefined, (name, amount) => (counts[name] = (counts[name] ?? 0) + amount)),
    );
    await Promise.all([file.readBytes(), text(file.open())]);
    expect(counts).toMatchObject({ foldersListed: 1, namesListed: 3, filesRead: 1, bytesRead: 5 });
    expect(Math.abs(file.modifiedAt.getTime() - Date.now())).toBeLessThan(600_000);
  });

  it('writes a large stream, an empty file and over a file, and reads ranges', async () => {
    const { store } = await storeWith('large');
    await Promise.all([store.write('large', streamed(LARGE)), store.write('empty', '')]);
    const [empty, large] = await all(store.filesIn(''));
    expect([empty.size, (await empty.readBytes()).length, digestOf(await buffer(large.open()))]).toEqual([
      0,
      0,
      digestOf(LARGE),
    ]);
    for (const [start, end] of [
      [0, 1],
      [5, 5],
      [8 * MIB - 3, 8 * MIB + 3],
      [LARGE.length - 8, LARGE.length + 100],
    ]) {
      expect(await buffer(large.open({ start, end }))).toEqual(LARGE.subarray(start, end));
    }
    expect(() => large.open({ start: 5, end: 2 })).toThrow('start <= end');
  });

  it('keeps the old file, and nothing else, when a write fails or is stopped', async () => {
    const { store } = await storeWith('a');
    await expect(store.write('a', streamed(LARGE, LARGE.length + 1))).rejects.toThrow('Nothing was written');
    await expect(store.write('a', streamed(Buffer.from('too long'), 3))).rejects.toThrow('Nothing was written');
    const stop = new AbortController();
    const stuck = { size: LARGE.length, open: () => new Readable({ read: () => stop.abort(new Error('stopped')) }) };
    await expect(store.write('a', stuck, stop.signal)).rejects.toThrow('stopped');
    await expect.poll(() => namesOf(store.filesIn('')), { timeout: 10_000 }).toEqual(['a']);
    expect(await text((await store.file('a'))!.open())).toBe('a');
  });

  it('lets one of several callers create a file', async () => {
    const { place, store } = await storeWith();
    const rivals = [
      store,
      store,
      openStore(place.bucketUrl, place.credentials),
      openStore(place.bucketUrl, place.credentials),
    ];
    for (const name of ['log/1', 'log/2', 'log/3', 'log/4']) {
      const wins = await Promise.all(rivals.map((rival, index) => rival.create(name, `by ${index}`)));
      expect(wins.filter(Boolean)).toHaveLength(1);
      expect(await store.create(name, `by ${wins.indexOf(true)}`)).toBe(false);
      expect(await text((await store.file(name))!.open())).toBe(`by ${wins.indexOf(true)}`);
    }
    expect((await namesOf(store.filesIn(''))).filter(isUnfinished)).toEqual([]);
  });

  it('notices a file that changed or went after it was listed', async () => {
    const { store } = await storeWith('changed', 'gone');
    await store.write('empty', '');
    const files = await all(store.list('*'));
    await Promise.all([
      store.write('changed', 'longer than it was'),
      store.write('empty', 'full'),
      store.delete(['gone']),
    ]);
    for (const file of files) {
      const failure = { code: 'FILE_CHANGED', message: expect.stringContaining(file.name) };
      await expect(text(file.open())).rejects.toMatchObject(failure);
      await expect(file.readBytes()).rejects.toMatchObject(failure);
    }
  });

  it('refuses names that leave the folder', async () => {
    const { store } = await storeWith();
    for (const name of ['../a', '/a', 'a//b', 'a/', '', 'a/./b', 'a\\..\\..\\b']) {
      await expect(store.write(name, 'x')).rejects.toMatchObject({ code: 'INVALID_OPTION' });
      await expect(store.delete([name])).rejects.toMatchObject({ code: 'INVALID_OPTION' });
    }
    await expect(store.copy('none', 'b')).rejects.toThrow('no such file');
  });

  it('copies files in and out, and hands the storage to user code', async () => {
    const [place, { data, write }, back] = [newPlace(), memoryProject(), tempFolder()];
    for (const name of ['a 1.bin', 'in/b#2.bin']) write(name, Buffer.from([0xff, 0, name.length]));
    const copies = await copyFiles(filesystem({ bucketUrl: data, fileGlob: '**' }), place.bucketUrl, {
      credentials: place.credentials,
    });
    expect(copies.map(({ name, size }) => [name, size])).toEqual([
      ['a 1.bin', 3],
      ['in/b#2.bin', 3],
    ]);
    const [page] = await all(filesystem({ ...place, fileGlob: '**' }));
    expect(page.map(({ url }) => url)).toEqual(copies.map(({ url }) => url));
    await copyFiles(page, back);
    expect([...readFileSync(join(back, 'in/b#2.bin'))]).toEqual([0xff, 0, 10]);

    const storage = storageOf(page);
    await storage.write('done/b.bin', page[1]);
    await storage.delete(page[1].name);
    expect(await namesOf(storage.list('**'))).toEqual(['a 1.bin', 'done/b.bin']);
  });

  it('loads each new CSV file once', async () => {
    const { place, store } = await storeWith();
    const { pipe } = project();
    const load = () =>
      pipe.run(filesystem({ ...place, fileGlob: '*.csv', incremental: true }).pipe(readCsv()), { table: 'probes' });
    await store.write('b é.csv', 'probe;temp\np1;21,5\n');
    await load();
    await store.write('a #.csv', 'probe;temp\np2;3,25\n');
    await load();
    expect(await rowsIn(pipe, 'probes')).toEqual([
      { probe: 'p1', temp: 21.5 },
      { probe: 'p2', temp: 3.25 },
    ]);
  });
}
