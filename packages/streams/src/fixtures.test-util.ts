import { createStandaloneContext, READ_PAGES, type Page, type PageSource } from '@millrace/core';

export const upTo = (count: number): number[] => Array.from({ length: count }, (_, index) => index);

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** The pages that the engine would get. */
export function pagesOf(source: PageSource, signal: AbortSignal = new AbortController().signal): Promise<Page[]> {
  const context = createStandaloneContext({ signal, hints: { isDirect: true } });
  return collect(source[READ_PAGES](context));
}

/** One-row pages from a generator that never waits. */
export class Producer {
  produced = 0;
  closed = false;

  async *pages(total: number = Infinity): AsyncGenerator<number[]> {
    try {
      while (this.produced < total) yield [this.produced++];
    } finally {
      this.closed = true;
    }
  }
}
