import { isPageSource, PipelineError, toPages, type Page, type InternalReadContext } from '@millrace/core';
import type { Observable } from 'rxjs';
import { types } from 'node:util';
import { readObservable } from './backlog.js';

/** Tells an Observable by its shape, as RxJS itself does, so that RxJS need not be loaded to ask. */
export function isObservable(value: unknown): value is Observable<unknown> {
  const { lift, subscribe } = (value ?? {}) as Partial<Observable<unknown>>;
  return typeof lift === 'function' && typeof subscribe === 'function';
}

const startedGenerators = new WeakSet<object>();

// A second reading would find no rows, and under `replace` empty the table.
function refuseSecondReading(data: unknown): void {
  if (!types.isGeneratorObject(data)) return;
  if (startedGenerators.has(data)) {
    throw new PipelineError(
      'INVALID_SOURCE',
      'This generator has been read before, and a generator gives its rows only once. ' +
        'Call its function again for each run.',
    );
  }
  startedGenerators.add(data);
}

/** Reads the pages of anything that a resource may return. Ending the iteration closes the source. */
export async function* readData(pending: unknown, context: InternalReadContext): AsyncGenerator<Page> {
  // A Flow may be a thenable, and awaiting that would read it outside the run.
  const data: unknown = isPageSource(pending) ? pending : await pending;
  context.signal.throwIfAborted();
  if (isObservable(data)) return yield* readObservable(data, context);
  refuseSecondReading(data);
  // Pages are read ahead of their use, and a generator may refill the array that it yielded.
  const mustCopy = !isPageSource(data);
  for await (const page of toPages(data, context)) {
    yield mustCopy && page.kind === 'rows' ? { kind: 'rows', rows: page.rows.slice() } : page;
    context.signal.throwIfAborted();
  }
}
