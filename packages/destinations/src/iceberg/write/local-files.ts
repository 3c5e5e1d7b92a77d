// Parquet files in a job's scratch folder.
import { quotePath, quoteText } from '@millrace/columnar';
import type { SqlSession } from '@millrace/connector';

export const readLocalSql = (path: string): string => `read_parquet(${quotePath(path)}, hive_partitioning = false)`;

/** Writes a query's rows to a file, and returns how many there are. `options` are further options of DuckDB's COPY. */
export async function copyToFile(
  session: SqlSession,
  query: string,
  path: string,
  options: readonly string[] = [],
): Promise<number> {
  const copy = `COPY (${query}) TO ${quoteText(path)} (${['FORMAT parquet', ...options].join(', ')})`;
  const [{ Count: rowCount }] = (await session.select(copy)) as [{ Count: number }];
  return rowCount;
}
