import {
  fractionForUserCode,
  splitBudget,
  type ArrowPage,
  type BadRow,
  type JsonLinesPage,
  type Page,
  type ReadContext,
  type RowsPage,
  type Settings,
} from '@millrace/core';
import { DEFAULT_CHUNK_SIZE, type ReaderOptions } from '../reader-options.js';

import type { JsonBlock } from './block.js';
import { RowPager } from './rows.js';

/** The size of the pages that the engine gets when it asks for a block's rows. It may want only the first few. */
const ENGINE_PAGE_ROWS = 1000;

function createJsonlPage(
  parts: readonly JsonBlock[],
  fileColumn: string | undefined,
  context: ReadContext,
): JsonLinesPage {
  const [first] = parts;
  const bytes = first && parts.length === 1 ? first.bytes : Buffer.concat(parts.map((part) => part.bytes));
  // The blocks are made to point into the joined bytes, so that their own can be freed.
  let offset = 0;
  const blocks = parts.map((part) => {
    const start = offset;
    offset += part.bytes.length;
    return { ...part, bytes: bytes.subarray(start, offset) };
  });
  let reportedCount = 0;
  function* rows(): Generator<RowsPage> {
    let badCount = 0;
    // The rows may be read more than once, but a bad line must be quarantined once.
    const reject = (bad: BadRow): void => {
      badCount++;
      if (badCount <= reportedCount) return;
      context.report.badRow(bad);
      reportedCount = badCount;
    };
    const pager = new RowPager({ size: ENGINE_PAGE_ROWS, fileColumn, onLongFraction: (fraction) => fraction, reject });
    for (const block of blocks) yield* pager.add(block);
    yield* pager.flush();
  }
  return {
    kind: 'jsonl',
    bytes,
    rows,
    ...(first && fileColumn !== undefined && { constants: { [fileColumn]: first.file.url } }),
  };
}

/** Small files share a page, and so one trip through DuckDB, unless each row must name its file. */
async function* jsonlPages(
  blocks: AsyncIterable<JsonBlock>,
  fileColumn: string | undefined,
  context: ReadContext,
): AsyncGenerator<JsonLinesPage> {
  const blockBytes = splitBudget(context.settings).block;
  const held: JsonBlock[] = [];
  let heldBytes = 0;
  const take = (): JsonLinesPage => {
    heldBytes = 0;
    return createJsonlPage(held.splice(0), fileColumn, context);
  };
  for await (const block of blocks) {
    if (held.length > 0 && heldBytes + block.bytes.length > blockBytes) yield take();
    held.push(block);
    heldBytes += block.bytes.length;
    if (heldBytes >= blockBytes || fileColumn !== undefined) yield take();
  }
  if (held.length > 0) yield take();
}

async function* rowPages(
  blocks: AsyncIterable<JsonBlock>,
  { chunkSize, fileColumn }: ReaderOptions,
  context: ReadContext,
): AsyncGenerator<RowsPage> {
  const reject = (bad: BadRow): void => context.report.badRow(bad);
  const limits = chunkSize
    ? { size: chunkSize }
    : { size: DEFAULT_CHUNK_SIZE, bytes: splitBudget(context.settings).page };
  const pager = new RowPager({ ...limits, fileColumn, onLongFraction: fractionForUserCode, reject });
  for await (const block of blocks) yield* pager.add(block);
  yield* pager.flush();
}

async function* arrowPages(pages: AsyncIterable<RowsPage>, settings: Settings): AsyncGenerator<ArrowPage> {
  const { toArrowPages } = await import('./arrow.js');
  yield* toArrowPages(pages, settings);
}

/** Hands blocks to the engine unparsed, or makes rows or Arrow batches of them when user code is to see them. */
export function blocksToPages(
  blocks: AsyncIterable<JsonBlock>,
  options: ReaderOptions,
  context: ReadContext,
): AsyncIterable<Page> {
  if (context.hints.isDirect) return jsonlPages(blocks, options.fileColumn, context);
  const pages = rowPages(blocks, options, context);
  return options.arrow ? arrowPages(pages, context.settings) : pages;
}
