import { expect, test } from 'vitest';
import { loadFailure, load, read } from './support.js';
import { buildSheet, buildWorkbook, error } from './workbook.js';

const CLEAN = [
  ['id', 'name', 'qty'],
  [1, 'a', 5],
  [2, 'b', 6],
];
const ROWS = [
  { id: 1, name: 'a', qty: 5 },
  { id: 2, name: 'b', qty: 6 },
];

test.each([
  ['a title', [['Sales'], ...CLEAN], '"Sales"'],
  [
    'a title, a label and a gap',
    [['Sales by region'], ['Account', 123], [], ...CLEAN],
    '"Sales by region", "Account | 123"',
  ],
  ['margins and blank rows', [[], ...CLEAN.flatMap((row) => [[null, null, ...row], [' ']])], undefined],
  [
    'a blank column, and spaces and capitals in the header',
    [
      [' ID ', null, 'Name', 'QTY'],
      [1, null, 'a', 5],
      [2, null, 'b', 6],
    ],
    undefined,
  ],
])('%s gives the clean table', async (_, cells, skipped) => {
  const { rows, warnings } = await load(buildSheet(cells));
  expect(rows).toEqual(ROWS);
  expect(warnings).toEqual(skipped ? [expect.stringContaining(`sheet "Sheet1": ${skipped}.`)] : []);
});

test('a preamble as wide as the header is skipped', async () => {
  const table = [
    ['day', 'amount'],
    ['2025-01-02', 3],
  ];
  const { rows, warnings } = await load(buildSheet([['Currency', 'EUR'], ['Account', 12345], [], ...table]));
  expect([rows, warnings]).toEqual([await read(buildSheet(table)), [expect.stringContaining('Skipped above')]]);
});

test('a last row that adds up is skipped, and one that does not is data', async () => {
  const items = Array.from({ length: 100 }, (_, index) => [`item ${index}`, 0.1]);
  const summed = await load(buildSheet([['item', 'amount'], ...items, [], ['Total', 10]]));
  expect([summed.rows.length, summed.warnings]).toEqual([100, [expect.stringContaining('others: "Total | 10"')]]);
  const firms = await load(
    buildSheet([
      ['firm', 'sales'],
      ['Shell', 10],
      ['BP', 5],
      ['Total', 12],
    ]),
  );
  expect([firms.rows.length, firms.warnings]).toEqual([3, [expect.stringContaining('skipFooter')]]);
});

test('skipFooter leaves out the last rows, which then decide no type', async () => {
  expect(await read(buildSheet([...CLEAN, [], ['Made today'], ['Page', 1]]), { skipFooter: 2 })).toEqual(ROWS);
  expect(await read(buildSheet([...CLEAN, ['Total', null, 11]]), { skipFooter: 0 })).toHaveLength(3);
});

test("columns keep the sheet's order", async () => {
  const sheet = buildSheet([
    ['Country', 'Note', 2024, 2023],
    ['Peru', null, 1, 2],
    ['Chad', 'new', 3, 4],
  ]);
  const { rows } = await load(sheet);
  expect(Object.keys(rows[0])).toEqual(['country', 'note', '_2024', '_2023']);
});

test('titles above years, and above nothing but text', async () => {
  expect(await read(buildSheet([['Sales by year'], ['region', 2023, 2024], ['north', 1, 2]]))).toEqual([
    { region: 'north', 2023: 1, 2024: 2 },
  ]);
  expect(await read(buildSheet([['Staff'], ['name', 'team'], ['a', 'b']], ['A1:B1']))).toEqual([
    { name: 'a', team: 'b' },
  ]);
});

test('a header with gaps is not taken for a title', async () => {
  expect(
    await read(
      buildSheet([
        [null, 'name'],
        ['x', 'a'],
        ['y', 'b'],
      ]),
    ),
  ).toEqual([
    { column_1: 'x', name: 'a' },
    { column_1: 'y', name: 'b' },
  ]);
  expect(
    await read(
      buildSheet([
        ['name', 'qty'],
        ['a', 1, 'late'],
        ['b', 2],
      ]),
    ),
  ).toEqual([
    { name: 'a', qty: 1, column_3: 'late' },
    { name: 'b', qty: 2, column_3: null },
  ]);
});

