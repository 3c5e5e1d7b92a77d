// Past a size, DuckDB stores rows as its threads finish them. Source order must still decide ids and merges.
import { filesystem, readCsv, readParquet } from 'millrace';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { project, tempFolder } from '../support/project.js';

const [FILES, ROWS] = [10, 30_000];

test('a large load on several threads keeps source order in its ids, and the last row of a key', async () => {
  const folder = tempFolder();
  for (let file = 0; file < FILES; file++) {
    // Later files are shorter, so threads would finish them first.
    const lines = Array.from(
      { length: ROWS },
      (_, row) => `${file * ROWS + row},${row},${'x'.repeat(3 * (FILES - file))}`,
    );
    writeFileSync(join(folder, `${file}.csv`), `place,key,filler\n${lines.join('\n')}\n`);
  }
  const { pipe } = project({ cpuLimit: 4 });
  const rows = () => filesystem({ bucketUrl: folder, fileGlob: '*.csv' }).pipe(readCsv());
  await pipe.run(rows(), { table: 'appended' });
  await pipe.run(rows(), { table: 'merged', writeDisposition: 'merge', primaryKey: 'key' });
  const ranked = 'SELECT place, row_number() OVER (ORDER BY _mr_id) - 1 AS rank FROM appended';
  expect(await pipe.query(`SELECT count(*) AS rows FROM (${ranked}) WHERE place = rank`)).toEqual([
    { rows: FILES * ROWS },
  ]);
  expect(await pipe.query('SELECT count(*) AS rows, min(place) AS first FROM merged')).toEqual([
    { rows: ROWS, first: (FILES - 1) * ROWS },
  ]);
});

test('files that are too many for one statement all load', async () => {
  const { pipe, write, data } = project({ memoryLimit: '300Mi', cpuLimit: 2 });
  // Each Parquet schema is a scan of its own.
  for (let file = 0; file < 12; file++) {
    const path = write(`${file}.parquet`, '');
    await runByHand(`COPY (SELECT range + ${file * 10} AS id, 1 AS own_${file} FROM range(10)) TO '${path}'`);
  }
  await pipe.run(filesystem({ bucketUrl: data }).pipe(readParquet()), { table: 'rows' });
  expect(await pipe.query('SELECT count(*) AS rows, count(DISTINCT id) AS ids FROM rows')).toEqual([
    { rows: 120, ids: 120 },
  ]);
});
