// A store saves and restores a dataset without Millrace's help. It exports:
//   name, servers
//   destination(millrace, place)   the destination. A place is `{ folder, dataset }`
//   save(place)                    the dataset, as JSON
//   restore(place, saved)
//   interruptCommit(place, load)   only with stepwise commits: makes the next one fail after its intent,
//                                  and gives a function that undoes that
import { DuckDBInstance } from '@duckdb/node-api';
import { join } from 'node:path';

export const name = 'duckdb';
export const servers = [];

const databaseFile = ({ folder }) => join(folder, 'shop.duckdb');

export const destination = (millrace, place) => millrace.duckdb(databaseFile(place));

async function withConnection(place, work) {
  const instance = await DuckDBInstance.create(databaseFile(place));
  const connection = await instance.connect();
  try {
    return await work(async (sql) => (await connection.runAndReadAll(sql)).getRows());
  } finally {
    connection.closeSync();
    instance.closeSync();
  }
}

const literal = (text) => (text === null ? 'NULL' : `'${text.replaceAll("'", "''")}'`);

export function save(place) {
  return withConnection(place, async (query) => {
    await query("SET TimeZone = 'UTC'");
    const statements = [];
    for (const [schema, table, create, comment] of await query(
      'SELECT schema_name, table_name, sql, comment FROM duckdb_tables() ORDER BY ALL',
    )) {
      const fullName = `"${schema}"."${table}"`;
      statements.push(`CREATE SCHEMA IF NOT EXISTS "${schema}"`, create);
      if (comment) statements.push(`COMMENT ON TABLE ${fullName} IS ${literal(comment)}`);
      for (const row of await query(`SELECT COLUMNS(*)::VARCHAR FROM ${fullName}`))
        statements.push(`INSERT INTO ${fullName} VALUES (${row.map(literal).join(', ')})`);
    }
    return statements.filter((sql, index) => !sql.startsWith('CREATE') || statements.indexOf(sql) === index);
  });
}

export function restore(place, statements) {
  return withConnection(place, async (query) => {
    for (const sql of statements) await query(sql);
  });
}
