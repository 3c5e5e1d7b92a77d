import fc from 'fast-check';
import { filesystem, readJson, readJsonl } from 'millrace';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { loadByStages } from '../support/stages.js';
import { quickOrFull, sweepCases } from '../support/sweeps.js';
import { key, oddValue, tidyRows, toJson } from './arbitraries.js';

// The first 1,000 rows teach the schema by the row path, and a small file never goes to DuckDB.
const ROWS_IN_A_FILE = 1100;
const PADDING = ' '.repeat(130);

const dataset = fc.record({
  pool: tidyRows,
  files: fc.integer({ min: 1, max: 3 }),
  odd: fc.oneof(fc.constant([]), fc.array(fc.record({ at: fc.nat(), key, value: oddValue }), { maxLength: 3 })),
  pageSize: fc.constantFrom(97, 1000, 50_000),
  yielded: fc.integer({ min: 1, max: 700 }),
});

test('random nested data gives the same tables by rows and by files, at any page size', async () => {
  let throughDuckDB = 0;
  const runs = Number(process.env.ROUTE_RUNS ?? quickOrFull(3, 25));
  await fc.assert(
    fc.asyncProperty(dataset, async ({ pool, files, odd, pageSize, yielded }) => {
      const rows = Array.from({ length: files * ROWS_IN_A_FILE }, (_, index): object => pool[index % pool.length]!);
      for (const { at, key, value } of odd) rows[rows.length - 1 - (at % rows.length)] = { ...pool[0], [key]: value };
      const { write, data } = memoryProject();
      const withFile: object[] = [];
      for (let file = 0; file < files; file++) {
        const own = rows.slice(file * ROWS_IN_A_FILE, (file + 1) * ROWS_IN_A_FILE);
        const url = pathToFileURL(write(`${file}.jsonl`, own.map((row) => `${toJson(row)}${PADDING}\n`).join(''))).href;
        withFile.push(...own.map((row) => ({ ...row, url })));
      }
      write('all.json', `[${withFile.map(toJson).join(',\n')}]`);
      function* pages() {
        for (let start = 0; start < withFile.length; start += yielded) yield withFile.slice(start, start + yielded);
      }
      const lines = filesystem({ bucketUrl: data, fileGlob: '*.jsonl' }).pipe(readJsonl({ fileColumn: 'url' }));

      const { tables } = await loadByStages(withFile);
      const direct = await loadByStages(lines, {}, { pageSize });
      throughDuckDB += Number(direct.rowsInDuckDB > 0);
      expect(direct.tables).toEqual(tables);
      expect((await loadByStages(pages(), {}, { pageSize })).tables).toEqual(tables);
      expect(
        (await loadByStages(filesystem({ bucketUrl: data, fileGlob: 'all.json' }).pipe(readJson()))).tables,
      ).toEqual(tables);
    }),
    { seed: Number(process.env.ROUTE_SEED ?? 20_250_309), numRuns: runs, endOnFailure: true },
  );
  // Otherwise this would compare the row path with itself.
  expect(throughDuckDB).toBeGreaterThan(runs / 2);
}, 3_000_000);

test('small untidy rows give the same tables one at a time as all at once', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.array(fc.dictionary(key, oddValue, { maxKeys: 4 }), { minLength: 1, maxLength: 8 }),
      async (rows) => {
        const { write, data } = memoryProject();
        write('rows.jsonl', rows.map(toJson).join('\n'));
        const { tables } = await loadByStages(rows);
        expect((await loadByStages(rows, {}, { pageSize: 1 })).tables).toEqual(tables);
        expect((await loadByStages(filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readJsonl()))).tables).toEqual(
          tables,
        );
      },
    ),
    { seed: 7, numRuns: quickOrFull(4, 25) },
  );
});

const TIDY = { id: 1, price: 2.5, at: '2025-03-09T08:15:00Z', note: 'a', tags: ['x'], ship: { to: 'Faro' } };

function afterTidyRows(last: string) {
  const { write, data } = memoryProject();
  write('rows.jsonl', `${`${JSON.stringify(TIDY)}\n`.repeat(2000)}${last}\n`);
  return filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readJsonl());
}

const LATE_LINES = [
  '{"id":1.0,"price":3}',
  '{"id":1e3}',
  '{"id":2.6}',
  '{"id":"6"}',
  '{"id":9007199254740993}',
  '{"id":-0,"price":-0}',
  '{"price":9007199254740993}',
  '{"price":0.1234567890123456789012}',
  '{"price":1e400}',
  '{"note":5}',
  '{"note":{"a":"b"}}',
  '{"note":"\\u0000\\"\\\\"}',
  '{"at":"2025-03-09"}',
  '{"at":"2025-02-30T08:15:00Z"}',
  '{"ID":2}',
  '{"id":1,"id":2}',
  '{"new":[{}]}',
  '{"new" : false}',
  '{"tags":"x"}',
  '{"tags":[["x"]]}',
  '{"ship":5}',
  '{"ship":{"by":"air"}}',
  '{"ship":[]}',
  '5',
  '[1]',
  '{}',
];

test.each(sweepCases(LATE_LINES, 4))('a late %s loads as it does by rows', async (last) => {
  const byRows = await loadByStages(afterTidyRows(last), {
    validate: { '~standard': { version: 1, vendor: 'test', validate: (value: unknown) => ({ value }) } },
  });
  const direct = await loadByStages(afterTidyRows(last));
  // User code gets doubles, where the engine keeps all the digits.
  if (/0\.1234|1e400/.test(last))
    expect(Object.values(direct.tables.t!.rows.at(-1)!)).toContain(/"price":(.*)\}/.exec(last)![1]);
  else expect(direct.tables).toEqual(byRows.tables);
});

test.each([
  '{"price":NaN}',
  '{"price":-Infinity}',
  '{"id":1,}',
  '{"tags":["x",]}',
  '{"id":1}{"id":2}',
  '{"id":01}',
  '{"note":"\\ud800"}',
])('a late %s is a bad row', async (last) => {
  await expect(loadByStages(afterTidyRows(last))).rejects.toMatchObject({
    code: 'BAD_ROW',
    message: expect.stringContaining('rows.jsonl, line 2001'),
  });
});

test('a line that is set aside among the first rows shifts none of the others', async () => {
  const { write, data } = memoryProject();
  write(
    'rows.jsonl',
    Array.from({ length: 3000 }, (_, id) => (id === 5 ? '{"id":}' : JSON.stringify({ ...TIDY, id }))).join('\n'),
  );
  const { tables } = await loadByStages(filesystem({ bucketUrl: data }).pipe(readJsonl()), { onBadRow: 'quarantine' });
  expect(tables.t!.rows.map(({ id }) => id)).toEqual([...Array(3000).keys()].filter((id) => id !== 5));
});
