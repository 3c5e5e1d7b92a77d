// Files that are packed or encoded in other ways, files of other formats, and files that cannot be read.
import { gzipSync, zipSync } from 'fflate';
import { defineResource, defineSource, filesystem, readCsv, readExcel, readJson, readJsonl } from 'millrace';
import { describe, expect, test } from 'vitest';
import { buildSheet } from '../excel/workbook.js';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

const ROWS = [
  { id: 1, name: 'café' },
  { id: 2, name: '€' },
];
const TEXTS = {
  csv: [readCsv, 'id,name\r\n1,café\r\n2,€\r\n'],
  json: [readJson, JSON.stringify(ROWS)],
  jsonl: [readJsonl, ROWS.map((row) => JSON.stringify(row)).join('\n')],
} as const;

/** A zstd frame of one block that is stored as it is. */
function zstdFrame(bytes: Buffer) {
  const blockHeader = Buffer.alloc(3);
  blockHeader.writeUIntLE(bytes.length * 8 + 1, 0, 3);
  return Buffer.concat([Buffer.from('28b52ffd0058', 'hex'), blockHeader, bytes]);
}

function start(reader: () => any, listing = {}) {
  const project = memoryProject();
  return {
    ...project,
    run: (options = {}) =>
      project.pipe.run(filesystem({ bucketUrl: project.data, ...listing }).pipe(reader()), { table: 't', ...options }),
    ids: async () => (await rowsIn(project.pipe, 't')).map(({ id }) => id),
  };
}

describe.each(Object.entries(TEXTS))('%s', (extension, [reader, text]) => {
  const bytes = Buffer.from(text);
  const utf16 = Buffer.from(`\uFEFF${text}`, 'utf16le');

  test.each([
    ['UTF-16LE', 'a', utf16],
    ['UTF-16BE', 'a', Buffer.from(utf16).swap16()],
    ['zstd in two frames', 'a', Buffer.concat([zstdFrame(bytes.subarray(0, 9)), zstdFrame(bytes.subarray(9))])],
    ['a zip', 'a.zip', zipSync({ [`in/b.${extension}`]: bytes, [`__MACOSX/in/._b.${extension}`]: utf16 })],
  ])('loads from %s', async (_, name, content) => {
    const { write, run, pipe } = start(reader);
    write(name, content);
    expect((await run()).warnings).toEqual([]);
    expect(await rowsIn(pipe, 't')).toEqual(ROWS);
  });

  test.each([
    ['\n<!DOCTYPE html>\n<html>Sign in</html>\n', /is an HTML page/],
    ['<?xml version="1.0"?><Error/>', /is an XML document/],
    ['BZh91AY&SY', /is a bzip2 file/],
    [Buffer.from('fd377a585a00', 'hex'), /is an xz file/],
    ['Obj\x01', /is an Avro file/],
    [zstdFrame(bytes).subarray(0, -4), /zstd/],
    [extension === 'csv' ? 'Access Denied\n' : '{"error":"denied"}', /none of the columns of "t", such as "id"/],
  ])('refuses %j, and keeps the table', async (content, message) => {
    const { write, run, ids } = start(reader);
    const options = { writeDisposition: 'replace', onBadRow: 'quarantine' };
    write('a', bytes);
    await run(options);
    write('a', content);
    await expect(run(options)).rejects.toThrow(message);
    expect(await ids()).toEqual([1, 2]);
  });
});

