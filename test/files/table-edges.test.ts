// Rows at the edges of a table that may not be data: further header rows, repeated headers, sums and notes.
import { readCsv } from 'millrace';
import { describe, expect, test } from 'vitest';
import { rowsIn } from '../support/tables.js';
import { body, READERS, useTables } from './written-tables.js';

describe.each(READERS)('in %s', (_, reader, encode) => {
  const { start, read } = useTables(reader, encode);

  test.each([
    ['Our_customers  Kunde Ann Bo', 2],
    ['Our_customers As_of_May  Kunde Ann Bo', 3],
    ['Customers name Ann Bo', 1],
    ['#_exported Kunde Ann Bo', 1],
  ])('%s may have a title above its one column', async (table, count) => {
    const option = reader === readCsv ? 'skipLines' : 'skipRows';
    await expect(read(table)).rejects.toThrow(new RegExp(`or a title above it. Give .* ${option}`));
    expect(await read(table, { [option]: count })).toBe('Ann Bo');
    expect(await read(table, { [option]: 0 })).toMatch(/. Ann Bo$/);
  });

  test.each([
    'Kunde  Ann Bo',
    'First_name  Ann Bo',
    'Our_customers  Ann  Bo',
    'field id name email',
    'Our_customers Ann Bo',
  ])('%s has no title', async (table) => expect(await read(table)).toBe(body(table.replace(/ +/g, ' '))));

  test.each([1, 5000])('a header that comes again after %i rows may bring its title along', async (count) => {
    const [first, second] = [`Sales_in_May, item,n${' A,1'.repeat(count)}`, 'item,n B,2'];
    await expect(read(`${first} Sales_in_June, ${second}`)).rejects.toThrow('Split the file at each title');
    expect(await read(`${first} ${second}`, { repeatedHeader: 'skip' })).toBe(`${'A,1 '.repeat(count)}B,2`);
  });

  test.each([
    'People, name,city Ann,Oslo',
    ',,Sex,,Age, A,x,f,m,15,20 A,y,3,4,5,6',
    'item,note,cost,, A,x,1,, ,,item,mode,price ,,A,air,5 ,,B,sea,6',
  ])('%s has its names further down, unless the header is confirmed', async (table) => {
    await expect(read(table)).rejects.toThrow(/without a name.*header: true/);
    expect(await read(table, { header: true })).toBe(body(table));
  });

  test.each([
    [' Figures_are_rounded_down,', 1],
    ['Source:_our_survey, Figures_are_rounded_down,', 2],
    ['Source:,our_survey', 1],
    [',see_overleaf', 1],
  ])('%s is a note below the rows', async (note, skipFooter) => {
    const table = `item,n A,1 B,2 ${note}`;
    await expect(read(table)).rejects.toThrow(/looks like a note.*skipFooter/);
    expect(await read(table, { skipFooter })).toBe('A,1 B,2');
  });

  test.each(['film,year Up,2009 Heat,1995 The_Lord_of_War,', 'name,city Bo,Rome Cy,Bern ,Oslo'])(
    '%s ends with a row that only lacks a cell',
    async (table) => {
      expect(await read(table)).toBe(body(table));
    },
  );

  test('a first row with an address like those below it is no header', async () => {
    const table = 'Ann,ann@example.com Bo,bo@example.com';
    await expect(read(table)).rejects.toThrow('header: false');
    expect(await read(table, { header: false })).toBe(table);
  });

  test.each([
    ['site,depth ,m A,1 B,2', 2],
    ['site,depth,heat name,(m),[K] A,1,3', 2],
    ['day,depth yyyy-mm-dd,m/s text,Avg 2025-01-02,2', 3],
    ['name,age,size Name,Alter,Größe A,1,3 B,2,5', 2],
    ['id,smokes,drinks ,Response,Response 1,Yes,No 2,No,No', 2],
  ])('%s has a header of %d rows', async (table, headerRows) => {
    await expect(read(table)).rejects.toThrow(`headerRows: ${headerRows}. If it is data, give headerRows: 1.`);
    expect(await read(table, { headerRows })).toBe(table.split(' ').slice(headerRows).join(' '));
  });

  test.each([
    'item,amount A,10 B,5 ,15',
    'amount,item 10,A 5,B 15,',
    'item,amount A,410.5 B,520 C,304 All,1234.5',
    'a,b 11,20 12,30 14,41 37,91',
    'item,land,amount A,NO,10 B,PE,5 Total,,99',
  ])('%s ends with what may be a total', async (table) => {
    await expect(read(table)).rejects.toThrow("lastRow: 'skipTotal'. If it is data, give lastRow: 'data'.");
    expect(await read(table, { lastRow: 'skipTotal' })).toBe(body(table).replace(/ \S+$/, ''));
  });

  test.each([
    ['site,depth ,m A,1 B,2', /headerRows/, { headerRows: 1 }],
    ['item,amount A,10 B,5 ,15', /lastRow/, { lastRow: 'data' }],
    ['item,amount A,10 B,5 Source:_our_survey,', /a note.*skipFooter/, { skipFooter: 0 }],
    ['word the word of', /repeatedHeader: 'skip'/, { repeatedHeader: 'data' }],
    ['item,amount A,1 amount,item 2,B', /another order/, { repeatedHeader: 'data' }],
  ])('%s stops the run until it is said to be data', async (table, message, options) => {
    await expect(read(table)).rejects.toThrow(message);
    expect(await read(table, options)).toBe(body(table));
  });

  test.each([
    'n 1 2 3',
    'id,name 1,a 2,b 3,',
    'id,n 1,10 2,20 3,30',
    'item,n A,1 B,2 C,3 D,4 E,5 F,15',
    'group,n X,1 ,2 ,3',
    'name,city ,Oslo Bo,Rome Cy,Bern',
    'name,size,n Ann,m,x Bo,s,1 Cy,l,2',
    'name,age,score Ann,unknown,pending Bo,3,4 Cy,5,6',
  ])('%s is data', async (table) => {
    expect(await read(table)).toBe(body(table));
  });

  test.each([
    ['directly', (rows) => rows],
    ['as rows', (rows) => rows.map((row) => row)],
  ])('long files, which only their neighbours precede, are judged and loaded %s', async (_route, step) => {
    const many = 'A,2 '.repeat(5000);
    async function load(tables: string[], options = {}) {
      const { pipe, rows } = start(tables);
      await pipe.run(step(rows(options)), { table: 't' });
      return (await rowsIn(pipe, 't')).reduce((sum, { amount }) => sum + amount, 0);
    }
    const plain = 'item,amount A,1 B,2';
    await expect(load([plain, `item,amount ,kg ${many}B,1`])).rejects.toThrow(
      /1(, sheet.*)?, (line|row) 2.*headerRows/,
    );
    await expect(load([plain, `item,amount ${many},10000`])).rejects.toThrow('lastRow');
    await expect(load([`item,amount ${many}ITEM,AMOUNT B,1`])).rejects.toThrow('repeatedHeader');
    const joined = `item,amount ,kg ${many}ITEM,AMOUNT ,kg B,1 ,10001`;
    const options = { headerRows: 2, repeatedHeader: 'skip', lastRow: 'skipTotal' };
    expect(await load([joined, 'item,amount ,g A,1 B,3'], options)).toBe(10_005);
  });
});
