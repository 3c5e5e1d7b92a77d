import { afterEach, expect, test, vi } from 'vitest';
import writeExcelFile from 'write-excel-file/node';
import { rowsIn } from '../support/tables.js';
import { loadFailure, folderWith, load, read } from './support.js';
import { error, number, buildParts, raw, buildSheet, buildWorkbook, zipParts } from './workbook.js';

afterEach(() => vi.unstubAllEnvs());

const readColumn = async (cells: unknown[], settings?: string) =>
  (await read(buildWorkbook([{ rows: [['v'], ...cells.map((cell) => [cell])] }], settings))).map(({ v }) => v);

const TYPED = buildSheet([
  ['code', 'zip', 'qty', 'price', 'ok', 'day', 'at', 'clock', 'span', 'id', 'exact', 'none'],
  [
    '007',
    '12345',
    4,
    2,
    true,
    number(45351, 14),
    number(45361, 14),
    number(0.5, 20),
    number(1.5, 46),
    number('9007199254740993'),
    number('0.12345678901234567890123'),
  ],
  [
    '+47 22',
    '99',
    '5',
    number('0.30000000000000004'),
    false,
    '2024-03-01',
    number('45361.1041666667', 22),
    number(0, 'h:mm'),
    number(-0.25, '[h]:mm'),
    1,
    2,
  ],
  [' é😀 '],
]);

test.each(['Pacific/Auckland', 'America/New_York'])('cells keep their types and values under TZ=%s', async (zone) => {
  vi.stubEnv('TZ', zone);
  const { types, rows, warnings } = await load(TYPED);
  expect(types).toEqual({
    code: 'text',
    zip: 'text',
    qty: 'bigint',
    price: 'double',
    ok: 'bool',
    day: 'date',
    at: 'datetime',
    clock: 'time',
    span: 'text',
    id: 'bigint',
    exact: 'decimal',
    none: 'text',
  });
  expect(rows.map((row) => Object.values(row)).slice(0, 2)).toEqual([
    [
      '007',
      '12345',
      4,
      2,
      true,
      '2024-02-29',
      '2024-03-10T00:00:00',
      '12:00:00',
      '36:00:00',
      9007199254740993n,
      '0.12345678901234567890123',
      null,
    ],
    [
      '+47 22',
      '99',
      5,
      0.1 + 0.2,
      false,
      '2024-03-01',
      '2024-03-10T02:30:00',
      '00:00:00',
      '-06:00:00',
      1,
      '2.00000000000000000000000',
      null,
    ],
  ]);
  expect(rows[2].code).toBe(' é😀 ');
  expect(warnings).toEqual([expect.stringContaining('"zip" has only numbers that are stored as text')]);
});

test('dates and numbers that are stored as text stay text with a warning, unless they are ISO 8601 or declared', async () => {
  const file = buildSheet([
    ['day', 'iso', 'n'],
    ['01/02/2025', '2025-02-01 08:00', '12.5'],
  ]);
  const { rows, warnings } = await load(file, {}, { columns: { n: { type: 'double' } } });
  expect(rows).toEqual([{ day: '01/02/2025', iso: '2025-02-01T08:00:00', n: 12.5 }]);
  expect(warnings).toEqual([expect.stringContaining('"day" has only dates that are stored as text')]);
});

test('rows and Arrow batches through user code give the same table', async () => {
  const direct = await load(TYPED);
  for (const arrow of [false, true]) {
    const { pipe, flowOf } = folderWith(TYPED);
    const sizes: number[] = [];
    const seen = flowOf({ arrow, chunkSize: 2 }).pipe(async function* (pages: AsyncIterable<any>) {
      for await (const page of pages) {
        sizes.push(arrow ? page.numRows : page.length);
        yield page;
      }
    });
    await pipe.run(seen, { table: 't' });
    expect(sizes).toEqual([2, 1]);
    expect(await rowsIn(pipe, 't')).toEqual(direct.rows);
  }
});

