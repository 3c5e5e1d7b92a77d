import type { ResourceReport } from './report.js';
import { pluralize } from './text.js';

/** What became of a resource's rows, other than being loaded. A count of zero is absent. */
export type RowCounts = Pick<ResourceReport, 'quarantinedRows' | 'deletedRows' | 'discardedRows' | 'discardedValues'>;

/** Gives a phrase for each count, as the summary, `millrace trace` and the report show them. */
export function describeRowCounts(counts: RowCounts, { dryRun = false }: { dryRun?: boolean } = {}): string[] {
  const { deletedRows, quarantinedRows, discardedRows, discardedValues } = counts;
  return [
    ...(deletedRows ? [`${pluralize(deletedRows, 'row')} deleted in the source`] : []),
    ...(quarantinedRows ? [`${pluralize(quarantinedRows, 'bad row')} ${dryRun ? 'for' : 'in'} _mr_quarantine`] : []),
    ...(discardedRows ? [`${pluralize(discardedRows, 'row')} discarded by the contract`] : []),
    ...(discardedValues ? [`${pluralize(discardedValues, 'value')} discarded by the contract`] : []),
  ];
}
