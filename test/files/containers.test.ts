// Files that are packed or encoded in other ways, files of other formats, and files that cannot be read.
import { gzipSync, zipSync } from 'fflate';
import { defineResource, defineSource, filesystem, readCsv, readJson, readJsonl } from 'millrace';
import { describe, expect, test } from 'vitest';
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

  test('files that are keyed by ids, or whose rows pick their tables, may be all new', async () => {
    const { write, data, pipe } = memoryProject();
    const rows = (fileGlob: string) => filesystem({ bucketUrl: data, fileGlob }).pipe(readJson());
    for (const [id, kind] of [
      ['u1', 'cats'],
      ['u2', 'dogs'],
    ]) {
      write('ids', JSON.stringify({ [id]: 1 }));
      write('kinds', JSON.stringify({ [kind]: 1 }));
      await pipe.run(rows('ids').map(rename), { table: 't' });
      await pipe.run(defineResource({ name: 'kinds', table: (row) => Object.keys(row)[0] }, () => rows('kinds')));
    }
    expect([await rowsIn(pipe, 't'), await rowsIn(pipe, 'dogs')]).toEqual([[{ key: 1 }, { key: 1 }], [{ dogs: 1 }]]);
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