test('a workbook that a library wrote', async () => {
  const day = { value: new Date('2024-02-29T00:00:00Z'), type: Date, format: 'dd/mm/yyyy' };
  const bytes = await writeExcelFile([
    ['Name', 'Day', 'Sum'],
    ['a & <b>', day, 1.25],
  ]).toBuffer();
  expect(await read(bytes)).toEqual([{ Name: 'a & <b>', Day: '2024-02-29', Sum: 1.25 }]);
});

test.each([
  [number(1, 14), '1900-01-01'],
  [number(59, 14), '1900-02-28'],
  [number(60, 14), 60],
  [number(61, 14), '1900-03-01'],
  [number(-1, 14), '1899-12-29'],
  [number(2958465, 14), '9999-12-31'],
  [number(1e15, 14), 1e15],
  [number(45351, 31), '2024-02-29'],
  [number(45351.25, 14), '2024-02-29T06:00:00'],
  [number(45351.25, 'h:mm'), '2024-02-29T06:00:00'],
  [number('45351.99999999999', 22), '2024-03-01T00:00:00'],
  [number(45351 + 1.123 / 86400, 22), '2024-02-29T00:00:01.123'],
  [number(0.123456 / 86400, 21), '00:00:00.123456'],
  [number(1.25, 'h:mm'), '30:00:00'],
  [number(45351, '[$-409]mmm\\-yy;@'), '2024-02-29'],
  [number(0.75, '[$-F400]h:mm:ss\\ AM/PM'), '18:00:00'],
  [number(3, '0.0 "days"'), 3],
  [number(3, '[Red]0\\h;[Magenta]-0'), 3],
  [number(3, '_-* #,##0.00\\ [$DM-407]_-'), 3],
  [number(0.125, '0%'), 0.125],
  [number('1.2345678901234568E+18'), 1.2345678901234568e18],
  [raw('t="d"', '<v>2024-02-29T00:00:00</v>', 14), '2024-02-29'],
  [raw('t="d"', '<v>2024-03-10T02:30:00.000</v>', 22), '2024-03-10T02:30:00'],
  [
    raw('t="inlineStr"', '<is><r><t>a</t></r><r><rPr><b/></rPr><t>b&#128512;</t></r><rPh><t>aid</t></rPh></is>'),
    'ab😀',
  ],
  ['a_x000D_b_x005F_x0041_', 'a\rb_x0041_'],
  [raw('', '<f>1+1</f><v>2</v>'), 2],
  [raw('t="str"', '<f>A1</f><v>007</v>'), '007'],
])('%j is %j', async (cell, value) => {
  expect(await readColumn([cell])).toEqual([value]);
});

test('the 1904 date system', async () => {
  const settings = '<workbookPr date1904="1"/><extLst><x15:workbookPr chartTrackingRefBase="1"/></extLst>';
  expect(await readColumn([number(0, 14), number(43889, 14)], settings)).toEqual(['1904-01-01', '2024-02-29']);
});

test('prefixed XML without references, as some libraries write it', async () => {
  const parts = buildParts([
    {
      rows: [
        ['a', 'b'],
        [1, 2],
      ],
    },
  ]);
  const sheet = 'xl/worksheets/sheet0.xml';
  parts[sheet] = parts[sheet]!.replace(/ r="\w+"/g, '')
    .replace(/<(\/?)/g, '<$1x:')
    .replace('xmlns', 'xmlns:x');
  expect(await read(zipParts(parts))).toEqual([{ a: 1, b: 2 }]);
});

