// Another copy of DuckDB may be too old for the queries of a load, and its memory cannot be read through our bindings.
// So rows pass both ways as Parquet, between it and the embedded one.
import type { DuckDBConnection } from '@duckdb/node-api';
import { leaseEmbedded, queryArrow, queryRows, quotePath, quoteText, spillFolder } from '@millrace/columnar';
import { exportFiles, quoteName, type Load, type QueryParameter, type Settings } from '@millrace/connector';
import { duckDBDialect } from '@millrace/connector/sql/duckdb-dialect';
import type { Uploader } from '@millrace/connector/sql/incoming';
import { createMutex } from '@millrace/core';
import { rm } from 'node:fs/promises';
import type { DatabaseConnection } from './database.js';
import type { ForeignDriver } from './foreign-drivers.js';

/**
 * DuckDB 1.4 has no `json_normalize`. In its place, this lists the nodes that are not null, by their paths. A list's
 * length stands for the nulls in it.
 */
function normalizeJsonSql(json: string): string {
  const content = `CASE WHEN type = 'ARRAY' THEN CAST(json_array_length(value) AS VARCHAR)
    ELSE CAST(atom AS VARCHAR) END`;
  const node = `(fullkey, key, type, ${content})`;
  return `(SELECT list_sort(list(${node}), 'ASC') FROM json_tree(${json}) WHERE type <> 'NULL')`;
}

/** Types that Parquet would round or refuse. They pass as text. */
const NOT_IN_PARQUET = /\b(?:U?HUGEINT|BIGNUM|INTERVAL|BIT|TIME WITH TIME ZONE|TIME_NS|UNION)\b/;

const readParquetSql = (path: string): string => `read_parquet(${quotePath(path)}, hive_partitioning = false)`;

export class ForeignConnection implements DatabaseConnection {
  readonly dialect = duckDBDialect(normalizeJsonSql);

  constructor(
    private readonly driver: ForeignDriver,
    private readonly settings: Settings,
  ) {}

  async run(sql: string, parameters?: readonly QueryParameter[]): Promise<void> {
    await this.driver.run(sql, parameters);
  }

  select<Row>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return this.driver.select(sql, parameters);
  }

  query(sql: string, parameters: readonly QueryParameter[]): ReturnType<DatabaseConnection['query']> {
    return this.queryThroughParquet(sql, parameters, queryRows);
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[]): ReturnType<DatabaseConnection['queryArrow']> {
    return this.queryThroughParquet(sql, parameters, queryArrow);
  }

  createUploader(load: Load, signal: AbortSignal): Uploader {
    // A staged file that is fetched back shares the disk with the exported ones.
    const spillBytes = load.isStaged ? load.spillBytes / 2 : load.spillBytes;
    const oneAtATime = createMutex();
    return async (table, target) => {
      await exportFiles(table, { format: 'parquet', settings: this.settings, spillBytes, signal }, ({ path }) =>
        oneAtATime(() => this.run(`INSERT INTO ${target} FROM ${readParquetSql(path)}`)),
      );
    };
  }

  interrupt(): void {
    this.driver.interrupt();
  }

  close(): void | Promise<void> {
    return this.driver.close();
  }

  private async queryThroughParquet<Result>(
    given: string,
    parameters: readonly QueryParameter[],
    read: (connection: DuckDBConnection, sql: string) => Promise<Result>,
  ): Promise<Result> {
    // The line break ends any comment on the statement's last line.
    const sql = `${given.replace(/;\s*$/, '')}\n`;
    const columns = await this.select<{ column_name: string; column_type: string }>(`DESCRIBE ${sql}`, parameters);
    const sent = columns.map(
      ({ column_type: type }, index) =>
        `CAST(#${index + 1} AS ${NOT_IN_PARQUET.test(type) ? 'VARCHAR' : type}) AS c${index}`,
    );
    const received = columns.map(
      ({ column_name: name, column_type: type }, index) => `CAST(c${index} AS ${type}) AS ${quoteName(name)}`,
    );
    const path = `${spillFolder(undefined)}.parquet`;
    const lease = await leaseEmbedded(this.settings);
    try {
      await this.run(
        `COPY (SELECT ${sent.join(', ')} FROM (${sql})) TO ${quoteText(path)} (FORMAT parquet, PRESERVE_ORDER true)`,
        parameters,
      );
      return await read(lease.connection, `SELECT ${received.join(', ')} FROM ${readParquetSql(path)}`);
    } finally {
      lease.release();
      await rm(path, { force: true });
    }
  }
}
