import { filesystem, readParquet } from 'millrace';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { project, tempFolder } from '../support/project.js';

const names = (count: number) => Array.from({ length: count }, (_, index) => `c${index}`);

test('sparse text columns load whole under the least memory and little disk', async () => {
  const { pipe } = project({ memoryLimit: '256Mi', storageLimit: '16Mi' });
  const columns = names(100);
  function* rows() {
    for (let id = 0; id < 20_000; id++) yield { id, [columns[id % columns.length]]: `text ${id}` };
  }
  await pipe.run(rows(), { table: 'sparse' });
  const summary = `SELECT count(*) AS rows, count(DISTINCT id) AS ids,
    count(*) FILTER (concat(${columns.join(', ')}) = 'text ' || id) AS whole FROM sparse`;
  expect(await pipe.query(summary)).toEqual([{ rows: 20_000, ids: 20_000, whole: 20_000 }]);
});

test('a Parquet row group of many columns, none of them large, is read in pieces', async () => {
  const folder = tempFolder();
  const columns = names(500);
  const values = columns.map((name) => `repeat(md5('${name}' || id), 3) AS ${name}`);
  await runByHand(`COPY (SELECT id, ${values.join(', ')} FROM range(1000) t(id)) TO '${join(folder, 'wide.parquet')}'`);
  const { pipe } = project({ memoryLimit: '256Mi' });
  const isWhole = (row) => columns.every((name) => row[name].length === 96);
  const read = filesystem({ bucketUrl: folder }).pipe(readParquet());
  await pipe.run(
    read.map((row) => ({ id: row.id, last: row.c499, whole: isWhole(row) })),
    { table: 'wide' },
  );
  const summary = `SELECT count(DISTINCT id) AS rows FROM wide WHERE whole AND last = repeat(md5('c499' || id), 3)`;
  expect(await pipe.query(summary)).toEqual([{ rows: 1000 }]);
});
