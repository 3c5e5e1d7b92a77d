// A table knows which resources have rows in it. So one of them can be refreshed alone, and one whose rows were
// taken away can tell.
import type { Schema, TableWriter } from '@millrace/core';
import type { PackageWrite, PackageWriter } from '../packages/manifest.js';

export const WRITER_COLUMN = '_mr_writer';

type WriterId = Pick<TableWriter, 'pipeline' | 'source' | 'resource'>;

export const isSameWriter = (a: WriterId, b: WriterId): boolean =>
  a.pipeline === b.pipeline && a.source === b.source && a.resource === b.resource;

export const isSameUnit = (a: Omit<TableWriter, 'mark'>, b: Omit<TableWriter, 'mark'>): boolean =>
  a.pipeline === b.pipeline && a.source === b.source && a.unit === b.unit;

export const hasWriterColumn = ({ tables }: Schema): boolean =>
  tables[0]?.columns.some(({ name }) => name === WRITER_COLUMN) ?? false;

/** Whether some of a table's rows are from before schemas listed their writers. */
export const hasUnlistedWriters = (schema: Schema): boolean => !schema.writers || schema.hasUnlistedWriters === true;

/**
 * A mark is the number in a row's `_mr_writer`, and a unit's resources share one. A table's first writer gets 0, which
 * is stored as null, so a table with one writer needs no such column.
 */
function chooseMark(writer: PackageWriter, known: readonly TableWriter[], hasUnlisted: boolean): number {
  const sibling = known.find((other) => isSameUnit(other, writer));
  if (sibling) return sibling.mark;
  if (writer.isUnmarked || (known.length === 0 && !hasUnlisted)) return 0;
  return known.reduce((highest, { mark }) => Math.max(highest, mark), 0) + 1;
}

/** The schema that a write leaves: `tables`, and the writers that `stored` has once the write has loaded. */
export function withWriters(tables: Schema['tables'], stored: Schema | undefined, write: PackageWrite): Schema {
  const kept = write.truncate ? undefined : stored;
  if (!write.writers) return { ...kept, tables };
  let hasUnlisted = kept !== undefined && hasUnlistedWriters(kept);
  let writers = [...(kept?.writers ?? [])];
  for (const writer of write.writers) {
    const { pipeline, source, resource, unit } = writer;
    const listed = writers.find((other) => isSameWriter(other, writer));
    const mark = listed?.mark ?? chooseMark(writer, writers, hasUnlisted);
    if (writer.clearsUnit) {
      const isStaying = (other: TableWriter): boolean =>
        write.writers?.some((own) => isSameWriter(own, other)) === true;
      writers = writers.filter((other) => other.mark !== mark || isStaying(other));
      if (mark === 0) hasUnlisted = false;
    }
    if (!listed) writers.push({ pipeline, source, resource, unit, mark });
  }
  const [root, ...nested] = tables;
  const needsColumn = root && writers.some(({ mark }) => mark > 0) && !hasWriterColumn({ tables });
  return {
    tables: needsColumn
      ? [{ ...root, columns: [...root.columns, { name: WRITER_COLUMN, type: 'bigint' }] }, ...nested]
      : tables,
    writers,
    ...(hasUnlisted && { hasUnlistedWriters: true }),
  };
}

/** SQL for a row's `_mr_writer`, given SQL for its id. */
export function writerMarkSql({ writers = [], schema }: PackageWrite, rowId: string): string {
  const cases = writers.toReversed().map((writer) => {
    const mark = schema.writers?.find((listed) => isSameWriter(listed, writer))?.mark;
    return `WHEN ${rowId} >= ${writer.firstRow} THEN ${mark || 'NULL'}`;
  });
  return cases.length > 0 ? `CASE ${cases.join(' ')} END` : 'NULL';
}
