// What all change logs refuse, and their words for it.
import { PipelineError, type ChangeLogContext, type ChangeTable } from '@millrace/core';

const TABLE_OPTIONS = ['columns', 'mask', 'deletes', 'writeDisposition', 'schemaContract', 'partitionBy', 'clusterBy'];
/** All the tables are one resource, so these hold for all or for none. */
const RESOURCE_OPTIONS = ['onBadRow', 'maxBadRows', 'after'];

/** The options that a source with `changes` was given for its tables. */
export interface ChangeOptions {
  readonly defaults: object;
  /** By a table's name, its own options. */
  readonly named: Iterable<readonly [string, object]> | undefined;
  /** What the source calls a table, such as `collection`. */
  readonly noun: string;
  /** The options that this source takes besides those of every change log. */
  readonly extra: readonly string[];
}

function findRefused(options: object, allowed: readonly string[]): string | undefined {
  const isRefused = ([name, value]: [string, unknown]): boolean =>
    value !== undefined &&
    (!allowed.includes(name) ||
      typeof value === 'function' ||
      (name === 'writeDisposition' && value !== 'merge' && value !== 'scd2'));
  return Object.entries(options).find(isRefused)?.[0];
}

/** Refuses the options that mean nothing to a change log. `owner` names the source, as in `mongodb()`. */
export function checkChangeOptions(owner: string, { defaults, named = [], noun, extra }: ChangeOptions): void {
  const check = (subject: string, options: object, more: readonly string[]): void => {
    const name = findRefused(options, [...TABLE_OPTIONS, ...extra, ...more]);
    if (name === undefined) return;
    const advice = RESOURCE_OPTIONS.includes(name)
      ? `Give it in "defaults", for all the ${noun}s.`
      : `Remove it, or load the ${noun} with another ${owner}, without "changes".`;
    throw new PipelineError(
      'INVALID_OPTION',
      `${owner}, ${subject}: this "${name}" does not go with "changes". ${advice}`,
    );
  };
  check('defaults', defaults, RESOURCE_OPTIONS);
  for (const [name, own] of named) check(`${noun} "${name}"`, own, ['table']);
}

/** Makes the error for a log that can no longer be read from its position. `cause` is a clause. */
export function lostPosition(cause: string): PipelineError {
  return new PipelineError(
    'INVALID_SOURCE',
    `The changes since the last run cannot be read, since ${cause}. Load the tables anew with refresh: true. ` +
      'That removes any history or deleted rows that they keep. To save those, load into a new "dataset" instead.',
  );
}

/**
 * Says that a table's history, or a deleted row that it keeps, would lack a change. No snapshot can mend that. It is a
 * bad row, so it stops the run, and one run under `onBadRow: 'quarantine'` records the gap and goes on.
 */
export function reportGap(
  report: Pick<ChangeLogContext['report'], 'badRow'>,
  { name, writeDisposition }: Pick<ChangeTable, 'name' | 'writeDisposition'>,
  cause: string,
): void {
  const loss =
    writeDisposition === 'scd2' ? 'Its history would lack a change' : 'A deleted row would lack its last change';
  report.badRow({
    position: `the changes of "${name}"`,
    reason: `${loss}, since ${cause}. To record that gap and keep all else, run once with onBadRow: 'quarantine'.`,
    row: null,
  });
}
