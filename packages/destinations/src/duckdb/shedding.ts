// A limit above DuckDB's share is meant for vectors that are mostly untouched. But DuckDB fills it with blocks too, up
// to one for each column, and those do take memory. So the process is watched, and DuckDB is made to put them out.
import type { DuckDBInstance } from '@duckdb/node-api';

const WATCH_INTERVAL_MS = 20;

/** DuckDB never puts out an index, so with one it cannot reach the limit below. */
const HOLD_MEMORY_SQL = 'CREATE TEMP TABLE held (id INTEGER PRIMARY KEY); INSERT INTO held VALUES (1), (2)';
/** DuckDB puts out all that it can on its way to this limit. It then fails, and keeps the limit that it had. */
const SHED_SQL = "SET memory_limit = '1KiB'";

/** Does the work, and has DuckDB put out its blocks whenever the process holds `tightBytes`. */
export async function shedWhenTight<Result>(
  instance: DuckDBInstance,
  tightBytes: number,
  work: () => Promise<Result>,
): Promise<Result> {
  const connection = await instance.connect();
  let shedding: Promise<void> | undefined;
  const shed = async (): Promise<void> => {
    await connection.run(SHED_SQL).catch(() => {});
    shedding = undefined;
  };
  let timer: NodeJS.Timeout | undefined;
  try {
    await connection.run(HOLD_MEMORY_SQL);
    timer = setInterval(() => {
      if (process.memoryUsage.rss() >= tightBytes) shedding ??= shed();
    }, WATCH_INTERVAL_MS);
    return await work();
  } finally {
    clearInterval(timer);
    await shedding;
    connection.closeSync();
  }
}
