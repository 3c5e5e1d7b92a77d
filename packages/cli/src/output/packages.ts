import { pluralize } from '@millrace/core';
import type { PipelineIdentity } from '@millrace/engine';
import type { PackageSummary } from '@millrace/engine/manage';

export function describePipeline({ name, destination, dataset }: PipelineIdentity): string {
  return dataset === undefined ? `${name} in ${destination}` : `${name} in ${destination}, dataset ${dataset}`;
}

export function formatTotalRows(tables: PackageSummary['tables']): string {
  const total = Object.values(tables).reduce((sum, { rows }) => sum + rows, 0);
  return pluralize(total, 'row');
}

/** Says what a package holds, as two cells of a table. */
export function describeContents({
  source,
  resources,
  tables,
}: Pick<PackageSummary, 'source' | 'resources' | 'tables'>): [resources: string, rows: string] {
  if (source === undefined) return ['unreadable', ''];
  return [resources.map((resource) => `${source}.${resource}`).join(', '), formatTotalRows(tables)];
}
