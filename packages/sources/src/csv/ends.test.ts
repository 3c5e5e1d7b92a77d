import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { column, read } from './test-support.js';

const naming = (text) => expect.stringContaining(text);
const firstCells = ({ rows }) => rows.map((row) => Object.values(row)[0]);

describe('a last row', () => {
  test.each([
    'item,amount\nA,10\nB,5\nTotal,15\n',
    'item,amount\r\nA,10\r\nB,5\r\n\r\n"GRAND TOTAL:","15"\r\n,\r\n',
    'item;amount\nA;1.000,25\nB;-0,25\nSumme;1.000,00',
    'item,price,amount\nA,2,10\nB,3,5\nAccount Total,--,15\n',
    'item,amount\nA,10\nB,0\nGrand total (EUR),10\n',
    'item,day,amount,mean\nA,2025-01-02,0.1,4\nB,2025-01-03,0.2,6\nTotal,,0.3,5\n',
  ])('that is the total of the others is skipped: %j', async (content) => {
    const result = await read(content);
    expect(firstCells(result)).toEqual(['A', 'B']);
    expect(result.types.day ?? 'date').toBe('date');
    expect(result.warnings).toEqual([expect.stringMatching(/Skipped the last row.*(total|summe)/i)]);
  });

  test.each([
    ['firm,sales\nShell,10\nBP,5\nTotal,12\n', 3],
    ['firm,sales\nShell,10\nTotal,10\n', 2],
    ['firm,sales,staff,sites\nShell,10,7,2\nBP,5,8,3\nTotal,15,9,4\n', 3],
    ['firm,sales,listed\nA,10,0\nB,5,1\nC,7,0\nD,8,0\nE,2,0\nTotal,12,1\n', 6],
    ['film,sales\nAlien,10\nAlien: The Return,\n', 2],
  ])('that does not add up is data, with a warning: %j', async (content, count) => {
    const { rows, warnings } = await read(content);
    expect([rows.length, warnings]).toEqual([count, [naming('skipFooter')]]);
  });

  test('is the total of one row if several amounts match', async () => {
    expect(firstCells(await read('item,count,amount\nA,10,$99.50\nTotal,10,$99.50\n'))).toEqual(['A']);
  });

  test('is data if it has other text, is not last, or skipFooter is 0', async () => {
    for (const [content, options] of [
      ['firm,land,sales\nShell,NL,10\nBP,UK,5\nTotal,FR,15\n', {}],
      ['firm,sales\nShell,10\nTotal,10\nBP,5\n', {}],
      ['item,amount\nA,10\nB,5\nTotal,15\n', { skipFooter: 0 }],
    ]) {
      const { rows, warnings } = await read(content, options);
      expect([rows.length, warnings]).toEqual([3, []]);
    }
  });

  test.each([Infinity, 300_000])('is found in a long gzipped file, with %d bytes of disk', async (scratchBytes) => {
    const content = gzipSync(`item,amount\n${'something,2\n'.repeat(30_000)}Total,60000\nMade today\n`);
    const { rows, warnings } = await read(content, { skipFooter: 1 }, { scratchBytes });
    expect([rows.length, warnings]).toEqual([30_000, [naming('Total,60000')]]);
  });

  test('that is a note is refused until skipFooter counts it', async () => {
    const content = 'day,amount\n2025-01-02,1\n\nGenerated on 3 May\n"Page 1\n\n';
    await expect(read(content.replace('"', ''))).rejects.toThrow(/line 4.*skipFooter/);
    expect(await read(content, { skipFooter: 2 })).toMatchObject({
      rows: [{ day: '2025-01-02', amount: 1 }],
      types: { day: 'date' },
      warnings: [],
    });
  });
});

test("rows that omit their last cells are refused until shortRows: 'pad'", async () => {
  const content = 'a,b,c\n1,2,3\n4,5\n6\n';
  await expect(read(content)).rejects.toThrow(/line 3.*shortRows: 'pad'/);
  const { rows } = await read(content, { shortRows: 'pad' });
  expect(rows.map((row) => Object.values(row))).toEqual([
    [1, 2, 3],
    [4, 5, null],
    [6, null, null],
  ]);
  await expect(read(`${content}1,2,3,4\n`, { shortRows: 'pad' })).rejects.toThrow(/line 5/);
});

