// Under `scd2`, JSON that differs only in key order and nulls is no change. ClickHouse cannot tell that without
// rounding numbers, so the embedded DuckDB hashes each distinct text, and a table on the server keeps the hashes.
import { leaseEmbedded, queryRows } from '@millrace/columnar';
import { splitBudget, type TableData } from '@millrace/core';
import type { SqlDialect, SqlValue } from '@millrace/connector';
import { DUCKDB_DIALECT } from '@millrace/connector/sql/duckdb-dialect';
import type { TableRows } from '@millrace/connector/sql/table-rows';
import type { AttemptContext } from './attempt.js';
import { nameSql } from './sql.js';
import { readPages } from './values.js';

const LOOKUP_TABLE = '(key String, hash String) ENGINE = Join(ANY, LEFT, key) SETTINGS persistent = 0';
const DUCKDB_HASH_QUERY = `SELECT key, CAST(${DUCKDB_DIALECT.hash([['CAST(text AS JSON)', 'json']])} AS VARCHAR) AS hash
  FROM (SELECT unnest($1) AS key, unnest($2) AS text)`;

type JsonText = { key: string; text: string };

/** A short stand-in for the exact text, by which its hash is looked up. */
const keySql = (json: string): string => `hex(sipHash128(ifNull(${json}, '')))`;

async function* batchByBytes(pages: AsyncIterable<JsonText[]>, maxBytes: number): AsyncGenerator<JsonText[]> {
  let batch: JsonText[] = [];
  let bytes = 0;
  for await (const page of pages) {
    for (const row of page) {
      batch.push(row);
      bytes += row.key.length + row.text.length;
      if (bytes < maxBytes) continue;
      yield batch;
      batch = [];
      bytes = 0;
    }
  }
  if (batch.length > 0) yield batch;
}

/** Queries that together give each JSON value of these rows, as `_mr_text`. */
function jsonValueQueries(tables: readonly TableData[], rowSets: readonly TableRows[]): string[] {
  return tables.flatMap((table) => {
    const texts = table.columns.filter(({ type }) => type === 'json').map(({ name }) => `toString(${nameSql(name)})`);
    if (texts.length === 0) return [];
    return rowSets.map((rows) => `SELECT arrayJoin([${texts.join(', ')}]) AS _mr_text FROM ${rows(table)}`);
  });
}

async function fillLookupTable(context: AttemptContext, table: string, valueQueries: readonly string[]): Promise<void> {
  const { server } = context.database;
  const { signal } = context.attempt;
  const distinctTexts = `SELECT DISTINCT ${keySql('_mr_text')} AS key, CAST(_mr_text AS Nullable(String)) AS text
    FROM (${valueQueries.join(' UNION ALL ')}) WHERE _mr_text IS NOT NULL`;
  const lease = await leaseEmbedded(context.settings, signal);
  try {
    const pages = readPages(server.send(distinctTexts, { signal })) as AsyncIterable<JsonText[]>;
    for await (const batch of batchByBytes(pages, splitBudget(context.settings).page)) {
      const lists = [batch.map(({ key }) => key), batch.map(({ text }) => text)];
      const hashes = await queryRows(lease.connection, DUCKDB_HASH_QUERY, lists);
      const lines = hashes.map((row) => JSON.stringify(row)).join('\n');
      await server.insert(`${table} FORMAT JSONEachRow`, [lines], signal);
    }
  } finally {
    lease.release();
  }
}

/** Gives a dialect whose `hash` ignores key order and nulls in the JSON values of these rows. */
export async function prepareJsonHashing(
  context: AttemptContext,
  tables: readonly TableData[],
  rowSets: readonly TableRows[],
): Promise<SqlDialect> {
  const { dialect } = context.session;
  const valueQueries = jsonValueQueries(tables, rowSets);
  if (valueQueries.length === 0) return dialect;
  const table = await context.createTable('json', LOOKUP_TABLE);
  await fillLookupTable(context, table, valueQueries);

  // joinGet cannot take a database with a dot in its name, so it finds the table in the current database.
  const bareName = table.slice(nameSql(context.database.name).length + 1);
  const replaceJson = ([sql, type]: SqlValue): SqlValue =>
    type === 'json' ? [`joinGet(${bareName}, 'hash', ${keySql(sql)})`, 'text'] : [sql, type];
  return { ...dialect, hash: (values) => dialect.hash(values.map(replaceJson)) };
}
