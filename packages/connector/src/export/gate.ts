// COPY has no backpressure, and tells of its files only at its end. So a long one gets a filter that lets every row
// through, but first asks this thread, and sleeps while the answer is no. Its finished files are those that it has closed.
import { BOOLEAN, DuckDBScalarFunction, type DuckDBConnection } from '@duckdb/node-api';
import { createMutex } from '@millrace/core';
import { existsSync, fstatSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const DESCRIPTORS = '/dev/fd';
/** A function cannot wait, and SQL cannot loop, so the tries are spelt out. They add up to five minutes, after which one vector of rows goes through. */
const SLEEPS_MS = Array.from({ length: 60 }, (_, index) => Math.round(10 * 1.15 ** index));

/** A statement that sleeps holds one of the four threads that Node also needs to read the files that it waits for. */
const inTurn = createMutex();
let gates = 0;

function inodeOf(descriptor: string): bigint | undefined {
  try {
    return fstatSync(Number(descriptor), { bigint: true }).ino;
  } catch {
    // It has been closed since, as the listing's own has.
    return undefined;
  }
}

/** The files in a folder that have been written to and closed. Windows does not tell, so there it finds none. */
export function closedFiles(folder: string): string[] {
  if (!existsSync(DESCRIPTORS) || !existsSync(folder)) return [];
  const written = readdirSync(folder)
    .map((name) => ({
      path: join(folder, name),
      stats: statSync(join(folder, name), { bigint: true, throwIfNoEntry: false }),
    }))
    .filter(({ stats }) => stats?.size);
  const open = new Set(readdirSync(DESCRIPTORS).map(inodeOf));
  return written.filter(({ stats }) => !open.has(stats!.ino)).map(({ path }) => path);
}

/** Gives `work` a condition for a WHERE clause. `mayPass` is asked about each vector, and again about one row while it says no. */
export function withGate<Result>(
  connection: DuckDBConnection,
  mayPass: (rowCount: number) => boolean,
  work: (condition: string) => Promise<Result>,
): Promise<Result> {
  const name = `_mr_gate_${gates++}`;
  const gate = DuckDBScalarFunction.create({
    name,
    parameterTypes: [BOOLEAN],
    returnType: BOOLEAN,
    volatile: true,
    mainFunction(_info, { rowCount }, answers) {
      // Holding back one row holds back its vector.
      answers.setItem(0, mayPass(rowCount));
      for (let row = 1; row < rowCount; row++) answers.setItem(row, true);
      answers.flush();
    },
  });
  connection.registerScalarFunction(gate);
  const tries = ['true', ...SLEEPS_MS.map((ms) => `sleep_ms(${ms}) IS NULL`)].map(
    (first) => `WHEN ${name}(${first}) THEN true`,
  );
  return inTurn(() => work(`CASE ${tries.join(' ')} ELSE ${name}(true) IS NOT NULL END`));
}
