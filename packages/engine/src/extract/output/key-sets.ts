// The keys whose rows a load deletes or spares, on their way into its package.
import type { ColumnSchema, Settings } from '@millrace/core';
import { BufferedColumn, BufferedTable } from '../../normalize/schema/buffered-tables.js';
import type { CellValue } from '../../normalize/values/convert.js';
import type { PackageKeys } from '../../packages/manifest.js';
import type { PackageFiles } from './package-files.js';
import { TablePartWriter } from './table-part-writer.js';

/**
 * Writes rows that go with a root table but are not loaded into it: a key set, or what its patches need. They are
 * written as a root table's are. A key's id is its place among the load's rows.
 */
export class SideTableWriter {
  readonly table: BufferedTable;
  readonly partWriter: TablePartWriter;
  private lastKey: CellValue | undefined;

  /** If `isOrdered`, a key also applies to the rows of this load that came before it. */
  constructor(
    columns: readonly ColumnSchema[],
    readonly isOrdered: boolean,
    files: PackageFiles,
    settings: Settings,
  ) {
    this.table = new BufferedTable('_mr_keys', undefined, [], false);
    this.table.columns.push(...columns.map((column) => new BufferedColumn(column)));
    this.partWriter = new TablePartWriter(this.table, files, settings);
  }

  /** `nextRowId` is the id that the root table's next row will get. */
  add(cells: readonly (CellValue | undefined)[], nextRowId: number): void {
    const { table, isOrdered } = this;
    // The rows of a group mostly come together, and each of them gives the group's key.
    const repeatsLastKey = cells.length === 1 && cells[0] !== undefined && cells[0] === this.lastKey;
    if (repeatsLastKey && !isOrdered) return;
    this.lastKey = cells[0];
    const row = table.rows++;
    table.links[0].setInteger(row, isOrdered ? nextRowId : 0);
    cells.forEach((cell, index) => {
      if (cell !== undefined) table.columns[index]?.store(row, cell);
    });
  }

  /** Call it once the files are sealed. */
  toPackage(): PackageKeys {
    const key = this.table.columns.map(({ name }) => name);
    return { key, parts: this.partWriter.parts, ...(this.isOrdered && { isOrdered: true }) };
  }
}
