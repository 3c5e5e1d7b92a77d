// Reads Parquet files: brings them to disk, groups them by schema, and gives one DuckDB scan for each group.
import { leaseEmbedded } from '@millrace/columnar';
import { PipelineError, suggest, type InternalReadContext, type Page } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { scanPages } from '../scan-pages.js';
import { TempFiles } from '../temp-files.js';
import { DurationGuard } from './duration-guard.js';
import { fetchFiles, type ParquetFile } from './fetch.js';
import { LargePages } from './large-pages.js';
import type { ParquetOptions } from './options.js';
import { planScan } from './plan.js';
import { groupBySchema, type FileSummary, type SchemaGroup } from './summaries.js';

/** Files may differ in their columns, but a file that has none of the wanted ones points to a mistake. */
function checkHasAnyColumn(label: string, names: readonly string[], wanted: readonly string[]): void {
  const [firstWanted] = wanted;
  if (firstWanted === undefined || wanted.some((name) => names.includes(name))) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `readParquet(): ${label} has none of the "columns". ${suggest(firstWanted, names)}`,
  );
}

function checkAllColumnsFound(found: ReadonlySet<string>, wanted: readonly string[]): void {
  const missing = wanted.find((name) => !found.has(name));
  if (found.size === 0 || missing === undefined) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `readParquet(): "columns" names "${missing}", which no file has. ${suggest(missing, [...found])}`,
  );
}

/** Gives the group as it is, except that a file with pages too large for DuckDB comes in pieces, each by itself. */
async function* splitLargeFiles(
  group: SchemaGroup,
  largePages: LargePages,
  summarize: (piece: ParquetFile) => AsyncIterable<SchemaGroup>,
): AsyncGenerator<SchemaGroup> {
  const waiting: FileSummary[] = [];
  function* takeWaiting(): Generator<SchemaGroup> {
    const [first, ...rest] = waiting.splice(0);
    if (first) yield [first, ...rest];
  }
  for (const summary of group) {
    if (await largePages.needsCut(summary)) {
      yield* takeWaiting();
      for await (const piece of largePages.cut(summary.file)) yield* summarize(piece);
    } else {
      waiting.push(summary);
    }
  }
  yield* takeWaiting();
}

export async function* readParquetPages(
  items: AsyncIterable<FileItem>,
  options: ParquetOptions,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const { columns } = options;
  const foundColumns = new Set<string>();
  const durationGuard = new DurationGuard(context);
  const temp = new TempFiles(context);
  const lease = await leaseEmbedded(context.settings, context.signal);
  const largePages = new LargePages(columns, temp, context);
  const summarize = (piece: ParquetFile): AsyncIterable<SchemaGroup> =>
    groupBySchema(lease.connection, [piece], context.signal);
  try {
    for await (const files of fetchFiles(items, columns, temp, context)) {
      for await (const group of groupBySchema(lease.connection, files, context.signal)) {
        const [{ file, schema }] = group;
        const names = schema.children.map(({ name }) => name);
        for (const name of names) foundColumns.add(name);
        context.files.checkKeys(file.label, names);
        if (columns) checkHasAnyColumn(file.label, names, columns);
        for await (const part of splitLargeFiles(group, largePages, summarize))
          yield* scanPages(await planScan(lease.connection, part, options, durationGuard, context), options, context);
      }
    }
  } finally {
    lease.release();
    await temp.remove();
  }
  if (columns) checkAllColumnsFound(foundColumns, columns);
}
