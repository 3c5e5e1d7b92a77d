import { isPageSource, itemToPages, PipelineError, toPages, type Page, type InternalReadContext } from '@millrace/core';
import type { Observable } from 'rxjs';
import { types } from 'node:util';
import { readObservable } from './backlog.js';

/** Tells an Observable by its shape, as RxJS itself does, so that RxJS need not be loaded to ask. */
export function isObservable(value: unknown): value is Observable<unknown> {
  const { lift, subscribe } = (value ?? {}) as Partial<Observable<unknown>>;
  return typeof lift === 'function' && typeof subscribe === 'function';
}

type AnyGenerator = Generator<unknown, unknown> | AsyncGenerator<unknown, unknown>;

/** Marks a generator. A transformer may make one for each row, which is too many for a `WeakSet`. */
const IS_STARTED = Symbol('is started');

// A second reading would find no rows, and under `replace` empty the table.
function refuseSecondReading(generator: object): void {
  if (IS_STARTED in generator) {
    throw new PipelineError(
      'INVALID_SOURCE',
      'This generator has been read before, and a generator gives its rows only once. ' +
        'Call its function again for each run.',
    );
  }
  (generator as { [IS_STARTED]?: true })[IS_STARTED] = true;
}

/** Reads the pages of anything that a resource may return. Ending the iteration closes the source. */
export async function* readData(pending: unknown, context: InternalReadContext): AsyncGenerator<Page> {
  // A Flow may be a thenable, and awaiting that would read it outside the run.
  const data: unknown = isPageSource(pending) ? pending : await pending;
  context.signal.throwIfAborted();
  if (isObservable(data)) return yield* readObservable(data, context);
  if (types.isGeneratorObject(data)) refuseSecondReading(data);
  // Pages are read ahead of their use, and a generator may refill the array that it yielded.
  const mustCopy = !isPageSource(data);
  for await (const page of toPages(data, context)) {
    yield mustCopy && page.kind === 'rows' ? { kind: 'rows', rows: page.rows.slice() } : page;
    context.signal.throwIfAborted();
  }
}

/** Gives an iterable of the item that was last taken from a generator, and of the generator's other items. */
function putBack(taken: IteratorResult<unknown>, generator: AnyGenerator): object {
  const held = [taken];
  const iterator = { next: () => held.pop() ?? generator.next(), return: () => generator.return(undefined) };
  return { [Symbol.asyncIterator in generator ? Symbol.asyncIterator : Symbol.iterator]: () => iterator };
}

/**
 * Like `readData`, for a transformer's call. Most calls give one row or none, and those need no context, buffer or
 * timer. So the first row is a page of its own.
 */
export async function* readCallData(data: unknown, getContext: () => InternalReadContext): AsyncGenerator<Page> {
  if (Array.isArray(data) && data.length <= 1 && !itemToPages(data[0])) {
    yield { kind: 'rows', rows: data.slice() };
    return;
  }
  if (!types.isGeneratorObject(data)) return yield* readData(data, getContext());
  refuseSecondReading(data);
  const generator = data as AnyGenerator;
  let next = await generator.next();
  try {
    if (!next.done && !itemToPages(next.value)) {
      yield { kind: 'rows', rows: [next.value] };
      next = await generator.next();
    }
    if (!next.done) yield* readData(putBack(next, generator), getContext());
  } finally {
    if (!next.done) await generator.return(undefined);
  }
}
