import { DuckDBTypeId, type DuckDBConnection } from '@duckdb/node-api';
import { MAX_PRECISION, PipelineError, type ReadContext } from '@millrace/core';
import { pathList, type Footer, type SchemaNode } from './footers.js';
import { depthOf, layoutOf, leavesOf, type Layout } from './layout.js';

/** A top-level column that is to be read. */
export interface Column {
  readonly key: string;
  /** Its name in `sourceSql`. */
  readonly alias: string;
  readonly layout: Layout;
}

/** Columns are named by position, so that none can hide DuckDB's own `file_index` and `file_row_number`. */
export function sourceSql(run: readonly Footer[], int96As: 'struct' | 'timestamp'): string {
  const aliases = run[0]!.schema.children.map((_, index) => `f${index}`);
  return `read_parquet(${pathList(run.map(({ file }) => file))}, hive_partitioning = false, int96_as = '${int96As}') AS source(${aliases.join(', ')})`;
}

export function refusal({ file }: Footer, key: string, problem: string): PipelineError {
  return new PipelineError(
    'FILE_UNREADABLE',
    `${file.label}: the column "${key}" ${problem}, or leave it out with "columns".`,
  );
}

const leafNodes = (node: SchemaNode): SchemaNode[] =>
  node.children.length === 0 ? [node] : node.children.flatMap(leafNodes);
const repeatsName = (nodes: readonly SchemaNode[]): boolean =>
  new Set(nodes.map(({ name }) => name)).size < nodes.length;
const hasTwins = (node: SchemaNode): boolean => repeatsName(node.children) || node.children.some(hasTwins);

/** Refuses what the footers show DuckDB would get wrong, or fail on halfway through. */
function checkReadable(run: readonly Footer[], nodes: readonly SchemaNode[]): void {
  const first = run[0]!;
  const numbered = leafNodes(first.schema);
  const names = new Set<string>();
  for (const node of nodes) {
    if (names.has(node.name) || hasTwins(node))
      throw refusal(first, node.name, 'has two fields of the same name. Rename one');
    names.add(node.name);
    const leaves = leafNodes(node);
    if (leaves.some(({ precision }) => (precision ?? 0) > MAX_PRECISION)) {
      throw refusal(
        first,
        node.name,
        `is a decimal of more than ${MAX_PRECISION} digits, which would be rounded. Export it as text`,
      );
    }
    const undecodable = run.find((footer) => footer.undecodable.some((index) => leaves.includes(numbered[index]!)));
    if (undecodable)
      throw refusal(
        undecodable,
        node.name,
        'uses LZO, or BYTE_STREAM_SPLIT on fixed-length values, which DuckDB cannot decode. Export it another way',
      );
  }
}

/** The wanted columns that the files of a run have. */
export async function columnsOf(
  connection: DuckDBConnection,
  run: readonly Footer[],
  wanted: readonly string[] | undefined,
  context: ReadContext,
): Promise<Column[]> {
  const { file, schema } = run[0]!;
  const all = schema.children.map((node, index) => ({ node, index }));
  const chosen = wanted ? [...new Set(wanted)].flatMap((name) => all.filter(({ node }) => node.name === name)) : all;
  checkReadable(
    run,
    chosen.map(({ node }) => node),
  );
  const result = await connection.run(`FROM ${sourceSql(run.slice(0, 1), 'timestamp')} LIMIT 0`);
  const columns = chosen.map(({ node, index }) => ({
    key: node.name,
    alias: `f${index}`,
    layout: layoutOf(result.columnType(index), node),
  }));
  const { maxNestingDepth } = context.settings;
  for (const { key, layout } of columns) {
    if (depthOf(layout) >= maxNestingDepth) {
      const cure = 'Leave it out with "columns", or raise "maxNestingDepth".';
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `${file.label}: the column "${key}" nests deeper than ${maxNestingDepth} levels. ${cure}`,
      );
    }
    const hasUtcNanoseconds = leavesOf(layout).some(
      ({ leaf }) => leaf.type.typeId === DuckDBTypeId.TIME_TZ && leaf.node.logical?.includes('NanoSeconds'),
    );
    if (hasUtcNanoseconds)
      throw refusal(
        run[0]!,
        key,
        'is a time of day in nanoseconds that is marked as UTC, which DuckDB would cut to microseconds. Export it in microseconds or as text',
      );
  }
  return columns;
}
