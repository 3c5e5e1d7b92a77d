import {
  DuckDBListType,
  DuckDBStructType,
  DuckDBTypeId,
  type DuckDBConnection,
  type DuckDBType,
} from '@duckdb/node-api';
import {
  slicesToBatch,
  duckDBType,
  leaseEmbedded,
  slicesToRows,
  sliceResult,
  type ResultColumn,
  type ChunkSlice,
} from '@millrace/columnar';
import {
  splitBudget,
  fractionForUserCode,
  PipelineError,
  type LongFraction,
  type Page,
  type ReadContext,
  type RowsPage,
  type ScanPage,
  type SourceType,
} from '@millrace/core';
import { checkUnchanged } from '@millrace/storage';
import { complaintOf, type Labelled } from './downloads.js';
import { DEFAULT_CHUNK_SIZE, type ReaderOptions } from './reader-options.js';

/** A scan whose query gives its rows in the order of `n`. Inside structs and lists, values must have their field's type already. */
export interface Scan extends Omit<ScanPage, 'kind' | 'rows'> {
  /** What the query reads, each with about the size that it has unpacked. */
  readonly sources: readonly (Labelled & { readonly size: number })[];
  /** By key: makes the value that a row holds from a text that stands for one. */
  readonly revivers?: ReadonlyMap<string, (text: string) => unknown>;
  readonly locate?: (n: number) => string;
  /** Called when the query fails, to throw an error that names the file at fault. */
  readonly explain?: (connection: DuckDBConnection) => Promise<void>;
}

function selectionOf(type: SourceType, column: string): string {
  if (type.type === 'empty') return 'NULL';
  // A whole decimal may be a HUGEINT, which user code sees as an integer.
  return type.type === 'struct' || type.type === 'list' || type.scale === 0
    ? column
    : `CAST(${column} AS ${duckDBType(type)})`;
}

/** DuckDB's type with the source's own keys for struct members, which DuckDB may have renamed. */
function respelt(type: DuckDBType, source: SourceType): DuckDBType {
  if (type.typeId === DuckDBTypeId.LIST && source.type === 'list')
    return new DuckDBListType(respelt(type.valueType, source.item));
  if (type.typeId !== DuckDBTypeId.STRUCT || source.type !== 'struct') return type;
  return new DuckDBStructType(
    source.fields.map(({ key }) => key),
    source.fields.map((field, index) => respelt(type.entryTypes[index]!, field.type)),
  );
}

function failureOf({ sources }: Scan, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  const labels = [...new Set(sources.map(({ label }) => label))];
  const where =
    labels.length === 1 ? labels[0] : `one of ${labels.length} files, from ${labels[0]} to ${labels.at(-1)}`;
  return new PipelineError(
    'FILE_UNREADABLE',
    `Cannot read ${where}: ${complaintOf(error, sources)}. Mend the file, or leave it out of "fileGlob".`,
    { cause: error },
  );
}

type PageMaker<Made> = (slices: readonly ChunkSlice[], columns: readonly ResultColumn[]) => Made | Promise<Made>;

async function* stream<Made>(
  scan: Scan,
  size: number,
  context: ReadContext,
  pageOf: PageMaker<Made>,
): AsyncGenerator<Made> {
  const checkFiles = async (): Promise<unknown> => Promise.all(scan.files.map(checkUnchanged));
  await checkFiles();
  const lease = await leaseEmbedded(context.settings, context.signal);
  try {
    context.signal.throwIfAborted();
    const selections = [...scan.fields.map(({ type }, index) => selectionOf(type, `c${index}`)), 'CAST(n AS DOUBLE)'];
    const result = await lease.connection.stream(`SELECT ${selections.join(', ')} FROM (${scan.sql})`);
    const columns = scan.fields.map(({ key, type }, index) => ({
      name: key,
      type: respelt(result.columnType(index), type),
    }));
    for await (const slices of sliceResult(result, size)) {
      context.signal.throwIfAborted();
      yield await pageOf(slices, columns);
    }
  } catch (error) {
    context.signal.throwIfAborted();
    // A file that was being rewritten looks damaged.
    await checkFiles();
    await scan.explain?.(lease.connection);
    throw failureOf(scan, error);
  } finally {
    lease.release();
  }
  await checkFiles();
}

function rowPages(
  scan: Scan,
  size: number,
  context: ReadContext,
  onLongFraction: (fraction: LongFraction) => unknown,
): AsyncGenerator<RowsPage> {
  const { fields, locate, revivers } = scan;
  return stream(scan, size, context, (slices, columns): RowsPage => {
    const page = { kind: 'rows', rows: slicesToRows(slices, columns, onLongFraction), fields } as const;
    for (const [key, revive] of revivers ?? []) {
      for (const row of page.rows as Record<string, unknown>[])
        if (typeof row[key] === 'string') row[key] = revive(row[key]);
    }
    if (!locate) return page;
    const places = slices.flatMap(
      ({ chunk, start, end }) =>
        chunk
          .getColumnVector(fields.length)
          .slice(start, end - start)
          .toArray() as number[],
    );
    return { ...page, locate: (index) => locate(places[index]!) };
  });
}

const arrowPage: PageMaker<Page> = async (slices, columns) => ({
  kind: 'arrow',
  batch: await slicesToBatch(slices, columns),
});

/** Fewer than the default when rows are wide. */
function fittingRows({ sources, fields, rowCount }: Scan, { settings }: ReadContext): number {
  const rowBytes = Math.max(
    fields.length * 16,
    sources.reduce((sum, { size }) => sum + size, 0) / Math.max(1, rowCount),
  );
  return Math.max(1, Math.min(DEFAULT_CHUNK_SIZE, Math.floor(splitBudget(settings).page / rowBytes)));
}

/** The scan as one page for the engine, or streamed as rows or Arrow batches when user code is to see it. */
export async function* scanPages(
  scan: Scan,
  options: Pick<ReaderOptions, 'chunkSize' | 'arrow'>,
  context: ReadContext,
): AsyncIterable<Page> {
  const { files, fields, rowCount, sql, plainBytes, isFreeOfNul, isFromText } = scan;
  const size = options.chunkSize ?? fittingRows(scan, context);
  const rows = (only?: string): AsyncIterable<RowsPage> =>
    rowPages(
      only ? { ...scan, sql: `FROM (${sql}) WHERE n IN (${only}) ORDER BY n` } : scan,
      fittingRows(scan, context),
      context,
      (fraction) => fraction,
    );
  if (context.hints.isDirect)
    yield { kind: 'scan', files, fields, rowCount, sql, plainBytes, isFreeOfNul, isFromText, rows };
  else if (options.arrow) yield* stream(scan, size, context, arrowPage);
  else yield* rowPages(scan, size, context, fractionForUserCode);
}
