// Turns a resource's options into the rules that a destination matches its rows by.
import { PipelineError, type WriteRules } from '@millrace/core';
import { matchesRows, type TablePlan } from '../../lineage/table-plan.js';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';

type MatchingRules = Omit<WriteRules, 'truncate'>;

const NO_KEYS = { primaryKey: [], mergeKey: [], hardDelete: [] };

export const APPENDING_RULES: MatchingRules = { ...NO_KEYS, disposition: 'append' };

function findKeyColumn(evolution: SchemaEvolution, path: string): string {
  const column = evolution.findRootField(path)?.column;
  if (column) return column.name;
  throw new PipelineError(
    'INVALID_OPTION',
    `The key "${path}" is not a column of "${evolution.rootName}", since it lies inside a JSON column. ` +
      'Raise "maxTableNesting", or choose another key.',
  );
}

function matchNulls(evolution: SchemaEvolution): Pick<WriteRules, 'nullableKeys'> {
  const declared = evolution.declarations.filter(({ isKey, isRequired }) => isKey && !isRequired);
  const nullableKeys = declared.flatMap(({ path }) => evolution.findRootField(path)?.column?.name ?? []);
  return nullableKeys.length > 0 ? { nullableKeys } : {};
}

function matchByOwnKeys(evolution: SchemaEvolution, plan: TablePlan): MatchingRules {
  let dedupSort: MatchingRules['dedupSort'];
  const hardDelete: string[] = [];
  for (const declaration of evolution.declarations) {
    if (!declaration.dedupSort && !declaration.hardDelete) continue;
    const field = evolution.findRootField(declaration.path);
    if (!field?.column) continue;
    if (declaration.dedupSort) dedupSort ??= { column: field.column.name, order: declaration.dedupSort };
    // A marker that does not fit its column is in a variant, and deletes its row all the same.
    if (declaration.hardDelete) hardDelete.push(field.column.name, ...field.variants.map(({ name }) => name));
  }
  const toColumn = (path: string): string => findKeyColumn(evolution, path);
  return {
    disposition: plan.disposition,
    primaryKey: plan.key('primaryKey').map(toColumn),
    mergeKey: plan.key('mergeKey').map(toColumn),
    dedupSort,
    hardDelete,
    ...matchNulls(evolution),
  };
}

/** As a merge key, the former primary key replaces the stored rows that the new one does not find. */
export function matchByFormerKey(evolution: SchemaEvolution, paths: readonly string[]): Pick<WriteRules, 'mergeKey'> {
  return {
    mergeKey: paths.map((path) => evolution.findTopField(path)?.column?.name ?? findKeyColumn(evolution, path)),
  };
}

/** Adapts a change log's `scd2` rules. If the load `isWhole`, the versions whose keys it lacks retire. */
export function matchEachVersion(rules: MatchingRules, isWhole: boolean): MatchingRules {
  if (rules.disposition === 'scd2')
    return { ...rules, keepsEachVersion: true, mergeKey: isWhole ? [] : rules.mergeKey };
  return isWhole ? { ...NO_KEYS, disposition: 'scd2' } : rules;
}

export function resolveMatchingRules(
  evolution: SchemaEvolution,
  plan: TablePlan,
  hasRows: boolean,
  hasDeletions: boolean,
): MatchingRules {
  const { disposition, spec, links } = plan;
  // Only a merge deletes by key, and a merge without keys of its own adds all its rows.
  const addAllRows: MatchingRules = hasDeletions
    ? { ...NO_KEYS, ...matchNulls(evolution), disposition: 'merge' }
    : APPENDING_RULES;
  if (disposition === 'replace') return { ...NO_KEYS, disposition };
  if (!matchesRows(disposition)) return addAllRows;
  if (disposition === 'merge') return hasRows && !spec.follows ? matchByOwnKeys(evolution, plan) : addAllRows;

  // This is scd2. With no rows there is nothing to match, but an empty snapshot retires every stored row.
  if (!hasRows && plan.isSnapshot) return { ...NO_KEYS, disposition };
  if (!hasRows && !hasDeletions) return addAllRows;
  if (!spec.follows) return matchByOwnKeys(evolution, plan);
  const groupLink = links.find(({ kind }) => kind === 'mergeKey');
  return { ...NO_KEYS, disposition, mergeKey: groupLink ? [groupLink.column] : [] };
}