test('one late cell decides the type of a column, and a warning names it', async () => {
  const files = {
    'a.xlsx': buildSheet([['n', 'qty'], ...Array.from({ length: 200 }, () => [4, 4])]),
    'b.xlsx': buildSheet([
      ['n', 'qty'],
      [2.75, 'n/a'],
      [' ', 1],
    ]),
  };
  const mixed = await load(files);
  expect(mixed.types).toEqual({ n: 'double', qty: 'text' });
  expect(mixed.rows.slice(-3)).toEqual([
    { n: 4, qty: '4' },
    { n: 2.75, qty: 'n/a' },
    { n: null, qty: '1' },
  ]);
  expect(mixed.warnings).toEqual([
    expect.stringMatching(/"qty" was loaded as text.* "n\/a" at .*b\.xlsx, sheet "Sheet1", cell B2.*nullValues/),
  ]);
  expect(await load(files, { nullValues: ['n/a'] })).toMatchObject({ types: { qty: 'bigint' }, warnings: [] });
});

test('error cells are null, and padded numbers are as stored, each with a warning', async () => {
  const file = buildSheet([
    ['a', 'zip'],
    [1, number(501, '00000')],
    [error('#DIV/0!'), 10001],
  ]);
  const { rows, warnings } = await load(file);
  expect(rows).toEqual([
    { a: 1, zip: 501 },
    { a: null, zip: 10001 },
  ]);
  expect(warnings).toEqual([
    expect.stringMatching(/"a" has errors.*#DIV\/0!.*cell A3/),
    expect.stringMatching(/"zip" .* pads with zeros/),
  ]);
  expect((await load(file, { nullValues: ['#DIV/0!'] })).warnings).toHaveLength(1);
});

test('a formula without a result, or with a placeholder, is a bad row', async () => {
  const file = buildSheet([
    ['a', 'b'],
    [1, raw('t="str"', '<f>""</f><v></v>')],
    [2, raw('', '<f>A3*2</f><v/>')],
  ]);
  expect(await loadFailure(file)).toMatchObject({
    code: 'BAD_ROW',
    message: expect.stringMatching(/a\.xlsx, sheet "Sheet1", row 3.*column B has no saved result/),
  });
  const { pipe, rows } = await load(file, {}, { onBadRow: 'quarantine' });
  expect(rows).toEqual([{ a: 1, b: null }]);
  expect(JSON.stringify(await pipe.query('FROM _mr_quarantine'))).toContain('=A3*2');
  const zero = [{ rows: [['a'], [raw('', '<f>1-1</f><v>0</v>')]] }];
  expect(await loadFailure(buildWorkbook(zero, '<calcPr fullCalcOnLoad="1"/>'))).toMatchObject({
    code: 'BAD_ROW',
    message: expect.stringContaining('placeholder'),
  });
  expect(await read(buildWorkbook(zero))).toEqual([{ a: 0 }]);
});

test('stored and declared columns keep their types', async () => {
  const { pipe, flowOf, write } = folderWith(
    buildSheet([
      ['at', 'n', 'code'],
      [number(45351.5, 22), 1, 'x'],
    ]),
  );
  await pipe.run(flowOf(), { table: 't' });
  write(
    'a.xlsx',
    buildSheet([
      ['at', 'n', 'code'],
      [number(45352, 14), 'many', 7],
      [null, 2],
    ]),
  );
  await pipe.run(flowOf(), { table: 't' });
  expect((await rowsIn(pipe, 't')).slice(1)).toMatchObject([
    { at: '2024-03-01T00:00:00', n: null, n__v_text: 'many', code: '7' },
    { n: 2 },
  ]);
  const columns = { price: { type: 'decimal', precision: 9, scale: 2 } };
  expect((await load(buildSheet([['price'], [number('19.989999999999998')]]), {}, { columns })).rows).toEqual([
    { price: '19.99' },
  ]);
  expect((await loadFailure(buildSheet([['price'], [], [1.005]]), {}, { columns })).message).toMatch(
    /sheet "Sheet1", row 3/,
  );
});

test('a unit that a format leaves unquoted does not make a number a date', async () => {
  expect(await readColumn(['#,##0.00 USD', '0.00 CHF', '0 km'].map((format) => number(1234.5, format)))).toEqual([
    1234.5, 1234.5, 1234.5,
  ]);
  expect(await readColumn([number(0.5, 'hh:mm:ss.000')])).toEqual(['12:00:00']);
});
