import { leaseEmbedded } from '@millrace/columnar';
import {
  checkOptions,
  listOf,
  PipelineError,
  rules,
  suggest,
  type Page,
  type InternalReadContext,
  type OptionRule,
} from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { defineBuiltInReader } from '@millrace/connector/file-reader';
import { READER_RULES, type ReaderOptions } from '../reader-options.js';
import { scanPages } from '../scan.js';
import { TempFiles } from '../temp-files.js';
import { fetched } from './fetch.js';
import { runsOf, type Footer } from './footers.js';
import { planScan } from './plan.js';

export interface ParquetOptions extends ReaderOptions {
  /** The top-level columns to read, in the files' spelling. Default: all. */
  columns?: readonly string[];
}

const COLUMNS: OptionRule = {
  expected: 'a list of one or more column names',
  accepts: (value) => listOf(rules.text).accepts(value) && (value as string[]).length > 0,
};

async function* read(
  files: AsyncIterable<FileItem>,
  options: ParquetOptions,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const known = new Set<string>();
  const temp = new TempFiles(context);
  const lease = await leaseEmbedded(context.settings, context.signal);
  async function* runs(): AsyncGenerator<Footer[]> {
    for await (const wave of fetched(files, options.columns, temp, context))
      yield* runsOf(lease.connection, wave, context.signal);
  }
  try {
    for await (const run of runs()) {
      const names = run[0]!.schema.children.map(({ name }) => name);
      for (const name of names) known.add(name);
      // Files may differ in their columns, but one that has none of those wanted points to a mistake.
      if (options.columns?.every((name) => !names.includes(name))) {
        const problem = `${run[0]!.file.label} has none of the "columns". ${suggest(options.columns[0]!, names)}`;
        throw new PipelineError('INVALID_OPTION', `readParquet(): ${problem}`);
      }
      yield* scanPages(await planScan(lease.connection, run, options, context), options, context);
    }
  } finally {
    lease.release();
    await temp.remove();
  }
  const missing = known.size > 0 ? options.columns?.find((name) => !known.has(name)) : undefined;
  if (missing)
    throw new PipelineError(
      'INVALID_OPTION',
      `readParquet(): "columns" names "${missing}", which no file has. ${suggest(missing, [...known])}`,
    );
}

/** Reads Parquet files, keeping their types. */
export function readParquet<Row = Record<string, unknown>>(
  options: ParquetOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readParquet<Row = Record<string, unknown>>(options?: ParquetOptions): Reader<FileItem, Row>;
export function readParquet(options: ParquetOptions = {}): Reader<FileItem, unknown, unknown> {
  checkOptions('readParquet()', options, { ...READER_RULES, columns: COLUMNS });
  return defineBuiltInReader({ name: 'readParquet()', fileColumn: options.fileColumn }, (files, context) =>
    read(files, options, context),
  );
}
