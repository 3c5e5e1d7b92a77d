import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { read } from './test-support.js';

const CLEAN = 'id,name,price\n1,Åse,2.5\n2,Bo,3\n';
const ROWS = [
  { id: 1, name: 'Åse', price: 2.5 },
  { id: 2, name: 'Bo', price: 3 },
];
const many = (line, count = 30_000) => `${line}\n`.repeat(count);

describe('gives the same table as the clean file', () => {
  test.each([
    ['as it is', CLEAN],
    ['a byte-order mark', `\uFEFF${CLEAN}`],
    ['CRLF', CLEAN.replaceAll('\n', '\r\n')],
    ['CR', CLEAN.replaceAll('\n', '\r')],
    ['CR CR LF', CLEAN.replaceAll('\n', '\r\r\n')],
    ['mixed line endings', 'id,name,price\r\n1,Åse,2.5\n2,Bo,3\r'],
    ['no last line ending', CLEAN.trim()],
    ['semicolons', CLEAN.replaceAll(',', ';')],
    ['tabs', CLEAN.replaceAll(',', '\t')],
    ['bars', CLEAN.replaceAll(',', '|')],
    ['a sep= line', `sep=^\r\n${CLEAN.replaceAll(',', '^')}`],
    ['decimal commas', 'id;name;price\n1;Åse;2,5\n2;Bo;3\n'],
    ['spaces in the header', CLEAN.replace('id,name,price', ' id , name,price ')],
    ['blank and empty rows', '\n,,\nid,name,price\n\n1,Åse,2.5\n,,\n"","",""\n2,Bo,3\n\n'],
    ['a line of spaces, and a short empty row', `${CLEAN}  \n,\n`],
    ['a separator at the end of each line', CLEAN.replaceAll('\n', ',\n')],
    ['a separator at the end of the header', CLEAN.replace('\n', ',\n')],
    ['a separator at the end of each row', 'id,name,price\n1,Åse,2.5,\n2,Bo,3,\n'],
    ['quotes everywhere', `\uFEFF${CLEAN.replace(/[^,\n]+/g, '"$&"')}`],
    ['gzip', gzipSync(CLEAN)],
    [
      'gzip in two members, with mixed endings',
      Buffer.concat([gzipSync('id,name,price\n1,Åse,2.5\r\n'), gzipSync('2,Bo,3\n')]),
    ],
  ])('%s', async (_, content) => {
    const { rows, types, warnings } = await read(content);
    expect({ rows, types, warnings }).toEqual({
      rows: ROWS,
      types: { id: 'bigint', name: 'text', price: 'double' },
      warnings: [],
    });
  });

  test.each([
    [{ encoding: 'latin1' }, Buffer.from(CLEAN, 'latin1')],
    [{ encoding: 'utf-16le' }, Buffer.from(`\uFEFF${CLEAN}`, 'utf16le')],
    [{ delimiter: '::' }, CLEAN.replaceAll(',', '::')],
    [{ delimiter: ' ' }, CLEAN.replaceAll(',', ' ')],
    [{ quote: "'" }, CLEAN.replace('Bo', "'Bo'")],
    [{ skipLines: 2 }, `a,b,"c\n1,2,3\n${CLEAN}`],
    [{ header: ['id', 'name', 'price'] }, '\n1,Åse,2.5\n2,Bo,3\n'],
  ])('%j', async (options, content) => {
    expect(await read(content, options)).toMatchObject({ rows: ROWS, warnings: [] });
  });

  test('a space after every separator, with a warning', async () => {
    const { rows, warnings } = await read('id, name, price\n1, "Åse", 2.5\n2,"Bo", 3\n');
    expect(rows).toEqual(ROWS);
    expect(warnings).toEqual([expect.stringContaining('space after every separator')]);
  });
});

