import { pluralize } from '@millrace/core';
import type { PackageSummary } from '@millrace/engine';

export const totalRows = (tables: PackageSummary['tables']): string =>
  pluralize(
    Object.values(tables).reduce((sum, { rows }) => sum + rows, 0),
    'row',
  );

/** The cells that say what a package holds. */
export function contentsOf({
  source,
  resources,
  tables,
}: Pick<PackageSummary, 'source' | 'resources' | 'tables'>): [string, string] {
  return source === undefined
    ? ['unreadable', '']
    : [resources.map((resource) => `${source}.${resource}`).join(', '), totalRows(tables)];
}
