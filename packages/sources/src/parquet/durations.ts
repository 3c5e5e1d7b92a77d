// A duration loads as exact seconds, whatever unit its writer counted in.
import type { DurationUnit } from '@millrace/columnar/parquet';
import type { ColumnType } from '@millrace/core';
import { unreadableColumn } from './errors.js';
import { listLeafNodes, type FileSummary, type SchemaNode } from './summaries.js';

/** It holds any 64-bit count of seconds, and any of nanoseconds. */
export const SECONDS_TYPE: ColumnType = { type: 'decimal', precision: 28, scale: 9 };

const SECONDS_PER_UNIT: Record<DurationUnit, string> = { s: '1', ms: '0.001', us: '0.000001', ns: '0.000000001' };

/** It multiplies, since DuckDB divides decimals as doubles. */
export const toSecondsSql = (value: string, unit: DurationUnit): string =>
  `(CAST(${value} AS DECIMAL(19, 0)) * ${SECONDS_PER_UNIT[unit]})`;

/** A tool that rewrites a file may give a duration another type, and still pass on the old Arrow schema. */
const mayBeDuration = ({ readAs }: SchemaNode): boolean => readAs === 'BIGINT';

/** Gives a top-level column's node with the units of its durations. */
export function markDurations({ file, durations }: FileSummary, column: SchemaNode): SchemaNode {
  const leaves = listLeafNodes(column);
  if (!leaves.some(mayBeDuration)) return column;
  if (durations === 'unreadable') {
    const problem =
      "may hold durations, but the file's Arrow schema, which has their unit, is damaged. Export it again";
    throw unreadableColumn(file.label, column.name, problem);
  }
  const units = durations.find(({ name }) => name === column.name)?.units;
  if (!units) return column;
  if (units.length !== leaves.length) {
    const problem =
      "holds durations, but the file's Arrow schema, which has their unit, does not fit it. Export it again";
    throw unreadableColumn(file.label, column.name, problem);
  }
  const unitsInOrder = units.values();
  function mark(node: SchemaNode): SchemaNode {
    if (node.children.length > 0) return { ...node, children: node.children.map(mark) };
    const durationUnit = unitsInOrder.next().value;
    return durationUnit && mayBeDuration(node) ? { ...node, durationUnit } : node;
  }
  return mark(column);
}
