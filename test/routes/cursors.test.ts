import { tableFromArrays } from 'apache-arrow';
import fc from 'fast-check';
import { defineResource, defineSource, filesystem, readCsv, readJsonl, readParquet } from 'millrace';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { memoryProject } from '../support/project.js';
import { rowsInDuckDB } from '../support/stages.js';
import { quickOrFull } from '../support/sweeps.js';
import { comparableTables, rowsIn } from '../support/tables.js';

type Project = ReturnType<typeof memoryProject>;
type Event = { id: number; at: number | string | null; note: string };

async function* unchanged<Page>(pages: AsyncIterable<Page>) {
  yield* pages;
}

const files = ({ data }: Project, fileGlob: string) => filesystem({ bucketUrl: data, fileGlob });
const asJsonl = (rows: object[]) => rows.map((row) => `${JSON.stringify(row)}${' '.repeat(100)}\n`).join('');

async function asParquet(project: Project, rows: Event[]) {
  const columns = `{id: 'BIGINT', 'at': '${rows.some(({ at }) => typeof at === 'string') ? 'TIMESTAMPTZ' : 'BIGINT'}', note: 'VARCHAR'}`;
  await runByHand(
    `COPY (FROM read_json('${project.write('in.jsonl', asJsonl(rows))}', columns = ${columns})) TO '${join(project.data, 'in.parquet')}'`,
  );
  return files(project, 'in.parquet');
}

const ROUTES: Record<string, (project: Project, rows: Event[]) => object | Promise<object>> = {
  rows: (_, rows) => rows,
  jsonl: (project, rows) => project.write('in.jsonl', asJsonl(rows)) && files(project, 'in.jsonl').pipe(readJsonl()),
  csv: (project, rows) =>
    project.write(
      'in.csv',
      ['id,at,note', ...rows.map(({ id, at, note }) => `${id},${at ?? ''},${note}`)].join('\n'),
    ) && files(project, 'in.csv').pipe(readCsv()),
  parquet: async (project, rows) => (await asParquet(project, rows)).pipe(readParquet()),
  arrow: async (project, rows) =>
    (await asParquet(project, rows)).pipe(readParquet({ arrow: true, chunkSize: 700 }), unchanged),
};

const asTime = (tick: number) => `2025-03-09T08:15:00.${String(tick + 1).padStart(5, '0')}7Z`;

const scenario = fc.record({
  pools: fc.array(
    fc.array(fc.record({ id: fc.nat(40), tick: fc.option(fc.nat(6), { freq: 8 }), note: fc.constantFrom('a', 'b') }), {
      minLength: 3,
      maxLength: 12,
    }),
    { minLength: 3, maxLength: 3 },
  ),
  spell: fc.constantFrom<(tick: number) => number | string>((tick) => tick, asTime),
  direction: fc.constantFrom('asc', 'desc'),
  onNull: fc.constantFrom('include', 'exclude'),
  merges: fc.boolean(),
  bounds: fc.constantFrom('none', 'none', 'initial', 'both'),
  routes: fc.array(fc.constantFrom('jsonl', 'csv', 'parquet', 'arrow'), { minLength: 3, maxLength: 3 }),
});

test('a cursor picks the same rows on every route, also when the route changes between runs', async () => {
  let throughDuckDB = 0;
  const runs = Number(process.env.ROUTE_RUNS ?? quickOrFull(3, 15));
  await fc.assert(
    fc.asyncProperty(scenario, async ({ pools, spell, direction, onNull, merges, bounds, routes }) => {
      const [initialValue, endValue] = (direction === 'asc' ? [1, 5] : [5, 1]).map(spell);
      const incremental = {
        cursor: 'at',
        direction,
        onNull,
        ...(bounds !== 'none' && { initialValue }),
        ...(bounds === 'both' && { endValue }),
      };
      const options = {
        table: 't',
        incremental,
        ...(merges && { writeDisposition: 'merge' as const, primaryKey: 'id' }),
      };
      const [plain, fast] = [memoryProject(), memoryProject()];
      let rows: Event[] = [{ id: 0, at: spell(3), note: 'a' }];
      for (const [run, pool] of pools.entries()) {
        const more = Array.from({ length: 1200 }, (_, index) => pool[index % pool.length]!);
        rows = [...rows, ...more.map(({ id, tick, note }) => ({ id, at: tick === null ? null : spell(tick), note }))];
        await plain.pipe.run(rows, options as any);
        await fast.pipe.extract(await ROUTES[routes[run]!]!(fast, rows), options as any);
        throughDuckDB += Number(rowsInDuckDB(fast.workDir) > 0);
        await fast.pipe.normalize();
        await fast.pipe.load();
      }
      expect(await comparableTables(fast.pipe)).toEqual(await comparableTables(plain.pipe));
    }),
    { seed: Number(process.env.ROUTE_SEED ?? 3), numRuns: runs, endOnFailure: true },
  );
  expect(throughDuckDB).toBeGreaterThan(runs);
}, 3_000_000);

