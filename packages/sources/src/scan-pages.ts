// Turns a DuckDB query over files into pages: one `scan` page for the engine, or rows and batches for user code.
import {
  fractionForUserCode,
  keepFraction,
  splitBudget,
  type InternalReadContext,
  type Page,
  type ReadContext,
  type RowsPage,
  type ScanPage,
} from '@millrace/core';
import { DEFAULT_CHUNK_SIZE, type ReaderOptions } from './reader-options.js';
import { canFilter, filterScan } from './scan-filter.js';
import { arrowPages, rowPages, sumUnpackedBytes, type PageSize, type Scan } from './scan.js';

function toScanPage(scan: Scan, size: PageSize, context: ReadContext): ScanPage {
  const { files, fields, rowCount, unfilteredRows, sql, plainBytes, isFreeOfNul, isFromText } = scan;
  const rows = (only?: string): AsyncIterable<RowsPage> => {
    const wanted = only ? { ...scan, sql: `FROM (${sql}) WHERE n IN (${only}) ORDER BY n` } : scan;
    return rowPages(wanted, size, context, keepFraction);
  };
  return {
    kind: 'scan',
    files,
    fields,
    rowCount,
    unfilteredRows,
    sql,
    plainBytes,
    unpackedBytes: sumUnpackedBytes(scan),
    isFreeOfNul,
    isFromText,
    rows,
    batches: () => (scan.revivers?.size ? rows() : arrowPages(scan, size, context)),
    filter: async (keys, test) => toScanPage(await filterScan(scan, keys, test, size, context), size, context),
  };
}

/** Gives the scan as one page for the engine, or streams it as rows or Arrow batches when user code is to see it. */
export async function* scanPages(
  scan: Scan,
  options: Pick<ReaderOptions, 'chunkSize' | 'arrow'>,
  context: InternalReadContext,
): AsyncIterable<Page> {
  const { hints, filterKeys, settings } = context;
  const fittingSize = { rows: DEFAULT_CHUNK_SIZE, bytes: splitBudget(settings).page };
  const size = options.chunkSize === undefined ? fittingSize : { rows: options.chunkSize };
  const staysInDuckDB = hints.isDirect || (filterKeys !== undefined && canFilter(scan, filterKeys, settings));
  if (staysInDuckDB) yield toScanPage(scan, fittingSize, context);
  else if (options.arrow) yield* arrowPages(scan, size, context);
  else yield* rowPages(scan, size, context, fractionForUserCode);
}
