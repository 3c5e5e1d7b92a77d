import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { RowsPage } from './page.js';
import { createStandaloneContext } from './read-context.js';
import { toPages } from './to-pages.js';

function read(data: unknown) {
  const pages = toPages(data, createStandaloneContext());
  const next = async () => ((await pages.next()).value as RowsPage | undefined)?.rows;
  return { pages, next };
}

function gate() {
  let open = (): void => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

test('single rows go out while the generator waits, and it then runs only one item ahead', async () => {
  const { open, opened } = gate();
  let made = 0;
  async function* rows() {
    yield* [1, 2];
    await opened;
    for (made = 3; made < 6; made++) yield made;
    yield [6, 7];
  }
  const { next } = read(rows());
  expect(await next()).toEqual([1, 2]);
  open();
  await sleep(20);
  expect(made).toBe(3);
  const rest: unknown[] = [];
  for (let page = await next(); page; page = await next()) rest.push(...page);
  expect(rest).toEqual([3, 4, 5, 6, 7]);
});

test('closing while the generator waits runs its finally, and pulls no further', async () => {
  const { open, opened } = gate();
  const events: string[] = [];
  async function* rows() {
    try {
      yield 1;
      await opened;
      yield 2;
      events.push('pulled');
    } finally {
      events.push('closed');
    }
  }
  const { pages, next } = read(rows());
  await next();
  const closing = pages.return(undefined);
  await sleep(5);
  open();
  await closing;
  expect(events).toEqual(['closed']);
});

test('an error comes after the rows before it, also while nobody is reading', async () => {
  function* atOnce() {
    yield 1;
    throw new Error('broken');
  }
  async function* after(milliseconds: number) {
    yield 1;
    await sleep(milliseconds);
    throw new Error('broken');
  }
  for (const rows of [atOnce(), after(0), after(70)]) {
    const { next } = read(rows);
    expect(await next()).toEqual([1]);
    await sleep(40);
    await expect(next()).rejects.toThrow('broken');
  }
});

test('a fast generator costs one timer for each page', async () => {
  const timers = vi.spyOn(globalThis, 'setTimeout');
  onTestFinished(() => timers.mockRestore());
  async function* rows() {
    for (let id = 0; id < 20_000; id++) yield id;
  }
  const { next } = read(rows());
  const sizes: number[] = [];
  for (let page = await next(); page; page = await next()) sizes.push(page.length);
  expect(sizes.reduce((sum, size) => sum + size)).toBe(20_000);
  expect(sizes.length).toBeLessThan(200);
  expect(timers.mock.calls.length).toBeLessThanOrEqual(sizes.length);
});
