import {
  deriveContext,
  errorMessage,
  PipelineError,
  type AcceptedPage,
  type CallRows,
  type Invocation,
  type TransformerCall,
  type TransformerSink,
} from '@millrace/core';
import { fanOut, orderedFlatMap, readData, pageLength, type Scope, type UserPage } from '@millrace/streams';
import type { ResourceTree } from './define.js';
import { FLUSH, joinOutputs, type Output } from './join-outputs.js';

// Small pages are joined before they are written, but never across pages of the parent, and only a few from one call.
// Otherwise each level of a chain would multiply how far the first producer runs ahead.
const JOINED_PAGES_OF_A_CALL = 4;
/** Finished calls that may wait behind a slow one. */
const CALLS_AHEAD = 8;

interface Input {
  readonly call: TransformerCall;
  readonly endsPage: boolean;
}

function failureOf(transformer: string, call: TransformerCall, error: unknown): PipelineError {
  const position = call.position();
  const message = `Transformer "${transformer}" failed${position ? ` on the row from ${position}` : ''}: ${errorMessage(error)}`;
  return new PipelineError(error instanceof PipelineError ? error.code : 'SOURCE_FAILED', message, { cause: error });
}

const rowsOfCall = (call: TransformerCall, reading?: Invocation, count: number = 0): CallRows => ({
  call,
  invocation: reading,
  count,
});

/** The transformers of one unit at work. The first failure closes `scope`, which stops them all. */
export class TransformerGraph<Accepted extends AcceptedPage> {
  readonly #sink: TransformerSink<Accepted>;
  readonly #scope: Scope;

  constructor(sink: TransformerSink<Accepted>, scope: Scope) {
    this.#sink = sink;
    this.#scope = scope;
  }

  /** Shows the pages to each transformer, and what those write to theirs. It never rejects: a failure is the scope's reason. */
  async feed(pages: AsyncIterable<Accepted>, transformers: readonly ResourceTree[]): Promise<void> {
    const branches = transformers.map(
      (each) => (input: AsyncIterable<Accepted>) => this.feed(this.#written(each, input), each.children),
    );
    try {
      if (branches.length > 0) await fanOut(this.#watched(pages), branches, this.#scope.signal);
      else for await (const _page of pages) this.#scope.signal.throwIfAborted();
    } catch (error) {
      this.#scope.close(error);
    }
  }

  // The branches may be waiting for the signal, so it cannot wait for them.
  async *#watched(pages: AsyncIterable<Accepted>): AsyncGenerator<Accepted> {
    try {
      yield* pages;
    } catch (error) {
      this.#scope.close(error);
      throw error;
    }
  }

  async *#inputs(transformer: string, pages: AsyncIterable<Accepted>): AsyncGenerator<Input> {
    for await (const page of pages) {
      let previous: TransformerCall | undefined;
      for (const call of this.#sink.calls(transformer, page)) {
        if (previous) yield { call: previous, endsPage: false };
        previous = call;
      }
      if (previous) yield { call: previous, endsPage: true };
    }
  }

  async *#written(transformer: ResourceTree, pages: AsyncIterable<Accepted>): AsyncGenerator<Accepted> {
    const { name, concurrency } = transformer;
    const window = concurrency + Math.min(concurrency, CALLS_AHEAD);
    const outputs = orderedFlatMap(
      this.#inputs(name, pages),
      concurrency,
      (input) => this.#call(transformer, input),
      this.#scope.signal,
      window,
    );
    for await (const { page, origins } of joinOutputs(outputs)) {
      let accepted: Accepted;
      try {
        accepted = await this.#sink.write(name, page, origins);
      } catch (error) {
        // Before the loop closes the calls, for the same reason.
        this.#scope.close(error);
        throw error;
      }
      yield accepted;
    }
  }

  async *#call({ name, options, call: transform }: ResourceTree, { call, endsPage }: Input): AsyncGenerator<Output> {
    const { signal } = this.#scope;
    try {
      for (const reading of call.invocations()) {
        const data: unknown = (await transform(call.input, { ...reading.context, signal })) ?? [];
        // A reading that is not direct has no other kinds of page.
        const context = deriveContext(reading.read, { signal, hints: { isDirect: false } });
        const pages = readData(data, context) as AsyncIterable<UserPage>;
        let count = 0;
        for await (const page of pages) {
          if (pageLength(page) === 0 && page.kind === 'rows' && !page.fields) continue;
          yield { page, origin: rowsOfCall(call, reading, pageLength(page)) };
          if (++count % JOINED_PAGES_OF_A_CALL === 0) yield FLUSH;
        }
        await reading.end();
      }
    } catch (error) {
      // At once and not in its turn: earlier calls may take long, and their rows will not be loaded.
      this.#scope.close(failureOf(name, call, error));
      throw signal.reason;
    }
    if (call.isTracked) yield { origin: rowsOfCall(call) };
    // The next call may be for the same parent, and must find the cursor where this one leaves it.
    if (endsPage || options.incremental) yield FLUSH;
  }
}
