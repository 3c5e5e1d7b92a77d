import { arrowReader, splitBudget, type ColumnType, type SourcePage, type ReadContext } from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';
import { batchOf } from '../batches.js';
import { unheldValue } from '../columns.js';
import { decodeJson, RowPages, type Decode } from '../row-pages.js';
import { statementOf, type Selection, type SqlColumn } from '../session.js';
import type { Connection } from './connection.js';
import { blocksOf } from './copy-blocks.js';
import { decodeColumn } from './decode.js';

export interface CopiedBatch {
  readonly batch: RecordBatch;
  /** Values that their column's type does not hold, by row and then by column. */
  readonly misfits: ReadonlyMap<number, ReadonlyMap<number, string | number>>;
}

export const blockBytes = ({ settings }: ReadContext): number => Math.floor(splitBudget(settings).page / 2);

export async function* copyBatches(
  connection: Connection,
  selection: Selection,
  context: ReadContext,
  signal: AbortSignal,
): AsyncGenerator<CopiedBatch> {
  const { columns } = selection;
  for await (const block of blocksOf(
    connection.copy(statementOf(selection), signal),
    columns.length,
    blockBytes(context),
    context.settings.maxRowBytes,
  )) {
    const misfits = new Map<number, Map<number, string | number>>();
    const buffers = columns.map((column, index) => {
      const misfit = (row: number, value: string | number | null): void => {
        if (value === null) return;
        const inRow = misfits.get(row) ?? new Map<number, string | number>();
        misfits.set(row, inRow.set(index, value));
      };
      const unheld = (row: number, value: string | number): void => misfit(row, unheldValue(value, column, context));
      return decodeColumn(block, index, columns.length, column.type as ColumnType, { misfit, unheld });
    });
    yield { batch: batchOf(columns, block.rows, buffers), misfits };
  }
}

/** The type `json`, unlike `jsonb`, takes an escape for half of a surrogate pair, which destinations refuse. */
function hasHalfPair(values: Uint8Array): boolean {
  const bytes = Buffer.from(values.buffer, values.byteOffset, values.length);
  return (
    bytes.includes('\\u') &&
    /\\ud[89a-f]/i.test(bytes.toString('latin1').replace(/\\\\|\\ud[89ab]..\\ud[c-f]../gi, ' '))
  );
}

/** Batches for the engine. User code gets rows, and so does the engine where a value needs a variant column or makes a bad row. */
export async function* pagesOf(
  batches: AsyncIterable<CopiedBatch>,
  columns: readonly SqlColumn[],
  context: ReadContext,
): AsyncGenerator<SourcePage> {
  const decoders = columns.map((column) =>
    column.type.type === 'json' ? (decodeJson as Decode<unknown>) : (value: unknown) => value,
  );
  const pages = new RowPages(columns, decoders, context);
  const { pageSize } = context.settings;
  for await (const { batch, misfits } of batches) {
    const { numRows, schema, data } = batch;
    const isSound = ({ type }: SqlColumn, index: number): boolean =>
      type.type !== 'json' || !hasHalfPair(data.children[index]!.values as Uint8Array);
    if (context.hints.isDirect && misfits.size === 0 && columns.every(isSound)) {
      for (let start = 0; start < numRows; start += pageSize)
        yield {
          kind: 'arrow',
          batch: numRows <= pageSize ? batch : batch.slice(start, Math.min(start + pageSize, numRows)),
        };
      continue;
    }
    // Without its marks, JSON is read as text.
    const readers = schema.fields.map((field, index) =>
      arrowReader(field.clone({ metadata: new Map() }), data.children[index]!),
    );
    for (let row = 0; row < numRows; row++) {
      const values = readers.map((read) => read(row));
      for (const [column, value] of misfits.get(row) ?? []) values[column] = value;
      if (pages.add(values)) yield* pages.take();
    }
    yield* pages.take();
  }
}
