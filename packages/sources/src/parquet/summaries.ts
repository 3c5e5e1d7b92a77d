// Asks DuckDB for the schemas and row counts of files on disk, and groups the files that one scan can read.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quotePath } from '@millrace/columnar';
import {
  ARROW_SCHEMA_KEY,
  readDurationUnits,
  type ArrowColumnUnits,
  type DurationUnit,
} from '@millrace/columnar/parquet';
import { isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { checkUnchanged } from '@millrace/storage';
import { isDeepStrictEqual } from 'node:util';
import { describeDuckDBError } from '../downloads.js';
import { unreadableFile } from './errors.js';
import type { ParquetFile } from './fetch.js';

const FILES_PER_QUERY = 100;

/** A node of a file's schema, as the file itself states it. */
export interface SchemaNode {
  readonly name: string;
  /** The physical type of a leaf, such as `INT96`. */
  readonly type: string | null;
  readonly precision: number | null;
  readonly logical: string | null;
  /** DuckDB's type for a leaf, such as `BIGINT`. */
  readonly readAs: string | null;
  /** What a leaf counts, if it is a duration. `markDurations` adds it. */
  readonly durationUnit?: DurationUnit;
  readonly children: readonly SchemaNode[];
}

/** What a file's footer says of it. */
export interface FileSummary {
  readonly file: ParquetFile;
  readonly rowCount: number;
  /** The size of its pages without compression. */
  readonly unpackedBytes: number;
  readonly largestGroupBytes: number;
  readonly schema: SchemaNode;
  /** The schema as JSON, which is the same text for files with the same schema. */
  readonly signature: string;
  /** The leaves, numbered in schema order, that are stored in a way that DuckDB cannot decode. */
  readonly undecodable: readonly number[];
  /** The columns with durations, by the file's Arrow schema. */
  readonly durations: readonly ArrowColumnUnits[] | 'unreadable';
}

/** Consecutive files that have the same schema. */
export type SchemaGroup = readonly [FileSummary, ...FileSummary[]];

type SummaryRow = Omit<FileSummary, 'file' | 'schema' | 'durations'> & { readonly path: string };
type FlatSchemaNode = Omit<SchemaNode, 'children'> & { readonly count: number | null };

export function listLeafNodes(node: SchemaNode): SchemaNode[] {
  return node.children.length === 0 ? [node] : node.children.flatMap(listLeafNodes);
}

export const pathListSql = (files: readonly ParquetFile[]): string =>
  `[${files.map((file) => quotePath(file.path)).join(', ')}]`;

/** Runs `attempt` on each file alone, and throws an error that names the first file on which it fails. */
export async function throwForBadFile(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
  attempt: (file: ParquetFile) => Promise<unknown>,
): Promise<void> {
  // If DuckDB itself is down, every file would look bad.
  if (files.length > 1 && !(await connection.run('SELECT 1').catch(() => false))) return;
  for (const file of files) {
    if (file.stamp) await checkUnchanged(file.stamp);
    try {
      await attempt(file);
    } catch (error) {
      // A file that does not fit is not damaged. The caller has an error of its own to report.
      if (isOutOfMemory(error)) return;
      throw unreadableFile(file.label, describeDuckDBError(error, [file]), error);
    }
  }
}

/** A signature lists the nodes depth first, each with the number of its children. */
function parseSchema(signature: string): SchemaNode {
  const nodes = (JSON.parse(signature) as FlatSchemaNode[]).values();
  const parseNode = (): SchemaNode => {
    const next = nodes.next();
    if (next.done) throw new RangeError('the schema is cut short');
    const { count, ...node } = next.value;
    return { ...node, children: Array.from({ length: count ?? 0 }, parseNode) };
  };
  return parseNode();
}

// Rows are counted by row group, as the scan counts them, because some writers get the footer's total wrong.
const summariesSql = (paths: string): string => `
  SELECT file_name AS path, signature, coalesce(row_count, 0) AS "rowCount",
    coalesce(unpacked_bytes, 0) AS "unpackedBytes", coalesce(largest_group_bytes, 0) AS "largestGroupBytes",
    coalesce(undecodable, []) AS undecodable
  FROM (
    SELECT file_name, to_json(list({
      name: if(column_id = 0, '', name), type: type, count: num_children, precision: precision,
      logical: logical_type, readAs: duckdb_type
    } ORDER BY column_id))::VARCHAR AS signature
    FROM parquet_schema(${paths}) GROUP BY file_name
  ) LEFT JOIN (
    SELECT file_name, sum(row_group_num_rows) FILTER (column_id = 0) AS row_count,
      sum(total_uncompressed_size)::DOUBLE AS unpacked_bytes, max(row_group_bytes)::DOUBLE AS largest_group_bytes,
      list(DISTINCT column_id) FILTER (
        compression = 'LZO' OR (type = 'FIXED_LEN_BYTE_ARRAY' AND contains(encodings, 'BYTE_STREAM_SPLIT'))
      ) AS undecodable
    FROM parquet_metadata(${paths}) GROUP BY file_name
  ) USING (file_name)`;

function parseDurations(arrowSchema: Uint8Array): FileSummary['durations'] {
  try {
    return readDurationUnits(Buffer.from(arrowSchema).toString());
  } catch (error) {
    if (error instanceof RangeError) return 'unreadable';
    throw error;
  }
}

/** By path, the durations of those files that have an Arrow schema. */
async function queryDurations(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
): Promise<Map<string, FileSummary['durations']>> {
  const rows = await queryRows<{ value: Uint8Array; paths: string[] }>(
    connection,
    `SELECT value, list(file_name) AS paths FROM parquet_kv_metadata(${pathListSql(files)})
     WHERE key = '${ARROW_SCHEMA_KEY}' AND value IS NOT NULL GROUP BY value`,
  );
  return new Map(
    rows.flatMap(({ value, paths }) => {
      const durations = parseDurations(value);
      return paths.map((path) => [path, durations] as const);
    }),
  );
}

async function querySummaries(connection: DuckDBConnection, files: readonly ParquetFile[]): Promise<FileSummary[]> {
  const distinct = [...new Map(files.map((file) => [file.path, file])).values()];
  const rows = await queryRows<SummaryRow>(connection, summariesSql(pathListSql(distinct)));
  const rowsByPath = new Map(rows.map((row) => [row.path, row]));
  const durationsByPath = await queryDurations(connection, distinct);
  const summaries: FileSummary[] = [];
  for (const file of files) {
    const row = rowsByPath.get(file.path);
    if (!row) throw new RangeError('it has no schema');
    const { rowCount, unpackedBytes, largestGroupBytes, undecodable } = row;
    const previous = summaries.at(-1);
    // Neighbours share one copy of their schema, which may be large.
    const { signature, schema } =
      previous?.signature === row.signature
        ? previous
        : { signature: row.signature, schema: parseSchema(row.signature) };
    summaries.push({
      file,
      rowCount,
      unpackedBytes,
      largestGroupBytes,
      undecodable,
      signature,
      schema,
      durations: durationsByPath.get(file.path) ?? [],
    });
  }
  return summaries;
}

async function summarize(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
  signal: AbortSignal,
): Promise<FileSummary[]> {
  try {
    return await querySummaries(connection, files);
  } catch (error) {
    signal.throwIfAborted();
    await throwForBadFile(connection, files, (file) => querySummaries(connection, [file]));
    throw error;
  }
}

export async function* groupBySchema(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
  signal: AbortSignal,
): AsyncGenerator<SchemaGroup> {
  let group: [FileSummary, ...FileSummary[]] | undefined;
  for (let start = 0; start < files.length; start += FILES_PER_QUERY) {
    for (const summary of await summarize(connection, files.slice(start, start + FILES_PER_QUERY), signal)) {
      if (group?.[0].signature === summary.signature && isDeepStrictEqual(group[0].durations, summary.durations)) {
        group.push(summary);
        continue;
      }
      if (group) yield group;
      group = [summary];
    }
  }
  if (group) yield group;
}
