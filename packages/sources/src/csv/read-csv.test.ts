import { leaseEmbedded } from '@millrace/columnar';
import { resolveSettings } from '@millrace/core';
import fc from 'fast-check';
import { appendFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { readCsv } from './index.js';
import { read } from './test-support.js';

test('columns match across files whatever their order, case and dialect', async () => {
  const { rows } = await read({
    'a.csv': 'id,unit price\n1,2.5\n',
    'b.csv': ' UNIT_PRICE ;note;Id\r\n3,5;x;2\r\n',
    'c.csv': 'id,unit price\n3,4\n',
  });
  expect(rows).toEqual([
    { id: 1, 'unit price': 2.5, note: null },
    { id: 2, 'unit price': 3.5, note: 'x' },
    { id: 3, 'unit price': 4, note: null },
  ]);
});

test('a column of any type may be missing from a file', async () => {
  const { rows } = await read({
    'a.csv': 'id,at,on,sum,ok\n1,2025-01-02T03:04Z,13/01/2025,"1,234.5",true\n',
    'b.csv': 'id\n2\n',
  });
  expect(rows).toEqual([
    { id: 1, at: '2025-01-02T03:04:00Z', on: '2025-01-13', sum: 1234.5, ok: true },
    { id: 2, at: null, on: null, sum: null, ok: null },
  ]);
});

test('fileColumn holds the URL, and odd names stay names', async () => {
  const names = ['a*.csv', 'ab.csv', "it's [1];?.csv", 'year=2024.csv'];
  const { rows } = await read(Object.fromEntries(names.map((name, id) => [name, `"a');--",b\n${id},x\n`])), {
    fileColumn: 'file',
  });
  expect(rows.map((row) => [row["a');--"], decodeURIComponent(basename(row.file))])).toEqual([...names.entries()]);
  await expect(read('file,b\n1,2\n', { fileColumn: 'file' })).rejects.toMatchObject({ code: 'INVALID_OPTION' });
});

test('user code gets pages of chunkSize rows, or Arrow batches', async () => {
  const pages = [];
  await read('a\n1\n2\n3\n', { chunkSize: 2 }, { direct: false, onPage: (page) => void pages.push(page.rows) });
  await read('a\n1\n2\n3\n', { arrow: true }, { direct: false, onPage: (page) => void pages.push(page.batch.numRows) });
  expect(pages).toEqual([[{ a: 1 }, { a: 2 }], [{ a: 3 }], 3]);
});

test('a page refers to its files, unless it reads a copy', async () => {
  const counts = [];
  for (const content of ['a,b\n1,2\n', 'a,b\n1,2\r\n'])
    await read(content, {}, { onPage: (page) => void counts.push(page.files.length) });
  expect(counts).toEqual([1, 0]);
});

test('a file that changes after it was listed is named', async () => {
  const afterListing = (folder) => appendFileSync(join(folder, 'a.csv'), '3,4\n');
  await expect(read('a,b\n1,2\n', {}, { afterListing })).rejects.toMatchObject({
    code: 'FILE_CHANGED',
    message: expect.stringContaining('a.csv'),
  });
});

test('n is source order in a union of pages that keeps no order', async () => {
  let id = 0;
  const file = (index) => {
    const lines = Array.from({ length: index % 400 === 0 ? 5000 : index % 3 }, () =>
      index % 2 ? `${id++},x` : `x;${id++}`,
    );
    return [`${String(index).padStart(4, '0')}.csv`, [index % 2 ? 'id,v' : 'v;id', ...lines].join('\n')];
  };
  const pages = [];
  const lease = await leaseEmbedded(resolveSettings());
  const onPage = async (page) => {
    if (pages.push(page) < 2) return;
    const branches = pages.map(
      ({ sql }, index) => `SELECT c1 AS id, n + ${index * pages[0].rowCount} AS n FROM (${sql})`,
    );
    await lease.connection.run(
      `SET preserve_insertion_order = false; CREATE TEMP TABLE t AS ${branches.join(' UNION ALL ')}; RESET preserve_insertion_order`,
    );
  };
  try {
    await read(Object.fromEntries(Array.from({ length: 1100 }, (_, index) => file(index))), {}, { onPage });
    expect(
      (await lease.connection.runAndReadAll('SELECT count(*), count(*) FILTER (id = n) FROM t')).getRows(),
    ).toEqual([[BigInt(id), BigInt(id)]]);
  } finally {
    lease.release();
  }
});

test.each([
  [{ delimeter: ';' }, 'Did you mean "delimiter"?'],
  [{ delimiter: '"' }, 'must differ'],
  [{ encoding: 'ansi' }, '"encoding" must be'],
  [{ dateFormat: 'MM/YYYY' }, '"dateFormat" must be'],
  [{ dateFormat: '%d %Q %Y' }, '"dateFormat" must be'],
  [{ header: [] }, '"header" must be'],
])('%j is refused', (options, words) => {
  expect(() => readCsv(options)).toThrow(words);
});

const cells = fc.string({
  unit: fc.constantFrom('a', '1', '2', '.', ',', ';', ' ', '"', '\n', '\r\n', '\r', '€', '🌍'),
  maxLength: 4,
});
const numbers = fc.constantFrom(
  '1',
  '0',
  '-70',
  '2.5',
  '1.234',
  '2,5',
  '1,234',
  '9007199254740995',
  '0.000000000000000000000000000001',
  '01/02/2025',
  '13/02/2025',
  '',
);

test('neither types, rows nor lines depend on the room for copies', async () => {
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const row = fc.tuple(
    cells.map(quoted),
    fc.oneof({ arbitrary: fc.constant('7'), weight: 12 }, { arbitrary: numbers, weight: 1 }).map(quoted),
    fc.constantFrom('x', 'a"b', '"a" b', 'x,y'),
  );
  const rows = fc.array(fc.tuple(row, fc.constantFrom('\n', '\r\n', '\r', '\n\n')), { minLength: 15, maxLength: 30 });
  const sameResult = fc.asyncProperty(rows, async (lines) => {
    const text = `a,b,c\n${lines.map(([line, ending]) => line.join(',') + ending).join('')}`;
    const outcome = async (scratchBytes) => {
      const {
        rows: loaded,
        types,
        positions,
        rejected,
      } = await read(text, { delimiter: ',', skipLines: 0 }, { quarantine: true, scratchBytes });
      return { loaded, types, positions, rejected };
    };
    expect(await outcome(160)).toEqual(await outcome(Infinity));
  });
  await fc.assert(sameResult, { seed: 4180, numRuns: 8 });
});

test('long segments in another encoding keep their rows and lines', async () => {
  const text = `id,v\r\n${Array.from({ length: 9000 }, (_, id) => `${id},"é\n${'x'.repeat(30)}"${id === 8000 ? ',y' : ''}\r\n`).join('')}`;
  const setup = { quarantine: true, scratchBytes: 1_600_000 };
  const { rows, rejected } = await read(Buffer.from(text, 'latin1'), { encoding: 'latin1' }, setup);
  expect(rows.map(({ id }) => id)).toEqual(Array.from({ length: 9000 }, (_, id) => id).toSpliced(8000, 1));
  expect([rows[5000].v, rejected.map(({ position }) => position)]).toEqual([
    `é\n${'x'.repeat(30)}`,
    ['a.csv, line 16002'],
  ]);
});

test.each([
  [{}, 'a,b\r\n'],
  [{ header: ['a', 'b'] }, ''],
])('many tiny files give what each gives alone, with %j', async (options, header) => {
  const bodies = ['1,"x\r\n""y"""\r\n\r\n,\r\n2,5" €', '', '3, z \r\n', '4,x\r\n5,y,z\r\n'];
  for (const kinds of [3, 4]) {
    const contents = Array.from({ length: 48 }, (_, at) => `\uFEFF${header}0,\r\n${bodies[at % kinds]}`);
    const alone = [];
    for (const content of contents.slice(0, kinds))
      alone.push((await read(content, options, { quarantine: true })).rows);
    const { rows } = await read(
      Object.fromEntries(contents.map((content, at) => [`f${at + 10}`, content])),
      { ...options, fileColumn: 'file' },
      { quarantine: true },
    );
    expect(rows).toEqual(
      contents.flatMap((_, at) =>
        alone[at % kinds].map((row) => ({ ...row, file: expect.stringMatching(`/f${at + 10}$`) })),
      ),
    );
  }
});

test('a page tells whether it is free of NUL', async () => {
  const found = [];
  for (const content of ['a,b\n1,x\n', 'a,b\n1,x\0\n', 'a,b\n1,x\r\n', 'a,b\n1,x\0\r\n'])
    await read(content, {}, { onPage: (page) => void found.push(page.isFreeOfNul) });
  expect(found).toEqual([true, false, true, false]);
});

test('spellings from a later release are refused', async () => {
  const notes = new Map([['csv-spellings', '{"formatVersion":2}']]);
  await expect(read('a,b\n1,2\n', {}, { notes })).rejects.toMatchObject({ code: 'FORMAT_TOO_NEW' });
});
