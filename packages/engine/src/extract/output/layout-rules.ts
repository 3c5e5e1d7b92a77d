// Turns `partitionBy` and `clusterBy` into columns. They are checked for every destination, also for one that ignores
// them, so that a run on a laptop shows what production would refuse.
import {
  describeType,
  keyList,
  partitionList,
  PipelineError,
  type DataType,
  type PartitionTransform,
  type WriteRules,
} from '@millrace/core';
import type { BufferedColumn } from '../../normalize/schema/buffered-tables.js';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';

function appliesTo(transform: PartitionTransform, type: DataType): boolean {
  if (transform === 'identity') return type !== 'json';
  if (transform === 'bucket') return type !== 'json' && type !== 'double' && type !== 'bool';
  return hasCalendar(type) && !(transform === 'hour' && type === 'date');
}

function requireTypedColumn(evolution: SchemaEvolution, path: string): BufferedColumn {
  const column = evolution.findRootField(path)?.column;
  if (column && !column.untyped) return column;
  throw new PipelineError(
    'INVALID_OPTION',
    `"${evolution.rootName}" is laid out by "${path}", which is not a column that has had a value. ` +
      'Check its spelling, and that it is not inside a list or a JSON column. ' +
      'If it may be null throughout, declare its type in "columns".',
  );
}

/** Gives `undefined` for a load without rows that cannot tell yet what type one of the columns has. */
export function resolveTableLayout(
  evolution: SchemaEvolution,
  hasRows: boolean,
): Pick<WriteRules, 'partitionBy' | 'clusterBy'> | undefined {
  const { options } = evolution.context;
  const partitions = partitionList(options);
  const clusterPaths = keyList(options.clusterBy);
  const paths = [...partitions.map(({ column }) => column), ...clusterPaths];
  const hasType = (path: string): boolean => evolution.findRootField(path)?.column?.untyped === false;
  if (!hasRows && !paths.every(hasType)) return undefined;

  const partitionBy = partitions.map((partition) => {
    const { name, kind, type } = requireTypedColumn(evolution, partition.column);
    if (appliesTo(partition.transform, kind)) return { ...partition, column: name };
    throw new PipelineError(
      'INVALID_OPTION',
      `"${evolution.rootName}" cannot be partitioned by '${partition.transform}' of "${partition.column}", ` +
        `which is ${describeType(type)}. Choose another transform, or declare another type in "columns".`,
    );
  });
  return { partitionBy, clusterBy: clusterPaths.map((path) => requireTypedColumn(evolution, path).name) };
}