describe('title lines', () => {
  test.each([
    'Prices\n',
    'Price list,,\n,,\n',
    '"Prices, as of today"\r\n',
    'Prices, as of today\n',
    '# Exported: today\n# Source: shop\n',
    'Account,4711\nCurrency,NOK\n\n',
    'Account,4711,\n,,\n',
  ])('%j is skipped and quoted', async (title) => {
    const { rows, warnings } = await read(title + CLEAN);
    expect(rows).toEqual(ROWS);
    expect(warnings).toEqual([expect.stringContaining(JSON.stringify(title.split(/\r?\n/)[0]))]);
  });

  test('above a table of text, or of years', async () => {
    expect((await read('Our people\nname;city\nAnn;Oslo\n')).rows).toEqual([{ name: 'Ann', city: 'Oslo' }]);
    expect((await read('Sales\n\nland,2024\nNO,5\n')).rows).toEqual([{ land: 'NO', 2024: 5 }]);
  });

  test.each(['a,b\n1,2\n3,4,5\n6,7,8\n9,10,11\n', 'name,city\nAnn,Oslo\nBo,Rome,x\nCy,Bern,y\nDi,Riga,z\n'])(
    'a header and a row above longer rows are not titles: %j',
    async (content) => {
      await expect(read(content)).rejects.toMatchObject({
        code: 'BAD_ROW',
        message: expect.stringContaining('a.csv, line 3'),
      });
    },
  );

  test('a header with empty cells is not a title', async () => {
    expect((await read(',a,b\nx,y,z\np,q,r\n')).rows).toEqual([
      { column_1: 'x', a: 'y', b: 'z' },
      { column_1: 'p', a: 'q', b: 'r' },
    ]);
  });

  test('skipLines: 0 skips nothing', async () => {
    await expect(read(`Prices\n${CLEAN}`, { skipLines: 0 })).rejects.toMatchObject({ code: 'BAD_ROW' });
  });
});

describe('one column', () => {
  test('a separator in one value does not split it', async () => {
    expect(await read('note\nfirst\nsecond\nred;green\n')).toMatchObject({
      rows: [{ note: 'first' }, { note: 'second' }, { note: 'red;green' }],
      warnings: [],
    });
  });

  test('a separator in every value is refused until skipLines says where the header is', async () => {
    const content = 'tags\na;b\nc;d\n';
    await expect(read(content)).rejects.toThrow(/one column.*skipLines/);
    expect((await read(content, { skipLines: 0 })).rows).toEqual([{ tags: 'a;b' }, { tags: 'c;d' }]);
  });

  test('decimal commas', async () => {
    expect((await read('temp\n21,5\n\n3\n')).rows).toEqual([{ temp: 21.5 }, { temp: 3 }]);
  });
});