describe('where code comes after the reader', () => {
  const rename = (row) => ({ key: Object.values(row)[0] });
  const keep = { '~standard': { version: 1, vendor: 'test', validate: (value) => ({ value: rename(value) }) } };
  const STEPS = {
    map: (rows) => [defineResource({ name: 't' }, () => rows.map(rename))],
    filter: (rows) => [defineResource({ name: 't' }, () => rows.filter(() => true))],
    validate: (rows) => [defineResource({ name: 't', validate: keep as any }, () => rows)],
    transformer: (rows) => [
      defineResource({ name: 't' }, () => rows),
      defineResource({ name: 'u', from: 't' }, (row) => [rename(row)]),
    ],
  };

  test.each(Object.entries(STEPS))('a file unlike the earlier ones is refused behind %s', async (name, step) => {
    const { write, data, pipe } = memoryProject();
    const isCsv = name !== 'filter';
    const rows = () => filesystem({ bucketUrl: data }).pipe(isCsv ? readCsv() : readJsonl());
    const load = (csv: string, json: string, refresh = false) => {
      write('a', isCsv ? csv : json);
      return pipe.run(defineSource({ name: 'feed' }, step(rows())), { refresh });
    };
    await load('order id,b\n1,2\n', '{"order id":1,"b":2}');
    await load('Order_ID,c\n1,2\n', '{"Order_ID":1,"c":2}');
    await load('c\n1\n', '{"c":1}');
    await expect(load('error\n403\n', '{"error":403}')).rejects.toThrow(/none of the columns.*"error".*refresh/);
    expect(await rowsIn(pipe, 't')).toHaveLength(3);
    await load('error\n403\n', '{"error":403}', true);
  });

  test('such a file can be quarantined', async () => {
    const { write, data, pipe } = memoryProject();
    const rows = () => filesystem({ bucketUrl: data, incremental: true }).pipe(readCsv()).map(rename);
    write('a', 'id\n1\n');
    await pipe.run(rows(), { table: 't', onBadFile: 'quarantine' });
    write('b', 'error\n403\n');
    write('c', 'id\n2\n');
    await pipe.run(rows(), { table: 't', onBadFile: 'quarantine' });
    expect(await rowsIn(pipe, 't')).toEqual([{ key: 1 }, { key: 2 }]);
  });

  function startJson(step = (rows) => rows.map(rename), options = {}) {
    const { write, data, pipe } = memoryProject();
    const load = (content: object, readerOptions = {}) => {
      write('a', JSON.stringify(content));
      const rows = () => step(filesystem({ bucketUrl: data }).pipe(readJson(readerOptions)));
      return pipe.run(defineResource({ name: 't', ...options }, rows));
    };
    return { load, pipe };
  }
  const withKeys = (keys: string[]) => Object.fromEntries(keys.map((key) => [key, 1]));
  const UNRELATED = /none of the columns.*unrelatedFiles: 'load'/;

  test.each([
    ['u1', 'u22', 'error'],
    ['u1', 'u22', 'error404'],
    ['ann@example.com', 'bo@example.org', '@error'],
    ['9f3a-77c1', 'abcdef1', 'error'],
    ['2025-01-02', '2025-01-03', 'e1'],
    ['@id', '@id', '@error'],
  ])('after a file keyed by %s, %s loads and %s is refused', async (first, alike, unrelated) => {
    const { load, pipe } = startJson();
    for (const key of [first, alike]) await load({ [key]: 1 });
    await expect(load({ [unrelated]: 1 })).rejects.toThrow(UNRELATED);
    expect(await rowsIn(pipe, 't')).toHaveLength(2);
  });

  test('a file unlike earlier ones of thousands of keys is refused', async () => {
    const { load } = startJson();
    const toWord = (number: number) => String(number).replace(/\d/g, (digit) => 'abcdefghij'[digit]);
    const keys = Array.from({ length: 2500 }, (_, index) => toWord(index));
    await load(withKeys(keys));
    await load(withKeys(keys.toReversed()));
    await expect(load({ error: 1 })).rejects.toThrow(UNRELATED);
  });

  test('a new kind of file is refused under a table function, until an option lets it load', async () => {
    const { load, pipe } = startJson((rows) => rows, { table: (row) => Object.keys(row)[0] });
    await load({ cats: 1 });
    await expect(load({ dogs: 1 })).rejects.toThrow(UNRELATED);
    await load({ dogs: 1 }, { unrelatedFiles: 'load' });
    await load({ dogs: 2 });
    expect(await rowsIn(pipe, 'dogs')).toEqual([{ dogs: 1 }, { dogs: 2 }]);
  });

  test('a table of objects that are keyed by ids is guarded without any code too', async () => {
    const { load, pipe } = startJson((rows) => rows, { writeDisposition: 'replace' });
    const users = (start: number) =>
      Object.fromEntries(Array.from({ length: 30 }, (_, index) => [`u${start + index}`, { age: 1 }]));
    await load(users(0));
    await load(users(100));
    await expect(load({ error: 'denied' })).rejects.toThrow(UNRELATED);
    expect(JSON.stringify(await rowsIn(pipe, 't'))).toContain('u129');
  });
});

