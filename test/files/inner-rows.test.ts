// Rows in the middle of a table that are not data: subtotals, rows of units, and the header in another spelling.
import { readCsv } from 'millrace';
import { describe, expect, test } from 'vitest';
import { rowsIn } from '../support/tables.js';
import { body, READERS, useTables } from './written-tables.js';

/** The rows that are not data start with `!`. */
const unmark = (table: string) => table.replaceAll('!', '');
const dropMarked = (table: string) => table.replace(/ !\S*/g, '').replace(/ +/g, ' ');
const countRows = (table: string) => table.split(/ +/).length;

describe.each(READERS)('in %s', (_, reader, encode) => {
  const { start, read } = useTables(reader, encode);

  test.each([
    'item,n A,10 B,5 !Subtotal,15 C,1 D,2 !Subtotal,3 !Total,18',
    'item,n A,10 !Subtotal,10 Shell,4 Total,7 BP,2 !Subtotal,13 E,1',
    'id,land,n 1,NO,10 2,NO,5 !NO_Total,,15 3,PE,4 !PE_Total,,4 4,SE,1',
    'land,sex,n NO,f,10 NO,m,5 !NO,TOTAL,15 PE,f,1 PE,m,2 !PE,TOTAL,3',
    'item,n A,10 B,5 !Subtotal,14 C,1',
    'item,n !Total,15 A,10 B,5',
    'sex,year,n f,2020,10 f,2021,7 m,2020,5 m,2021,1 !Total,2020,15 !Total,2021,8',
    'land,item,n PE,A,7 NO,B,10 NO,C,5 !Summe,,15 SE,D,1',
    'item,n A,7  B,10 C,5 !Total_B,15 Total_Recall,3 D,1',
    'item,n A,10 B,5 !,15 C,1',
    'item,day,n A,2025-01-02,1.5 B,2025-01-03,2.25 !Total,,3.75 C,2025-01-04,1',
  ])('%s stops the run until totalRows settles it', async (table) => {
    await expect(read(unmark(table))).rejects.toThrow("totalRows: 'skip'. To load them, give totalRows: 'data'.");
    expect(await read(unmark(table), { totalRows: 'skip' })).toBe(body(dropMarked(table)));
    expect(countRows(await read(unmark(table), { totalRows: 'data' }))).toBe(countRows(table) - 1);
  });

  test.each(['site,mass A,1 B,2 !,kg C,3', 'site,mass,heat A,1,2 B,2,4 !Unit,(g),[K] C,3,5 !Unit,(t),[K] D,1,1'])(
    '%s stops the run until unitRows settles it',
    async (table) => {
      await expect(read(unmark(table))).rejects.toThrow("unitRows: 'skip'. To load them, give unitRows: 'data'.");
      expect(await read(unmark(table), { unitRows: 'skip' })).toBe(body(dropMarked(table)));
      expect(await read(unmark(table), { unitRows: 'data' })).toBe(body(unmark(table)));
    },
  );

  test.each([
    'firm,n Shell,10 BP,5 Total,12 Eni,4',
    'firm,land,n Shell,NL,10 BP,UK,5 Total,FR,15 Eni,IT,4',
    'firm,n A,1 B,2 Total,3 A,4 B,4 Total,5 A,2 B,7 Total,1 A,9 B,9',
    'item,n A,1 B,2 ,3 C,4',
    'state,farms,acres A,1,2 B,3,4 C,(D),(D) D,5,6',
    'item,unit,n A,kg,1 B,m,2 C,kg, D,kg,3',
  ])('%s is data, whatever is to be skipped', async (table) => {
    expect(await read(table)).toBe(body(table));
    expect(await read(table, { totalRows: 'skip', unitRows: 'skip' })).toBe(body(table));
  });

  test.each([
    ['directly', (rows) => rows],
    ['as rows', (rows) => rows.map((row) => row)],
  ])('they are found deep in a long file that is loaded %s', async (_route, step) => {
    async function load(table: string, options = {}) {
      const { pipe, rows } = start([table]);
      const { warnings } = await pipe.run(step(rows(options)), { table: 't' });
      return { rows: await rowsIn(pipe, 't'), warnings: warnings.map(({ message }) => message) };
    }
    const many = '7,Apple,2 '.repeat(2500);
    for (const total of ['Total,,5000', ',Subtotal,5000', ',Apple_total,5000'])
      await expect(load(`id,item,n ${many}${total} 8,B,1`)).rejects.toThrow(/(line|row) 2502.*totalRows/);
    await expect(load(`id,item,n ${many},,kg 8,B,n/a`)).rejects.toThrow(/(line|row) 2502.*unitRows/);

    const table = `id,item,n ${many}Total,,5000 ,,kg ${many}Total,,5000 8,B,1 8,B,2 Total,,90 9,C,1`;
    const { rows, warnings } = await load(table, { totalRows: 'skip', unitRows: 'skip' });
    expect([rows.length, rows.at(-1)]).toEqual([5003, { id: 9, item: 'C', n: 1 }]);
    expect(warnings).toEqual([expect.stringMatching(/90" was skipped for its label/)]);
  });

  test.each([
    ['name,city', 'Ann,Oslo', 'NAME,City', /repeatedHeader: 'skip'/],
    ['name,city', 'Ann,Oslo', 'city,name', /another order/],
    ['email', 'ann@example.com', 'Email', /repeatedHeader: 'skip'/],
    ['land,2020,2021', 'Peru,1,2', 'LAND,2020,2021', /repeatedHeader: 'skip'/],
    ['land,2020,2021', 'Peru,1,2', 'land,2021,2020', /another order/],
    ['item,amount', 'Tea,1', 'Tea,n/a ITEM,AMOUNT', /repeatedHeader: 'skip'/],
  ])('%s, over rows of %s, is noticed deep down as %s', async (header, row, again, message) => {
    await expect(read(`${header} ${`${row} `.repeat(10_000)}${again} ${row}`)).rejects.toThrow(message);
  });
});

describe('in CSV alone', () => {
  const { start, read } = useTables(readCsv, (text: string) => text);

  test('skipped rows leave the others their lines, whatever the line endings', async () => {
    const text = 'item;n\r\n"A\r\nB";1.000,5\rC;2\r"Sub\ntotal";1.002,5\nD;3\n';
    expect(await read(text, { totalRows: 'data' })).toContain('Sub');
    const withTotal = text.replace('Sub\ntotal', 'East\ntotal');
    expect(await read(withTotal, { totalRows: 'skip' })).toBe('A\r\nB,1000.5 C,2 D,3');
    await expect(read(`${withTotal}bad\nE;1\n`, { totalRows: 'skip' })).rejects.toThrow('line 8');
  });

  test('the one file with a subtotal is named among many, also where all is text', async () => {
    const files = Array.from({ length: 40 }, (_, at) => `item,n\nA,10\nB,5\nTotal,${at === 25 ? 15 : 99}\nC,1\n`);
    for (const allText of [false, true]) {
      const { pipe, rows } = start(files);
      await expect(pipe.run(rows({ allText }), { table: 't' })).rejects.toThrow(/\/25, line 4/);
    }
  });
});
