// Runs DuckDB's COPY into a folder of files.
import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import { findClosedFiles, withBackpressure } from './backpressure.js';

export interface CopyStatement {
  readonly query: string;
  readonly folder: string;
  readonly options: readonly string[];
}

/** How a statement is held to the pace of whoever takes its files. */
export interface CopyPacing {
  /** Finished files are looked for after this many rows. */
  readonly rowsBetweenChecks: number;
  hasRoom(): boolean;
  readonly signal: AbortSignal;
}

/** DuckDB numbers its files without leading zeros. */
const sortByNumber = (paths: readonly string[]): string[] =>
  paths.toSorted(new Intl.Collator('en', { numeric: true }).compare);

/** Writes all the files, and then gives them. */
export async function copyAtOnce(
  connection: DuckDBConnection,
  { query, folder, options }: CopyStatement,
): Promise<{ paths: string[]; rowCount: number }> {
  const result = await connection.runAndReadAll(
    `COPY (${query}) TO ${quoteText(folder)} (${[...options, 'RETURN_FILES'].join(', ')})`,
  );
  const [rowCount, paths] = result.getRowsJS()[0] as [bigint, string[]];
  return { paths: sortByNumber(paths), rowCount: Number(rowCount) };
}

/** Calls `onFile` with each file as soon as it is whole, and gives the number of rows in all. */
export async function copyPaced(
  connection: DuckDBConnection,
  statement: CopyStatement,
  pacing: CopyPacing,
  onFile: (path: string) => void,
): Promise<number> {
  const reported = new Set<string>();
  const reportNewFiles = (paths: readonly string[]): void => {
    for (const path of sortByNumber(paths)) {
      if (reported.has(path)) continue;
      reported.add(path);
      onFile(path);
    }
  };
  let rowsSinceCheck = 0;
  const mayPass = (rowCount: number): boolean => {
    // A statement that was still waiting to start has missed the abort's interrupt.
    if (pacing.signal.aborted) connection.interrupt();
    rowsSinceCheck += rowCount;
    if (rowsSinceCheck >= pacing.rowsBetweenChecks) {
      rowsSinceCheck = 0;
      reportNewFiles(findClosedFiles(statement.folder));
    }
    return pacing.hasRoom();
  };
  const { paths, rowCount } = await withBackpressure(connection, mayPass, (condition) =>
    copyAtOnce(connection, { ...statement, query: `FROM (${statement.query}) WHERE ${condition}` }),
  );
  reportNewFiles(paths);
  return rowCount;
}
