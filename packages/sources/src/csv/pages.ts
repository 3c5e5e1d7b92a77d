// Reads CSV files in these steps:
// 1. `FirstPass` finds each file's layout, and turns the file into parts that DuckDB can read. Most are read in place.
// 2. `Profiler` checks every cell against the formats that its column could have, so that each column gets one type.
// 3. The parts become pages, each a query that casts the cells. Parts that did not fit on disk are first made again.
import { leaseEmbedded } from '@millrace/columnar';
import type { InternalReadContext, Page } from '@millrace/core';
import { checkAllUnchanged, type FileItem } from '@millrace/storage';
import { FileBookmarks } from '../file-bookmarks.js';
import { scanPages } from '../scan-pages.js';
import { TempFiles } from '../temp-files.js';
import { unpackZips } from '../zip-members.js';
import { FileBundles } from './bundles.js';
import { CsvColumns } from './columns.js';
import { FirstPass } from './first-pass.js';
import type { CsvOptions } from './options.js';
import { PartList } from './part-list.js';
import type { CsvPart } from './parts.js';
import { Profiler } from './profiler.js';
import { buildScan, groupIntoPages } from './scans.js';
import { recreateParts } from './second-pass.js';

/** The files of a zip that are read. Beside CSV files, a text file is most often a README. */
const CSV_MEMBERS = [
  ['csv', 'tsv', 'psv', 'tab'],
  ['txt', 'dat'],
];

export async function* readCsvPages(
  files: AsyncIterable<FileItem>,
  options: CsvOptions,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const columns = new CsvColumns(options, context);
  const temp = new TempFiles(context);
  const bundles = new FileBundles(temp, context.settings);
  const allParts = new PartList(new FileBookmarks(CSV_MEMBERS, context), temp, context.settings);
  // DuckDB starts while the first files are on their way.
  const lease = leaseEmbedded(context.settings, context.signal);
  const leaseIfStarted = lease.catch(() => undefined);
  try {
    const profiler = new Profiler(lease, columns, bundles, options.nullValues ?? [], context);
    const firstPass = new FirstPass(allParts, columns, profiler, bundles, temp, options, context);
    await firstPass.read(unpackZips(files, CSV_MEMBERS, context));
    columns.finishLayouts();
    await profiler.verifyFormats();
    // What was learnt about a file holds only for the file as it was listed.
    for (const parts of allParts.lots()) await checkLocalFilesUnchanged(parts);
    const conversions = columns.chooseConversions();
    const segmenting = { encoding: options.encoding, length: firstPass.segmentLength };
    async function* recreateAll(): AsyncGenerator<readonly CsvPart[]> {
      bundles.remove();
      // The parts that are still on disk are the last ones, and the first ones need their room.
      for (const parts of allParts.lots()) for (const part of parts) temp.free(part);
      for (const parts of allParts.lots()) yield* recreateParts(parts, temp, segmenting, context);
    }
    const batches = firstPass.hasFreedParts ? recreateAll() : allParts.lots();
    for await (const parts of batches) {
      for (const pageParts of groupIntoPages(parts, context.settings)) {
        const scan = buildScan(pageParts, columns, conversions, options);
        yield* scanPages(scan, options, context);
        // The engine checks a page's `files`, but a page that also reads temporary files lists none.
        if (scan.files.length === 0) await checkLocalFilesUnchanged(pageParts.filter(({ bundle }) => !bundle));
      }
    }
  } finally {
    (await leaseIfStarted)?.release();
    await temp.remove();
  }
}

async function checkLocalFilesUnchanged(parts: readonly CsvPart[]): Promise<void> {
  const stamps = new Set(parts.flatMap(({ file }) => file.stamp ?? []));
  await checkAllUnchanged(stamps);
}
