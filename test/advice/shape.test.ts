import { flow } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsOf } from '../trace/support.js';
import { advised, healthy } from './support.js';

test.each([
  ['loaderFileSize', 100],
  ['fileMaxBytes', 1024],
])('many small load files, from %s', async (setting, value) => {
  const { pipe, workDir } = memoryProject();
  const rows = rowsOf(15_000, (id) => ({ id, name: `row ${id}` }));
  const report = await pipe.run(rows, { table: 't', [setting]: value });
  const { trace, finding, change } = advised(workDir, 'small-files');
  expect(finding).toContain(`${trace.tables[0].files} load files`);
  expect(change).toContain(`Leave out ${setting}`);
  expect(report.advice).toEqual([`${finding} ${change}`]);

  await pipe.run(rows, { table: 't' });
  expect(healthy(workDir).tables[0].files).toBe(1);
});

test('many small load files, from commitEvery', async () => {
  const { pipe, workDir } = memoryProject();
  const run = (table, commitEvery) =>
    pipe.run(rowsOf(100, (id) => [{ id }]).values(), {
      table,
      incremental: { cursor: 'id', rowOrder: 'asc', commitEvery },
    });
  await run('t', 1);
  expect(advised(workDir, 'small-files').change).toContain('Raise commitEvery from 1 to 10');

  await run('u', 10);
  expect(healthy(workDir).tables[0].files).toBe(10);
});

test('deep nesting', async () => {
  const { pipe, workDir } = memoryProject();
  const points = rowsOf(250, (index) => index);
  const shapes = rowsOf(1000, (id) => ({ id, parts: rowsOf(2, () => ({ rings: rowsOf(2, () => ({ points })) })) }));
  await pipe.run(shapes, { table: 'shapes' });
  const { finding, change } = advised(workDir, 'deep-nesting');
  expect(finding).toContain('1,007,000 rows in 4 tables');
  expect(change).toContain('maxTableNesting: 1');

  await pipe.run(shapes, { table: 'flatter', maxTableNesting: 1 });
  expect(healthy(workDir).tables.map(({ rows }) => rows)).toEqual([1000, 2000]);
});

test('a blob column that dominates', async () => {
  const { pipe, workDir } = memoryProject();
  const scan = Buffer.alloc(100_000, 7);
  const invoices = rowsOf(700, (id) => ({ id, url: `scans/${id}.png`, scan }));
  await pipe.run(invoices, { table: 'invoices' });
  const { trace, finding, change } = advised(workDir, 'blob-column');
  expect(finding).toMatch(/"scan" of "invoices" holds 66.8 MiB/);
  expect(change).toContain('.map()');

  await pipe.run(
    flow(invoices).map(({ id, url }) => ({ id, url })),
    { table: 'invoices' },
  );
  expect(healthy(workDir).tables[0].largestColumn.bytes).toBeLessThan(trace.tables[0].largestColumn.bytes / 1000);
});
