import { ParquetWriter, type ParquetColumn } from '@millrace/columnar';
import type { Settings } from '@millrace/core';
import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Part } from '../../packages/manifest.js';
import { partColumnName } from '../../packages/part-sql.js';
import { NESTED_LINKS, type BufferedTable } from '../../normalize/schema/buffered-tables.js';
import type { PackageFiles } from './package-files.js';

/** The parts of one table, in source order. */
export class TablePartWriter {
  parts: Part[] = [];
  private open: { writer: ParquetWriter; columns: ParquetColumn[]; plainBytes: number } | undefined;
  private writing: Promise<void> = Promise.resolve();

  constructor(
    private readonly table: BufferedTable,
    private readonly files: PackageFiles,
    private readonly settings: Settings,
  ) {}

  /** Empties the table's buffers. Compressing and writing them goes on behind the next rows' walk. */
  async flush(): Promise<void> {
    const { table, settings } = this;
    if (table.rows === 0) return table.clear();
    await this.writing;
    const typed = table.columns.filter(({ untyped }) => !untyped);
    const columns = typed.map(({ name, type }) => ({ name, ...type }));
    const buffers = [...table.links, ...typed.map(({ buffer }) => buffer)];
    const plainBytes = Math.ceil(buffers.reduce((sum, buffer) => sum + buffer.measureBytes(table.rows), 0));
    for (const { name, buffer } of typed)
      this.files.meter.add('columnBytes', table.name, name, buffer.measureBytes(table.rows));
    if (this.open) {
      const { writer } = this.open;
      // These rows are expected to compress as the file's others did.
      // A file that is staged comes back whole, and needs room beside what the destination makes of it.
      const isFull =
        writer.bytes * (1 + plainBytes / this.open.plainBytes) >
          Math.min(settings.fileMaxBytes, settings.storageLimit / 3) ||
        writer.rows + table.rows > settings.loaderFileSize;
      if (isFull || !isDeepStrictEqual(columns, this.open.columns)) await this.seal();
    }
    this.open ??= { columns, plainBytes: 0, writer: this.newWriter(columns) };
    this.open.plainBytes += plainBytes;
    this.writing = this.open.writer.writeRowGroup(buffers, table.rows);
    // Its failure surfaces at the next flush or seal.
    this.writing.catch(() => {});
    table.clear();
  }

  async seal(): Promise<void> {
    await this.writing;
    if (!this.open) return;
    const { writer, columns, plainBytes } = this.open;
    this.open = undefined;
    await writer.close();
    this.parts.push({ file: basename(writer.path), bytes: writer.bytes, plainBytes, rows: writer.rows, columns });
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
