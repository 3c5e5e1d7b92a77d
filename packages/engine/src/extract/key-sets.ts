// The keys whose rows a load deletes or spares, on their way into its package.
import type { ColumnSchema, Settings } from '@millrace/core';
import type { PackageKeys } from '../packages/manifest.js';
import type { Cell } from '../schema/convert.js';
import { Column, Table } from '../schema/layout.js';
import type { PackageFiles } from './package-files.js';
import { TableFiles } from './table-files.js';

/** One key set. It is written as a root table is, with each key's place among the rows as its id. */
export class KeyWriter {
  readonly table: Table;
  readonly files: TableFiles;
  private lastKey: Cell | undefined;

  /** If `isOrdered`, a key also applies to the rows of this load that came before it. */
  constructor(
    columns: readonly ColumnSchema[],
    readonly isOrdered: boolean,
    files: PackageFiles,
    settings: Settings,
  ) {
    this.table = new Table('_mr_keys', undefined, [], false);
    this.table.columns.push(...columns.map((column) => new Column(column)));
    this.files = new TableFiles(this.table, files, settings);
  }

  /** `nextRowId` is the id that the root table's next row will get. */
  add(cells: readonly (Cell | undefined)[], nextRowId: number): void {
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
