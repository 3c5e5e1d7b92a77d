import { checkOptions, rules, type Destination } from '@millrace/core';
import { CHANGE_CHECKS } from './changes.js';
import { COMMIT_CHECKS } from './commits.js';
import { conformanceChecks } from './conformance.js';
import { KEY_SET_CHECKS } from './key-sets.js';
import { QUERY_CHECKS } from './queries.js';
import { CaseContext, type SuiteCheck } from './case-context.js';
import { VALUE_CHECKS } from './values.js';
import { WRITING_CHECKS } from './writing.js';

export interface DestinationSuiteOptions {
  /**
   * Each case makes a dataset of its own in it, named `suite_…`, and leaves that behind. Use a server that you throw
   * away.
   */
  destination: Destination;
  /**
   * For a destination that takes no queries: a table's rows with their `_mr_` columns, and values as `TableData.rows`
   * gave them.
   */
  readRows?: (dataset: string, table: string) => Promise<readonly Record<string, unknown>[]>;
}

/** For any test runner: `test(name, run)`. Cases may run at the same time. */
export interface DestinationCase {
  readonly name: string;
  /** Rejects when the destination breaks the rule. */
  readonly run: () => Promise<void>;
}

const inGroup = (group: string, checks: readonly SuiteCheck[]): SuiteCheck[] =>
  checks.map((check) => ({ ...check, name: `${group}: ${check.name}` }));

/** Returns the cases that apply to a destination. `conformance` is the folder of the case files. */
export function buildSuite(conformance: URL, options: DestinationSuiteOptions): DestinationCase[] {
  checkOptions('destinationSuite()', options, { destination: rules.object, readRows: rules.callable }, ['destination']);
  const { destination, readRows } = options;
  const groups = {
    values: VALUE_CHECKS,
    writing: WRITING_CHECKS,
    'key sets': KEY_SET_CHECKS,
    commits: COMMIT_CHECKS,
    changes: readRows ? [] : CHANGE_CHECKS,
    queries: readRows ? [] : QUERY_CHECKS,
  };
  return [
    ...conformanceChecks(conformance),
    ...Object.entries(groups).flatMap(([group, checks]) => inGroup(group, checks)),
  ]
    .filter(({ isFor }) => isFor?.(destination.abilities) ?? true)
    .map((check) => ({
      name: check.name,
      run: () => CaseContext.with(destination, (context) => check.run(context), readRows),
    }));
}
