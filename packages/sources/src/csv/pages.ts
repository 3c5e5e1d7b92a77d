// Reads CSV files in these steps:
// 1. `FirstPass` finds each file's layout, and turns the file into parts that DuckDB can read. Most are read in place.
// 2. `Profiler` checks every cell against the formats that its column could have, so that each column gets one type.
// 3. The parts become pages, each a query that casts the cells. Parts that did not fit on disk are first made again.
import { leaseEmbedded } from '@millrace/columnar';
import type { InternalReadContext, Page, SourceType } from '@millrace/core';
import { checkAllUnchanged, type FileItem } from '@millrace/storage';
import { scanPages } from '../scan.js';
import { TempFiles } from '../temp-files.js';
import { unpackZips } from '../zip-members.js';
import { FileBundles } from './bundles.js';
import { CsvColumns } from './columns.js';
import { FirstPass } from './first-pass.js';
import type { CsvOptions } from './options.js';
import { isTemporary, type CsvPart } from './parts.js';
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
  noteType?: (key: string, type: SourceType) => void,
): AsyncGenerator<Page> {
  const columns = new CsvColumns(options, context);
  const temp = new TempFiles(context);
  const bundles = new FileBundles(temp, context.settings);
  // DuckDB starts while the first files are on their way.
  const lease = leaseEmbedded(context.settings, context.signal);
  const leaseIfStarted = lease.catch(() => undefined);
  try {
    const profiler = new Profiler(lease, columns, bundles, options.nullValues ?? [], context);
    const firstPass = new FirstPass(columns, profiler, bundles, temp, options, context);
    await firstPass.read(unpackZips(files, CSV_MEMBERS, context));
    columns.finishLayouts();
    await profiler.verifyFormats();
    // What was learnt about a file holds only for the file as it was listed.
    await checkLocalFilesUnchanged(firstPass.parts);
    const conversions = columns.chooseConversions();
    for (const [{ key }, { type }] of conversions) noteType?.(key, type);
    const isAllKept = firstPass.parts.every((part) => !isTemporary(part) || temp.has(part));
    if (!isAllKept) bundles.remove();
    const segmenting = { encoding: options.encoding, length: firstPass.segmentLength };
    const batches = isAllKept ? [firstPass.parts] : recreateParts(firstPass.parts, temp, segmenting, context);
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
