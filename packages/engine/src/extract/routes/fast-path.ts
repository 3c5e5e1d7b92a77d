// A fast path writes a page without walking its rows, and takes only data that fits the schema as it is. Variants,
// contracts and bad rows have one home, the row path. A page that needs it is a misfit, and falls back.
import { errorMessage, PipelineError, type TraceFallback } from '@millrace/core';
import { Discard, type SchemaEvolution } from '../../normalize/schema/evolution.js';
import { RowProblem } from '../../normalize/values/plain-values.js';
import { toPipelineError } from '../../run/failure.js';

/** Why a page goes by rows, in the words that the trace shows. */
export const MISFIT_REASONS = {
  type: 'a column has another type than the stored one',
  value: 'a value does not fit its column',
  required: 'a key or a required value may be missing',
  rule: 'a contract or a limit applies',
  newKeys: 'the rows have keys or forms that are new',
  noPlan: 'the table has JSON columns, too many columns or none that DuckDB can fill',
  syntax: 'a line is not a JSON object that DuckDB reads exactly',
  earlierMisfit: 'the blocks before did not fit',
  cursor: 'the cursor cannot be compared in SQL',
  marker: 'a delete marker needs a closer look',
  storage: 'a copy might not fit the storageLimit',
  memory: 'DuckDB ran out of memory',
  heavy: 'the rows are too large for DuckDB to take many at a time',
  columns: 'the rows have too many columns for DuckDB to copy within the memoryLimit',
  depth: 'the rows nest too deeply for SQL',
} as const;

export type MisfitKind = keyof typeof MISFIT_REASONS;

/** A page that went by rows after all. */
export type Fallback = Pick<TraceFallback, 'route' | 'reason'>;

/** A fast path met something that it cannot place exactly as the row path would. */
export class Misfit extends Error {
  readonly reason: string;

  constructor(kind: MisfitKind) {
    super(MISFIT_REASONS[kind]);
    this.reason = this.message;
  }
}

const MISFIT_MARK = 'millrace: misfit';

/** SQL that fails its query, for a value that does not fit. */
export const RAISE_MISFIT_SQL = `error('${MISFIT_MARK}')`;

/** DuckDB's errors have no code, but their text starts with their kind. */
const EXPECTED_DUCKDB_ERRORS: readonly (readonly [RegExp, MisfitKind])[] = [
  [new RegExp(`^Invalid Input Error: ${MISFIT_MARK}`), 'value'],
  [/^(?:Conversion|Out of Range) Error/, 'value'],
  [/^Invalid Input Error: JSON transform error/, 'newKeys'],
  [/^Invalid Input Error: Malformed JSON/, 'syntax'],
  // The row path needs less memory, since it holds only a page of rows at a time.
  [/^Out of Memory Error/, 'memory'],
  [/^\w+ Error: Max expression depth limit/, 'depth'],
];

/** Gives the misfit that an error stands for. Any other error is a fault, which falling back would hide. */
export function recognizeMisfit(error: unknown): Misfit | undefined {
  if (error instanceof Misfit) return error;
  const message = errorMessage(error);
  const expected = EXPECTED_DUCKDB_ERRORS.find(([pattern]) => pattern.test(message));
  return expected && new Misfit(expected[1]);
}

/** The error to report for a fault inside DuckDB. `what` is the input, such as `the files`. */
export function toFastPathError(error: unknown, what: string): PipelineError {
  const failure = toPipelineError(error, 'SOURCE_FAILED');
  if (error instanceof PipelineError || failure.code === 'DISK_FULL') return failure;
  return new PipelineError(
    'SOURCE_FAILED',
    `DuckDB could not read ${what}: ${failure.message.replace(/\.?$/, '.')} ` +
      'To read them without DuckDB, add a step after the reader, such as .map((row) => row).',
    { cause: error },
  );
}

/**
 * Makes an attempt that may change the schema and the buffers. On a misfit, it undoes all that and gives the misfit.
 */
export async function tryFastPath<Result>(
  evolution: SchemaEvolution,
  attempt: () => Result | Promise<Result>,
): Promise<Result | Misfit> {
  const rowsBefore = new Map(evolution.tables.map((table) => [table, table.rows]));
  try {
    const result = await attempt();
    evolution.commit();
    return result;
  } catch (error) {
    const breaksRule = error instanceof RowProblem || error instanceof Discard;
    if (!breaksRule && !(error instanceof Misfit)) throw error;
    evolution.rollBack(0);
    for (const [table, rows] of rowsBefore) table.truncate(rows);
    return error instanceof Misfit ? error : new Misfit('rule');
  }
}
