import { defineResource, defineSource, type ResourceContext } from 'millrace';
import { readdirSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, rowsIn } from '../support/tables.js';

const sourceOf = (resources: Record<string, (context: ResourceContext) => any>, options: object = {}) =>
  defineSource(
    { name: 's' },
    Object.entries(resources).map(([name, read]) => defineResource({ name, ...options }, read)),
  );

const parquetFiles = (workDir: string) =>
  readdirSync(workDir, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.parquet'));

/** A first resource that holds its turn until `isReady`, and `later` ones that never wait. */
function race(later: number, isReady: (pages: number[]) => boolean, page: () => object[] = () => [{ id: 1 }]) {
  const pages = Array.from({ length: later }, () => 0);
  const state = { pages, ahead: [] as number[], closed: 0 };
  const endless = (index: number) =>
    function* () {
      try {
        while (pages[index]! < 100) {
          pages[index]!++;
          yield page();
        }
      } finally {
        state.closed++;
      }
    };
  async function first() {
    await vi.waitUntil(() => isReady(pages), { timeout: 30_000 });
    await setTimeout(100);
    state.ahead = [...pages];
    return [{ id: 1 }];
  }
  return {
    state,
    source: sourceOf({ first, ...Object.fromEntries(pages.map((_, index) => [`later${index}`, endless(index)])) }),
  };
}

describe('table at a time', () => {
  test.each([
    [true, 1],
    [false, 3],
  ])('with chunkedLoad: %s, %i tables have files at once', async (chunkedLoad, most) => {
    const { pipe, workDir } = memoryProject({ chunkedLoad });
    const counts: number[] = [];
    pipe.events$.subscribe(
      (event) => event.type === 'stage-started' && event.stage === 'load' && counts.push(parquetFiles(workDir).length),
    );
    const { loadIds } = await pipe.run(sourceOf({ a: () => [{ id: 1 }], b: () => [{ id: 2 }], c: () => [{ id: 3 }] }));
    expect(counts).toEqual(loadIds.map(() => most));
    expect([loadIds.length, parquetFiles(workDir)]).toEqual([3 / most, []]);
  });

  test.each([
    [3, [32, 32, 0]],
    [1, [0, 0, 0]],
  ])('with extractParallelism: %i, later resources read ahead by %j pages', async (extractParallelism, ahead) => {
    const { state, source } = race(3, (pages) => pages[1] === ahead[1]);
    const { tables } = await memoryProject({ extractParallelism }).pipe.run(source);
    expect(state.ahead).toEqual(ahead);
    expect(tables).toMatchObject({ later0: { rows: 100 }, later2: { rows: 100 } });
  });

  test('they read ahead only as far as memoryLimit allows', async () => {
    const text = 'x'.repeat(2 ** 20);
    const { state, source } = race(
      1,
      (pages) => pages[0]! > 0,
      () => [{ text }],
    );
    await memoryProject({ memoryLimit: '256Mi' }).pipe.run(source);
    expect(state.ahead[0]).toBeLessThan(8);
  });

  test('a failure while reading ahead waits for its turn, and an abort closes the sources that wait', async () => {
    const { pipe } = memoryProject();
    const error = await pipe
      .run(sourceOf({ a: () => setTimeout(50, [{ id: 1 }]), b: () => Promise.reject(new Error('early')) }))
      .catch((failure) => failure);
    expect(error).toMatchObject({ message: 'Resource "b": early', report: { resources: { a: { status: 'loaded' } } } });

    const stop = new AbortController();
    const { state, source } = race(2, (pages) => pages[1]! > 0 && (stop.abort(), true));
    await expect(pipe.run(source, { signal: stop.signal })).rejects.toMatchObject({ code: 'ABORTED' });
    expect(state.closed).toBe(2);
  });
});

describe('chunkedLoad: false', () => {
  const incremental = { incremental: { cursor: 'id' } };

  test('one failure commits nothing, and names the resource', async () => {
    const { pipe } = memoryProject({ chunkedLoad: false });
    const failing = sourceOf(
      { a: () => [{ id: 1 }], b: () => Promise.reject(new Error('down')), c: () => [{ id: 1 }] },
      incremental,
    );
    await expect(pipe.run(failing)).rejects.toMatchObject({
      message: 'Resource "b": down',
      report: { loadIds: [], resources: { a: { status: 'skipped' }, b: { status: 'failed' } } },
    });
    expect(await readTables(pipe)).toEqual({});
  });

  test('every cursor and idempotency key commits with it', async () => {
    const { pipe } = memoryProject({ chunkedLoad: false });
    const upTo = (last: number) => () => Array.from({ length: last }, (_, index) => ({ id: index + 1 }));
    const first = await pipe.run(sourceOf({ a: upTo(1), b: upTo(2) }, incremental), { idempotencyKey: 'k' });
    expect(first.resources).toEqual({ a: { status: 'loaded' }, b: { status: 'loaded' } });
    expect((await pipe.run(sourceOf({ b: upTo(9) }, incremental), { idempotencyKey: 'k' })).loadIds).toEqual([]);
    await pipe.run(sourceOf({ a: upTo(2), b: upTo(3) }, incremental));
    expect([await rowsIn(pipe, 'a'), await rowsIn(pipe, 'b')]).toEqual([upTo(2)(), upTo(3)()]);
  });

  test('a refresh of two resources that share a table keeps the rows and cursors of both', async () => {
    const { pipe } = memoryProject({ chunkedLoad: false });
    const source = sourceOf({ a: () => [{ id: 1 }], b: () => [{ id: 2 }] }, { ...incremental, table: 't' });
    for (const refresh of [false, true, false]) await pipe.run(source, { refresh });
    expect(await rowsIn(pipe, 't')).toEqual([{ id: 1 }, { id: 2 }]);
  });
});