test("formulas' errors are not taken for names", async () => {
  const file = buildSheet([[error('#NAME?'), error('#NAME?'), error('#REF!')], ...CLEAN]);
  await expect(read(file, { headerRows: 1 })).rejects.toThrow(/error in place of a name.*skipRows/);
  expect(await read(file, { skipRows: 1 })).toEqual(ROWS);
});

test('repeated, empty and awkward headers', async () => {
  const { rows, warnings } = await load(
    buildSheet([
      ['price', 'price', null, 'price_2', '__proto__'],
      [1, 2, 3, 4, 5],
    ]),
  );
  expect(rows).toEqual([{ price: 1, price_3: 2, column_3: 3, price_2: 4, _proto: 5 }]);
  expect(warnings).toEqual([expect.stringMatching(/cell C2 has a value but no header.*"column_3"/)]);
});

test('skipRows and header', async () => {
  expect(await read(buildSheet([['x', 'y', 'z'], [], ...CLEAN]), { skipRows: 2 })).toEqual(ROWS);
  expect(await read(buildSheet(CLEAN), { skipRows: 1, header: ['id', 'name', 'qty'] })).toEqual(ROWS);
  expect(await read(buildSheet([[1, 'a']]), { header: false })).toEqual([{ column_1: 1, column_2: 'a' }]);
});

test('a first row that looks like data is refused until header settles it', async () => {
  const sheet = buildSheet([
    ['Coffee', 3.5],
    ['Tea', 2],
  ]);
  await expect(read(sheet)).rejects.toThrow(/row 1: .* looks like data.*header: false/);
  expect(await read(sheet, { header: false })).toHaveLength(2);
  expect(await read(sheet, { header: true })).toHaveLength(1);
});

test('a header without rows makes its columns', async () => {
  const { types, rows } = await load(buildSheet([['id', 'name']]));
  expect([Object.keys(types), rows]).toEqual([['id', 'name'], []]);
});

test('merged cells', async () => {
  const cells = [
    ['region', 'Q1', null, 'Q2'],
    [null, 'Jan', 'Feb', 'Apr', 'May'],
    ['north', 1, 2, 3, 4],
    [null, 5, null, 7, 8],
    [null, 9, 9, 9, 9],
  ];
  const file = buildSheet(cells, ['A1:A2', 'B1:C1', 'D1:E1', 'A3:A4', 'B4:C4']);
  const { rows, warnings } = await load(file);
  expect(rows).toEqual([
    { region: 'north', q1_jan: 1, q1_feb: 2, q2_apr: 3, q2_may: 4 },
    { region: 'north', q1_jan: 5, q1_feb: null, q2_apr: 7, q2_may: 8 },
    { region: null, q1_jan: 9, q1_feb: 9, q2_apr: 9, q2_may: 9 },
  ]);
  expect(warnings).toEqual([expect.stringContaining('has two rows'), expect.stringMatching(/A3:A4.*mergedCells/)]);
  expect((await read(file, { mergedCells: 'first' })).map(({ region }) => region)).toEqual(['north', null, null]);
  expect(
    await read(
      buildSheet(
        [
          ['name', null, 'city'],
          ['a', 'b', 'c'],
        ],
        ['A1:B1'],
      ),
    ),
  ).toEqual([{ name: 'a', column_2: 'b', city: 'c' }]);
});

test('a number that is merged over several rows is not counted twice unasked', async () => {
  const file = buildSheet(
    [
      ['item', 'freight'],
      ['bolts', 40],
      ['nuts', null],
    ],
    ['B2:B3'],
  );
  expect((await loadFailure(file)).message).toMatch(/numbers merged over several rows, such as B2:B3.*mergedCells/);
  expect((await read(file, { mergedCells: 'first' })).map(({ freight }) => freight)).toEqual([40, null]);
  expect((await read(file, { mergedCells: 'repeat' })).map(({ freight }) => freight)).toEqual([40, 40]);
});

