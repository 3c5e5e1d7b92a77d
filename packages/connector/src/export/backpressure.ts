// DuckDB's COPY has no backpressure, and reports its files only at its end. So a long COPY gets a WHERE condition that
// lets every row through, but first asks this thread for room, and sleeps while there is none. Meanwhile, its finished
// files are found by looking for those that it has closed.
import { BOOLEAN, DuckDBScalarFunction, type DuckDBConnection } from '@duckdb/node-api';
import { createMutex } from '@millrace/core';
import { existsSync, fstatSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const DESCRIPTOR_FOLDER = '/dev/fd';
/**
 * A scalar function cannot wait and SQL cannot loop, so each sleep is spelt out. They add up to five minutes, after
 * which one vector of rows goes through.
 */
const SLEEPS_MS = Array.from({ length: 60 }, (_, index) => Math.round(10 * 1.15 ** index));

/** A sleeping statement holds one of Node's four pool threads, which its files' consumer needs too. So only one may. */
const oneAtATime = createMutex();
let functionCount = 0;

function findInode(descriptor: string): bigint | undefined {
  try {
    return fstatSync(Number(descriptor), { bigint: true }).ino;
  } catch {
    // The descriptor has been closed since it was listed, as the listing's own always has.
    return undefined;
  }
}

/** Gives the files in a folder that have been written to and closed. Windows does not tell, so there it finds none. */
export function findClosedFiles(folder: string): string[] {
  if (!existsSync(DESCRIPTOR_FOLDER) || !existsSync(folder)) return [];
  const written = readdirSync(folder).flatMap((name) => {
    const path = join(folder, name);
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
    return stats?.size ? [{ path, inode: stats.ino }] : [];
  });
  const openInodes = new Set(readdirSync(DESCRIPTOR_FOLDER).map(findInode));
  return written.filter(({ inode }) => !openInodes.has(inode)).map(({ path }) => path);
}

/**
 * Gives `work` the condition for its WHERE clause. `mayPass` is asked about each vector of rows. While it says no, it
 * is asked again about one row.
 */
export function withBackpressure<Result>(
  connection: DuckDBConnection,
  mayPass: (rowCount: number) => boolean,
  work: (condition: string) => Promise<Result>,
): Promise<Result> {
  const name = `_mr_gate_${functionCount++}`;
  const gate = DuckDBScalarFunction.create({
    name,
    parameterTypes: [BOOLEAN],
    returnType: BOOLEAN,
    volatile: true,
    mainFunction(_info, { rowCount }, answers) {
      // Holding back one row holds back its whole vector.
      answers.setItem(0, mayPass(rowCount));
      for (let row = 1; row < rowCount; row++) answers.setItem(row, true);
      answers.flush();
    },
  });
  connection.registerScalarFunction(gate);
  // The function ignores its argument, which is there to make DuckDB sleep first.
  const delays = ['true', ...SLEEPS_MS.map((ms) => `sleep_ms(${ms}) IS NULL`)];
  const tries = delays.map((delay) => `WHEN ${name}(${delay}) THEN true`);
  return oneAtATime(() => work(`CASE ${tries.join(' ')} ELSE ${name}(true) IS NOT NULL END`));
}