describe('lines as wide as the header, above a blank line', () => {
  test.each([
    ['Account,12345\nCurrency,EUR\n', 'day,amount\n2025-01-02,3.5\n'],
    ['Currency,EUR\nAccount,12345\n', 'day,amount\n2025-01-02,3.5\n'],
    ['Account,12345\n\nCurrency,EUR\n', 'item,amount\nTea,3.5\n'],
    ['Account,12345\n', 'name,city\nAnn,Oslo\n'],
    ['Owner:,Ann\n', 'item,amount\nTea,3.5\n'],
  ])('%j is a preamble above %j', async (preamble, table) => {
    const { rows, warnings } = await read(`${preamble}\n${table}`);
    expect([rows, warnings]).toEqual([(await read(table)).rows, [naming('Skipped above')]]);
  });

  test.each([
    ['name,city\nAnn,Oslo\n\nBo,Rome\nCy,Bern\n', 3],
    ['name,amount\nAnn,1\n\nBo,n/a\nCy,2\n', 3],
    ['name,amount\n\nAnn,none yet\n\nBo,1\n\nCy,2\n', 3],
    ['country,2024\n\nNorway,high\nPeru,low\n', 2],
  ])('%j is one table', async (content, count) => {
    expect((await read(content)).rows).toHaveLength(count);
  });

  test('that read both ways are refused until skipLines says', async () => {
    const content = 'name,amount\nAnn,1\n\nBo,unknown\nCy,2\n';
    await expect(read(content)).rejects.toThrow(/preamble.*skipLines/);
    expect((await read(content, { skipLines: 0 })).rows).toHaveLength(3);
  });
});

test('a preamble is skipped above a header with a run of years', async () => {
  const table = 'land,code,2001,2002,2003\nNorway,NO,1.5,2.5,3.5\n';
  const { rows, warnings } = await read(`Source,Census,\n\nUpdated,2025-01-02,\n\n${table}`);
  expect([rows, warnings]).toEqual([(await read(table)).rows, [naming('Skipped above')]]);
});

describe('a header that comes again', () => {
  const skipped = [naming('repeat its header')];

  test.each([
    ['as it was', 'item,amount\n'],
    ['after a blank line', '\nitem,amount\n'],
    ['with a byte-order mark and quotes', '\uFEFF"item","amount"\n'],
    ['with spaces', 'item , amount\n'],
  ])('is skipped: %s', async (_, again) => {
    for (const count of [1, 20_000]) {
      const { rows, types, warnings } = await read(`item,amount\n${'A,1\n'.repeat(count)}${again}B,2\n${again}`);
      expect([rows.length, types.amount, [...new Set(warnings)]]).toEqual([count + 1, 'bigint', skipped]);
    }
  });

  test('is skipped in one of many small files, and other rows keep their lines', async () => {
    const files = Object.fromEntries(Array.from({ length: 32 }, (_, at) => [`${at + 10}.csv`, 'a,b\nx,y\n']));
    const { rows, positions, warnings } = await read({ ...files, '10.csv': 'a,b\nx,y\na,b\na,z\n' });
    expect([rows.length, positions[1], warnings]).toEqual([33, '10.csv, line 4', skipped]);
  });

  test('is data under given names', async () => {
    const named = await read('a,b\nx,y\na,b\n', { header: ['a', 'b'], skipLines: 1 });
    expect([firstCells(named), named.warnings]).toEqual([['x', 'a'], []]);
  });
});

test.each([
  [['22.02.18', '23.02.18'], 'dateFormat'],
  [['- $220.00', '+ $1,150.00'], 'not plain numbers'],
  [['$1.00', '$2.00', '$3.00', '$1,2000.00'], 'not plain numbers'],
])('%j stays text with a warning', async (cells, advice) => {
  expect(await column(cells)).toEqual(['text', cells, naming(advice)]);
});

test.each(['<!-- gateway -->\n<html>\n', '<br />\n<b>Warning</b>\n'])('%j is refused as HTML', async (page) => {
  await expect(read(page)).rejects.toThrow('an HTML page');
});

test('a line that groups the columns is skipped, unless the names below it need it', async () => {
  const rows = 'Ann,Oslo,1,2\nBo,Rome,3,4\n';
  const grouped = await read(`Person,,Sales,\nname,city,may,june\n${rows}`);
  expect([grouped.types.june, grouped.warnings]).toEqual(['bigint', [naming('Skipped above')]]);
  await expect(read(`Person,,Sales,\nname,city,n/a,n/a\n${rows}`)).rejects.toThrow('without a name');
});

test('the first empty file is named in a warning', async () => {
  expect((await read({ 'a.csv': '', 'b.csv': '\n' })).warnings).toEqual([naming('a.csv is empty')]);
});

test('tabs around a number, and a second space before a time, are dropped', async () => {
  expect(await column(['1.5\t\t', '\t2'])).toEqual(['double', [1.5, 2]]);
  expect(await column(['6/21/2001  11:00:00 PM'])).toEqual(['datetime', ['2001-06-21T23:00:00']]);
});