describe.each(Object.keys(ROUTES))('by %s', (route) => {
  const events = (count: number): Event[] => Array.from({ length: count }, (_, id) => ({ id, at: id >> 1, note: 'a' }));

  test('a second run over the same data writes nothing', async () => {
    const project = memoryProject();
    const run = async () =>
      project.pipe.run(await ROUTES[route]!(project, events(2500)), {
        table: 't',
        incremental: { cursor: 'at' },
      } as any);
    expect((await run()).tables).toEqual({ t: { rows: 2500 } });
    expect(await run()).toMatchObject({ loadIds: [], resources: { t: { status: 'skipped' } } });
  });

  test('a null cursor is a bad row with its position', async () => {
    const project = memoryProject();
    const data = await ROUTES[route]!(project, [...events(2500), { id: 0, at: null, note: 'late' }]);
    await expect(project.pipe.run(data, { table: 't', incremental: { cursor: 'at' } } as any)).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringMatching(/(row|line) 250[12]: The cursor "at" is null/),
    });
  });
});

test('a cursor inside an object takes the children of the rows that it drops', async () => {
  const project = memoryProject();
  const orders = (count: number) =>
    Array.from({ length: count }, (_, id) => ({ id, meta: { rev: id }, items: [{ parts: [id, -id] }] }));
  const options = { table: 't', incremental: { cursor: 'meta.rev' } } as any;
  await project.pipe.run(orders(2000), options);
  project.write('in.jsonl', asJsonl(orders(3000)));
  await project.pipe.extract(files(project, 'in.jsonl').pipe(readJsonl()), options);
  expect(rowsInDuckDB(project.workDir)).toBe(1000);
  await project.pipe.run([]);
  const joined =
    't JOIN t__items AS i ON i._mr_parent_id = t._mr_id JOIN t__items__parts AS p ON p._mr_parent_id = i._mr_id AND p._mr_root_id = t._mr_id';
  expect(
    await project.pipe.query(
      `SELECT (SELECT count(*) FROM t__items__parts) AS parts, count(*) AS own FROM ${joined} WHERE abs(p.value) = t.id`,
    ),
  ).toEqual([{ parts: 6000, own: 6000 }]);
});

test('a batch transformer gets the new rows of an Arrow batch as an Arrow batch', async () => {
  const { pipe } = memoryProject();
  const batches: unknown[] = [];
  const run = (ticks: number[]) => {
    const table = tableFromArrays({
      tick: Int32Array.from(ticks),
      name: ticks.map((tick) => `n${tick}`),
      even: ticks.map((tick) => tick % 2 === 0),
    });
    const events = defineResource({ name: 'events', incremental: { cursor: 'tick' } } as any, () => table);
    const seen = defineResource(
      { name: 'seen', from: events, batch: true } as any,
      (batch: any) => void batches.push(batch.toArray().map((row: any) => row.toJSON())),
    );
    return pipe.run(defineSource({ name: 's' }, [events, seen]));
  };
  await run([5]);
  await run([9, 1, 6, 5, 8]);
  expect(batches[1]).toEqual([
    { tick: 9, name: 'n9', even: false },
    { tick: 6, name: 'n6', even: true },
    { tick: 8, name: 'n8', even: true },
  ]);
  expect((await rowsIn(pipe, 'events')).map(({ tick }) => tick)).toEqual([5, 9, 6, 8]);
});
