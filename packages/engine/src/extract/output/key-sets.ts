// The keys whose rows a load deletes or spares, on their way into its package.
import type { ColumnSchema, Settings } from '@millrace/core';
import type { PackageKeys } from '../../packages/manifest.js';
import type { CellValue } from '../../normalize/values/convert.js';
import { BufferedColumn, BufferedTable } from '../../normalize/schema/buffered-tables.js';
import type { PackageFiles } from './package-files.js';
import { TablePartWriter } from './table-part-writer.js';

/** One key set. It is written as a root table is, with each key's place among the rows as its id. */
export class KeyWriter {
  readonly table: BufferedTable;
  readonly files: TablePartWriter;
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
    this.files = new TablePartWriter(this.table, files, settings);
  }

  /** `nextRowId` is the id that the root table's next row will get. */
  add(cells: readonly (CellValue | undefined)[], nextRowId: number): void {
    // The rows of a group mostly come together, and each names it.
    if (!this.isOrdered && cells.length === 1 && cells[0] !== undefined && cells[0] === this.lastKey) return;
    this.lastKey = cells[0];
    const { table } = this;
    const row = table.rows++;
    table.links[0]?.setInteger(row, this.isOrdered ? nextRowId : 0);
    cells.forEach((cell, index) => cell !== undefined && table.columns[index]?.store(row, cell));
  }

  /** Call it once the files are sealed. */
  toPackage(): PackageKeys {
    const key = this.table.columns.map(({ name }) => name);
    return { key, parts: this.files.parts, ...(this.isOrdered && { isOrdered: true }) };
  }
}
