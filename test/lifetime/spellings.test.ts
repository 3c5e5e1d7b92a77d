// Cursors of text that is not ISO 8601.
import { defineResource } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

const feed = (values: string[], incremental = {}, starts: unknown[] = []) =>
  defineResource(
    { name: 'feed', writeDisposition: 'merge', primaryKey: 'u', incremental: { cursor: 'u', ...incremental } },
    (context) => {
      starts.push(context.incremental.startValue);
      return values.map((u) => ({ u }));
    },
  );

// As text, the second of each sorts before the first.
test.each([
  ['Wed, 01 Jan 2025 10:00:00 +0100', 'Wed, 01 Jan 2025 09:30:00 +0000'],
  ['Wed Jan 01 10:00:00 +0000 2025', 'Thu Jan 02 10:00:00 +0000 2025'],
  [
    'Wed Jan 01 2025 10:00:00 GMT+0100 (Central European Time)',
    'Thu Jan 02 2025 10:00:00 GMT+0100 (Central European Time)',
  ],
  ['January 9, 2025', 'February 1, 2025'],
  ['Jan 1, 2025 9:00 AM', 'Jan 1, 2025 1:00 PM'],
  ['31-Jan-2025', '01-Feb-2025'],
  ['2025/9/1', '2025/10/1'],
  ['2025-01-01 10:00:00 +0200', '2025-01-01 09:00:00 UTC'],
])('%s comes before %s', async (first, second) => {
  const { pipe } = memoryProject();
  await pipe.run(feed([first]));
  await pipe.run(feed([second]));
  expect(await rowsIn(pipe, 'feed')).toHaveLength(2);
});

test.each([
  ['01/02/2025'],
  ['1.2.2025 10:00'],
  ['01-Feb-25'],
  ['Wed, 01 Jan 2025 10:00:00 CST'],
  ['2025-01-01 10:00:00 IST'],
])('%s stops the run, also under quarantine', async (u) => {
  const options = { table: 'feed', onBadRow: 'quarantine', incremental: { cursor: 'u' } } as const;
  await expect(memoryProject().pipe.run([{ u }], options)).rejects.toThrow(/more than one time.*ISO 8601/);
});

test('counts in text stop the run where their characters sort them wrongly', async () => {
  const { pipe } = memoryProject();
  await pipe.run(feed(['INV-8', 'INV-9']));
  await expect(pipe.run(feed(['INV-10']))).rejects.toThrow(/"INV-10".*"INV-9".*sort against their numbers/);
});

test('other text is compared by its characters', async () => {
  const { pipe } = memoryProject();
  await pipe.run(feed(['01HZX3', 'market-1', 'mayor 7']));
  await pipe.run(feed(['a', 'n1']));
  expect((await rowsIn(pipe, 'feed')).map(({ u }) => u)).toEqual(['01HZX3', 'market-1', 'mayor 7', 'n1']);
});

test("a lag keeps HTTP's spelling", async () => {
  const { pipe } = memoryProject();
  const starts: unknown[] = [];
  for (let run = 0; run < 2; run++) await pipe.run(feed(['Thu, 02 Jan 2025 00:30:00 GMT'], { lag: '1h' }, starts));
  expect(starts).toEqual([undefined, 'Wed, 01 Jan 2025 23:30:00 GMT']);
});
