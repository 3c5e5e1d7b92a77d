import { deriveContext, PipelineError, type InternalReadContext, type Page } from '@millrace/core';
import type { Observable } from 'rxjs';
import { isObservable, readData } from './data.js';
import { Feed } from './feed.js';
import { orderedFlatMap } from './ordered.js';
import { Origin } from './origin.js';
import { contentsOf, readAbove, readForStep, pageLength, unsplit, type Read, type UserPage } from './pages.js';
import { isReader, pipeReader } from './reader.js';
import { scoped } from './scope.js';

type StepFunction = (pages: AsyncIterable<unknown>) => unknown;

const isGeneratorFunction = (step: unknown): boolean =>
  (step as { [Symbol.toStringTag]?: string })[Symbol.toStringTag] === 'AsyncGeneratorFunction';

function pipeGenerator(read: Read, step: StepFunction): Read {
  function call(
    pages: AsyncIterable<UserPage> | Iterable<UserPage>,
    context: InternalReadContext,
  ): AsyncIterable<Page> {
    const origin = new Origin();
    return origin.labelAll(
      readData(step(contentsOf(origin.watch(pages))), deriveContext(context, { hints: { isDirect: false } })),
    );
  }
  async function* callWithOne(page: UserPage, context: InternalReadContext): AsyncGenerator<Page> {
    if (pageLength(page) > 0) yield* call([page], context);
  }
  return (context) => {
    const above = (signal: AbortSignal): AsyncIterable<UserPage> =>
      readForStep(context.hints.parallelism > 1 ? read : unsplit(read), context, signal);
    if (context.hints.parallelism > 1)
      return orderedFlatMap(
        above,
        context.hints.parallelism,
        (page, signal) => callWithOne(page, { ...context, signal }),
        context.signal,
      );
    return closing(scoped(context.signal, above), (pages) => call(pages, context));
  };
}

/** Closes the input even if the user's code took pages from it by hand and left it open. */
async function* closing<T>(
  input: AsyncGenerator<T>,
  use: (input: AsyncIterable<T>) => AsyncIterable<Page>,
): AsyncGenerator<Page> {
  try {
    yield* use(input);
  } finally {
    await input.return(undefined);
  }
}

/**
 * An operator and a plain function that returns a generator look alike until they are called, so each is given pages
 * that it can either subscribe to or iterate. Operators in a row form one RxJS chain.
 */
function pipeFunctions(read: Read, steps: readonly StepFunction[]): Read {
  return async function* (context) {
    const { Observable, tap } = await import('rxjs');
    // An operator such as take() may cut off one that still has pages queued, long after the input has ended.
    const noteCut = tap({ unsubscribe: () => context.report.stoppedEarly() });
    const origin = new Origin();
    const feed = new Feed(read, context, origin);
    const source = new Observable(feed.subscribe);
    let chain: Observable<unknown> = source;
    try {
      for (const [index, step] of steps.entries()) {
        const pages = contentsOf(
          chain === source
            ? origin.watch(scoped(context.signal, (signal) => readAbove(read, context, signal)))
            : feed.drain(chain),
        );
        const above = chain;
        const result = step(
          Object.assign(new Observable((subscriber) => above.pipe(noteCut).subscribe(subscriber)), {
            [Symbol.asyncIterator]: () => pages,
          }),
        );
        if (isObservable(result)) chain = result;
        else if (typeof result === 'object' && result !== null && Symbol.asyncIterator in result) {
          const rest = pipeAll(
            (below) => origin.labelAll(readData(result, deriveContext(below, { hints: { isDirect: false } }))),
            steps.slice(index + 1),
          );
          return yield* closing(pages, () => rest(context));
        } else {
          const advice = isReader(result)
            ? 'Call the reader, as in .pipe(readCsv()).'
            : 'For a function of one row, use .map().';
          throw new PipelineError(
            'INVALID_SOURCE',
            `A step of .pipe() must return an Observable or an async iterable. ${advice}`,
          );
        }
      }
      yield* feed.drain(chain);
    } finally {
      await feed.close();
    }
  };
}

export function pipeAll(read: Read, steps: readonly unknown[]): Read {
  if (steps.length === 0) return read;
  const [step] = steps;
  if (isReader(step)) return pipeAll(pipeReader(read, step), steps.slice(1));
  if (typeof step !== 'function') {
    throw new PipelineError(
      'INVALID_OPTION',
      '.pipe() takes readers such as readCsv(), RxJS operators and async generator functions.',
    );
  }
  if (isGeneratorFunction(step)) return pipeAll(pipeGenerator(read, step as StepFunction), steps.slice(1));
  const other = steps.findIndex((each) => typeof each !== 'function' || isGeneratorFunction(each));
  const end = other < 0 ? steps.length : other;
  return pipeAll(unsplit(pipeFunctions(read, steps.slice(0, end) as StepFunction[])), steps.slice(end));
}
