import { ParquetWriter, type ParquetColumn } from '@millrace/columnar';
import { splitBudget, type Settings } from '@millrace/core';
import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { NESTED_LINKS, type BufferedTable } from '../../normalize/schema/buffered-tables.js';
import type { Part } from '../../packages/manifest.js';
import { areHeavy, partColumnName } from '../../packages/part-sql.js';
import type { PackageFiles } from './package-files.js';

/** DuckDB holds a file's whole footer, at about this much for each column of each row group, and does not count it. */
const FOOTER_BYTES_PER_CHUNK = 1024;

interface OpenPartFile {
  readonly writer: ParquetWriter;
  readonly columns: ParquetColumn[];
  /** What its rows took before compression. */
  plainBytes: number;
  readonly isHeavy: boolean;
}

/** Writes one table's buffers to Parquet files. It starts a new file when one is full, or the columns change. */
export class TablePartWriter {
  /** The finished parts, in source order. */
  parts: Part[] = [];
  private open: OpenPartFile | undefined;
  private writing: Promise<void> = Promise.resolve();

  constructor(
    private readonly table: BufferedTable,
    private readonly files: PackageFiles,
    private readonly settings: Settings,
  ) {}

  /** Empties the table's buffers. They are compressed and written in the background, while the next rows are walked. */
  async flush(): Promise<void> {
    const { table } = this;
    if (table.rows === 0) return table.clear();
    await this.writing;
    const typed = table.columns.filter(({ untyped }) => !untyped);
    const columns = typed.map(({ name, type }) => ({ name, ...type }));
    const buffers = [...table.links, ...typed.map(({ buffer }) => buffer)];
    const plainBytes = Math.ceil(buffers.reduce((sum, buffer) => sum + buffer.measureBytes(table.rows), 0));
    for (const { name, buffer } of typed)
      this.files.meter.add('columnBytes', table.name, name, buffer.measureBytes(table.rows));

    const isHeavy = areHeavy(plainBytes, table.rows, splitBudget(this.settings));
    if (this.open && !this.canTake(this.open, { columns, plainBytes, isHeavy })) await this.seal();
    this.open ??= { columns, plainBytes: 0, isHeavy, writer: this.createWriter(columns) };
    this.open.plainBytes += plainBytes;
    this.writing = this.open.writer.writeRowGroup(buffers, table.rows);
    // A failure surfaces at the next flush or seal.
    this.writing.catch(() => {});
    table.clear();
  }

  /** Closes the open file, which becomes a part. */
  async seal(): Promise<void> {
    await this.writing;
    if (!this.open) return;
    const { writer, columns, plainBytes, isHeavy } = this.open;
    this.open = undefined;
    await writer.close();
    this.parts.push({
      file: basename(writer.path),
      bytes: writer.bytes,
      plainBytes,
      rows: writer.rows,
      columns,
      ...(isHeavy && { isHeavy }),
    });
  }

  /** Resolves once nothing is being written. */
  async waitForWrites(): Promise<void> {
    await this.writing.catch(() => {});
  }

  /** Whether the buffered rows belong in the open file. */
  private canTake(open: OpenPartFile, { columns, plainBytes, isHeavy }: Omit<OpenPartFile, 'writer'>): boolean {
    const { fileMaxBytes, storageLimit, loaderFileSize } = this.settings;
    // These rows are expected to compress as the file's others did.
    const expectedBytes = open.writer.bytes * (1 + plainBytes / open.plainBytes);
    // A file that is staged comes back whole, and needs room beside what the destination makes of it.
    const maxBytes = Math.min(fileMaxBytes, storageLimit / 3);
    const isFull = expectedBytes > maxBytes || open.writer.rows + this.table.rows > loaderFileSize;
    const { piece } = splitBudget(this.settings);
    const footerBytes = open.writer.rowGroupCount * columns.length * FOOTER_BYTES_PER_CHUNK;
    const fitsMemory = footerBytes < piece / 2 && (!open.isHeavy || open.plainBytes + plainBytes <= piece);
    // A few light rows, as at the end of a load, need no file of their own.
    const isSameWeight = open.isHeavy || !isHeavy;
    return !isFull && fitsMemory && isSameWeight && isDeepStrictEqual(columns, open.columns);
  }

  private createWriter(columns: readonly ParquetColumn[]): ParquetWriter {
    const links = NESTED_LINKS.slice(0, this.table.links.length).map((name) => ({ name, type: 'bigint' as const }));
    const stored = columns.map((column) => ({ ...column, name: partColumnName(column.name) }));
    return new ParquetWriter(this.files.resolve(this.files.newName(this.table.name)), [...links, ...stored]);
  }
}
