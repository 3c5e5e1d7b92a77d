import { setImmediate as turn } from 'node:timers/promises';
import * as rx from 'rxjs';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { collect, pagesOf, Producer, upTo } from './fixtures.test-util.js';
import { flow } from './index.js';

type Operator = rx.OperatorFunction<number[], unknown>;
const slowly = (page: number[]) => turn(page);
const refusal = { code: 'BACKPRESSURE', message: expect.stringContaining('@transformer') };

afterEach(() => void vi.useRealTimers());

describe('operators', () => {
  test.each<[string, Operator]>([
    ['map', rx.map((page) => page)],
    [
      'bufferCount',
      rx.pipe(
        rx.bufferCount(7),
        rx.map((pages) => pages.flat()),
      ),
    ],
    ['concatMap', rx.concatMap(slowly)],
    ['mergeMap', rx.mergeMap(slowly)],
    ['mergeMap with a limit', rx.mergeMap(slowly, 3)],
    [
      'concatMap over single rows',
      rx.pipe(
        rx.mergeAll(),
        rx.concatMap((row) => turn(row)),
      ),
    ],
    ['concatMap before share', rx.pipe(rx.concatMap(slowly), rx.share())],
    ['concatMap after share', rx.pipe(rx.share(), rx.concatMap(slowly))],
    ['concatMap after a timer that ends', rx.pipe(rx.timeout({ first: 60_000 }), rx.concatMap(slowly))],
    ['timeout', rx.timeout({ each: 60_000 })],
    ['takeUntil', rx.takeUntil(rx.NEVER)],
    ['delay', rx.delay(0)],
    ['observeOn', rx.observeOn(rx.asapScheduler)],
    [
      'groupBy',
      rx.pipe(
        rx.groupBy(([row]) => row! % 3),
        rx.mergeMap((group) => group.pipe(rx.concatMap(slowly))),
      ),
    ],
    [
      'windowCount',
      rx.pipe(
        rx.windowCount(20),
        rx.concatMap((window) => window.pipe(rx.mergeAll(), rx.toArray())),
      ),
    ],
  ])('%s loses nothing and holds the producer back', async (_name, operator) => {
    const producer = new Producer();
    const rows: number[] = [];
    let lead = 0;
    for await (const page of flow(producer.pages(1000)).pipe(operator)) {
      lead = Math.max(lead, producer.produced - rows.length);
      rows.push(...(page as number[]));
      await turn();
    }
    expect(rows.sort((a, b) => a - b)).toEqual(upTo(1000));
    expect(lead).toBeLessThanOrEqual(64);
  });

  test('an asynchronous operator that emits nothing still holds the producer back', async () => {
    const producer = new Producer();
    let [done, lead] = [0, 0];
    const work = async () => ((lead = Math.max(lead, producer.produced - done++)), turn());
    await collect(flow(producer.pages(5000)).pipe(rx.concatMap(work), rx.ignoreElements()));
    expect(done).toBe(5000);
    expect(lead).toBeLessThanOrEqual(64);
  });

  test.each<[string, Operator, unknown[]]>([
    ['filter', rx.filter(([row]) => row === 19_999), [19_999]],
    ['reduce', rx.reduce((count, page) => count + page.length, 0), [20_000]],
    [
      'a large bufferCount',
      rx.pipe(
        rx.bufferCount(15_000),
        rx.map((pages) => pages.length),
      ),
      [15_000, 5000],
    ],
    [
      'groups that end with the input',
      rx.pipe(
        rx.groupBy(([row]) => row! % 2),
        rx.mergeMap((group) => group.pipe(rx.count())),
      ),
      [10_000, 10_000],
    ],
    [
      'bufferTime',
      rx.pipe(
        rx.bufferTime(60_000),
        rx.map((pages) => pages.length),
      ),
      [20_000],
    ],
  ])('%s is not starved of input', async (_name, operator, expected) => {
    expect((await collect(flow(new Producer().pages(20_000)).pipe(operator))).flat()).toEqual(expected);
  });

  test('take closes the source', async () => {
    const producer = new Producer();
    expect(await collect(flow(producer.pages()).pipe(rx.take(2)))).toEqual([[0], [1]]);
    expect(producer).toMatchObject({ produced: 2, closed: true });
  });

  test("an operator's error closes the source, and the source's error reaches the operators", async () => {
    const producer = new Producer();
    await expect(
      collect(flow(producer.pages()).pipe(rx.concatMap(() => Promise.reject(new Error('broken'))))),
    ).rejects.toThrow('broken');
    expect(producer.closed).toBe(true);
    const recovered = flow(Promise.reject<number[]>(new Error('broken'))).pipe(
      rx.catchError((error: Error) => rx.of(error.message)),
    );
    expect(await collect(recovered)).toEqual([['broken']]);
  });

  test('an abort closes the source while an operator is stuck', async () => {
    const controller = new AbortController();
    const producer = new Producer();
    const reading = pagesOf(flow(producer.pages()).pipe(rx.concatMap(() => rx.NEVER)), controller.signal);
    while (producer.produced === 0) await turn();
    controller.abort(new Error('stop'));
    await expect(reading).rejects.toThrow('stop');
    expect(producer.closed).toBe(true);
  });

  test('an operator whose work never ends is refused', async () => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    const producer = new Producer();
    const outcome = collect(flow(producer.pages()).pipe(rx.debounce(() => rx.NEVER))).catch((error: unknown) => error);
    while (vi.getTimerCount() === 0) await turn();
    vi.runAllTimers();
    expect(await outcome).toMatchObject(refusal);
    expect(producer.closed).toBe(true);
  });

  test('an operator that floods its reader is refused', async () => {
    const page = ['x'.repeat(2 ** 20)];
    await expect(
      collect(flow([1]).pipe(rx.concatMap(() => rx.range(0, Infinity).pipe(rx.map(() => page))))),
    ).rejects.toMatchObject(refusal);
  });
});

describe('Observables as data', () => {
  test('finite ones load whole and in order', async () => {
    expect(await collect(flow(rx.of(1, 2, [3, 4], 5)))).toEqual([[1, 2], [3, 4], [5]]);
    expect((await collect(flow(rx.range(0, 100_000)))).flat()).toEqual(upTo(100_000));
    const rows = upTo(200_000).map((id) => ({ id, name: `row ${id}` }));
    expect((await collect(flow(rx.from(rows)))).flat()).toHaveLength(200_000);
  });

  test('one that its reader keeps up with may be of any size', async () => {
    const row = { text: 'x'.repeat(2 ** 20) };
    expect((await collect(flow(rx.range(0, 600).pipe(rx.concatMap(() => turn(row)))))).flat()).toHaveLength(600);
  });

  test('one that runs away is refused and unsubscribed', async () => {
    const row = { text: 'x'.repeat(10_000) };
    const finalize = vi.fn();
    await expect(
      collect(
        flow(
          rx.range(0, Infinity).pipe(
            rx.map(() => row),
            rx.finalize(finalize),
          ),
        ),
      ),
    ).rejects.toMatchObject(refusal);
    expect(finalize).toHaveBeenCalledOnce();
  });

  test('an error is passed on', async () => {
    await expect(collect(flow(rx.throwError(() => new Error('broken'))))).rejects.toThrow('broken');
  });
});
