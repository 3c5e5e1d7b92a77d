import type { InternalReadContext, RowsPage, SourceField } from '@millrace/core';
import { tableFromArrays } from 'apache-arrow';
import { setImmediate as turn } from 'node:timers/promises';
import { map, Subject } from 'rxjs';
import { describe, expect, test } from 'vitest';
import { collect, pagesOf, Producer, upTo } from './fixtures.test-util.js';
import { defineReader, flow, createFlow, type Flow } from './index.js';

async function* same<Page>(pages: AsyncIterable<Page>) {
  yield* pages;
}

test('map, filter, chunk and limit, each reading anew', async () => {
  const numbers = flow([[0, 1, 2], [], [3], [4, 5, 6, 7, 8, 9]])
    .filter(async (row) => row !== 2)
    .map(async (row) => row * 10)
    .chunk(4)
    .limit(7);
  const expected = [
    [0, 10, 30, 40],
    [50, 60, 70],
  ];
  expect([await collect(numbers), await collect(numbers)]).toEqual([expected, expected]);
});

test('limit reads no further than it must, and closes the source', async () => {
  const producer = new Producer();
  expect(await collect(flow(producer.pages()).limit(2))).toEqual([[0], [1]]);
  expect(producer).toMatchObject({ produced: 2, closed: true });
  expect(await collect(flow([1]).limit(0))).toEqual([]);
});

test('chunk and limit keep Arrow; map gives rows with their types', async () => {
  const arrow = flow(tableFromArrays({ n: Int32Array.from(upTo(10)) }));
  const batches = await collect(arrow.chunk(4).limit(6));
  expect(batches.map((batch) => [...batch.getChild('n')!])).toEqual([upTo(4), [4, 5]]);
  const mapped = await pagesOf(
    arrow
      .chunk(4)
      .limit(5)
      .map(({ n }) => ({ n })),
  );
  expect(mapped[1]).toMatchObject({ rows: [{ n: 4 }], fields: [{ key: 'n', type: { type: 'bigint' } }] });
});

test('a generator that refills one array loses no rows to reading ahead', async () => {
  function* refilling() {
    const page: number[] = [];
    for (const index of upTo(9)) {
      if (page.push(index) < 3) continue;
      yield page;
      page.length = 0;
    }
  }
  expect(await collect(flow(refilling()).chunk(9))).toEqual([upTo(9)]);
});

test('a spent generator is refused, not taken for empty', async () => {
  const once = flow(new Producer().pages(1));
  await collect(once);
  await expect(collect(once)).rejects.toMatchObject({ code: 'INVALID_SOURCE' });
});

test('wrong arguments are refused', async () => {
  expect(() => flow([1]).chunk(0)).toThrow('.chunk() takes a whole number, 1 or more, not 0.');
  expect(() => flow([1]).pipe(undefined as any)).toThrow('.pipe() takes readers');
  await expect(collect(flow([1]).pipe((() => 1) as any))).rejects.toThrow('use .map()');
  await expect(collect(flow([1]).pipe((() => defineReader(same as any)) as any))).rejects.toThrow('Call the reader');
});

describe('types and positions', () => {
  const fields: SourceField[] = [{ key: 'n', type: { type: 'decimal', precision: 5, scale: 2 } }];
  const file = (name: string, from: number, own = fields): RowsPage => ({
    kind: 'rows',
    rows: upTo(3).map((index) => ({ n: from + index })),
    fields: own,
    locate: (index) => `${name}:${index}`,
  });
  const typed = (...pages: RowsPage[]) => createFlow<{ n: number }>(() => same(pages as any));
  const odd = (page: { n: number }[]) => page.filter(({ n }) => n % 2 === 1);

  test.each<[string, (rows: Flow<{ n: number }>) => Flow]>([
    [
      'filter, map, chunk and limit',
      (rows) =>
        rows
          .filter(({ n }) => n % 2 === 1)
          .map((row) => ({ ...row }))
          .chunk(2)
          .limit(3),
    ],
    ['an operator', (rows) => rows.pipe(map(odd))],
    [
      'a generator',
      (rows) =>
        rows.pipe(async function* (pages) {
          for await (const page of pages) yield odd(page);
        }),
    ],
  ])('survive %s', async (_name, steps) => {
    const pages = (await pagesOf(steps(typed(file('a', 0), file('b', 3))))) as RowsPage[];
    expect(pages.map((page) => page.fields)).toEqual(pages.map(() => fields));
    expect(pages.flatMap((page) => page.rows.map((_, index) => page.locate!(index)))).toEqual(['a:1', 'b:0', 'b:2']);
  });

  test('chunk does not join pages of different types', async () => {
    const pages = await pagesOf(typed(file('a', 0), file('b', 3, [{ key: 'n', type: { type: 'text' } }])).chunk(10));
    expect(pages).toHaveLength(2);
  });

  test('a failing function is told with its row', async () => {
    const failing = typed(file('a', 0)).map(({ n }) => (n === 1 ? JSON.parse('{') : n));
    await expect(collect(failing)).rejects.toThrow('The function given to .map() failed at a:1');
  });
});

test('only a reader that is last reads directly, and parallelize applies above itself', async () => {
  async function contextOf(steps: (rows: Flow) => Flow) {
    let seen: InternalReadContext | undefined;
    const reader = defineReader<number, number>(async function* (pages, context) {
      seen = context;
      for await (const rows of pages) yield { kind: 'rows', rows };
    });
    await pagesOf(steps(flow([1]).parallelize().pipe(reader)));
    return [seen!.hints.isDirect, seen!.hints.parallelism];
  }
  expect(await contextOf((rows) => rows)).toEqual([true, 1]);
  expect(await contextOf((rows) => rows.parallelize())).toEqual([true, 5]);
  expect(await contextOf((rows) => rows.map((row) => row).parallelize())).toEqual([false, 5]);
  expect(await contextOf((rows) => rows.pipe(same))).toEqual([false, 1]);
  expect(await contextOf((rows) => rows.pipe(map((page) => page)))).toEqual([false, 1]);
});

test('parallelize calls a generator function for several pages at once, in order and bounded', async () => {
  const producer = new Producer();
  let [running, most, lead] = [0, 0, 0];
  const rows: number[] = [];
  const parallel = flow(producer.pages(200))
    .pipe(async function* (pages) {
      most = Math.max(most, ++running);
      for await (const page of pages) {
        for (const _ of upTo(4 - (page[0]! % 4))) await turn();
        yield page;
      }
      running--;
    })
    .parallelize();
  for await (const page of parallel) lead = Math.max(lead, producer.produced - rows.push(...page));
  expect(rows).toEqual(upTo(200));
  expect(most).toBe(5);
  expect(lead).toBeLessThanOrEqual(5);
});

test('stopping early ends a read-ahead that waits on a quiet source', async () => {
  const subject = new Subject<number[]>();
  const reading = collect(flow(subject).pipe(same).parallelize().limit(1));
  while (!subject.observed) await turn();
  subject.next([1]);
  expect(await reading).toEqual([[1]]);
  expect(subject.observed).toBe(false);
});

test('a plain function may return a generator, also between operators', async () => {
  const producer = new Producer();
  const piped = flow(producer.pages()).pipe(
    map((page) => page[0]! + 1),
    (pages) => same(pages),
    map((page) => page.map((row) => row * 2)),
  );
  expect((await collect(piped.limit(3))).flat()).toEqual([2, 4, 6]);
  expect(producer.closed).toBe(true);
});