const BOOK = buildWorkbook([
  { name: 'Old', state: 'hidden', rows: [['n'], [0]] },
  { name: 'Blank', rows: [] },
  { name: 'May & June', rows: [['n'], [1]] },
  { name: 'July', rows: [['N'], [2]] },
]);

test('by default the first visible sheet with cells is read, and the others are named', async () => {
  expect(await load(BOOK)).toMatchObject({
    rows: [{ n: 1 }],
    warnings: [expect.stringContaining('not read: "Old" (hidden), "July". Read: "May & June"')],
  });
});

test('a first sheet of notes does not load in place of the data', async () => {
  const data = {
    name: 'Sales',
    rows: [
      ['city', 'n'],
      ['Ulm', 1],
    ],
  };
  const prose = buildWorkbook([{ name: 'Sheet1', rows: [['About this file'], ['Made by the sales team']] }, data]);
  const named = buildWorkbook([
    {
      name: 'Read me',
      rows: [
        ['column', 'meaning'],
        ['n', 'Units sold'],
      ],
    },
    data,
  ]);
  for (const book of [prose, named]) {
    expect((await loadFailure(book)).message).toMatch(/may only be notes on "Sales".*"sheet"/);
    expect((await load(book, { sheet: 'Sales' })).rows).toEqual([{ city: 'Ulm', n: 1 }]);
  }
  const list = { name: 'Names', rows: [['name'], ['Ann']] };
  expect((await load(buildWorkbook([list, { ...list, name: 'Others' }]))).rows).toEqual([{ name: 'Ann' }]);
});

test('sheets by name, by position, and all', async () => {
  expect(await load(BOOK, { sheet: 'july' })).toMatchObject({ rows: [{ n: 2 }], warnings: [] });
  expect(await load(BOOK, { sheet: [4, 1] })).toMatchObject({
    rows: [{ n: 2 }, { n: 0 }],
    warnings: [expect.stringContaining('the hidden "Old"')],
  });
  const all = await load(BOOK, { sheet: '*', sheetColumn: 'tab' });
  expect(all).toMatchObject({
    rows: [
      { n: 1, tab: 'May & June' },
      { n: 2, tab: 'July' },
    ],
    warnings: [expect.stringContaining('not read: "Old" (hidden).')],
  });
  expect((await loadFailure(BOOK, { sheet: 'Julie' })).message).toMatch(
    /a\.xlsx has no sheet "Julie"\. Did you mean "July"/,
  );
  expect((await loadFailure(BOOK, { sheet: 5 })).message).toContain('It has 4');
  expect((await loadFailure(BOOK, { sheet: 0 })).message).toContain('starts at 1');
});

test('files that differ in their columns', async () => {
  const files = {
    'a.xlsx': buildSheet([
      ['Order Id', 'qty'],
      [1, 2],
    ]),
    'b.xlsx': buildSheet([
      ['note', 'order_id'],
      ['x', 'A7'],
    ]),
  };
  expect((await load(files, { fileColumn: 'file' })).rows).toEqual([
    { order_id: '1', qty: 2, note: null, file: expect.stringMatching(/^file:.*a\.xlsx$/) },
    { order_id: 'A7', qty: null, note: 'x', file: expect.stringMatching(/b\.xlsx$/) },
  ]);
  expect((await loadFailure(files, { fileColumn: 'qty' })).code).toBe('INVALID_OPTION');
});

test.each([1, 40])('a header that comes again after %d pairs of rows is skipped', async (pairs) => {
  const [header, ...body] = CLEAN;
  const above = Array.from({ length: pairs }, () => body).flat();
  const { rows, types, warnings } = await load(buildSheet([header, ...above, [], ...CLEAN, header]));
  expect([rows.length, rows.slice(-2), types.qty]).toEqual([pairs * 2 + 2, ROWS, 'bigint']);
  expect(warnings).toEqual([expect.stringContaining('repeat its header')]);
});

test('amounts that are stored as text give a warning', async () => {
  const { types, warnings } = await load(buildSheet([['price'], ['$1,200.50'], ['15']]));
  expect([types.price, warnings]).toEqual(['text', [expect.stringContaining('numbers that are stored as text')]]);
});
