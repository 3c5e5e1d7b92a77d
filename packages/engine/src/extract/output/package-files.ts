import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText, type ParquetColumn } from '@millrace/columnar';
import { DEFAULT_ROW_GROUP_ROWS, splitBudget, VECTOR_ROWS, type Settings } from '@millrace/core';
import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { FilePart, Part } from '../../packages/manifest.js';
import type { Meter } from '../../run/meter.js';

/** About what DuckDB's writer holds for each cell of a row group, even a null. It does not count most of that. */
const WRITING_BYTES_PER_CELL = 64;

/** The files of the package that is being extracted. */
export class PackageFiles {
  /** The characters of the queries and paths in the parts that refer to the user's own files. */
  inPlaceLength = 0;
  private count = 0;

  constructor(
    readonly folder: string,
    readonly meter: Meter,
    private readonly settings: Settings,
  ) {}

  /** Gives a file name that is new in the package, and that shows its table to a person who lists the folder. */
  newName(table: string, extension: string = 'parquet'): string {
    this.count++;
    const number = String(this.count).padStart(6, '0');
    const label = table.replace(/\W+/g, '_').slice(0, 60);
    return `${number}-${label}.${extension}`;
  }

  resolve(name: string): string {
    return join(this.folder, name);
  }

  /** Has DuckDB write a query's rows as a part. */
  async copy(
    connection: DuckDBConnection,
    table: string,
    columns: readonly ParquetColumn[],
    sql: string,
  ): Promise<FilePart> {
    const file = this.newName(table);
    const path = this.resolve(file);
    try {
      const groupRows = this.chooseRowGroupRows(columns.length);
      const options = `FORMAT parquet, COMPRESSION snappy, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE ${groupRows}`;
      const result = await connection.run(`COPY (${sql}) TO ${quoteText(path)} (${options})`);
      const { size } = await stat(path);
      return { file, columns, rows: result.rowsChanged, bytes: size };
    } catch (error) {
      await rm(path, { force: true });
      throw error;
    }
  }

  private chooseRowGroupRows(columnCount: number): number {
    const fittingRows = splitBudget(this.settings).duckDB / (Math.max(1, columnCount) * WRITING_BYTES_PER_CELL);
    return Math.min(DEFAULT_ROW_GROUP_ROWS, Math.max(1, Math.floor(fittingRows / VECTOR_ROWS)) * VECTOR_ROWS);
  }

  /** Removes the parts' files from the package. A part that refers to the user's own files has none. */
  async discard(parts: readonly Part[]): Promise<void> {
    const paths = parts.flatMap((part) => ('file' in part ? [this.resolve(part.file)] : []));
    await Promise.all(paths.map((path) => rm(path, { force: true })));
  }
}
