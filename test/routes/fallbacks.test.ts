// A page that does not fit a fast route goes by rows, and the trace says so. Any other error must fail the run.
import { tableFromJSON } from 'apache-arrow';
import { DuckDBConnection } from '@duckdb/node-api';
import { filesystem, readJsonl, readParquet } from 'millrace';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { memoryProject } from '../support/project.js';

afterEach(() => void vi.restoreAllMocks());

function setUp() {
  const project = memoryProject();
  const { pipe, write, data, workDir } = project;
  return {
    ...project,
    /** Those of the last run. */
    fallbacks: () => {
      const names = readdirSync(workDir, { recursive: true, encoding: 'utf8' });
      const last = names
        .filter((name) => /traces.*\.json$/.test(name))
        .toSorted()
        .at(-1)!;
      return JSON.parse(readFileSync(join(workDir, last), 'utf8')).resources[0].fallbacks;
    },
    loadParquet: async (select: string, edit = (_path: string) => {}) => {
      const path = write('rows.parquet', '');
      await runByHand(`COPY (${select}) TO '${path}'`);
      edit(path);
      return pipe.run(filesystem({ bucketUrl: data }).pipe(readParquet()), { table: 't' });
    },
    loadLines: (line: string, last: string) => {
      write('rows.jsonl', `${`${line}${' '.repeat(100)}\n`.repeat(2000)}${last}\n`);
      return pipe.run(filesystem({ bucketUrl: data }).pipe(readJsonl()), { table: 't' });
    },
  };
}

/** Makes DuckDB fail when it is to write a part of a package. */
function failCopies(message: string) {
  const run = Reflect.get(DuckDBConnection.prototype, 'run');
  vi.spyOn(DuckDBConnection.prototype, 'run').mockImplementation(function (this: DuckDBConnection, sql, ...rest) {
    return sql.includes('WRITE_BLOOM_FILTER') ? Promise.reject(new Error(message)) : run.call(this, sql, ...rest);
  });
}

const NESTED = 'SELECT range AS id, [range] AS items FROM range(100)';

test('a scan counts only when it does not fit', async () => {
  const { loadParquet, fallbacks } = setUp();
  await loadParquet('SELECT 1 AS id');
  expect(fallbacks()).toBeUndefined();
  await loadParquet("SELECT 'one' AS id");
  expect(fallbacks()).toEqual([{ route: 'scan', reason: expect.stringContaining('another type'), pages: 1 }]);
});

test('an Arrow batch that needs a variant counts', async () => {
  const { pipe, fallbacks } = setUp();
  await pipe.run(tableFromJSON([{ id: 1 }]), { table: 't' });
  await pipe.run(tableFromJSON([{ id: 'one' }]), { table: 't' });
  expect(fallbacks()).toEqual([{ route: 'arrow', reason: 'a value does not fit its column', pages: 1 }]);
});

test.each([
  ['{"id":1}', '{"id":2}', undefined],
  ['{"id":1}', '{"id":"two"}', 'does not fit its column'],
  ['{"id":1}', '{"other":2}', 'are new'],
  ['{"id":1}', '{"id":-0}', 'reads exactly'],
  ['{"id":1,"ID":2}', '{"id":1}', 'are new'],
])('JSON lines of %s and then %s', async (line, last, reason) => {
  const { loadLines, fallbacks } = setUp();
  expect((await loadLines(line, last)).tables.t).toEqual({ rows: 2001 });
  expect(fallbacks()).toEqual(reason && [{ route: 'jsonl', reason: expect.stringContaining(reason), pages: 1 }]);
});

test('a scan for which DuckDB lacks the memory goes by rows', async () => {
  const { loadParquet, fallbacks } = setUp();
  failCopies('Out of Memory Error: could not allocate block');
  expect((await loadParquet(NESTED)).tables.t__items).toEqual({ rows: 100 });
  expect(fallbacks()).toEqual([{ route: 'scan', reason: 'DuckDB ran out of memory', pages: 1 }]);
});

test('any other error of DuckDB fails the run, on both routes', async () => {
  const failure = { code: 'SOURCE_FAILED', message: expect.stringMatching(/DuckDB could not read .*INTERNAL Error/) };
  failCopies('INTERNAL Error: broken');
  await expect(setUp().loadParquet(NESTED)).rejects.toMatchObject(failure);
  await expect(setUp().loadLines('{"id":1}', '{"id":2}')).rejects.toMatchObject(failure);
});

test('the reader names a file whose data is damaged', async () => {
  const damage = (path: string) => writeFileSync(path, readFileSync(path).fill(0xff, 4, 44));
  await expect(setUp().loadParquet(NESTED, damage)).rejects.toMatchObject({
    message: expect.stringContaining('rows.parquet'),
  });
});
