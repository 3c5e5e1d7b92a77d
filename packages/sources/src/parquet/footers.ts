import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quotePath } from '@millrace/columnar';
import { checkUnchanged } from '@millrace/storage';
import { complaintOf } from '../downloads.js';
import { notParquet, type ParquetFile } from './fetch.js';

const FOOTERS_AT_ONCE = 100;

/** A node of a file's schema, as the file itself states it. */
export interface SchemaNode {
  readonly name: string;
  /** The physical type of a leaf, such as `INT96`. */
  readonly type: string | null;
  readonly precision: number | null;
  readonly logical: string | null;
  readonly children: readonly SchemaNode[];
}

export interface Footer {
  readonly file: ParquetFile;
  readonly rowCount: number;
  readonly schema: SchemaNode;
  /** Equal for files with the same schema. */
  readonly signature: string;
  /** The leaves, numbered in schema order, that are stored in a way that DuckDB cannot decode. */
  readonly undecodable: readonly number[];
}

export const pathList = (files: readonly ParquetFile[]): string =>
  `[${files.map((file) => quotePath(file.path)).join(', ')}]`;

/** Runs `attempt` on each file alone, and throws an error that names the first one on which it fails. */
export async function blame(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
  attempt: (file: ParquetFile) => Promise<unknown>,
): Promise<void> {
  // If DuckDB itself is down, every file would look guilty.
  if (files.length > 1 && !(await connection.run('SELECT 1').catch(() => false))) return;
  for (const file of files) {
    if (file.stamp) await checkUnchanged(file.stamp);
    try {
      await attempt(file);
    } catch (error) {
      throw notParquet(file.label, complaintOf(error, [file]), error);
    }
  }
}

type FlatNode = Omit<SchemaNode, 'children'> & { readonly count: number | null };

function treeOf(signature: string): SchemaNode {
  const nodes = (JSON.parse(signature) as FlatNode[]).values();
  const next = (): SchemaNode => {
    const { count, ...node } = nodes.next().value!;
    return { ...node, children: Array.from({ length: count ?? 0 }, next) };
  };
  return next();
}

// Rows are counted by row group, as the scan counts them: some writers get the total in the footer wrong.
const footersSql = (paths: string): string => `
  SELECT file_name AS path, signature, coalesce(row_count, 0) AS "rowCount", coalesce(undecodable, []) AS undecodable
  FROM (
    SELECT file_name, to_json(list({
      name: if(column_id = 0, '', name), type: type, count: num_children, precision: precision, logical: logical_type, read_as: duckdb_type
    } ORDER BY column_id))::VARCHAR AS signature
    FROM parquet_schema(${paths}) GROUP BY file_name
  ) LEFT JOIN (
    SELECT file_name, sum(row_group_num_rows) FILTER (column_id = 0) AS row_count,
      list(DISTINCT column_id) FILTER (compression = 'LZO' OR (type = 'FIXED_LEN_BYTE_ARRAY' AND contains(encodings, 'BYTE_STREAM_SPLIT'))) AS undecodable
    FROM parquet_metadata(${paths}) GROUP BY file_name
  ) USING (file_name)`;

async function footersOf(connection: DuckDBConnection, files: readonly ParquetFile[]): Promise<Footer[]> {
  const distinct = [...new Map(files.map((file) => [file.path, file])).values()];
  const rows = await queryRows<Omit<Footer, 'file' | 'schema'> & { path: string }>(
    connection,
    footersSql(pathList(distinct)),
  );
  const byPath = new Map(rows.map((row) => [row.path, row]));
  let last: Footer | undefined;
  return files.map((file) => {
    const { signature, rowCount, undecodable } = byPath.get(file.path)!;
    last =
      last?.signature === signature
        ? { ...last, file, rowCount, undecodable }
        : { file, rowCount, undecodable, signature, schema: treeOf(signature) };
    return last;
  });
}

async function* eachFooter(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
  signal: AbortSignal,
): AsyncGenerator<Footer> {
  const read = (some: readonly ParquetFile[]): Promise<Footer[]> =>
    footersOf(connection, some).catch(async (error: unknown) => {
      signal.throwIfAborted();
      await blame(connection, some, (file) => footersOf(connection, [file]));
      throw error;
    });
  for (let at = 0; at < files.length; at += FOOTERS_AT_ONCE) yield* await read(files.slice(at, at + FOOTERS_AT_ONCE));
}

/** Runs of consecutive files with the same schema. */
export async function* runsOf(
  connection: DuckDBConnection,
  files: readonly ParquetFile[],
  signal: AbortSignal,
): AsyncGenerator<Footer[]> {
  const run: Footer[] = [];
  for await (const footer of eachFooter(connection, files, signal)) {
    if (run.length > 0 && run[0]!.signature !== footer.signature) yield run.splice(0);
    run.push(footer);
  }
  if (run.length > 0) yield run;
}
