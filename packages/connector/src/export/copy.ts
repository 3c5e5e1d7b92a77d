import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import { closedFiles, withGate } from './gate.js';

/** One COPY statement. */
export interface Copy {
  readonly query: string;
  readonly folder: string;
  readonly options: readonly string[];
}

/** How a statement is held to the pace of whoever takes its files. */
export interface Pace {
  /** Finished files are looked for after this many rows. */
  readonly rowsBetweenLooks: number;
  hasRoom(): boolean;
  readonly signal: AbortSignal;
}

const inOrder = (paths: readonly string[]): string[] =>
  paths.toSorted(new Intl.Collator('en', { numeric: true }).compare);

export async function copyWhole(
  connection: DuckDBConnection,
  { query, folder, options }: Copy,
): Promise<{ paths: string[]; rowCount: number }> {
  const result = await connection.runAndReadAll(
    `COPY (${query}) TO ${quoteText(folder)} (${[...options, 'RETURN_FILES'].join(', ')})`,
  );
  const [rowCount, paths] = result.getRowsJS()[0] as [bigint, string[]];
  return { paths: inOrder(paths), rowCount: Number(rowCount) };
}

/** Calls `take` with each file as soon as it is whole, and gives the number of rows in all. */
export async function copyPaced(
  connection: DuckDBConnection,
  copy: Copy,
  pace: Pace,
  take: (path: string) => void,
): Promise<number> {
  const taken = new Set<string>();
  const takeNew = (paths: readonly string[]): void => {
    for (const path of inOrder(paths)) if (taken.size < taken.add(path).size) take(path);
  };
  let unseenRows = 0;
  const mayPass = (rowCount: number): boolean => {
    // A statement that was still waiting for its turn has missed the interrupt.
    if (pace.signal.aborted) connection.interrupt();
    unseenRows += rowCount;
    if (unseenRows >= pace.rowsBetweenLooks) {
      unseenRows = 0;
      takeNew(closedFiles(copy.folder));
    }
    return pace.hasRoom();
  };
  const { paths, rowCount } = await withGate(connection, mayPass, (condition) =>
    copyWhole(connection, { ...copy, query: `FROM (${copy.query}) WHERE ${condition}` }),
  );
  takeNew(paths);
  return rowCount;
}
