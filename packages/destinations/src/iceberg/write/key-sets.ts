import { quoteName } from '@millrace/columnar';
import type { KeySet } from '@millrace/core';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import { findConversion, toDuckDBType } from '../format/types.js';
import { emptyScanSql } from '../read/scan.js';
import type { ColumnMapping } from './columns.js';
import { mapQueries } from './data-files.js';
import { findMapping } from './table-layout.js';
import { copyToScratch } from './matching.js';

/**
 * Copies a key set to a scratch table, in the types of the root table's fields. A key that its field cannot hold is in no
 * stored row, so it is left out.
 */
export function copyKeySet(
  scratch: ScratchTables,
  { key, table }: KeySet,
  root: readonly ColumnMapping[],
): Promise<string> {
  const columns = key.map((name) => {
    const { wanted, field } = findMapping(root, name);
    const column = quoteName(name);
    const noConversion = { value: `CAST(NULL AS ${toDuckDBType(field.type)})`, fits: 'false' };
    const { value, fits = 'true' } = findConversion(column, wanted.type, field.type) ?? noConversion;
    return { field: { ...field, name }, selected: `${value} AS ${column}`, fits: `(${column} IS NULL OR ${fits})` };
  });
  const selected = columns.map((column) => column.selected).join(', ');
  const fits = columns.map((column) => column.fits).join(' AND ');
  const rows = mapQueries(table, (query) => `SELECT _mr_id, ${selected} FROM (${query}) WHERE ${fits}`);
  const id = { ...findMapping(root, '_mr_id').field, type: 'uuid' };
  return copyToScratch(
    scratch,
    rows.queries(),
    emptyScanSql([id, ...columns.map(({ field }) => field)]),
    (from) => `SELECT _mr_id, ${key.map(quoteName).join(', ')} FROM ${from}`,
  );
}
