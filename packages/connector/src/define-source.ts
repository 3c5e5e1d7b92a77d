import {
  checkOptions,
  PipelineError,
  rules,
  splitBudget,
  type DynamicSource,
  type ReadContext,
  type SourcePage,
} from '@millrace/core';
import { createFlow, type Flow } from '@millrace/streams';
import { checkPages } from './check-pages.js';

/** The rows in a page that user code sees, unless the user asks for another number. */
export const DEFAULT_PAGE_ROWS = 5000;

export function checkIsFunction(owner: string, argument: unknown, what: string): void {
  if (typeof argument !== 'function')
    throw new PipelineError('INVALID_SOURCE', `${owner} needs a function that ${what}.`);
}

/**
 * Makes a `Flow` from a source that builds its own pages. `read` is called anew for each reading, and is pulled only as
 * fast as its pages load. However the reading ends, its iterator is closed, so clean up in `finally`.
 *
 * `Row` is the type of a row, and `Batch` that of a page in user code: `RecordBatch` if the pages are Arrow's.
 */
export function flowFromPages<Row = Record<string, unknown>, Batch = Row[]>(
  read: (context: ReadContext) => AsyncIterable<SourcePage> | Iterable<SourcePage>,
): Flow<Row, Batch> {
  checkIsFunction('flowFromPages()', read, 'yields pages');
  return createFlow((context) => checkPages('The function given to flowFromPages()', read(context)));
}

/**
 * Makes a source whose resources are found at the start of each run, as a database's tables are. If `findResources`
 * throws, the source fails as one resource of its own name, and the run's other sources still load.
 */
export function defineDynamicSource(
  options: { /** The source's identity in state. */ name: string },
  findResources: DynamicSource['findResources'],
): DynamicSource {
  checkOptions('defineDynamicSource()', options, { name: rules.text }, ['name']);
  checkIsFunction('defineDynamicSource()', findResources, 'finds the resources');
  return { kind: 'millrace.dynamicSource', name: options.name, findResources };
}

/** How large a page of rows may grow within the run's `memoryLimit`. End a page when it reaches either limit. */
export function pageLimits({ settings }: Pick<ReadContext, 'settings'>): {
  readonly rows: number;
  readonly bytes: number;
} {
  return { rows: Math.min(DEFAULT_PAGE_ROWS, settings.pageSize), bytes: splitBudget(settings).page };
}
