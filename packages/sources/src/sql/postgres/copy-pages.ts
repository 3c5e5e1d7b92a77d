// Turns a binary COPY into Arrow batches, and those into pages.
import {
  createArrowReaders,
  escapesLoneSurrogate,
  pageLimits,
  type ColumnType,
  type ReadContext,
  type SourcePage,
} from '@millrace/connector';
import type { RecordBatch } from 'apache-arrow';
import { createBatch } from '../batches.js';
import { RowPageBuilder } from '../row-pages.js';
import { buildSelect, type SqlColumn, type SqlSelection } from '../session.js';
import type { PgConnection } from './connection.js';
import { splitIntoBlocks, type CopyBlock } from './copy-blocks.js';
import { decodeColumn } from './decode.js';

export interface CopiedBatch {
  readonly batch: RecordBatch;
  /** The values that their column's type does not hold, by row and then by column. They are null in the batch. */
  readonly misfits: ReadonlyMap<number, ReadonlyMap<number, string | number>>;
}

export const copyBlockBytes = (context: ReadContext): number => Math.floor(pageLimits(context).bytes / 2);

function decodeBlock(block: CopyBlock, columns: readonly SqlColumn[]): CopiedBatch {
  const misfits = new Map<number, Map<number, string | number>>();
  const buffers = columns.map((column, index) => {
    const onMisfit = (row: number, value: string | number): void => {
      const inRow = misfits.get(row) ?? new Map<number, string | number>();
      inRow.set(index, value);
      misfits.set(row, inRow);
    };
    return decodeColumn(block, index, columns.length, column.type as ColumnType, onMisfit);
  });
  return { batch: createBatch(columns, block.rows, buffers), misfits };
}

export async function* copyBatches(
  connection: PgConnection,
  selection: SqlSelection,
  context: ReadContext,
  signal: AbortSignal,
): AsyncGenerator<CopiedBatch> {
  const { columns } = selection;
  const messages = connection.copy(buildSelect(selection), signal);
  const blocks = splitIntoBlocks(messages, columns.length, copyBlockBytes(context), context.settings.maxRowBytes);
  for await (const block of blocks) yield decodeBlock(block, columns);
}

/** The type `json`, unlike `jsonb`, takes an escape for half of a surrogate pair, which destinations refuse. */
export function hasLoneSurrogate(values: Uint8Array): boolean {
  const bytes = Buffer.from(values.buffer, values.byteOffset, values.length);
  return bytes.includes('\\u') && escapesLoneSurrogate(bytes.toString('latin1'));
}

/** A batch must go as rows if one of its values needs a variant column or makes a bad row. */
function canLoadAsArrow({ batch, misfits }: CopiedBatch, columns: readonly SqlColumn[]): boolean {
  if (misfits.size > 0) return false;
  return batch.data.children.every(
    ({ values }, index) => columns[index]?.type.type !== 'json' || !hasLoneSurrogate(values as Uint8Array),
  );
}

function* sliceIntoPages(batch: RecordBatch, pageSize: number): Generator<SourcePage> {
  const { numRows } = batch;
  for (let start = 0; start < numRows; start += pageSize) {
    const end = Math.min(start + pageSize, numRows);
    yield { kind: 'arrow', batch: numRows <= pageSize ? batch : batch.slice(start, end) };
  }
}

/** Gives the engine Arrow pages where it can. User code always gets rows. */
export async function* batchesToPages(
  batches: AsyncIterable<CopiedBatch>,
  columns: readonly SqlColumn[],
  context: ReadContext,
): AsyncGenerator<SourcePage> {
  // The Arrow readers give each value in its final form.
  const pages = new RowPageBuilder<unknown>(columns, () => (value) => value, context);
  for await (const copied of batches) {
    const { batch, misfits } = copied;
    if (context.hints.isDirect && canLoadAsArrow(copied, columns)) {
      yield* sliceIntoPages(batch, context.settings.pageSize);
      continue;
    }
    const { numRows } = batch;
    const readers = createArrowReaders(batch, context.hints.isDirect);
    for (let row = 0; row < numRows; row++) {
      const values = readers.map((read) => read(row));
      for (const [column, value] of misfits.get(row) ?? []) values[column] = value;
      const isFull = pages.add(values);
      if (isFull) yield* pages.take();
    }
    yield* pages.take();
  }
}