describe('an empty file', () => {
  const REPLACE = { writeDisposition: 'replace' };
  const EMPTY = /is empty.*would vanish from "t".*emptyFiles: 'noRows'/;

  test.each([
    [readCsv, 'id\n1\n', ['', '\uFEFF', '\r\n \n', ',,\n', gzipSync(Buffer.from(''))]],
    [readJsonl, '{"id":1}', ['', '\uFEFF', '\r\n \n', gzipSync(Buffer.from('\n'))]],
    [readExcel, buildSheet([['id'], [1]]), [buildSheet([])]],
  ])('does not empty a replaced table, unless it is trusted', async (reader: any, full, empties) => {
    let options = {};
    const { write, run, ids } = start(() => reader(options));
    write('a', full);
    await run(REPLACE);
    for (const empty of empties) {
      write('a', empty);
      await expect(run(REPLACE)).rejects.toThrow(EMPTY);
    }
    await expect(run({ ...REPLACE, onBadFile: 'quarantine' })).rejects.toThrow(EMPTY);
    expect(await ids()).toEqual([1]);
    options = { emptyFiles: 'noRows' };
    expect((await run(REPLACE)).warnings).toEqual([]);
    expect(await ids()).toEqual([]);
  });

  test.each([
    [readCsv, 'id\n1\n', 'id\n'],
    [readJson, '[{"id":1}]', '[]'],
  ])('differs from a table without rows', async (reader, full, none) => {
    const { write, run, ids } = start(reader);
    for (const content of [full, none]) {
      write('a', content);
      await run(REPLACE);
    }
    expect(await ids()).toEqual([]);
  });

  test.each([
    [{ onChange: 'replace' }, { fileColumn: 'file' }, {}],
    [{ onChange: 'replace' }, {}, {}],
    [{}, { fileColumn: 'file' }, { writeDisposition: 'merge', mergeKey: 'file' }],
  ])('may be new, but does not replace the rows that it had: %j %j %j', async (listing, options, writing) => {
    const { write, run, ids } = start(() => readCsv(options), { incremental: true, ...listing });
    write('a', 'id\n1\n');
    await run(writing);
    write('b', '');
    expect((await run(writing)).warnings).toMatchObject([{ message: expect.stringContaining('b is empty') }]);
    write('a', '');
    await expect(run(writing)).rejects.toThrow(EMPTY);
    await run({ ...writing, onBadFile: 'quarantine' }).catch((error) => expect(error.message).toMatch(EMPTY));
    expect(await ids()).toEqual([1]);
  });
});

test('a value that code gives another type decides the type of its new column', async () => {
  const { write, data, pipe } = start(readCsv);
  write('a.csv', 'id,n\n2,\n');
  const rows = filesystem({ bucketUrl: data }).pipe(readCsv<any>());
  await pipe.run(
    rows.map((row) => ({ id: row.id > 1, n: { m: 1 } })),
    { table: 't' },
  );
  expect(await rowsIn(pipe, 't')).toEqual([{ id: true, n__m: 1 }]);
});

test.each(Object.entries(TEXTS))('a changed value in a packed %s file is caught', async (extension, [reader, text]) => {
  const stored = { level: 0 } as const;
  for (const [name, packed] of [
    ['a.zip', zipSync({ [`a.${extension}`]: Buffer.from(text) }, stored)],
    ['a.gz', gzipSync(Buffer.from(text), stored)],
  ] as const) {
    const { write, run } = start(reader);
    write(name, Buffer.from(Buffer.from(packed).toString('latin1').replace('caf', 'cbf'), 'latin1'));
    await expect(run()).rejects.toThrow(/checksum|incorrect data check/);
  }
});

