import { defineResource, files, filesystem, readCsv, readJsonl, readParquet } from 'millrace';
import { createHash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { project, tempFolder } from '../support/project.js';

const KIB = 1024;
const tight = { memoryLimit: '256Mi' } as const;

const text = (id: number, version = 'a') => `${version}${id}`.padEnd(512 * KIB, version);
function* heavyRows(from: number, to: number, version?: string) {
  for (let id = from; id < to; id++) yield { id, body: text(id, version), tags: [{ tag: `${version}${id}` }] };
}
const summary = `SELECT count(*) AS rows, count(DISTINCT id) AS ids, count(*) FILTER (body[1] = 'b') AS changed,
  count(*) FILTER (body = rpad(body[1] || id, ${512 * KIB}, body[1])) AS whole FROM docs`;
const drafts = `SELECT table_name FROM duckdb_tables() WHERE starts_with(table_name, '_mr_draft')`;

test('more heavy rows than one transaction can hold are merged, and the table keeps what was added to it', async () => {
  const { pipe, file } = project(tight);
  const options = { table: 'docs', writeDisposition: 'merge', primaryKey: 'id' } as const;
  await pipe.run(heavyRows(0, 4, 'a'), options);
  await runByHand(
    `ALTER TABLE docs ADD COLUMN seen BOOLEAN DEFAULT false; CREATE INDEX by_id ON docs (id);
     COMMENT ON TABLE docs IS 'All'; COMMENT ON COLUMN docs.id IS 'It''s the key'`,
    file,
  );
  await pipe.run(heavyRows(2, 130, 'b'), options);
  expect(await pipe.query(summary)).toEqual([{ rows: 130, ids: 130, changed: 128, whole: 130 }]);
  const linked = `SELECT count(*) AS rows, count(*) FILTER (tag = body[1] || id AND NOT seen) AS linked
    FROM docs__tags LEFT JOIN docs ON docs._mr_id = _mr_parent_id`;
  expect(await pipe.query(linked)).toEqual([{ rows: 130, linked: 130 }]);
  const added = `SELECT index_name AS it FROM duckdb_indexes() UNION ALL SELECT comment FROM duckdb_tables()
    WHERE table_name = 'docs' UNION ALL SELECT comment FROM duckdb_columns() WHERE table_name = 'docs' AND column_name = 'id'`;
  expect(await pipe.query(added)).toEqual([{ it: 'by_id' }, { it: 'All' }, { it: "It's the key" }]);
  expect(await pipe.query(drafts)).toEqual([]);
});

test('a load of heavy rows that fails at its very end leaves the table as it was', async () => {
  const { pipe, file } = project(tight);
  await pipe.run(heavyRows(0, 2, 'a'), { table: 'docs' });
  await runByHand(`CREATE UNIQUE INDEX by_id ON docs (id)`, file);
  await expect(pipe.run(heavyRows(1, 50, 'b'), { table: 'docs' })).rejects.toMatchObject({
    code: 'DESTINATION_FAILED',
  });
  expect(await pipe.query(summary)).toEqual([{ rows: 2, ids: 2, changed: 0, whole: 2 }]);
  expect(await pipe.query(drafts)).toEqual([]);
});

test('the drafts of a run that died go with the next load, however light', async () => {
  const { pipe, file } = project(tight);
  await pipe.run([{ id: 1 }], { table: 'docs' });
  await runByHand('CREATE TABLE _mr_draft_docs AS FROM docs', file);
  await pipe.run([{ id: 2 }], { table: 'docs' });
  expect(await pipe.query(drafts)).toEqual([]);
  expect(await pipe.query('SELECT id FROM docs ORDER BY id')).toEqual([{ id: 1 }, { id: 2 }]);
});

test('heavy rows among light ones keep their order in files', async () => {
  const destination = files({ bucketUrl: tempFolder() });
  const { pipe } = project({ ...tight, destination });
  const isHeavy = (id: number) => id >= 5000 && id < 5040;
  function* rows() {
    for (let id = 0; id < 10_000; id++) yield [{ id, body: isHeavy(id) ? text(id) : 'light' }];
  }
  await pipe.run(rows(), { table: 'docs' });
  const found = await pipe.query('SELECT id, length(body) > 5 AS heavy FROM docs ORDER BY _mr_id');
  expect(found).toEqual(Array.from({ length: 10_000 }, (_, id) => ({ id, heavy: isHeavy(id) })));
});

test('heavy rows with many columns of long text go through staging whole', async () => {
  const { pipe } = project({ ...tight, storageLimit: '16Mi' });
  const cell = (id: number, column: number) =>
    column === id ? null : createHash('shake128', { outputLength: 5000 }).update(`${id}/${column}`).digest('base64');
  const rows = Array.from({ length: 40 }, (_, id) => ({
    id,
    ...Object.fromEntries(Array.from({ length: 60 }, (_, column) => [`c${column}`, cell(id, column)])),
  }));
  const pages = rows.map((row) => [row]);
  await pipe.run(pages.values(), { table: 'docs', writeDisposition: 'merge', primaryKey: 'id' });
  expect(await pipe.query('SELECT * EXCLUDE (_mr_id, _mr_load_id) FROM docs ORDER BY id')).toEqual(rows);
});

test('pages of a Parquet file are sized by their rows, however small a dictionary makes the file', async () => {
  const { pipe } = project(tight);
  const folder = tempFolder();
  await runByHand(
    `COPY (SELECT range AS id, [{text: repeat('x', 4000)}, {text: repeat('y', 4000)}] AS items FROM range(1000))
     TO '${join(folder, 'a.parquet')}'`,
    join(folder, 'scratch.duckdb'),
  );
  const lengths: number[] = [];
  const rows = filesystem({ bucketUrl: folder, fileGlob: '*.parquet' })
    .pipe(readParquet())
    .pipe(async function* (pages) {
      for await (const page of pages) {
        lengths.push(page.length);
        yield page;
      }
    });
  expect((await pipe.run(rows, { table: 'docs' })).tables.docs__items).toEqual({ rows: 2000 });
  expect(Math.max(...lengths) * 8000).toBeLessThan(KIB * KIB);
});

test('a CSV file of heavy rows loads', async () => {
  const { pipe } = project(tight);
  const folder = tempFolder();
  const lines = Array.from({ length: 150 }, (_, id) => `${id},${'x'.repeat(600 * KIB)}\n`);
  writeFileSync(join(folder, 'docs.csv'), `id,body\n${lines.join('')}`);
  await pipe.run(filesystem({ bucketUrl: folder, fileGlob: '*.csv' }).pipe(readCsv()), { table: 'docs' });
  const found = await pipe.query('SELECT count(DISTINCT id) AS ids, sum(length(body))::BIGINT AS length FROM docs');
  expect(found).toEqual([{ ids: 150, length: 150 * 600 * KIB }]);
});

test.each([
  ['nests too deeply', '['.repeat(10_000_000), /line 2: this line nests .* "maxNestingDepth"/],
  [
    'has too many values',
    `{"a":[${'[],'.repeat(3_000_000)}[]]}`,
    /line 2: this line has so many values .*"memoryLimit"/,
  ],
  ['is too long', `{"a":"${'x'.repeat(17 * KIB * KIB)}"}`, /line 2: this line is longer than 14.2 MiB/],
])('a line that %s is refused before it is parsed', async (_, line, message) => {
  const { pipe } = project(tight);
  const folder = tempFolder();
  writeFileSync(join(folder, 'a.jsonl'), `{"a":1}\n${line}\n`);
  const rows = filesystem({ bucketUrl: folder, fileGlob: '*.jsonl' }).pipe(readJsonl());
  await expect(pipe.run(rows, { table: 'docs' })).rejects.toMatchObject({
    code: 'LIMIT_EXCEEDED',
    message: expect.stringMatching(message),
  });
});

test('brackets inside a long string are no nesting', async () => {
  const { pipe } = project(tight);
  const folder = tempFolder();
  const body = '\\"['.repeat(200_000);
  writeFileSync(join(folder, 'a.jsonl'), `${JSON.stringify({ body })}\n`);
  await pipe.run(filesystem({ bucketUrl: folder, fileGlob: '*.jsonl' }).pipe(readJsonl()), { table: 'docs' });
  expect(await pipe.query('SELECT body FROM docs')).toEqual([{ body }]);
});

test('forgetting the keys of discarded values loses no other value', async () => {
  const { pipe } = project();
  const known = (id: number) => ({ id, user: { name: `n${id}` }, tags: [{ tag: id }] });
  const load = (rows: object[]) =>
    pipe.run(defineResource({ name: 'docs', schemaContract: { columns: 'discard-value' } }, () => rows));
  await load([known(0)]);
  await load(Array.from({ length: 9000 }, (_, id) => ({ ...known(id), [`key${id}`]: id })));
  const counts = `SELECT count(*) FILTER (user__name = 'n' || id AND tag = id) AS rows
    FROM docs JOIN docs__tags ON docs._mr_id = _mr_parent_id`;
  expect(await pipe.query(counts)).toEqual([{ rows: 9001 }]);
});