describe('cells', () => {
  const QUOTES = 'a,b\n5" nail,"say ""hi""\r\nthen, go"\n"x","y"\n';
  test.each([
    ['in DuckDB', QUOTES],
    ['in a copy', `${QUOTES}\r\n`],
  ])('quotes read alike %s', async (_, content) => {
    expect((await read(content)).rows).toEqual([
      { a: '5" nail', b: 'say "hi"\r\nthen, go' },
      { a: 'x', b: 'y' },
    ]);
  });

  test('text after a closing quote stays as written', async () => {
    expect((await read('a,b\n"Big" deal,1\n')).rows).toEqual([{ a: '"Big" deal', b: 1 }]);
  });

  test('spaces outside quotes go, and two quoted words keep their quotes', async () => {
    expect((await read('a,b,c\n"x""\n" , "y""z","p" "q"\n')).rows).toEqual([{ a: 'x"\n', b: 'y"z', c: '"p" "q"' }]);
  });

  test('a space after a lone CR is kept', async () => {
    expect((await read('a\r\nx\r y\r\n')).rows).toEqual([{ a: 'x' }, { a: ' y' }]);
  });

  test('quote: false', async () => {
    expect((await read('a,b\n"x,"\n', { quote: false })).rows).toEqual([{ a: '"x', b: '"' }]);
  });

  test('a line break in the header, unlike the line ending', async () => {
    expect((await read('"net\nweight",b\r\n1,2\r\n')).rows).toEqual([{ 'net\nweight': 1, b: 2 }]);
  });

  test('repeated and empty header cells keep their values', async () => {
    const { rows, warnings } = await read('a,a,a_2,,A,__proto__\n1,2,3,4,5,6\n');
    expect(warnings).toEqual([expect.stringContaining('"column_4"')]);
    expect(Object.entries(rows[0])).toEqual([
      ['a', 1],
      ['a_3', 2],
      ['a_2', 3],
      ['column_4', 4],
      ['A', 5],
      ['__proto__', 6],
    ]);
  });

  test('header: false', async () => {
    expect((await read('\uFEFF1;x\n2;y\n', { header: false })).rows).toEqual([
      { column_1: 1, column_2: 'x' },
      { column_1: 2, column_2: 'y' },
    ]);
  });

  test.each([
    '1,2\n3,4\n',
    '2025-01-02,Coffee,-3.50\n2025-01-03,Tea,-2.00\n2025-01-04,Pay,900\n',
    '2025-01-02,Coffee,-3.50\n',
    'Ann,2024\nBo,2023\n',
    '7,NA\n8,2.5\n',
  ])('a first row that looks like data is refused until header settles it: %j', async (content) => {
    await expect(read(content)).rejects.toThrow(/a\.csv, line 1: .* looks like data.*header: false/);
    const lines = content.trim().split('\n').length;
    expect((await read(content, { header: false })).rows).toHaveLength(lines);
    expect((await read(content, { header: true })).rows).toHaveLength(lines - 1);
  });

  test.each([
    '2023,2024\n5,6.5\n',
    'land,2023,2024\nNO,2001,6\nSE,7,8\n',
    'land,2025-01-01,2025-02-01\nNO,5,6\n',
    'land,0-14,15-24\nNO,5,6\n',
    'id,1,2\n7,5,6\n',
  ])('a header may hold years, dates or numbers: %j', async (content) => {
    const { rows, warnings } = await read(content);
    expect([rows.length, warnings]).toEqual([content.trim().split('\n').length - 1, []]);
  });

  test('two separators that fit alike are refused until delimiter settles it', async () => {
    const content = 'name,city|tags\nAnn,Oslo|new\n';
    await expect(read(content)).rejects.toThrow(/a\.csv, line 1: .*Give readCsv\(\) a delimiter/);
    expect((await read(content, { delimiter: '|' })).rows).toEqual([{ 'name,city': 'Ann,Oslo', tags: 'new' }]);
  });

  test('commas in the names and values of a semicolon file', async () => {
    expect((await read('price, EUR;mass, kg\n1,5;2,5\n')).rows).toEqual([{ 'price, EUR': 1.5, 'mass, kg': 2.5 }]);
  });

  test('a header alone gives columns, and an empty file nothing', async () => {
    expect(await read({ 'a.csv': '', 'b.csv': 'x,y', 'c.csv': '\uFEFF\n\n' })).toMatchObject({
      rows: [],
      types: { x: 'empty', y: 'empty' },
    });
  });
});

describe('bad rows', () => {
  test('too many cells', async () => {
    const content = 'sku,label\nA1, pad \nA2,x,y\n';
    await expect(read(content)).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringMatching(/a\.csv, line 3: .*3 cells/),
    });
    expect(await read(content, {}, { quarantine: true })).toMatchObject({
      rows: [{ sku: 'A1', label: ' pad ' }],
      rejected: [{ position: 'a.csv, line 3', row: 'A2,x,y' }],
    });
  });

  test('too few cells, late in one of many files', async () => {
    const files = {
      'a.csv': 'a,b,c\n1,2,3\n',
      'b.csv': `a,b,c\r\n"x\r\ny",2,3\r\n\r\n${many('1,2,3\r')}4,5`,
      'c.csv': 'a,b,c\n1,2,3\n',
    };
    await expect(read(files)).rejects.toThrow('b.csv, line 30005');
  });

  test('a row that is set aside has no say in the types', async () => {
    expect((await read('a,b\n1,2\nx\n3,4\n', {}, { quarantine: true })).types).toEqual({ a: 'bigint', b: 'bigint' });
  });

  test.each(['a,b\n1,"x\n2,y\n', '\n"a,b\n1,2\n'])(
    'a quote that is never closed fails, even in quarantine: %j',
    async (content) => {
      await expect(read(content, {}, { quarantine: true })).rejects.toThrow('line 2: a quote is never closed');
    },
  );

  test('a quote left open megabytes from the end fails too', async () => {
    await expect(read(`a,b\n1,"${many('x'.repeat(999), 2500)}`)).rejects.toThrow('line 2: a quote is never closed');
  });

  test('a missing quote does not join two rows', async () => {
    await expect(read('a,b\n1,"x\n2,"y"\n')).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringContaining('line 2'),
    });
  });

  test.each([
    ['as it is', (text: string) => text],
    ['gzipped', gzipSync],
    ['copied', (text: string) => `${text}\r\n`],
  ])('rows know their lines, %s', async (_, save) => {
    const { positions } = await read({
      'a.csv': 'a,b\n',
      'b.csv': save('My title\n\na,b\n1,"x\ny"\n\n,\n2,z\n'),
      'c.csv': 'a,b\n3,z',
    });
    expect(positions).toEqual(['b.csv, line 4', 'b.csv, line 8', 'c.csv, line 2']);
  });
});

