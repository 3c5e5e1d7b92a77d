// A resource's options as the rules that a destination matches its rows by.
import { PipelineError, type WriteRules } from '@millrace/core';
import { matchesRows, type TablePlan } from '../../lineage/table-plan.js';
import type { RootOutput } from './root-output.js';

type MatchingRules = Omit<WriteRules, 'truncate'>;

const UNKEYED = { primaryKey: [], mergeKey: [], hardDelete: [] };

function keyColumn(output: RootOutput, path: string): string {
  const name = output.findRootField(path)?.column?.name;
  if (name !== undefined) return name;
  throw new PipelineError(
    'INVALID_OPTION',
    `The key "${path}" is not a column of "${output.evolution.rootName}", since it lies inside a JSON column. Raise "maxTableNesting", or choose another key.`,
  );
}

function byOwnKeys(output: RootOutput, plan: TablePlan): MatchingRules {
  const { declarations } = output.evolution;
  const marked = declarations.flatMap((declaration) => {
    const slot = declaration.dedupSort || declaration.hardDelete ? output.findRootField(declaration.path) : undefined;
    return slot ? { ...declaration, columns: [slot.column!, ...slot.variants].map(({ name }) => name) } : [];
  });
  const sort = marked.find(({ dedupSort }) => dedupSort);
  const nullable = declarations.filter(({ isKey, isRequired }) => isKey && !isRequired);
  return {
    disposition: plan.disposition,
    primaryKey: plan.key('primaryKey').map((path) => keyColumn(output, path)),
    mergeKey: plan.key('mergeKey').map((path) => keyColumn(output, path)),
    dedupSort: sort && { column: sort.columns[0]!, order: sort.dedupSort! },
    hardDelete: marked.flatMap(({ hardDelete, columns }) => (hardDelete ? columns : [])),
    ...(nullable.length > 0 && { nullableKeys: nullable.map(({ path }) => keyColumn(output, path)) }),
  };
}

export function matchingRules(
  output: RootOutput,
  plan: TablePlan,
  hasRows: boolean,
  hasDeletions: boolean,
): MatchingRules {
  const { disposition, spec, links } = plan;
  // Only a merge deletes by key, and one without keys of its own adds all its rows.
  const adding: MatchingRules = { ...UNKEYED, disposition: hasDeletions ? 'merge' : 'append' };
  if (disposition === 'replace') return { ...UNKEYED, disposition };
  if (!matchesRows(disposition)) return adding;
  if (disposition === 'merge') return hasRows && !spec.follows ? byOwnKeys(output, plan) : adding;
  // With no rows there is nothing to match. Only a whole snapshot says something by being empty.
  if (!hasRows && plan.isSnapshot) return { ...UNKEYED, disposition };
  if (!hasRows && !hasDeletions) return adding;
  if (!spec.follows) return byOwnKeys(output, plan);
  const group = links.find(({ kind }) => kind === 'mergeKey');
  return { ...UNKEYED, disposition, mergeKey: group ? [group.column] : [] };
}
