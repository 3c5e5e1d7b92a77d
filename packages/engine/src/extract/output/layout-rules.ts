// `partitionBy` and `clusterBy` as columns. They are checked for every destination, so that a laptop shows what production would refuse.
import {
  describeType,
  keyList,
  partitionList,
  PipelineError,
  type DataType,
  type PartitionTransform,
  type WriteRules,
} from '@millrace/core';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import type { BufferedColumn } from '../../normalize/schema/buffered-tables.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';

function suits(transform: PartitionTransform, kind: DataType): boolean {
  if (transform === 'identity') return kind !== 'json';
  if (transform === 'bucket') return kind !== 'json' && kind !== 'double' && kind !== 'bool';
  return hasCalendar(kind) && !(transform === 'hour' && kind === 'date');
}

/** Gives `undefined` for a load without rows that cannot tell yet what type one of the keys has. */
export function resolveTableLayout(
  { context, rootName }: SchemaEvolution,
  hasRows: boolean,
  columnOf: (path: string) => BufferedColumn | undefined,
): Pick<WriteRules, 'partitionBy' | 'clusterBy'> | undefined {
  const partitions = partitionList(context.options);
  const sorts = keyList(context.options.clusterBy);
  const unknown = [...partitions.map(({ column }) => column), ...sorts].find(
    (path) => columnOf(path)?.untyped !== false,
  );
  if (unknown !== undefined && !hasRows) return undefined;
  if (unknown !== undefined) {
    const cure =
      'Check its spelling, and that it is not inside a list or a JSON column. If it may be null throughout, declare its type in "columns".';
    throw new PipelineError(
      'INVALID_OPTION',
      `"${rootName}" is laid out by "${unknown}", which is not a column that has had a value. ${cure}`,
    );
  }
  const partitionBy = partitions.map((field) => {
    const { name, kind, type } = columnOf(field.column)!;
    if (suits(field.transform, kind)) return { ...field, column: name };
    const problem = `"${rootName}" cannot be partitioned by '${field.transform}' of "${field.column}", which is ${describeType(type)}.`;
    throw new PipelineError(
      'INVALID_OPTION',
      `${problem} Choose another transform, or declare another type in "columns".`,
    );
  });
  return { partitionBy, clusterBy: sorts.map((path) => columnOf(path)!.name) };
}
