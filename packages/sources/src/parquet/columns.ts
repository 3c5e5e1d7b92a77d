// Picks the columns to read from a group of files, and refuses those that DuckDB would get wrong.
import { DuckDBTypeId, type DuckDBConnection } from '@duckdb/node-api';
import { MAX_PRECISION, PipelineError, type ReadContext } from '@millrace/core';
import { markDurations } from './durations.js';
import { unreadableColumn } from './errors.js';
import { buildShape, listLeaves, measureDepth, type LeafShape, type ValueShape } from './shape.js';
import { listLeafNodes, pathListSql, type SchemaGroup, type SchemaNode } from './summaries.js';

/** A top-level column that is to be read. */
export interface SelectedColumn {
  readonly key: string;
  /** Its name in `readFilesSql`. */
  readonly alias: string;
  readonly shape: ValueShape;
}

/** Columns are named by position, so that none can hide DuckDB's own `file_index` and `file_row_number`. */
export function readFilesSql(group: SchemaGroup, int96As: 'struct' | 'timestamp'): string {
  const paths = pathListSql(group.map(({ file }) => file));
  const aliases = group[0].schema.children.map((_, index) => `f${index}`).join(', ');
  return `read_parquet(${paths}, hive_partitioning = false, int96_as = '${int96As}') AS source(${aliases})`;
}

function hasDuplicateNames({ children }: SchemaNode): boolean {
  return new Set(children.map(({ name }) => name)).size < children.length || children.some(hasDuplicateNames);
}

/** Refuses the columns that, going by the footers, DuckDB would get wrong or fail on halfway through. */
function checkNodes(group: SchemaGroup, nodes: readonly SchemaNode[]): void {
  const [{ file, schema }] = group;
  const allLeaves = listLeafNodes(schema);
  const names = new Set<string>();
  for (const node of nodes) {
    if (names.has(node.name) || hasDuplicateNames(node))
      throw unreadableColumn(file.label, node.name, 'has two fields of the same name. Rename one');
    names.add(node.name);

    const leaves = listLeafNodes(node);
    if (leaves.some(({ precision }) => precision !== null && precision > MAX_PRECISION)) {
      const problem = `is a decimal of more than ${MAX_PRECISION} digits, which would be rounded. Export it as text`;
      throw unreadableColumn(file.label, node.name, problem);
    }

    const isOwnLeaf = (index: number): boolean => leaves.some((leaf) => leaf === allLeaves[index]);
    const undecodable = group.find((summary) => summary.undecodable.some(isOwnLeaf));
    if (undecodable) {
      const problem =
        'uses LZO, or BYTE_STREAM_SPLIT on fixed-length values, which DuckDB cannot decode. Export it another way';
      throw unreadableColumn(undecodable.file.label, node.name, problem);
    }
  }
}

function isUtcTimeInNanoseconds({ type, node }: LeafShape): boolean {
  return type.typeId === DuckDBTypeId.TIME_TZ && node.logical !== null && node.logical.includes('NanoSeconds');
}

function checkShape(label: string, { key, shape }: SelectedColumn, maxNestingDepth: number): void {
  if (measureDepth(shape) >= maxNestingDepth) {
    const advice = 'Leave it out with "columns", or raise "maxNestingDepth".';
    throw new PipelineError(
      'LIMIT_EXCEEDED',
      `${label}: the column "${key}" nests deeper than ${maxNestingDepth} levels. ${advice}`,
    );
  }
  if (listLeaves(shape).some(({ leaf }) => isUtcTimeInNanoseconds(leaf))) {
    const problem =
      'is a time of day in nanoseconds that is marked as UTC, which DuckDB would cut to microseconds. ' +
      'Export it in microseconds or as text';
    throw unreadableColumn(label, key, problem);
  }
}

/** The wanted columns that the group's files have. Without `wanted`, all of their columns. */
export async function selectColumns(
  connection: DuckDBConnection,
  group: SchemaGroup,
  wanted: readonly string[] | undefined,
  context: ReadContext,
): Promise<SelectedColumn[]> {
  const [first] = group;
  const all = first.schema.children.map((node, index) => ({ node, index }));
  const chosen = wanted ? [...new Set(wanted)].flatMap((name) => all.filter(({ node }) => node.name === name)) : all;
  const chosenNodes = chosen.map(({ node }) => node);
  checkNodes(group, chosenNodes);
  const result = await connection.run(`FROM ${readFilesSql([first], 'timestamp')} LIMIT 0`);
  const columns = chosen.map(({ node, index }) => ({
    key: node.name,
    alias: `f${index}`,
    shape: buildShape(result.columnType(index), markDurations(first, node)),
  }));
  for (const column of columns) checkShape(first.file.label, column, context.settings.maxNestingDepth);
  return columns;
}
