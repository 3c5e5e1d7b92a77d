import { leaseEmbedded } from '@millrace/columnar';
import { resolveSettings } from '@millrace/core';
import fc from 'fast-check';
import { appendFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { readCsv } from './index.js';
import { read } from './test-support.js';

test('columns match across files whatever their order, case and dialect', async () => {
  const { rows } = await read({
    'a.csv': 'id,unit price\n1,2.5\n',
    'b.csv': ' UNIT_PRICE ;note;Id\r\n3,5;x;2\r\n',
    'c.csv': 'id,unit price\n3,4\n',
  });
  expect(rows).toEqual([{ id: 1, 'unit price': 2.5, note: null }, { id: 2, 'unit price': 3.5, note: 'x' }, { id: 3, 'unit price': 4, note: null }]);
});

test('a column of any type may be missing from a file', async () => {
  const { rows } = await read({ 'a.csv': 'id,at,on,sum,ok\n1,2025-01-02T03:04Z,13/01/2025,"1,234.5",true\n', 'b.csv': 'id\n2\n' });
  expect(rows).toEqual([
    { id: 1, at: '2025-01-02T03:04:00Z', on: '2025-01-13', sum: 1234.5, ok: true },
    { id: 2, at: null, on: null, sum: null, ok: null },
  ]);
});

test('fileColumn holds the URL, and odd names stay names', async () => {
  const names = ['a*.csv', 'ab.csv', "it's [1];?.csv", 'year=2024.csv'];
  const { rows } = await read(Object.fromEntries(names.map((name, id) => [name, `"a');--",b\n${id},x\n`])), { fileColumn: 'file' });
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
  for (const content of ['a,b\n1,2\n', 'a,b\n1,2\r\n']) await read(content, {}, { onPage: (page) => void counts.push(page.files.length) });
  expect(counts).toEqual([1, 0]);
});

test('a file that changes after it was listed is named', async () => {
  const afterListing = (folder) => appendFileSync(join(folder, 'a.csv'), '3,4\n');
  await expect(read('a,b\n1,2\n', {}, { afterListing })).rejects.toMatchObject({ code: 'FILE_CHANGED', message: expect.stringContaining('a.csv') });
});

test('n is source order in a union of pages that keeps no order', async () => {
  let id = 0;
  const file = (index) => {
    const lines = Array.from({ length: index % 400 === 0 ? 5000 : index % 3 }, () => (index % 2 ? `${id++},x` : `x;${id++}`));
    return [`${String(index).padStart(4, '0')}.csv`, [index % 2 ? 'id,v' : 'v;id', ...lines].join('\n')];
  };
  const pages = [];
  const lease = await leaseEmbedded(resolveSettings());
  const onPage = async (page) => {
    if (pages.push(page) < 2) return;
    const branches = pages.map(({ sql }, index) => `SELECT c1 AS id, n + ${index * pages[0].rowCount} AS n FROM (${sql})`);
    await lease.connection.run(`SET preserve_insertion_order = false; CREATE TEMP TABLE t AS ${branches.join(' UNION ALL ')}; RESET preserve_insertion_order`);
  };
  try {
    await read(Object.fromEntries(Array.from({ length: 1100 }, (_, index) => file(index))), {}, { onPage });
    expect((await lease.connection.runAndReadAll('SELECT count(*), count(*) FILTER (id = n) FROM t')).getRows()).toEqual([[BigInt(id), BigInt(id)]]);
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

const two = (number) => String(number).padStart(2, '0');
const days = fc.record({ y: fc.integer({ min: 1900, max: 2100 }), m: fc.integer({ min: 1, max: 12 }), d: fc.integer({ min: 13, max: 28 }) });
const DATE_SPELLINGS = [({ y, m, d }) => `${y}-${two(m)}-${two(d)}`, ({ y, m, d }) => `${two(d)}.${two(m)}.${y}`, ({ y, m, d }) => `${m}/${d}/${y}`];
const safe = (value) => (Number.isSafeInteger(Number(value)) ? Number(value) : value);
const pieces = fc.constantFrom('a', 'Z', '0', ' ', ',', ';', '|', '\t', '"', "'", '\n', '\r\n', '\r', '\\', '€', '🌍', '#');

// Each kind gives a value as user code sees it, and a way to write it.
const KINDS = [
  fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }).map((value) => ({ value: safe(value), write: () => String(value) })),
  fc.double({ noNaN: true, noDefaultInfinity: true })
    .filter((value) => !Object.is(value, -0) && !/^-?\d{16,}$|^-?\d{1,3}\.\d{3}$/.test(String(value)))
    .map((value) => ({ value, write: ({ mark }) => String(value).replace('.', mark) })),
  fc.boolean().map((value) => ({ value, write: ({ shouts }) => (shouts ? String(value).toUpperCase() : String(value)) })),
  days.map((day) => ({ value: DATE_SPELLINGS[0](day), write: ({ spellDate }) => spellDate(day) })),
  fc.tuple(fc.string({ unit: pieces, maxLength: 5 }), fc.string({ unit: pieces, maxLength: 5 }))
    .map((ends) => ends.join('x'))
    .map((value) => ({ value, write: () => value })),
];

const tables = fc.array(fc.constantFrom(...KINDS), { minLength: 1, maxLength: 5 }).chain((kinds) =>
  fc.array(fc.tuple(...kinds.map((kind) => fc.option(kind, { freq: 6 }))), { minLength: 1, maxLength: 12 }));

const dialects = fc.record({
  delimiter: fc.constantFrom(',', ';', '\t', '|'),
  endings: fc.constantFrom(['\n'], ['\r\n'], ['\r'], ['\n', '\r\n', '\r']),
  mark: fc.constantFrom('.', ','),
  spellDate: fc.constantFrom(...DATE_SPELLINGS),
  encoding: fc.constantFrom('utf-8', 'utf-8', 'utf-16le'),
  preamble: fc.constantFrom('none', 'none', 'sep', 'title'),
  ...Object.fromEntries(['shouts', 'quotesAll', 'hasBom', 'hasBlanks', 'endsLastLine', 'isGzip'].map((flag) => [flag, fc.boolean()])),
});

function save(rows, dialect) {
  const { delimiter, endings, preamble } = dialect;
  const quoted = (text) => (dialect.quotesAll || text.includes(delimiter) || /["\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const lines = [
    ...{ none: [], sep: [`sep=${delimiter}`], title: ['Monthly report', ''] }[preamble],
    ['id', ...rows[0].map((_, at) => `k${at}`)].map(quoted).join(delimiter),
    ...rows.flatMap((cells, id) => [
      [String(id), ...cells.map((cell) => cell?.write(dialect) ?? '')].map(quoted).join(delimiter),
      ...(dialect.hasBlanks ? [''] : []),
    ]),
  ];
  const text = lines.map((line, at) => (at < lines.length - 1 || dialect.endsLastLine ? line + endings[at % endings.length] : line)).join('');
  const bytes = Buffer.from((dialect.hasBom ? '\uFEFF' : '') + text, dialect.encoding);
  return dialect.isGzip ? gzipSync(bytes) : bytes;
}

test('random tables in random dialects come back exactly', async () => {
  const roundTrip = fc.asyncProperty(tables, dialects, async (rows, dialect) => {
    const result = await read(save(rows, dialect), { encoding: dialect.encoding });
    expect(result.rows).toEqual(rows.map((cells, id) => ({ id, ...Object.fromEntries(cells.map((cell, at) => [`k${at}`, cell?.value ?? null])) })));
  });
  await fc.assert(roundTrip, { seed: 4180, numRuns: 100 });
});
