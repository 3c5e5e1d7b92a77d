import { quoteName } from '@millrace/columnar';
import type { KeySet } from '@millrace/core';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import { conversionOf, physicalType } from '../format/types.js';
import { emptyScanSql } from '../read/scan.js';
import type { Placed } from './columns.js';
import { mapPieces } from './data-files.js';
import { placedAs } from './layout.js';
import { gather } from './matching.js';

/**
 * Copies a key set to a scratch table, in the types of the root table's fields. A key that its field cannot hold is in no
 * stored row, so it is left out.
 */
export function gatherKeySet(scratch: ScratchTables, { key, table }: KeySet, root: readonly Placed[]): Promise<string> {
  const columns = key.map((name) => {
    const { wanted, field } = placedAs(root, name);
    const column = quoteName(name);
    const noConversion = { value: `CAST(NULL AS ${physicalType(field.type)})`, fits: 'false' };
    const { value, fits = 'true' } = conversionOf(column, wanted.type, field.type) ?? noConversion;
    return { field: { ...field, name }, selected: `${value} AS ${column}`, fits: `(${column} IS NULL OR ${fits})` };
  });
  const selected = columns.map((column) => column.selected).join(', ');
  const fits = columns.map((column) => column.fits).join(' AND ');
  const rows = mapPieces(table, (query) => `SELECT _mr_id, ${selected} FROM (${query}) WHERE ${fits}`);
  const id = { ...placedAs(root, '_mr_id').field, type: 'uuid' };
  return gather(
    scratch,
    rows.queries(),
    emptyScanSql([id, ...columns.map(({ field }) => field)]),
    (from) => `SELECT _mr_id, ${key.map(quoteName).join(', ')} FROM ${from}`,
  );
}
