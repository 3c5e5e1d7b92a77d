import { decodeRows, quoteName, type QueryParameter, type SqlDataset, type StoredTable } from '@millrace/connector';
import { createHash } from 'node:crypto';
import { parsePostgresType, POSTGRES_DIALECT } from './dialect.js';
import type { PostgresSession } from './session.js';

const IN_SCHEMA = 'relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)';
/** An array of the catalog's own type for names lets the server use its index. */
const IS_NAMED = 'relname = ANY (CAST(ARRAY(SELECT json_array_elements_text($2)) AS name[]))';
const IS_TABLE_OR_VIEW = "relkind IN ('r', 'p', 'v', 'm', 'f')";
const IS_USER_COLUMN = 'attnum > 0 AND NOT attisdropped';
const COLUMN_TYPE = 'format_type(atttypid, atttypmod)';

/** One schema, over one session: its catalog, its transactions and its advisory locks. */
export class PostgresDataset implements SqlDataset {
  readonly dialect = POSTGRES_DIALECT;

  constructor(
    protected readonly session: PostgresSession,
    readonly name: string,
  ) {}

  /** Looks first, since even IF NOT EXISTS needs the right to make schemas. Call it after `lockDataset`. */
  async create(): Promise<void> {
    const found = await this.select('SELECT 1 FROM pg_namespace WHERE nspname = $1', [this.name]);
    if (found.length === 0) await this.run(`CREATE SCHEMA ${quoteName(this.name)}`);
  }

  table(name: string): string {
    return `${quoteName(this.name)}.${quoteName(name)}`;
  }

  async run(sql: string, parameters?: readonly QueryParameter[]): Promise<void> {
    await this.session.send(sql, parameters);
  }

  async select<Row>(sql: string, parameters?: readonly QueryParameter[]): Promise<Row[]> {
    return decodeRows<Row>(await this.session.send(sql, parameters));
  }

  selectInPages<Row>(
    sql: string,
    parameters: readonly QueryParameter[],
    pageRows: number,
    take: (rows: Row[]) => void,
  ): Promise<void> {
    return this.session.transaction(async () => {
      await this.run(`DECLARE _mr_records NO SCROLL CURSOR FOR ${sql}`, parameters);
      const fetchPage = (): Promise<Row[]> => this.select<Row>(`FETCH ${pageRows} FROM _mr_records`);
      for (let rows = await fetchPage(); rows.length > 0; rows = await fetchPage()) take(rows);
    }, 'ROLLBACK');
  }

  /** Includes indexes and sequences, since a table cannot have the name of one. */
  async tableNames(only?: readonly string[]): Promise<Set<string>> {
    const rows = await this.select<{ relname: string }>(
      `SELECT relname FROM pg_class WHERE ${IN_SCHEMA} AND ${only ? IS_NAMED : 'true'}`,
      only ? [this.name, JSON.stringify(only)] : [this.name],
    );
    return new Set(rows.map(({ relname }) => relname));
  }

  async columnTypes(table: string): Promise<Map<string, string>> {
    const rows = await this.select<{ name: string; type: string }>(
      `SELECT attname AS name, ${COLUMN_TYPE} AS type FROM pg_attribute
       WHERE attrelid = CAST($1 AS regclass) AND ${IS_USER_COLUMN}`,
      [this.table(table)],
    );
    return new Map(rows.map(({ name, type }) => [name, type]));
  }

  async describeTables(only?: readonly string[]): Promise<StoredTable[]> {
    const isWanted = only ? IS_NAMED : 'true';
    const tables = await this.select<{ name: string; columns: [name: string, type: string][] }>(
      `SELECT relname AS name, json_agg(json_build_array(attname, ${COLUMN_TYPE}) ORDER BY attnum) AS columns
       FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
       WHERE ${IN_SCHEMA} AND ${isWanted} AND ${IS_TABLE_OR_VIEW} AND ${IS_USER_COLUMN}
       GROUP BY relname ORDER BY relname`,
      only ? [this.name, JSON.stringify(only)] : [this.name],
    );
    return tables.map((table) => ({
      name: table.name,
      columns: table.columns.map(([name, type]) => ({ name, ...parsePostgresType(type) })),
    }));
  }

  /** An abort stops the work, but never cuts COMMIT short. */
  async transaction(work: () => Promise<void>, signal?: AbortSignal): Promise<void> {
    try {
      await this.session.transaction(() => (signal ? this.session.abortably(work, signal) : work()));
    } catch (error) {
      signal?.throwIfAborted();
      throw error;
    }
  }

  lockDataset(): Promise<void> {
    return this.lockUntilCommit([this.lockKey('dataset', '')]);
  }

  lockTables(roots: readonly string[]): Promise<void> {
    return this.lockUntilCommit(roots.map((root) => this.lockKey('table', root.toLowerCase())));
  }

  /** The number of an advisory lock in this dataset. It must never change, so that releases exclude each other. */
  lockKey(kind: 'dataset' | 'pipeline' | 'table', name: string): bigint {
    const digest = createHash('sha256')
      .update(JSON.stringify(['millrace', this.name, kind, name]))
      .digest();
    return digest.readBigUInt64BE() >> 1n;
  }

  /** Locks are always taken in one order, so that two loads never wait for each other. */
  private async lockUntilCommit(keys: readonly bigint[]): Promise<void> {
    const statements = keys
      .map(String)
      .sort()
      .map((key) => `SELECT pg_advisory_xact_lock(${key})`);
    if (statements.length > 0) await this.run(statements.join('; '));
  }
}
