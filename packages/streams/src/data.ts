import { isPageSource, PipelineError, toPages, type Page, type InternalReadContext } from '@millrace/core';
import type { Observable } from 'rxjs';
import { types } from 'node:util';
import { pagesOfObservable } from './push.js';

/** By shape, as RxJS itself tells, so that it need not be loaded to ask. */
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
      'This generator has been read before, and a generator gives its rows only once. Call its function again for each run.',
    );
  }
  startedGenerators.add(data);
}

/** The pages of anything that a resource may return. Ending the iteration closes the source. */
export async function* readData(pending: unknown, context: InternalReadContext): AsyncGenerator<Page> {
  // A Flow that can also be awaited would then be read outside the run.
  const data: unknown = isPageSource(pending) ? pending : await pending;
  context.signal.throwIfAborted();
  if (isObservable(data)) return yield* pagesOfObservable(data, context);
  refuseSecondReading(data);
  // Pages are read ahead of their use, and a generator may refill the array that it yielded.
  const borrowed = !isPageSource(data);
  for await (const page of toPages(data, context)) {
    yield borrowed && page.kind === 'rows' ? { kind: 'rows', rows: page.rows.slice() } : page;
    context.signal.throwIfAborted();
  }
}
