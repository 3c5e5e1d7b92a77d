import Sqlite from 'better-sqlite3';
import { sqlTable, type SqlTableOptions } from 'millrace';
import mysql from 'mysql2/promise';
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import pg from 'pg';
import { onTestFinished } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';

export const uniqueName = () => `sql_${randomBytes(6).toString('hex')}`;

/** A schema of one test's own. `at` is the part of the options that says where it is. */
export interface TestDatabase {
  name: string;
  at: { url: string; schema?: string };
  run: (sql: string) => Promise<any[]>;
}

type PostgresServer = 'postgres' | 'postgres18' | 'logical';
type MysqlServer = 'mariadb' | 'mysql' | 'mariadb-binlog' | 'mysql-binlog';

export async function postgresClient(schema: string, on: PostgresServer = 'postgres') {
  const client = new pg.Client({ connectionString: server(on).url });
  await client.connect();
  onTestFinished(() => client.end());
  const run = async (sql: string) => [await client.query(sql)].flat().at(-1)!.rows;
  await run(`CREATE SCHEMA IF NOT EXISTS ${schema}; SET search_path = ${schema}; SET TimeZone = 'UTC'`);
  return run;
}

export async function postgresDatabase(sql = '', on: PostgresServer = 'postgres'): Promise<TestDatabase> {
  const name = uniqueName();
  const run = await postgresClient(name, on);
  await run(sql);
  return { name, at: { url: `${server(on).url}?application_name=${name}`, schema: name }, run };
}

export async function mariadbClient(name: string, on: MysqlServer = 'mariadb') {
  const client = await mysql.createConnection({ uri: server(on).url, multipleStatements: true });
  onTestFinished(() => client.end());
  const run = async (sql: string) => (await client.query(sql))[0] as any[];
  await run(
    `CREATE DATABASE IF NOT EXISTS ${name} CHARACTER SET utf8mb4; USE ${name}; SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,ALLOW_INVALID_DATES'`,
  );
  if (on.startsWith('mysql')) await run('SET cte_max_recursion_depth = 10000000');
  return run;
}

export async function mariadbDatabase(sql = 'DO 0', on: MysqlServer = 'mariadb'): Promise<TestDatabase> {
  const name = uniqueName();
  const run = await mariadbClient(name, on);
  await run(sql);
  return { name, at: { url: `${server(on).url}/${name}` }, run };
}

export const postgres18Client = (schema: string) => postgresClient(schema, 'postgres18');
export const postgres18Database = (sql?: string) => postgresDatabase(sql, 'postgres18');
export const mysqlClient = (name: string) => mariadbClient(name, 'mysql');
export const mysqlDatabase = (sql?: string) => mariadbDatabase(sql, 'mysql');

export async function sqliteDatabase(sql = ''): Promise<TestDatabase> {
  const file = join(tempFolder(), 'source.db');
  const database = new Sqlite(file);
  onTestFinished(() => void database.close());
  database.exec(`PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; ${sql}`);
  return { name: 'main', at: { url: `sqlite:${file}` }, run: async (text) => (database.exec(text), []) };
}

/** Each with its way to spell a time without a zone, and the whole numbers from 1 as the column `n`. */
export const DATABASES = [
  {
    kind: 'PostgreSQL',
    open: postgresDatabase,
    datetime: 'timestamp',
    series: (count: number) => `generate_series(1, ${count}) AS numbers (n)`,
  },
  {
    kind: 'MariaDB',
    open: mariadbDatabase,
    datetime: 'datetime(6)',
    series: (count: number) => `(SELECT seq AS n FROM seq_1_to_${count}) AS numbers`,
  },
  {
    kind: 'SQLite',
    open: sqliteDatabase,
    datetime: 'datetime',
    series: (count: number) =>
      `(WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers LIMIT ${count}) SELECT n FROM numbers)`,
  },
  {
    kind: 'PostgreSQL 18',
    open: postgres18Database,
    datetime: 'timestamp',
    series: (count: number) => `generate_series(1, ${count}) AS numbers (n)`,
  },
  {
    kind: 'MySQL',
    open: mysqlDatabase,
    datetime: 'datetime(6)',
    series: (count: number) =>
      `(WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < ${count}) SELECT n FROM up) AS numbers`,
  },
];

/** The rows as user code sees them. */
export async function rowsFrom(options: SqlTableOptions) {
  const rows: Record<string, any>[] = [];
  for await (const page of sqlTable(options)) rows.push(...page);
  return rows;
}

export async function idsIn(pipe: { query(sql: string): Promise<any[]> }, table = 't', order = 'id') {
  return (await pipe.query(`SELECT id FROM ${table} ORDER BY ${order}`)).map(({ id }) => id);
}

export const failureOf = (run: Promise<unknown>): Promise<any> =>
  run.then(
    () => Promise.reject(new Error('It did not fail')),
    (error) => error,
  );

/** A user of the test's own. `settings` are its session's defaults. */
export async function postgresUser(database: TestDatabase, password: string, settings: Record<string, string> = {}) {
  const { name } = database;
  const defaults = Object.entries(settings).map(
    ([setting, value]) => `ALTER ROLE ${name} SET ${setting} = '${value}';`,
  );
  await database.run(
    `CREATE ROLE ${name} LOGIN PASSWORD '${password}'; GRANT USAGE ON SCHEMA ${name} TO ${name}; ${defaults.join('')}`,
  );
  return {
    url: `postgres://${name}:${encodeURIComponent(password)}@127.0.0.1:${new URL(database.at.url).port}/postgres?application_name=${name}`,
    schema: name,
  };
}
