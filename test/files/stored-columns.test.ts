import { filesystem, readCsv, type CsvOptions } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

/** Loads each list of cells as the column `v` of one table. Gives the last load's rows and warnings. */
async function loadInTurn(loads: (string[] | [CsvOptions, string[]])[], runOptions = {}) {
  const { pipe, write, data } = memoryProject();
  let [count, warnings] = [0, [] as string[]];
  for (const load of loads) {
    const [options, cells] = (typeof load[0] === 'string' ? [{}, load] : load) as [CsvOptions, string[]];
    write('a.csv', ['id;v', ...cells.map((cell, id) => `${id};${cell}`)].join('\n'));
    const report = await pipe.run(filesystem({ bucketUrl: data }).pipe(readCsv(options)), {
      table: 't',
      ...runOptions,
    });
    [count, warnings] = [cells.length, report.warnings.map((warning: any) => warning.message ?? warning)];
  }
  const rows = (await rowsIn(pipe, 't')).slice(-count);
  return { values: rows.map((row) => (row.v__v_text ? { variant: row.v__v_text } : row.v)), warnings };
}

test.each([
  [[['13/01/2025'], ['2025-03-04'], ['01/02/2025']], ['2025-02-01']],
  [[['01/13/2025 10:00'], ['01/02/2025 11:30']], ['2025-01-02T11:30:00']],
  [[['13/01/2025'], ['5 Mar 2025']], ['2025-03-05']],
  [[['13/01/2025'], [{ dateFormat: 'MM/DD/YYYY' }, ['01/02/2025']], ['03/04/2025']], ['2025-03-04']],
  [[['21,5'], ['1,234']], [1.234]],
  [[['1,000.5'], ['1,234']], [1234]],
  [[['21,5'], ['2.5']], [2.5]],
  [[['5'], ['1 234']], [1234]],
])('a stored column keeps its spelling: %j', async (loads: any, values) => {
  expect(await loadInTurn(loads)).toEqual({ values, warnings: [] });
});

test('points in a column that had decimal commas or whole numbers are refused until decimalMark settles them', async () => {
  for (const earlier of ['21,5', '21']) await expect(loadInTurn([[earlier], ['1.234']])).rejects.toThrow('decimalMark');
  expect((await loadInTurn([['21,5'], [{ decimalMark: ',' }, ['1.234']]])).values).toEqual([1234]);
  expect((await loadInTurn([['21,5'], [{ decimalMark: '.' }, ['1.234']]])).values).toEqual([1.234]);
});

test.each([
  [
    [['true'], ['FALSE', 'maybe', 'True']],
    [false, { variant: 'maybe' }, true],
  ],
  [
    [['1'], ['2,5', 'low', '0,0000001', '007']],
    [2.5, { variant: 'low' }, 1e-7, { variant: '007' }],
  ],
  [
    [['13/01/2025'], ['01/02/2025', '12/31/2025']],
    ['2025-02-01', { variant: '12/31/2025' }],
  ],
  [
    [['21,5'], ['1,234', 'low']],
    [1.234, { variant: 'low' }],
  ],
])('only a misfit goes to the variant: %j', async (loads: any, values) => {
  expect((await loadInTurn(loads)).values).toEqual(values);
});

test('a replaced table keeps its spelling too', async () => {
  expect((await loadInTurn([['13/01/2025'], ['01/02/2025']], { writeDisposition: 'replace' })).values).toEqual([
    '2025-02-01',
  ]);
});
