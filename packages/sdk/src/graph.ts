import { messageOf, PipelineError, rowsOf, weigh, type Page, type RowsPage, type Sink } from '@millrace/core';
import {
  canJoin,
  contentOf,
  fanOut,
  joinPages,
  orderedFlatMap,
  readData,
  sizeOf,
  userPages,
  type Scope,
  type UserPage,
} from '@millrace/streams';
import type { ResourceTree } from './define.js';

// Small pages are joined before they are written, but never across pages of the parent, and only a few from one call.
// Otherwise each level of a chain would multiply how far the first producer runs ahead.
const JOINED_ROWS = 1000;
const JOINED_BYTES = 2 << 20;
const JOINED_PAGES_OF_A_CALL = 4;
const JOIN_WAIT_MS = 50;
/** Finished calls that may wait behind a slow one. */
const CALLS_AHEAD = 8;

const FLUSH = Symbol('flush');
type Output = UserPage | typeof FLUSH;

interface Input {
  /** A row, or a page under `batch: true`. */
  readonly value: unknown;
  readonly endsPage: boolean;
  readonly position: () => string | undefined;
}

async function* inputsOf(pages: AsyncIterable<UserPage>, batch: boolean): AsyncGenerator<Input> {
  for await (const page of pages) {
    if (sizeOf(page) === 0) continue;
    if (batch) yield { value: contentOf(page), endsPage: true, position: () => undefined };
    else {
      const { rows, locate } = rowsOf(page);
      for (const [index, value] of rows.entries())
        yield { value, endsPage: index === rows.length - 1, position: () => locate?.(index) };
    }
  }
}

async function* coalesce(outputs: AsyncIterable<Output>): AsyncGenerator<UserPage> {
  let held: RowsPage[] = [];
  let rows = 0;
  let bytes = 0;
  let due = 0;
  const release = (): RowsPage => {
    const page = joinPages(held);
    held = [];
    rows = bytes = 0;
    return page;
  };
  for await (const output of outputs) {
    if (held.length > 0 && (output === FLUSH || output.kind === 'arrow' || !canJoin(held[0]!, output))) yield release();
    if (output === FLUSH) continue;
    if (output.kind === 'arrow') yield output;
    else {
      if (held.push(output) === 1) due = Date.now() + JOIN_WAIT_MS;
      rows += output.rows.length;
      bytes += weigh(output.rows[0]) * output.rows.length;
      if (rows >= JOINED_ROWS || bytes >= JOINED_BYTES || Date.now() >= due) yield release();
    }
  }
}

function failureOf(transformer: string, input: Input, error: unknown): PipelineError {
  const position = input.position();
  const message = `Transformer "${transformer}" failed${position ? ` on the row from ${position}` : ''}: ${messageOf(error)}`;
  return new PipelineError(error instanceof PipelineError ? error.code : 'SOURCE_FAILED', message, { cause: error });
}

/** The transformers of one unit at work. The first failure closes `scope`, which stops them all. */
export class TransformerGraph {
  readonly #sink: Sink;
  readonly #scope: Scope;

  constructor(sink: Sink, scope: Scope) {
    this.#sink = sink;
    this.#scope = scope;
  }

  /** Shows the pages to each transformer, and what those write to theirs. It never rejects: a failure is the scope's reason. */
  async feed(pages: AsyncIterable<Page>, transformers: readonly ResourceTree[]): Promise<void> {
    const branches = transformers.map(
      (each) => (input: AsyncIterable<UserPage>) => this.feed(this.#written(each, input), each.children),
    );
    try {
      if (branches.length > 0) await fanOut(this.#watched(pages), branches, this.#scope.signal);
      else for await (const _page of pages) this.#scope.signal.throwIfAborted();
    } catch (error) {
      this.#scope.close(error);
    }
  }

  // The branches may be waiting for the signal, so it cannot wait for them.
  async *#watched(pages: AsyncIterable<Page>): AsyncGenerator<UserPage> {
    try {
      yield* userPages(pages);
    } catch (error) {
      this.#scope.close(error);
      throw error;
    }
  }

  async *#written(transformer: ResourceTree, pages: AsyncIterable<UserPage>): AsyncGenerator<Page> {
    const { name, batch, concurrency } = transformer;
    const window = concurrency + Math.min(concurrency, CALLS_AHEAD);
    const outputs = orderedFlatMap(
      inputsOf(pages, batch),
      concurrency,
      (input) => this.#call(transformer, input),
      this.#scope.signal,
      window,
    );
    for await (const page of coalesce(outputs)) {
      let accepted: Page;
      try {
        accepted = await this.#sink.write(name, page);
      } catch (error) {
        // Before the loop closes the calls, for the same reason.
        this.#scope.close(error);
        throw error;
      }
      yield accepted;
    }
  }

  async *#call({ name, call: transform }: ResourceTree, input: Input): AsyncGenerator<Output> {
    const { signal } = this.#scope;
    try {
      const call = this.#sink.call(name, input.value);
      const data: unknown = await transform(input.value, { ...call.context, signal });
      if (data !== undefined && data !== null) {
        let count = 0;
        for await (const page of readData(data, { ...call.read, signal, direct: false })) {
          // `direct: false` rules out the other kinds of page.
          const admitted = call.admit(page) as UserPage;
          if (sizeOf(admitted) === 0 && admitted.kind === 'rows' && !admitted.fields) continue;
          yield admitted;
          if (++count % JOINED_PAGES_OF_A_CALL === 0) yield FLUSH;
        }
      }
    } catch (error) {
      // At once and not in its turn: earlier calls may take long, and their rows will not be loaded.
      this.#scope.close(failureOf(name, input, error));
      throw signal.reason;
    }
    if (input.endsPage) yield FLUSH;
  }
}
