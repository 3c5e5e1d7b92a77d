// Under `scd2`, JSON that differs only in key order and nulls is no change. ClickHouse cannot tell that without
// rounding numbers, so each distinct text goes through the embedded DuckDB, and a table keeps what that made of it.
import { leaseEmbedded, queryRows } from '@millrace/columnar';
import { splitBudget, type TableData } from '@millrace/core';
import { DUCKDB_DIALECT } from '@millrace/connector/sql/duckdb-dialect';
import type { RowsOf } from './history.js';
import { nameSql } from './sql.js';
import { pagesOf } from './values.js';
import type { Workshop } from './workshop.js';

const HASH_SQL = `SELECT key, CAST(${DUCKDB_DIALECT.hash([['CAST(text AS JSON)', 'json']])} AS VARCHAR) AS content FROM (SELECT unnest($1) AS key, unnest($2) AS text)`;

type Text = { key: string; text: string };

const keySql = (json: string): string => `hex(sipHash128(ifNull(${json}, '')))`;

async function* batchesOf(pages: AsyncIterable<Text[]>, bytes: number): AsyncGenerator<Text[]> {
  let [batch, size]: [Text[], number] = [[], 0];
  for await (const page of pages) {
    for (const row of page) {
      batch.push(row);
      if ((size += row.key.length + row.text.length) < bytes) continue;
      yield batch;
      [batch, size] = [[], 0];
    }
  }
  if (batch.length > 0) yield batch;
}

/** Gives the SQL for the content of a JSON value from these rows. */
export async function contentOfJson(
  shop: Workshop,
  tables: readonly TableData[],
  sides: readonly RowsOf[],
): Promise<(json: string) => string> {
  const texts = tables.flatMap((table) => {
    const columns = table.columns.filter(({ type }) => type === 'json').map(({ name }) => `toString(${nameSql(name)})`);
    return columns.length > 0
      ? sides.map((rowsOf) => `SELECT arrayJoin([${columns.join(', ')}]) AS _mr_text FROM ${rowsOf(table)}`)
      : [];
  });
  if (texts.length === 0) return (json) => json;
  const {
    database,
    attempt: { signal },
    settings,
  } = shop;
  const contents = await shop.scratch(
    'json',
    '(key String, content String) ENGINE = Join(ANY, LEFT, key) SETTINGS persistent = 0',
  );
  const distinct = `SELECT DISTINCT ${keySql('_mr_text')} AS key, CAST(_mr_text AS Nullable(String)) AS text FROM (${texts.join(' UNION ALL ')}) WHERE _mr_text IS NOT NULL`;
  const lease = await leaseEmbedded(settings, signal);
  try {
    for await (const batch of batchesOf(
      pagesOf(database.server.send(distinct, { signal })) as AsyncIterable<Text[]>,
      splitBudget(settings).page,
    )) {
      const rows = await queryRows(lease.connection, HASH_SQL, [
        batch.map(({ key }) => key),
        batch.map(({ text }) => text),
      ]);
      await database.server.insert(
        `${contents} FORMAT JSONEachRow`,
        [rows.map((row) => JSON.stringify(row)).join('\n')],
        signal,
      );
    }
  } finally {
    lease.release();
  }
  // It cannot take a database with a dot in its name, so the table is looked up in the current one.
  return (json) => `joinGet(${contents.slice(nameSql(database.name).length + 1)}, 'content', ${keySql(json)})`;
}
