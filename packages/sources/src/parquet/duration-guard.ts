// Keeps seconds and bare numbers out of each other's columns, since a bare number may count any unit.
import { PipelineError, sameType, type InternalReadContext, type ValuePath } from '@millrace/core';
import type { SelectedColumn } from './columns.js';
import { SECONDS_TYPE } from './durations.js';
import { toLeafType } from './leaves.js';
import { listLeaves, type ValueShape } from './shape.js';

/** The note that all rows of a resource were loaded with durations as seconds. Format version 1 had bare numbers. */
const ALL_ROWS_NOTE = 'unit of durations';
const SECONDS = 'seconds';
const NO_UNIT = 'none';

interface CountedValue {
  readonly path: ValuePath;
  readonly isDuration: boolean;
}

/** The durations and the integers in a value. A map is one value, since it is stored in one column. */
function listCountedValues(shape: ValueShape, path: ValuePath): CountedValue[] {
  if (shape.kind === 'list') return listCountedValues(shape.item, [...path, null]);
  if (shape.kind === 'struct')
    return shape.members.flatMap((member) => listCountedValues(member.shape, [...path, member.key]));
  const leaves = listLeaves(shape).map(({ leaf }) => leaf);
  const isDuration = leaves.some(({ node }) => node.durationUnit);
  return isDuration || leaves.some((leaf) => toLeafType(leaf).type === 'bigint') ? [{ path, isDuration }] : [];
}

const describePath = (path: ValuePath): string => path.filter((key) => key !== null).join('.');

function mixedFilesError(label: string, path: ValuePath): PipelineError {
  return new PipelineError(
    'SCHEMA_CONFLICT',
    `${label}: "${describePath(path)}" is a duration in some files, which loads as seconds, and a bare number of ` +
      'unknown unit in others. Export them alike and load them with refresh: true, or leave it out with "columns".',
  );
}

function storedNumbersError(label: string, path: ValuePath): PipelineError {
  return new PipelineError(
    'SCHEMA_CONFLICT',
    `${label}: "${describePath(path)}" is a duration, which loads as seconds, but earlier loads may have stored it ` +
      'in another unit. Load the table anew with refresh: true, or leave it out with "columns".',
  );
}

/**
 * Watches a resource's files. Its notes have the unit of each duration and integer, so they hold from call to call and
 * from run to run. Shards whose notes differ are read again as one, which then stops here.
 */
export class DurationGuard {
  constructor(private readonly context: InternalReadContext) {}

  check(label: string, columns: readonly SelectedColumn[]): void {
    const { notes, hasLoadedBefore } = this.context.files;
    if (!hasLoadedBefore) notes.set(ALL_ROWS_NOTE, SECONDS);
    for (const { path, isDuration } of columns.flatMap(({ key, shape }) => listCountedValues(shape, [key]))) {
      const note = `unit of ${JSON.stringify(path)}`;
      const unit = isDuration ? SECONDS : NO_UNIT;
      if (notes.get(note) === unit) continue;
      if (notes.has(note)) throw mixedFilesError(label, path);
      if (isDuration && this.mayHaveStoredNumbers(path)) throw storedNumbersError(label, path);
      notes.set(note, unit);
    }
  }

  private mayHaveStoredNumbers(path: ValuePath): boolean {
    const { files, hints } = this.context;
    const stored = files.findStoredType(path);
    if (stored && sameType(stored, SECONDS_TYPE)) return false;
    // A new resource may share its table with others, whose code may have given the column any type.
    if (!files.hasLoadedBefore)
      return hints.isDirect && stored?.type === 'bigint' && !files.isDeclared(describePath(path));
    // Code may have stored the value under any name.
    return stored !== undefined || (!hints.isDirect && !files.notes.has(ALL_ROWS_NOTE));
  }
}
