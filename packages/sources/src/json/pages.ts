import {
  splitBudget,
  fractionForUserCode,
  type BadRow,
  type JsonLinesPage,
  type Page,
  type ReadContext,
  type RowsPage,
} from '@millrace/core';
import { DEFAULT_CHUNK_SIZE, type ReaderOptions } from '../reader-options.js';
import { arrowPages } from './arrow.js';
import type { Block } from './block.js';
import { RowPager } from './rows.js';

/** Small, since the engine may want only the first few rows. */
const ENGINE_PAGE_ROWS = 1000;

function linesPage(parts: readonly Block[], fileColumn: string | undefined, context: ReadContext): JsonLinesPage {
  const bytes = parts.length === 1 ? parts[0]!.bytes : Buffer.concat(parts.map((part) => part.bytes));
  let offset = 0;
  const blocks = parts.map((part) => ({ ...part, bytes: bytes.subarray(offset, (offset += part.bytes.length)) }));
  let rejected = 0;
  function* rows(): Generator<RowsPage> {
    let met = 0;
    // The rows may be read more than once, but a bad line must be quarantined once.
    const reject = (bad: BadRow): void => {
      if (++met <= rejected) return;
      context.report.badRow(bad);
      rejected = met;
    };
    const pager = new RowPager({ size: ENGINE_PAGE_ROWS, fileColumn, onLongFraction: (fraction) => fraction, reject });
    for (const block of blocks) yield* pager.add(block);
    yield* pager.flush();
  }
  return {
    kind: 'jsonl',
    bytes,
    rows,
    ...(fileColumn !== undefined && { constants: { [fileColumn]: blocks[0]!.file.url } }),
  };
}

/** Small files share a page, and so one trip through DuckDB, unless each row must name its file. */
async function* linesPages(
  blocks: AsyncIterable<Block>,
  fileColumn: string | undefined,
  context: ReadContext,
): AsyncGenerator<JsonLinesPage> {
  const blockBytes = splitBudget(context.settings).block;
  const held: Block[] = [];
  let heldBytes = 0;
  const take = (): JsonLinesPage => {
    heldBytes = 0;
    return linesPage(held.splice(0), fileColumn, context);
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
  blocks: AsyncIterable<Block>,
  { chunkSize, fileColumn }: ReaderOptions,
  context: ReadContext,
): AsyncGenerator<RowsPage> {
  const reject = (bad: BadRow): void => context.report.badRow(bad);
  const extent = chunkSize
    ? { size: chunkSize }
    : { size: DEFAULT_CHUNK_SIZE, bytes: splitBudget(context.settings).page };
  const pager = new RowPager({ ...extent, fileColumn, onLongFraction: fractionForUserCode, reject });
  for await (const block of blocks) yield* pager.add(block);
  yield* pager.flush();
}

/** Blocks as the engine wants them, or as rows or Arrow batches when user code is to see them. */
export function pagesOfBlocks(
  blocks: AsyncIterable<Block>,
  options: ReaderOptions,
  context: ReadContext,
): AsyncIterable<Page> {
  if (context.hints.isDirect) return linesPages(blocks, options.fileColumn, context);
  const pages = rowPages(blocks, options, context);
  return options.arrow ? arrowPages(pages, context.settings) : pages;
}
