import type { DuckDBConnection } from '@duckdb/node-api';
import { quoteText, type ParquetColumn } from '@millrace/columnar';
import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { FilePart, Part } from '../../packages/manifest.js';
import type { Meter } from '../../run/meter.js';

/** The files of the package that is being extracted. */
export class PackageFiles {
  private count = 0;

  constructor(
    readonly folder: string,
    readonly meter: Meter,
  ) {}

  newName(table: string, extension: string = 'parquet'): string {
    return `${String(++this.count).padStart(6, '0')}-${table.replace(/\W+/g, '_').slice(0, 60)}.${extension}`;
  }

  pathOf(name: string): string {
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
    try {
      const result = await connection.run(
        `COPY (${sql}) TO ${quoteText(this.pathOf(file))} (FORMAT parquet, COMPRESSION snappy, WRITE_BLOOM_FILTER false)`,
      );
      return { file, columns, rows: result.rowsChanged, bytes: (await stat(this.pathOf(file))).size };
    } catch (error) {
      await rm(this.pathOf(file), { force: true });
      throw error;
    }
  }

  async discard(parts: readonly Part[]): Promise<void> {
    await Promise.all(parts.map(async (part) => 'file' in part && rm(this.pathOf(part.file), { force: true })));
  }
}