describe('files that cannot be read', () => {
  test.each([
    ['day,amount\n2025-01-02,1.5\n2025-01-03,2.5', 5],
    ['name,city\nAnna,Oslo\nBo,Ulm', 1],
    ['name\nAnna\nBo', 1],
  ])('a Markdown fence around %j is named as the cause', async (data, line) => {
    await expect(read(`\`\`\`csv\n${data}\n\`\`\`\n`)).rejects.toThrow(
      new RegExp(`a\\.csv, line ${line}: .*Remove the Markdown fence`),
    );
  });

  test.each([
    ['at the start', Buffer.from(CLEAN, 'latin1')],
    ['at the end', Buffer.from(`a,b\n${many('1,x')}2,é\n`, 'latin1')],
    ['in UTF-16', Buffer.from('a,b\n1,2\n', 'utf16le')],
  ])('bytes that are not UTF-8, %s', async (_, content) => {
    await expect(read(content)).rejects.toMatchObject({
      code: 'FILE_UNREADABLE',
      message: expect.stringMatching(/a\.csv is not UTF-8.*"encoding"/),
    });
  });

  test('gzip that is cut short or damaged', async () => {
    const whole = gzipSync(`a,b\n${many('1,x', 100_000)}`, { level: 0 });
    const damaged = Buffer.from(whole);
    damaged[damaged.lastIndexOf('1,x')] = 0x37;
    for (const content of [
      whole.subarray(0, -4),
      whole.subarray(0, 300_000),
      whole.subarray(0, 1),
      Buffer.alloc(0),
      damaged,
    ]) {
      await expect(read({ 'a.csv.gz': content })).rejects.toMatchObject({
        code: 'FILE_UNREADABLE',
        message: expect.stringContaining('a.csv.gz'),
      });
    }
  });
});

describe('limits', () => {
  const settings = { maxRowBytes: 1000, maxColumns: 3 };

  test.each([
    ['a long row', `a,b\n${many('1,x')}2,${'é'.repeat(600)}\n`, 'line 30002'],
    ['a long header', 'x'.repeat(200_000), 'line 1'],
    ['an open quote', `a,b\n1,"${many('x', 100_000)}`, 'line 2'],
    ['many columns', 'a,b,c,d\n', '4 columns'],
    ['many columns in all', { 'a.csv': 'a,b\n', 'b.csv': 'c,d\n' }, 'maxColumns'],
  ])('%s', async (_, content, words) => {
    await expect(read(content, {}, { settings })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
      message: expect.stringContaining(words),
    });
  });

  test('a last row of megabytes is within them', async () => {
    const long = 'x'.repeat(9_000_000);
    expect((await read(`a,b\n1,y\n2,${long}\n`)).rows.map(({ b }) => b.length)).toEqual([1, long.length]);
  });

  test('so are hundreds of columns, each with its own type', async () => {
    const line = (cell) => `${Array.from({ length: 600 }, (_, at) => cell(at)).join()}\n`;
    const header = line((at) => `k${at}`);
    const { types, rows } = await read({
      'a.csv': header + line((at) => (at === 3 ? '' : at)),
      'b.csv': header + line((at) => ['x', '0.5', '0.123456789012345678', ''][at] ?? at),
    });
    expect([rows.length, ...Object.values(types).slice(0, 5)]).toEqual([
      2,
      'text',
      'double',
      'decimal(38,18)',
      'empty',
      'bigint',
    ]);
  });
});
