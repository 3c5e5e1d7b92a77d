import {
  deriveContext,
  errorMessage,
  PipelineError,
  type AcceptedPage,
  type CallRows,
  type InternalReadContext,
  type Invocation,
  type TransformerCall,
  type TransformerSink,
} from '@millrace/core';
import { fanOut, orderedFlatMap, readCallData, pageLength, type Scope, type UserPage } from '@millrace/streams';
import type { ResourceTree } from './define.js';
import { FLUSH, joinOutputs, type TransformerOutput } from './join-outputs.js';

// Small pages are joined before they are written, but never across pages of the parent, and only a few from one call.
// Otherwise each level of a chain would multiply how far the first producer runs ahead.
const MAX_JOINED_PAGES_PER_CALL = 4;
/** How many finished calls may wait behind a slow one. */
const MAX_CALLS_AHEAD = 8;

interface TransformerInput {
  readonly call: TransformerCall;
  /** Whether it is the last call for a page of the parent. */
  readonly endsPage: boolean;
}

function transformerFailure(transformer: string, call: TransformerCall, error: unknown): PipelineError {
  const position = call.position();
  const where = position ? ` on the row from ${position}` : '';
  const message = `Transformer "${transformer}" failed${where}: ${errorMessage(error)}`;
  return new PipelineError(error instanceof PipelineError ? error.code : 'SOURCE_FAILED', message, { cause: error });
}

const toCallRows = (call: TransformerCall, invocation?: Invocation, count: number = 0): CallRows => ({
  call,
  invocation,
  count,
});

/**
 * Runs the transformers of one unit. `sink` is the engine's side, which lists the calls to make and writes their rows.
 * The first failure closes `scope`, which aborts its signal and so stops every transformer.
 */
export class TransformerGraph<Accepted extends AcceptedPage> {
  readonly #sink: TransformerSink<Accepted>;
  readonly #scope: Scope;

  constructor(sink: TransformerSink<Accepted>, scope: Scope) {
    this.#sink = sink;
    this.#scope = scope;
  }

  /**
   * Feeds the pages to each transformer, and its output to its own transformers. It never rejects: a failure becomes
   * the scope's reason.
   */
  async feed(pages: AsyncIterable<Accepted>, transformers: readonly ResourceTree[]): Promise<void> {
    const branches = transformers.map(
      (each) => (input: AsyncIterable<Accepted>) => this.feed(this.#runAndWrite(each, input), each.children),
    );
    try {
      if (branches.length > 0) await fanOut(this.#closeOnError(pages), branches, this.#scope.signal);
      // With no transformer to feed, the pages must still be pulled, since pulling a page is what writes it.
      else for await (const _page of pages) this.#scope.signal.throwIfAborted();
    } catch (error) {
      this.#scope.close(error);
    }
  }

  // A failure of the pages closes the scope at once, since the branches may be waiting for its signal.
  async *#closeOnError(pages: AsyncIterable<Accepted>): AsyncGenerator<Accepted> {
    try {
      yield* pages;
    } catch (error) {
      this.#scope.close(error);
      throw error;
    }
  }

  async *#listCalls(transformer: string, pages: AsyncIterable<Accepted>): AsyncGenerator<TransformerInput> {
    for await (const page of pages) {
      let previous: TransformerCall | undefined;
      for (const call of this.#sink.calls(transformer, page)) {
        if (previous) yield { call: previous, endsPage: false };
        previous = call;
      }
      if (previous) yield { call: previous, endsPage: true };
    }
  }

  async *#runAndWrite(transformer: ResourceTree, pages: AsyncIterable<Accepted>): AsyncGenerator<Accepted> {
    const { name, concurrency } = transformer;
    const window = concurrency + Math.min(concurrency, MAX_CALLS_AHEAD);
    const outputs = orderedFlatMap(
      this.#listCalls(name, pages),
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
        // The scope closes before the loop closes the calls, which may be waiting for its signal.
        this.#scope.close(error);
        throw error;
      }
      yield accepted;
    }
  }

  async *#call(
    { name, options, call: transform }: ResourceTree,
    { call, endsPage }: TransformerInput,
  ): AsyncGenerator<TransformerOutput> {
    const { signal } = this.#scope;
    try {
      for (const invocation of call.invocations()) {
        const data: unknown = (await transform(call.input, { ...invocation.context, signal })) ?? [];
        // With `isDirect: false`, readers give only rows and Arrow batches, never scans or JSONL blocks.
        const getContext = (): InternalReadContext =>
          deriveContext(invocation.read, { signal, hints: { isDirect: false } });
        const pages = readCallData(data, getContext) as AsyncIterable<UserPage>;
        signal.throwIfAborted();
        let count = 0;
        for await (const page of pages) {
          // An empty page matters only if it states its columns.
          if (pageLength(page) === 0 && page.kind === 'rows' && !page.fields) continue;
          yield { page, origin: toCallRows(call, invocation, pageLength(page)) };
          count++;
          if (count % MAX_JOINED_PAGES_PER_CALL === 0) yield FLUSH;
        }
        await invocation.end();
      }
    } catch (error) {
      // The failure does not wait for its turn, since earlier calls may take long and their rows will not be loaded.
      this.#scope.close(transformerFailure(name, call, error));
      throw signal.reason;
    }
    // An output without a page tells the sink that the call has ended.
    if (call.isTracked) yield { origin: toCallRows(call) };
    // `FLUSH` has the joined pages written now. An incremental transformer needs that after each call, since the next
    // may be for the same parent, and must find the cursor where this one leaves it.
    if (endsPage || options.incremental) yield FLUSH;
  }
}
