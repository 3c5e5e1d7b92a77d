// The reader holds some kilobytes for each file until it has chosen the columns' types. More files than fit in memory
// are read in batches, and each batch takes the types of those before it as a later run takes the stored ones.
import {
  deriveContext,
  spellingMarks,
  splitBudget,
  type ColumnType,
  type InternalReadContext,
  type Page,
  type SourceType,
} from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { CsvOptions } from './options.js';
import { readCsvPages } from './pages.js';

/** What the reader holds for a file, with room for its garbage. It takes the share that DuckDB leaves. */
const BYTES_PER_FILE = 16_000;

export async function* readCsvInBatches(
  files: AsyncIterable<FileItem>,
  options: CsvOptions,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  // A shard reports its types to the others, and so must choose them once.
  const isShard = context.sharding.phase !== 'off';
  const maxFiles = isShard ? Infinity : splitBudget(context.settings).duckDB / BYTES_PER_FILE;
  /** By a key as it is spelt, and by its words. */
  const earlierTypes = new Map<string, ColumnType>();
  const knownType = (key: string): ColumnType | undefined =>
    context.hints.knownType(key) ?? earlierTypes.get(`key:${key}`) ?? earlierTypes.get(spellingMarks(key)[0]);
  const batchContext = deriveContext(context, { hints: { knownType } });
  const noteType = (key: string, type: SourceType): void => {
    if (type.type === 'empty' || type.type === 'struct' || type.type === 'list') return;
    for (const name of [`key:${key}`, spellingMarks(key)[0]]) {
      const earlier = earlierTypes.get(name);
      if (!earlier || (earlier.type === 'bigint' && type.type === 'double')) earlierTypes.set(name, type);
    }
  };

  const iterator = files[Symbol.asyncIterator]();
  const listing = { hasEnded: false };
  async function* takeBatch(): AsyncGenerator<FileItem> {
    for (let count = 0; count < maxFiles; count++) {
      const next = await iterator.next();
      listing.hasEnded = next.done === true;
      if (next.done) return;
      yield next.value;
    }
  }
  try {
    while (!listing.hasEnded) yield* readCsvPages(takeBatch(), options, batchContext, noteType);
  } finally {
    await iterator.return?.();
  }
}
