import { filesystem, readJsonl } from 'millrace';
import { expect, test } from 'vitest';
import { serve } from '../rest/support.js';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

const DIGITS = '0.12345678901234567890123';
const ROW = `{"rate":${DIGITS}}`;

test('a long fraction in a file keeps its digits through user code, and is refused as Arrow', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.jsonl', ROW);
  const files = filesystem({ bucketUrl: data });
  const mapped = files.pipe(readJsonl<{ rate: number }>()).map((row) => ({ ...row, twice: row.rate * 2 }));
  expect((await pipe.run(mapped, { table: 't' })).warnings).toEqual([]);
  expect(await rowsIn(pipe, 't')).toEqual([{ rate: DIGITS, twice: Number(DIGITS) * 2 }]);
  const batches = files.pipe(readJsonl({ arrow: true })).pipe(async function* (pages) {
    yield* pages;
  });
  await expect(pipe.run(batches, { table: 'u' })).rejects.toThrow('"rate" holds a fraction too long');
});

test('a long fraction from an API keeps its digits in rows, and in a later request', async () => {
  const api = await serve(() => `[${ROW}]`);
  const { pipe } = memoryProject();
  const fetched = await api.client().get<object[]>('/');
  await pipe.run(fetched, { table: 't' });
  const mapped = api
    .client()
    .paginate<object>('/')
    .map((row) => ({ ...row }));
  await pipe.run(mapped, { table: 't' });
  expect(await rowsIn(pipe, 't')).toEqual([{ rate: DIGITS }, { rate: DIGITS }]);
  await api.client().request('/', { body: fetched[0] });
  expect(api.seen.at(-1)!.body).toBe(ROW);
});
