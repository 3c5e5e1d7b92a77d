import { defineResource, duckdb, filesystem, readCsv, readJsonl, type FileItem } from 'millrace';
import { rmSync, utimesSync } from 'node:fs';
import { mergeWith, take, type Observable, concatMap } from 'rxjs';
import { describe, expect, test } from 'vitest';
import { column, failingCommits, failureOf, idsIn, range } from '../faults/support.js';
import { memoryProject } from '../support/project.js';

const T = { table: 't' };
const csv = (...ids: number[]) => ['id', ...ids].join('\n');
const files = (bucketUrl: string) => filesystem({ bucketUrl, incremental: true });

test('a late upload with an old time loads once, and nothing loads again', async () => {
  const { pipe, open, write, data, workDir } = memoryProject();
  write('b.csv', csv(2));
  await pipe.run(files(data).pipe(readCsv()), T);
  utimesSync(write('a.csv', csv(1)), 1e9, 1e9);
  rmSync(workDir, { recursive: true });
  expect((await open().run(files(data).pipe(readCsv()), T)).tables).toEqual({ t: { rows: 1 } });
  expect((await pipe.run(files(data).pipe(readCsv()), T)).loadIds).toEqual([]);
  expect(await idsIn(pipe)).toEqual([1, 2]);
});

test('files are kept in _mr_seen, so that the state stays small', async () => {
  const { pipe, write, data } = memoryProject();
  for (const id of range(300)) write(`${id}.jsonl`, `{"id":${id}}`);
  await pipe.run(files(data).pipe(readJsonl()), T);
  expect(
    await pipe.query(
      "SELECT (SELECT count(*) FROM _mr_seen WHERE scope <> 'undo') AS files, length(state) < 200 AS small FROM _mr_state",
    ),
  ).toEqual([{ files: 300, small: true }]);
});

describe('a file that was overwritten', () => {
  test('with a longer one gives its new rows, and is remembered once', async () => {
    const { pipe, write, data } = memoryProject();
    write('a.csv', csv(1));
    await pipe.run(files(data).pipe(readCsv()), T);
    write('a.csv', csv(1, 2));
    await pipe.run(files(data).pipe(readCsv()), T);
    await pipe.run(files(data).pipe(readCsv()), T);
    expect([await idsIn(pipe), await column(pipe, "SELECT count(*) FROM _mr_seen WHERE scope <> 'undo'")]).toEqual([
      [1, 2],
      [1],
    ]);
  });

  test('replaces its old rows with fileColumn as the mergeKey', async () => {
    const { pipe, write, data } = memoryProject();
    const run = () =>
      pipe.run(files(data).pipe(readCsv({ fileColumn: 'file' })), {
        ...T,
        writeDisposition: 'merge',
        mergeKey: 'file',
      });
    write('a.csv', csv(1, 2));
    write('b.csv', csv(3));
    await run();
    write('a.csv', csv(4));
    expect(await run()).toMatchObject({ warnings: [], tables: { t: { rows: 1 } } });
    expect(await idsIn(pipe)).toEqual([3, 4]);
  });
});

test('a run that fails remembers no file', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.csv', csv(1));
  write('b.csv', 'id,x\n2,2\n2,2,2');
  expect((await failureOf(pipe.run(files(data).pipe(readCsv()), T))).code).toBe('BAD_ROW');
  write('b.csv', csv(2));
  await pipe.run(files(data).pipe(readCsv()), T);
  expect(await idsIn(pipe)).toEqual([1, 2]);
});

test('a refresh and a replace read every file', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.csv', csv(1));
  await pipe.run(files(data).pipe(readCsv()), T);
  write('b.csv', csv(2));
  for (const options of [
    { refresh: true },
    {},
    { writeDisposition: 'replace' },
    { writeDisposition: 'replace' },
  ] as const) {
    await pipe.run(files(data).pipe(readCsv()), { ...T, ...options });
    expect(await idsIn(pipe)).toEqual([1, 2]);
  }
});

test('extracting twice before a load reads a file once', async () => {
  const { pipe, write, data } = memoryProject();
  for (const id of [1, 2]) {
    write(`${id}.csv`, csv(id));
    await pipe.extract(files(data).pipe(readCsv()), T);
  }
  await pipe.run([]);
  expect(await idsIn(pipe)).toEqual([1, 2]);
});

test('an empty folder is an error only until a file has loaded from it', async () => {
  const { pipe, write, data } = memoryProject();
  expect((await failureOf(pipe.run(files(data).pipe(readCsv()), T))).code).toBe('NO_FILES');
  const path = write('a.csv', csv(1));
  await pipe.run(files(data).pipe(readCsv()), T);
  rmSync(path);
  expect((await pipe.run(files(data).pipe(readCsv()), T)).loadIds).toEqual([]);
});

test('a cursor and incremental files work together', async () => {
  const { pipe, write, data } = memoryProject();
  const run = () =>
    pipe.run(files(data).pipe(readCsv()), { ...T, incremental: { cursor: 'id', rowOrder: 'asc', commitEvery: 1 } });
  write('a.csv', csv(1, 2));
  await run();
  write('a.csv', csv(1, 2, 3));
  write('b.csv', csv(4));
  await run();
  expect((await run()).loadIds).toEqual([]);
  expect(await idsIn(pipe)).toEqual([1, 2, 3, 4]);
});

