// Streams a DuckDB query over files as rows or Arrow batches.
import {
  DuckDBListType,
  DuckDBStructType,
  DuckDBTypeId,
  type DuckDBConnection,
  type DuckDBResult,
  type DuckDBType,
} from '@duckdb/node-api';
import {
  allColumnsSql,
  collectBeforeCopying,
  slicesToBatch,
  duckDBSize,
  duckDBType,
  isPlainType,
  leaseEmbedded,
  RawVector,
  createRowReader,
  sliceResult,
  type ResultColumn,
  type ChunkSlice,
  type DuckDBLease,
} from '@millrace/columnar';
import { explainShortage, isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import {
  PipelineError,
  splitBudget,
  VECTOR_ROWS,
  type ArrowPage,
  type LongFraction,
  type ReadContext,
  type RowsPage,
  type ScanPage,
  type SourceType,
} from '@millrace/core';
import { checkUnchanged } from '@millrace/storage';
import { describeDuckDBError, type LabelledPath } from './downloads.js';

/**
 * A scan whose query gives only its fields and then `n`, in the order of `n`. Values of a plain type, and those inside
 * structs and lists, must have their field's type already.
 */
export interface Scan extends Omit<ScanPage, 'kind' | 'rows' | 'batches' | 'filter' | 'unpackedBytes'> {
  /** What the query reads, each with about the size that it has unpacked. */
  readonly sources: readonly (LabelledPath & { readonly size: number })[];
  /** By a row's key, a function that turns the text which the query gives for it into the row's value. */
  readonly revivers?: ReadonlyMap<string, (text: string) => unknown>;
  readonly locate?: (n: number) => string;
  /** It is called when the query fails, to throw an error that names the file at fault. */
  readonly explain?: (connection: DuckDBConnection) => Promise<void>;
}

/** About the memory that DuckDB takes for a column at each step of a query, however few the rows. */
const BYTES_PER_VECTOR = 16 << 10;

function selectColumn(type: SourceType, column: string): string {
  if (type.type === 'empty') return 'NULL';
  if (isPlainType(type.type)) return column;
  // A whole decimal may be a HUGEINT, which user code sees as an integer.
  return type.type === 'struct' || type.type === 'list' || type.scale === 0
    ? column
    : `CAST(${column} AS ${duckDBType(type)})`;
}

/** Gives DuckDB's type with the source's own keys for struct members, which DuckDB may have renamed. */
function restoreKeys(type: DuckDBType, source: SourceType): DuckDBType {
  if (type.typeId === DuckDBTypeId.LIST && source.type === 'list')
    return new DuckDBListType(restoreKeys(type.valueType, source.item));
  if (type.typeId !== DuckDBTypeId.STRUCT || source.type !== 'struct') return type;
  return new DuckDBStructType(
    source.fields.map(({ key }) => key),
    source.fields.map((field, index) => restoreKeys(type.entryTypes[index]!, field.type)),
  );
}

function unreadableScan({ sources }: Scan, error: unknown, { settings }: ReadContext): PipelineError {
  if (error instanceof PipelineError) return error;
  const labels = [...new Set(sources.map(({ label }) => label))];
  const where =
    labels.length === 1 ? labels[0] : `one of ${labels.length} files, from ${labels[0]} to ${labels.at(-1)}`;
  if (isOutOfMemory(error)) return explainShortage(`read ${where}`, error, settings);
  return new PipelineError(
    'FILE_UNREADABLE',
    `Cannot read ${where}: ${describeDuckDBError(error, sources)}. Mend the file, or leave it out of "fileGlob".`,
    { cause: error },
  );
}

function countLeaves(type: SourceType): number {
  if (type.type === 'list') return countLeaves(type.item);
  return type.type === 'struct' ? type.fields.reduce((sum, field) => sum + countLeaves(field.type), 0) : 1;
}

const countAllLeaves = ({ fields }: Scan): number => fields.reduce((sum, { type }) => sum + countLeaves(type), 0);

export const sumUnpackedBytes = ({ sources }: Scan): number => sources.reduce((sum, { size }) => sum + size, 0);

/** About the memory that one chunk of the scan's rows takes in DuckDB. */
function estimateChunkBytes(scan: Scan): number {
  const chunkShare = Math.min(1, VECTOR_ROWS / Math.max(1, scan.rowCount));
  return countAllLeaves(scan) * BYTES_PER_VECTOR + sumUnpackedBytes(scan) * chunkShare;
}

/** A page ends at whichever it reaches first. */
export interface PageSize {
  readonly rows: number;
  readonly bytes?: number;
}

export interface NumberedPage extends RowsPage {
  /** The `n` of each row. */
  readonly rowNumbers: Float64Array;
}

type Locate = (index: number) => string;
type PageMaker<Made> = (slices: readonly ChunkSlice[], columns: readonly ResultColumn[]) => Made | Promise<Made>;

/** Values are read by position, so any other order would put them under the wrong keys. */
function checkColumnOrder(result: DuckDBResult, fieldCount: number): void {
  const isInPlace = (name: string, index: number): boolean => name === (index < fieldCount ? `c${index}` : 'n');
  if (!result.columnNames().every(isInPlace)) throw new Error("A scan's query gives its columns out of order.");
}

/** If DuckDB runs short of memory, the query goes on from the same row with more. */
async function* sliceScan(
  scan: Scan,
  size: PageSize,
  lease: DuckDBLease,
): AsyncGenerator<{ slices: readonly ChunkSlice[]; columns: readonly ResultColumn[] }> {
  const { fields, sql } = scan;
  const casts = fields.map(({ type }, index) => [`c${index}`, selectColumn(type, `c${index}`)] as const);
  const selection = allColumnsSql([...casts, ['n', 'CAST(n AS DOUBLE)']]);
  for (let rowsRead = 0; ;) {
    try {
      const offset = rowsRead > 0 ? ` OFFSET ${rowsRead}` : '';
      const result = await lease.connection.stream(`SELECT ${selection} FROM (${sql})${offset}`);
      checkColumnOrder(result, fields.length);
      const columns = fields.map(({ key, type }, index) => ({
        name: key,
        type: restoreKeys(result.columnType(index), type),
      }));
      for await (const slices of sliceResult(result, size.rows, size.bytes, scan.rowCount - rowsRead)) {
        for (const { start, end } of slices) rowsRead += end - start;
        yield { slices, columns };
      }
      return;
    } catch (error) {
      if (!isOutOfMemory(error) || !(await lease.enlarge(countAllLeaves(scan)))) throw error;
    }
  }
}

async function* streamScan<Made>(
  scan: Scan,
  size: PageSize,
  context: ReadContext,
  makePage: PageMaker<Made>,
): AsyncGenerator<Made> {
  const checkFiles = async (): Promise<unknown> => Promise.all(scan.files.map(checkUnchanged));
  await checkFiles();
  await collectBeforeCopying(estimateChunkBytes(scan), context.settings.memoryLimit);
  const lease = await leaseEmbedded(context.settings, context.signal);
  try {
    context.signal.throwIfAborted();
    // With room for a page, DuckDB reads on while user code works on the one before.
    await lease.connection.run(`SET streaming_buffer_size = '${duckDBSize(splitBudget(context.settings).page)}'`);
    for await (const { slices, columns } of sliceScan(scan, size, lease)) {
      context.signal.throwIfAborted();
      yield await makePage(slices, columns);
    }
  } catch (error) {
    context.signal.throwIfAborted();
    // A file that was being rewritten looks damaged.
    await checkFiles();
    if (!isOutOfMemory(error)) await scan.explain?.(lease.connection);
    throw unreadableScan(scan, error, context);
  } finally {
    lease.release();
  }
  await checkFiles();
}

export function rowPages(
  scan: Scan,
  size: PageSize,
  context: ReadContext,
  onLongFraction: (fraction: LongFraction) => unknown,
): AsyncGenerator<NumberedPage> {
  const { fields, revivers } = scan;
  let readRows: ReturnType<typeof createRowReader> | undefined;
  return streamScan(scan, size, context, (slices, columns): NumberedPage => {
    readRows ??= createRowReader(columns, onLongFraction);
    const page = { kind: 'rows', rows: readRows(slices), fields } as const;
    for (const [key, revive] of revivers ?? []) {
      for (const row of page.rows as Record<string, unknown>[])
        if (typeof row[key] === 'string') row[key] = revive(row[key]);
    }
    const rowNumbers = readRowNumbers(slices, fields.length);
    return { ...page, locate: locateRows(scan, rowNumbers), rowNumbers };
  });
}

/** Reads each row's `n`, which is the column after the fields. */
function readRowNumbers(slices: readonly ChunkSlice[], fieldCount: number): Float64Array {
  const rowNumbers = new Float64Array(slices.reduce((sum, { start, end }) => sum + end - start, 0));
  let offset = 0;
  for (const { chunk, start, end } of slices) {
    rowNumbers.set(RawVector.of(chunk, fieldCount).view(Float64Array).subarray(start, end), offset);
    offset += end - start;
  }
  return rowNumbers;
}

const locateRows = ({ locate }: Scan, rowNumbers: Float64Array): Locate | undefined =>
  locate && ((index): string => locate(rowNumbers[index]!));

export function arrowPages(scan: Scan, size: PageSize, context: ReadContext): AsyncGenerator<ArrowPage> {
  return streamScan(scan, size, context, async (slices, columns): Promise<ArrowPage> => {
    const locate = locateRows(scan, readRowNumbers(slices, scan.fields.length));
    return { kind: 'arrow', batch: await slicesToBatch(slices, columns), locate };
  });
}
