// `query` for a destination that has no SQL of its own: the tables that a statement names become views in a DuckDB.
import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import {
  connectInUtc,
  DUCKDB_OPTIONS,
  duckDBSize,
  duckDBType,
  queryArrow,
  queryRows,
  quoteName,
  quoteText,
  spillFolder,
} from '@millrace/columnar';
import { splitBudget, type Settings } from '@millrace/core';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { inReadOnlyTransaction } from '../duckdb/read-only.js';
import { checkReadOnly } from '../sql/read-only.js';
import type { ReadRecords, StepwiseTables } from './contract.js';
import { RECORD_TABLES } from './record-tables.js';

export interface EmbeddedQueryOptions {
  readonly settings: Settings;
  readonly records: ReadRecords;
  /** A name that tables may be prefixed with. */
  readonly dataset?: string;
  names(): Promise<string[]>;
  /** A SELECT of the table's rows, unless it has gone. It may fetch files into `folder`, which goes when the query has ended. */
  select(table: string, folder: string, connection: DuckDBConnection): Promise<string | undefined>;
}

/** A statement that looks at the catalog needs every table. */
const READS_CATALOG = /\binformation_schema\b|\bduckdb_(?:tables|views|columns)\b|^\s*show\s+(?:all\s+)?tables\b/i;

/** Those of the names that a statement may mean, in any dialect: all that it has as whole words, in any case and quoting. */
export function findMentionedNames(sql: string, names: readonly string[]): string[] {
  const plain = (text: string): string =>
    text
      .toLowerCase()
      .replace(/["'`\\]/g, '\0')
      .replace(/\0+/g, '\0');
  const text = plain(` ${sql} `);
  const isWord = (at: number): boolean => /[\p{L}\p{N}_]/u.test(text[at] ?? '');
  return names.filter((name) => {
    const word = plain(name);
    for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
      if ((word.startsWith('\0') || !isWord(at - 1)) && (word.endsWith('\0') || !isWord(at + word.length))) return true;
    }
    return false;
  });
}

/** Shows the named ones among Millrace's own tables in a DuckDB. */
async function showRecords(
  connection: DuckDBConnection,
  records: ReadRecords,
  names: readonly string[],
): Promise<void> {
  for (const [name, rows] of Object.entries(await records(names))) {
    const { columns } = RECORD_TABLES.find((table) => table.name === name)!;
    const shape = JSON.stringify([Object.fromEntries(columns.map((column) => [column.name, duckDBType(column)]))]);
    await connection.run(
      `CREATE TABLE _mr_held.main.${name} AS SELECT unnest(json_transform_strict($1, ${quoteText(shape)}), recursive := true)`,
      [JSON.stringify(rows)],
    );
    // A view, so that a statement that would change it fails and does not seem to work.
    await connection.run(`CREATE VIEW ${name} AS FROM _mr_held.main.${name}`);
  }
}

async function withViews<Result>(
  options: EmbeddedQueryOptions,
  sql: string,
  work: (connection: DuckDBConnection) => Promise<Result>,
): Promise<Result> {
  checkReadOnly(sql);
  const { settings, records, dataset = 'main' } = options;
  const wanted = (names: readonly string[]): readonly string[] =>
    READS_CATALOG.test(sql) ? names : findMentionedNames(sql, names);
  const folder = spillFolder(undefined);
  const instance = await DuckDBInstance.create(':memory:', {
    ...DUCKDB_OPTIONS,
    threads: String(settings.cpuLimit),
    memory_limit: duckDBSize(splitBudget(settings).duckDB),
    temp_directory: join(folder, 'spill'),
  });
  const connection = await connectInUtc(instance);
  try {
    await mkdir(folder, { mode: 0o700 });
    await connection.run(
      `ATTACH ':memory:' AS _mr_held; CREATE SCHEMA IF NOT EXISTS memory.${quoteName(dataset)}; USE memory.${quoteName(dataset)}`,
    );
    await showRecords(connection, records, wanted(RECORD_TABLES.map(({ name }) => name)));
    for (const [index, table] of wanted(await options.names()).entries()) {
      const own = join(folder, String(index));
      await mkdir(own);
      const select = await options.select(table, own, connection);
      if (select !== undefined) await connection.run(`CREATE VIEW ${quoteName(table)} AS ${select}`);
    }
    return await inReadOnlyTransaction(connection, () => work(connection));
  } finally {
    connection.closeSync();
    instance.closeSync();
    await rm(folder, { recursive: true, force: true });
  }
}

/** Each query has a DuckDB and a folder of its own. They are outside the working folder, which a run may empty at any time. */
export function embeddedQueries(options: EmbeddedQueryOptions): Pick<StepwiseTables<unknown>, 'query' | 'queryArrow'> {
  return {
    query: (sql, parameters) => withViews(options, sql, (connection) => queryRows(connection, sql, parameters)),
    queryArrow: (sql, parameters) => withViews(options, sql, (connection) => queryArrow(connection, sql, parameters)),
  };
}
