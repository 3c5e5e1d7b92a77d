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
  /**
   * Gives a SELECT of the table's rows, unless the table no longer exists. It may fetch files into `folder`, which is
   * deleted when the query has ended.
   */
  select(table: string, folder: string, connection: DuckDBConnection): Promise<string | undefined>;
}

/** A statement that looks at the catalog needs every table. */
const READS_CATALOG = /\binformation_schema\b|\bduckdb_(?:tables|views|columns)\b|^\s*show\s+(?:all\s+)?tables\b/i;

/** Puts text in lower case, and turns each run of quotes and backslashes into one U+0000. */
const foldQuoting = (text: string): string => text.toLowerCase().replace(/["'`\\\0]+/g, '\0');

/** Gives the names that a statement may refer to, in any dialect: all that it has as whole words, however quoted. */
export function findMentionedNames(sql: string, names: readonly string[]): string[] {
  const text = foldQuoting(sql);
  const isInWord = (at: number): boolean => /[\p{L}\p{N}_]/u.test(text[at] ?? '');
  return names.filter((name) => {
    const word = foldQuoting(name);
    for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
      const startsWord = word.startsWith('\0') || !isInWord(at - 1);
      const endsWord = word.endsWith('\0') || !isInWord(at + word.length);
      if (startsWord && endsWord) return true;
    }
    return false;
  });
}

/** Makes a view for each of Millrace's own tables that is among the names. */
async function createRecordViews(
  connection: DuckDBConnection,
  readRecords: ReadRecords,
  names: readonly string[],
): Promise<void> {
  const rowsByTable = await readRecords(names);
  for (const { name, columns } of RECORD_TABLES) {
    const rows = rowsByTable[name];
    if (!rows) continue;
    const types = Object.fromEntries(columns.map((column) => [column.name, duckDBType(column)]));
    const parsed = `json_transform_strict($1, ${quoteText(JSON.stringify([types]))})`;
    const table = `_mr_held.main.${name}`;
    await connection.run(`CREATE TABLE ${table} AS SELECT unnest(${parsed}, recursive := true)`, [
      JSON.stringify(rows),
    ]);
    // A statement that would change a view fails, where on a table it would seem to work.
    await connection.run(`CREATE VIEW ${name} AS FROM ${table}`);
  }
}

async function withViews<Result>(
  options: EmbeddedQueryOptions,
  sql: string,
  work: (connection: DuckDBConnection) => Promise<Result>,
): Promise<Result> {
  checkReadOnly(sql);
  const { settings, records, dataset = 'main' } = options;
  const pickNeeded = (names: readonly string[]): readonly string[] =>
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
    const schema = `memory.${quoteName(dataset)}`;
    await connection.run(`ATTACH ':memory:' AS _mr_held; CREATE SCHEMA IF NOT EXISTS ${schema}; USE ${schema}`);
    await createRecordViews(connection, records, pickNeeded(RECORD_TABLES.map(({ name }) => name)));
    for (const [index, table] of pickNeeded(await options.names()).entries()) {
      const tableFolder = join(folder, String(index));
      await mkdir(tableFolder);
      const select = await options.select(table, tableFolder, connection);
      if (select !== undefined) await connection.run(`CREATE VIEW ${quoteName(table)} AS ${select}`);
    }
    return await inReadOnlyTransaction(connection, () => work(connection));
  } finally {
    connection.closeSync();
    instance.closeSync();
    await rm(folder, { recursive: true, force: true });
  }
}

/** Each query has its own DuckDB, and its own folder outside the working folder, which a run may empty at any time. */
export function embeddedQueries(options: EmbeddedQueryOptions): Pick<StepwiseTables<unknown>, 'query' | 'queryArrow'> {
  return {
    query: (sql, parameters) => withViews(options, sql, (connection) => queryRows(connection, sql, parameters)),
    queryArrow: (sql, parameters) => withViews(options, sql, (connection) => queryArrow(connection, sql, parameters)),
  };
}