async function* idsOfNames(pages: AsyncIterable<FileItem[]>) {
  for await (const page of pages) for (const file of page) yield [{ id: Number.parseInt(file.name) }];
}

describe('what would skip rows for good is refused', () => {
  test.each([
    ['.limit()', (data: string) => files(data).pipe(readCsv()).limit(1)],
    [
      'take() after an operator that queues',
      (data: string) =>
        files(data).pipe(
          concatMap((page) =>
            idsOfNames(
              (async function* () {
                yield page;
              })(),
            ),
          ),
          take(1),
        ),
    ],
    ['take()', (data: string) => files(data).pipe(idsOfNames).pipe(take(1)).parallelize()],
  ])('%s', async (_, flow) => {
    const { pipe, write, data } = memoryProject();
    for (const id of [1, 2]) write(`${id}.csv`, csv(id));
    expect((await failureOf(pipe.run(flow(data), T))).message).toContain('were not read to their end');
    await pipe.run(files(data).pipe(readCsv()), T);
    expect(await idsIn(pipe)).toEqual([1, 2]);
  });

  test.each([
    ['scd2 without a mergeKey', files, { writeDisposition: 'scd2' }, 'needs a "mergeKey"'],
    [
      'commitEvery without a cursor or incremental files',
      (bucketUrl: string) => filesystem({ bucketUrl }),
      { incremental: { commitEvery: 5 } },
      'needs a "cursor"',
    ],
    [
      'commitEvery with a mergeKey',
      files,
      { writeDisposition: 'merge', mergeKey: 'name', incremental: { commitEvery: 5 } },
      'needs all its rows in one commit',
    ],
    ['iterating by hand', (data: string) => idsOfNames(files(data)), {}, 'do not iterate it yourself'],
  ] as const)('%s', async (_, flow, options, message) => {
    const { pipe, write, data } = memoryProject();
    write('1.csv', csv(1));
    expect((await failureOf(pipe.run(flow(data), { ...T, ...options }))).message).toContain(message);
  });
});

test.each(['readCsv', 'a custom reader'])(
  'commitEvery commits whole files in pieces through %s, and a failed backfill resumes',
  async (reader) => {
    const { destination, failNext } = failingCommits(duckdb(':memory:'));
    const { pipe, write, data, workDir } = memoryProject({ destination });
    for (const file of range(12, 10)) write(`${file}.csv`, csv(...range(5, file * 5)));
    const opened: string[] = [];
    async function* custom(pages: AsyncIterable<FileItem[]>) {
      for await (const page of pages)
        for (const file of page)
          yield String(await file.readBytes())
            .split('\n')
            .slice(1)
            .map((id) => ({ id: Number(id) }));
    }
    const resource = defineResource({ name: 't', incremental: { commitEvery: 15 } }, () => {
      const listed = files(data).filter(({ name }) => opened.push(name));
      return (reader === 'readCsv' ? listed.pipe(readCsv()) : listed.pipe(custom)).parallelize();
    });
    const commits: number[] = [];
    pipe.events$.subscribe(
      (event) =>
        event.type === 'committed' && commits.push(event.tables.t.rows) === 2 && failNext({ when: 'while publishing' }),
    );
    await failureOf(pipe.run(resource));
    expect(await idsIn(pipe)).toEqual(range(35, 50));

    rmSync(workDir, { recursive: true });
    opened.length = 0;
    await pipe.run(resource);
    expect(commits).toEqual([20, 15, 20, 5]);
    expect(opened).toEqual(range(5, 17).map((file) => `${file}.csv`));
    expect(await idsIn(pipe)).toEqual(range(60, 50));
  },
);

test.each([
  [
    'changes its glob',
    (bucketUrl: string, call: number) =>
      filesystem({ bucketUrl, fileGlob: call === 0 ? '*' : '*.csv', incremental: true }),
    [1],
  ],
  ['drops its listing', (data: string, call: number) => (call === 0 ? files(data) : undefined), [1]],
  [
    'subscribes twice',
    (data: string) => files(data).pipe((pages: Observable<FileItem[]>) => pages.pipe(mergeWith(pages))),
    [],
  ],
])('under commitEvery, a resource that %s is refused, and the next run loads the rest', async (_, listing, loaded) => {
  const { pipe, write, data } = memoryProject();
  for (const id of [1, 2, 3]) write(`${id}.csv`, csv(id));
  let calls = 0;
  const resource = defineResource(
    { name: 't', incremental: { commitEvery: 1 } },
    () => listing(data, calls++)?.pipe(readCsv()) ?? [],
  );
  expect((await failureOf(pipe.run(resource))).message).toContain('must go on with the listing that it began');
  expect((await pipe.run(files(data).pipe(readCsv()), T)).tables).toEqual({ t: { rows: 3 - loaded.length } });
  expect(await idsIn(pipe)).toEqual([1, 2, 3]);
});
