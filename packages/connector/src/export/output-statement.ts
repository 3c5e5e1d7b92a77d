// The COPY statement that writes an export's files, and the partition values that its paths stand for.
import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteName, quoteText } from '@millrace/columnar';
import type { CopyStatement } from './copy.js';
import type { ExportSizing } from './sizing.js';
import type { ExportedFile, ExportOptions } from './types.js';

/** A folder is named by its partition values in hex. Values longer than this would not fit, and go by their hash. */
const MAX_PARTITION_BYTES = 100;
/** Starts the name of a folder that goes by a hash. It is no hex digit. */
const HASH_PREFIX = 'x';

/** Bloom filters are off, since they would stay in memory until their file ends. */
export const parquetOptions = ({ rowGroupRows }: ExportSizing): string[] => [
  'FORMAT parquet',
  'WRITE_BLOOM_FILTER false',
  `ROW_GROUP_SIZE ${rowGroupRows}`,
];

/** A row's partition values as a JSON list, if the export has partitions. */
function partitionValuesSql({ partitionBy = [] }: ExportOptions): string | undefined {
  if (partitionBy.length === 0) return undefined;
  const values = partitionBy.map((expression) => `CAST((${expression}) AS VARCHAR)`);
  return `CAST(to_json([${values.join(', ')}]) AS VARCHAR)`;
}

const hashedFolderSql = (values: string): string => `'${HASH_PREFIX}' || md5(${values})`;

/** The extra columns by which DuckDB splits the rows into folders, as SQL by name. */
function listSplitColumns(options: ExportOptions, sizing: ExportSizing, rowCount: number): Map<string, string> {
  const { loaderFileSize } = options.settings;
  const values = partitionValuesSql(options);
  const columns = new Map<string, string>();
  if (values) {
    const isLong = `strlen(${values}) > ${MAX_PARTITION_BYTES}`;
    columns.set('_mr_partition', `if(${isLong}, ${hashedFolderSql(values)}, hex(${values}))`);
  }
  // DuckDB cannot end a file after a number of rows, so each such file is a partition. `rowCount` may include rows
  // that the query leaves out, so `sorts` is asked too.
  if (sizing.sorts && rowCount > loaderFileSize) {
    const window = values ? `PARTITION BY ${values}` : '';
    columns.set('_mr_file_number', `(row_number() OVER (${window}) - 1) // ${loaderFileSize}`);
  }
  return columns;
}

/** `from` is the rows, for a FROM clause. */
export function buildOutputStatement(
  from: string,
  rowCount: number,
  options: ExportOptions,
  sizing: ExportSizing,
): Omit<CopyStatement, 'folder'> {
  const { format, select = '*', fieldIds = {}, sortBy = [] } = options;
  const splitColumns = listSplitColumns(options, sizing, rowCount);
  const ids = Object.entries(fieldIds).map(([name, id]) => `${quoteText(name)}: ${id}`);
  const formatOptions = { parquet: parquetOptions(sizing), jsonl: ['FORMAT json'], csv: ['FORMAT csv', 'HEADER'] };
  const copyOptions = [...formatOptions[format], `FILE_SIZE_BYTES ${sizing.rolloverBytes}`];
  if (ids.length > 0) copyOptions.push(`FIELD_IDS {${ids.join(', ')}}`);
  if (splitColumns.size > 0) copyOptions.push(`PARTITION_BY (${[...splitColumns.keys()].join(', ')})`);
  if (sortBy.length > 0) copyOptions.push(`ORDER_BY (${sortBy.map(quoteName).join(', ')})`);
  const selected = [...[...splitColumns].map(([name, sql]) => `${sql} AS ${name}`), select];
  return { query: `SELECT ${selected.join(', ')} FROM ${from}`, options: copyOptions };
}

/**
 * Gives a function from a written file's path within its statement's folder to its partition values. If any of
 * `paths` goes by a hash, the rows are read again to find what it stands for.
 */
export async function createPartitionParser(
  connection: DuckDBConnection,
  from: string,
  paths: readonly string[],
  options: ExportOptions,
): Promise<(path: string) => ExportedFile['partition']> {
  const values = partitionValuesSql(options);
  if (!values) return () => [];
  // A path starts with `_mr_partition=NAME/`.
  const folderName = (path: string): string => path.replace(/^[^=]*=(\w+).*/s, '$1');
  let valuesByHash = new Map<string, string>();
  if (paths.some((path) => folderName(path).startsWith(HASH_PREFIX))) {
    const sql = `SELECT ${hashedFolderSql('list')}, list FROM (SELECT DISTINCT ${values} AS list FROM ${from})`;
    const result = await connection.runAndReadAll(sql);
    valuesByHash = new Map(result.getRows() as [string, string][]);
  }
  return (path) => {
    const name = folderName(path);
    return JSON.parse(valuesByHash.get(name) ?? Buffer.from(name, 'hex').toString()) as (string | null)[];
  };
}
