// The libraries through which a user may have opened a database. They are recognized by their shape, since each may
// be any copy or version.
import { quoteText, spillFolder } from '@millrace/columnar';
import { isRecord, type QueryParameter } from '@millrace/core';
import { readFile, rm } from 'node:fs/promises';

/** A `DuckDBInstance` of `@duckdb/node-api`. */
export interface DuckDBInstanceLike {
  connect(): Promise<{ runAndReadAll(sql: string): Promise<unknown> }>;
}

/** A `Database` of `duckdb-async`. */
export interface DuckDBAsyncLike {
  connect(): Promise<{ all(sql: string): Promise<unknown> }>;
  exec(sql: string): Promise<unknown>;
}

export type OpenDatabase = DuckDBInstanceLike | DuckDBAsyncLike;

/** A connection through either library. */
export interface ForeignDriver {
  /** Without parameters, `sql` may be several statements. */
  run(sql: string, parameters?: readonly QueryParameter[]): Promise<unknown>;
  /** The rows pass as JSON, which is exact for all that Millrace asks on its own behalf. */
  select<Row>(sql: string, parameters: readonly QueryParameter[]): Promise<Row[]>;
  interrupt(): void;
  close(): void | Promise<void>;
}

interface NodeApiConnection {
  run(sql: string, parameters?: QueryParameter[]): Promise<unknown>;
  runAndReadAll(sql: string, parameters?: QueryParameter[]): Promise<{ getRows(): [string][] }>;
  interrupt(): void;
  closeSync(): void;
}

interface DuckDBAsyncConnection {
  exec(sql: string): Promise<unknown>;
  close(): Promise<void>;
}

export function isOpenDatabase(given: unknown): given is OpenDatabase {
  const has = (method: string): boolean => isRecord(given) && typeof given[method] === 'function';
  return has('connect') && (has('closeSync') || (has('exec') && has('get_ddb_internal')));
}

/** Binding bytes needs a class from the user's copy of the library, so a statement that has any gets literals. */
function bind(sql: string, parameters: readonly QueryParameter[]): [string, QueryParameter[] | undefined] {
  if (parameters.some((value) => value instanceof Uint8Array)) return [withLiterals(sql, parameters), undefined];
  return [sql, parameters.length > 0 ? [...parameters] : undefined];
}

function wrapNodeApi(connection: NodeApiConnection): ForeignDriver {
  return {
    run: (sql, parameters = []) => connection.run(...bind(sql, parameters)),
    async select<Row>(sql: string, parameters: readonly QueryParameter[]): Promise<Row[]> {
      const result = await connection.runAndReadAll(
        ...bind(`SELECT CAST(to_json(_mr_row) AS VARCHAR) FROM (${sql}) AS _mr_row`, parameters),
      );
      return result.getRows().map(([json]) => JSON.parse(json) as Row);
    },
    interrupt: () => connection.interrupt(),
    close: () => connection.closeSync(),
  };
}

function toLiteral(value: QueryParameter): string {
  if (value instanceof Uint8Array) return `unhex('${Buffer.from(value).toString('hex')}')`;
  if (typeof value === 'number' && !Number.isSafeInteger(value)) return `CAST('${value}' AS DOUBLE)`;
  const isUnquoted = value === null || ['number', 'bigint', 'boolean'].includes(typeof value);
  return isUnquoted ? String(value) : quoteText(String(value));
}

function withLiterals(sql: string, parameters: readonly QueryParameter[]): string {
  if (parameters.length === 0) return sql;
  return `PREPARE _mr_statement AS ${sql}; EXECUTE _mr_statement(${parameters.map(toLiteral).join(', ')})`;
}

/**
 * Uses only `exec`. Every other method leaves a statement that cannot be freed, which keeps the file locked after the
 * user has closed the database, until it is garbage-collected.
 */
function wrapDuckDBAsync(connection: DuckDBAsyncConnection): ForeignDriver {
  const run: ForeignDriver['run'] = (sql, parameters = []) => connection.exec(withLiterals(sql, parameters));
  return {
    run,
    async select<Row>(sql: string, parameters: readonly QueryParameter[]): Promise<Row[]> {
      const path = `${spillFolder(undefined)}.jsonl`;
      try {
        const jsonRows = `SELECT to_json(_mr_row) AS json FROM (${sql}) AS _mr_row`;
        const asLines = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', PRESERVE_ORDER true";
        await run(`COPY (${jsonRows}) TO ${quoteText(path)} (${asLines})`, parameters);
        const lines = (await readFile(path, 'utf8')).split('\n').filter(Boolean);
        return lines.map((line) => JSON.parse(line) as Row);
      } finally {
        await rm(path, { force: true });
      }
    },
    // This library cannot interrupt a statement.
    interrupt: () => {},
    close: () => connection.close(),
  };
}

/** Opens a new connection, so that the user's transactions and session settings stay theirs. */
export async function connectDriver(database: OpenDatabase): Promise<ForeignDriver> {
  const connection: unknown = await database.connect();
  return 'exec' in database
    ? wrapDuckDBAsync(connection as DuckDBAsyncConnection)
    : wrapNodeApi(connection as NodeApiConnection);
}
