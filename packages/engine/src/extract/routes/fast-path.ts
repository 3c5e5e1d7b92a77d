import { Discard, type SchemaEvolution } from '../../normalize/schema/evolution.js';
import { RowProblem } from '../../normalize/values/plain-values.js';

/** A fast path met a value that it cannot place exactly as the row path would. */
export class Misfit extends Error {}

export function misfit(): never {
  throw new Misfit();
}

/** What a checked cast raises in SQL. */
export const MISFIT = 'millrace: misfit';

/**
 * Fast paths take only data that fits as it is. Variants, contracts and bad rows have one home, the row path, so
 * on meeting any of them this undoes the attempt and gives `undefined`.
 */
export async function tryFastPath<Result>(
  evolution: SchemaEvolution,
  attempt: () => Result | Promise<Result>,
): Promise<Result | undefined> {
  const rowsBefore = evolution.tables.map(({ rows }) => rows);
  try {
    const result = await attempt();
    evolution.keep();
    return result;
  } catch (error) {
    if (!(error instanceof Misfit || error instanceof RowProblem || error instanceof Discard)) throw error;
    evolution.rollBack(0);
    evolution.tables.forEach((table, index) => table.truncate(rowsBefore[index]!));
    return undefined;
  }
}
