import { quoteName } from '@millrace/columnar';
import type { QueryParameter, StoredTable } from '@millrace/core';
import { createHash } from 'node:crypto';
import type { SqlDataset } from '@millrace/connector/sql/session';
import type { Connection } from './connection.js';
import { POSTGRES_DIALECT, parsePostgresType } from './dialect.js';
import { rowsOf } from './values.js';

const IN_SCHEMA = 'relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)';
const IS_COLUMN = 'attnum > 0 AND NOT attisdropped';

/** One schema, over one connection. */
export class Dataset implements SqlDataset {
  readonly dialect = POSTGRES_DIALECT;
  readonly qualifiedName: string;

  constructor(
    readonly connection: Connection,
    readonly name: string,
  ) {
    this.qualifiedName = quoteName(name);
  }

  /** It asks first, since even IF NOT EXISTS needs the right to make schemas. Call it under `lock('dataset')`. */
  async create(): Promise<void> {
    if ((await this.select('SELECT 1 FROM pg_namespace WHERE nspname = $1', [this.name])).length === 0)
      await this.run(`CREATE SCHEMA ${this.qualifiedName}`);
  }

  table(name: string): string {
    return `${this.qualifiedName}.${quoteName(name)}`;
  }

  async run(sql: string, parameters?: readonly (QueryParameter | Uint8Array)[]): Promise<void> {
    await this.connection.send(sql, parameters);
  }

  async select<Row>(sql: string, parameters?: readonly QueryParameter[]): Promise<Row[]> {
    return rowsOf(await this.connection.send(sql, parameters)) as Row[];
  }

  /** Indexes and sequences too, which take names from the same stock. */
  async tableNames(): Promise<Set<string>> {
    const rows = await this.select<{ relname: string }>(`SELECT relname FROM pg_class WHERE ${IN_SCHEMA}`, [this.name]);
    return new Set(rows.map(({ relname }) => relname));
  }

  async columnTypes(table: string): Promise<Map<string, string>> {
    const sql = `SELECT attname, format_type(atttypid, atttypmod) AS type FROM pg_attribute WHERE attrelid = CAST($1 AS regclass) AND ${IS_COLUMN}`;
    return new Map(
      (await this.select<{ attname: string; type: string }>(sql, [this.table(table)])).map(({ attname, type }) => [
        attname,
        type,
      ]),
    );
  }

  async describe(only?: readonly string[]): Promise<StoredTable[]> {
    // An array of the catalog's own type for names lets the server use its index.
    const isWanted = only ? `relname = ANY (CAST(ARRAY(SELECT ${this.dialect.listItems('$2')}) AS name[]))` : 'true';
    const parameters = only ? [this.name, JSON.stringify(only)] : [this.name];
    const columns = 'json_agg(json_build_array(attname, format_type(atttypid, atttypmod)) ORDER BY attnum)';
    const sql = `SELECT relname AS name, ${columns} AS columns FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
      WHERE ${IN_SCHEMA} AND ${isWanted} AND relkind IN ('r', 'p', 'v', 'm', 'f') AND ${IS_COLUMN} GROUP BY relname ORDER BY relname`;
    const tables = await this.select<{ name: string; columns: [string, string][] }>(sql, parameters);
    return tables.map((table) => ({
      name: table.name,
      columns: table.columns.map(([name, type]) => ({ name, ...parsePostgresType(type) })),
    }));
  }

  /** The advisory lock for something in this dataset. Every release must give the same number, to exclude the others. */
  lockKey(kind: 'dataset' | 'pipeline' | 'table', name: string): bigint {
    return (
      createHash('sha256')
        .update(JSON.stringify(['millrace', this.name, kind, name]))
        .digest()
        .readBigUInt64BE() >> 1n
    );
  }

  /** Waits for other loads, and holds them off until the transaction ends. Always in one order, so that two never wait for each other. */
  async lock(kind: 'dataset' | 'table', names: readonly string[] = ['']): Promise<void> {
    const keys = names.map((name) => String(this.lockKey(kind, name.toLowerCase()))).sort();
    if (keys.length > 0) await this.run(keys.map((key) => `SELECT pg_advisory_xact_lock(${key})`).join('; '));
  }

  /** An abort never cuts COMMIT short. */
  async inTransaction<Result>(work: () => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    try {
      await this.run('BEGIN');
      const result = await (signal ? this.connection.abortably(work, signal) : work());
      await this.run('COMMIT');
      return result;
    } catch (error) {
      await this.run('ROLLBACK').catch(() => this.connection.sever());
      signal?.throwIfAborted();
      throw error;
    }
  }
}