test('a byte-order mark wins over the encoding', async () => {
  const { write, run, pipe } = start(() => readCsv({ encoding: 'windows-1252' }));
  write('a.csv', '\uFEFFid,name\n1,café\n');
  write('b.csv', Buffer.from('id,name\n2,\x80\n', 'latin1'));
  await run();
  expect(await rowsIn(pipe, 't')).toEqual(ROWS);
});

test("a zip's files load in order, under the zip's URL, and a new zip replaces their rows", async () => {
  const { write, run, ids } = start(() => readCsv({ fileColumn: 'file' }), { incremental: true, onChange: 'replace' });
  const zip = (files: object) =>
    zipSync(Object.fromEntries(Object.entries(files).map(([name, text]) => [name, Buffer.from(text)])));
  write('a.zip', zip({ 'b.csv': 'id\n2\n', 'a.csv': 'id\n1\n', 'README.txt': 'About' }));
  expect((await run()).warnings).toMatchObject([{ message: expect.stringContaining('"README.txt"') }]);
  expect(await ids()).toEqual([1, 2]);
  write('a.zip', zip({ 'a.csv': 'id\n3\n' }));
  await run();
  expect(await ids()).toEqual([3]);
  write('b.zip', zip({ 'a.csv': 'id\n4\n' }).subarray(0, -10));
  await expect(run()).rejects.toThrow(/b.zip is not a whole zip/);
});

describe("onBadFile: 'quarantine'", () => {
  const QUARANTINE = { onBadFile: 'quarantine' };

  test.each([
    [readCsv, (id: number) => `id\n${id}\n`, 'id,n\n9,9\n9\n'],
    [readJson, (id: number) => `[{"id":${id}}]`, '[{"id":9},{"id"'],
    [readJsonl, (id: number) => `{"id":${id}}\n`, '{"id":9}\n{"id"\n'],
  ])('loads the other files, records the bad one once, and loads it once mended', async (reader, good, bad) => {
    const { write, run, ids, pipe } = start(reader, { incremental: true });
    write('a', good(1));
    write('b', bad);
    write('c', good(3));
    await expect(run()).rejects.toThrow(/b, line/);
    await run(QUARANTINE);
    expect((await run(QUARANTINE)).warnings).toMatchObject([{ message: expect.stringContaining('b was left out') }]);
    expect(await ids()).toEqual([1, 3]);
    expect(await pipe.query('SELECT position, reason FROM _mr_quarantine')).toEqual([
      { position: expect.stringMatching(/\/b$/), reason: expect.stringContaining('line') },
    ]);
    write('b', good(2));
    await run(QUARANTINE);
    expect(await ids()).toEqual([1, 3, 2]);
  });

  test.each([
    [{ writeDisposition: 'replace' }, /would vanish/],
    [{ incremental: { cursor: 'id' } }, /would never load/],
  ])('stops under %j', async (options, message) => {
    const { write, run } = start(readCsv);
    write('a.csv', 'id\n1\n');
    write('b.csv', '<html>');
    await expect(run({ ...QUARANTINE, ...options })).rejects.toThrow(message);
  });

  test('stops in a transformer, whose parent row may not come again', async () => {
    const { write, data, pipe } = start(readCsv);
    write('a.csv', '<html>');
    const days = defineResource({ name: 'days', incremental: { cursor: 'day' } }, () => [{ day: 1 }]);
    const rows = defineResource({ name: 'rows', from: 'days', onBadFile: 'quarantine' }, () =>
      filesystem({ bucketUrl: data }).pipe(readCsv()),
    );
    await expect(pipe.run(defineSource({ name: 'feed' }, [days, rows]))).rejects.toThrow(/may never come again/);
  });

  test('leaves a bad row to onBadRow', async () => {
    const { write, run, ids } = start(readCsv);
    write('a.csv', 'id,n\n1,1\n2\n');
    await run({ ...QUARANTINE, onBadRow: 'quarantine' });
    expect(await ids()).toEqual([1]);
  });
});
