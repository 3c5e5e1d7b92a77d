import { ParquetWriter, type ParquetColumn } from '@millrace/columnar';
import type { Settings } from '@millrace/core';
import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Part } from '../packages/manifest.js';
import { partColumnName } from '../packages/part-sql.js';
import { NESTED_LINKS, type Table } from '../schema/layout.js';
import type { PackageFiles } from './package-files.js';

/** The parts of one table, in source order. */
export class TableFiles {
  readonly parts: Part[] = [];
  private open: { writer: ParquetWriter; columns: ParquetColumn[] } | undefined;
  private writing: Promise<void> = Promise.resolve();

  constructor(
    private readonly table: Table,
    private readonly files: PackageFiles,
    private readonly settings: Settings,
  ) {}

  /** Empties the table's buffers. Compressing and writing them goes on behind the next rows' walk. */
  async flush(): Promise<void> {
    const { table, settings } = this;
    if (table.rows === 0) return;
    await this.writing;
    const typed = table.columns.filter(({ untyped }) => !untyped);
    const columns = typed.map(({ name, type }) => ({ name, ...type }));
    if (this.open) {
      const { writer } = this.open;
      const isFull = writer.bytes >= settings.fileMaxBytes || writer.rows + table.rows > settings.loaderFileSize;
      if (isFull || !isDeepStrictEqual(columns, this.open.columns)) await this.seal();
    }
    this.open ??= { columns, writer: this.newWriter(columns) };
    this.writing = this.open.writer.writeRowGroup([...table.links, ...typed.map(({ buffer }) => buffer)], table.rows);
    // Its failure surfaces at the next flush or seal.
    this.writing.catch(() => {});
    table.firstId += table.rows;
    table.truncate(0);
  }

  async seal(): Promise<void> {
    await this.writing;
    if (!this.open) return;
    const { writer, columns } = this.open;
    this.open = undefined;
    await writer.close();
    this.parts.push({ file: basename(writer.path), bytes: writer.bytes, rows: writer.rows, columns });
  }

  /** Resolves once nothing more will be written. */
  async settle(): Promise<void> {
    await this.writing.catch(() => {});
  }

  private newWriter(columns: readonly ParquetColumn[]): ParquetWriter {
    const links = NESTED_LINKS.slice(0, this.table.links.length).map((name) => ({ name, type: 'bigint' as const }));
    const stored = columns.map((column) => ({ ...column, name: partColumnName(column.name) }));
    return new ParquetWriter(this.files.pathOf(this.files.newName(this.table.name)), [...links, ...stored]);
  }
}
