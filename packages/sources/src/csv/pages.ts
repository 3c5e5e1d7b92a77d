import { leaseEmbedded } from '@millrace/columnar';
import type { Page, InternalReadContext } from '@millrace/core';
import { checkUnchanged, type FileItem } from '@millrace/storage';
import { scanPages } from '../scan.js';
import { TempFiles } from '../temp-files.js';
import { Columns } from './columns.js';
import { Intake } from './intake.js';
import { Joins } from './joins.js';
import type { CsvOptions } from './options.js';
import { isTemporary, type Piece } from './pieces.js';
import { Profiler } from './profile.js';
import { refilled } from './refill.js';
import { runsOf, scanOf } from './scans.js';

export async function* csvPages(
  files: AsyncIterable<FileItem>,
  options: CsvOptions,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const columns = new Columns(options, context);
  const temp = new TempFiles(context);
  const joins = new Joins(temp, context.settings);
  // DuckDB starts while the first files are on their way.
  const lease = leaseEmbedded(context.settings, context.signal);
  const started = lease.catch(() => undefined);
  try {
    const profiler = new Profiler(lease, columns, joins, options.nullValues ?? [], context);
    const intake = new Intake(columns, profiler, joins, temp, options, context);
    await intake.read(files);
    columns.close();
    await profiler.settle();
    // What was learnt about a file holds only for the file as it was listed.
    await checkLocal(intake.pieces);
    const conversions = columns.settle();
    const isAllKept = intake.pieces.every((piece) => !isTemporary(piece) || temp.has(piece));
    if (!isAllKept) joins.undo();
    const cut = { encoding: options.encoding, length: intake.segmentLength };
    for await (const pieces of isAllKept ? [intake.pieces] : refilled(intake.pieces, temp, cut, context)) {
      for (const run of runsOf(pieces, context.settings)) {
        const scan = scanOf(run, columns, conversions, options);
        yield* scanPages(scan, options, context);
        // Nobody else checks the local files of a page that also reads temporary ones.
        if (scan.files.length === 0) await checkLocal(run.filter(({ joined }) => !joined));
      }
    }
  } finally {
    (await started)?.release();
    await temp.remove();
  }
}

async function checkLocal(pieces: readonly Piece[]): Promise<void> {
  await Promise.all(
    [...new Set(pieces.map(({ file }) => file.stamp))].filter((stamp) => stamp !== undefined).map(checkUnchanged),
  );
}
