import type { ConnectOptions, StoredTable } from '@millrace/core';
import type { ReadRecords, StepwiseTables } from '@millrace/connector';
import type { Database } from './database.js';
import { ATTEMPT_PREFIX, attemptOf, HEAD_TABLE, isWorkTable, prefixOfAttempt } from './names.js';
import { prepare } from './prepare.js';
import { Queries } from './queries.js';
import { textSql } from './sql.js';
import { TableStaging } from './staging.js';
import { applyStep, prepareDrop, type Step } from './steps.js';
import { columnTypeOf, parseType } from './types.js';
import { Workshop } from './workshop.js';

async function describe({ server, name: database }: Database, only?: readonly string[]): Promise<StoredTable[]> {
  if (only?.length === 0) return [];
  const isWanted = only ? `table IN (${only.map(textSql).join(', ')})` : 'true';
  const columns = 'arraySort(groupArray((position, name, type)))';
  const sql = `SELECT table, ${columns} AS columns FROM system.columns WHERE database = ${textSql(database)} AND ${isWanted} GROUP BY table ORDER BY table`;
  const tables = await server.select<{ table: string; columns: [number, string, string][] }>(sql);
  return tables
    .filter(({ table }) => !isWorkTable(table))
    .map((each) => ({
      name: each.table,
      columns: each.columns.map(([, name, type]) => ({ name, ...columnTypeOf(parseType(type)) })),
    }));
}

export function tablesOf(
  database: Database,
  { pipeline, settings }: ConnectOptions,
  records: ReadRecords,
): StepwiseTables<Step> {
  const { server } = database;
  const queries = new Queries(database, records);
  return {
    names: async () => (await database.list('')).map(({ name }) => name).filter((name) => !isWorkTable(name)),
    describe: (only) => describe(database, only),
    datasets: async () =>
      (
        await server.select<{ database: string }>(
          `SELECT database FROM system.tables WHERE name = '${HEAD_TABLE}' ORDER BY database`,
        )
      ).map((row) => row.database),
    query: (sql, parameters) => queries.rows(sql, parameters),
    queryArrow: (sql, parameters) => queries.arrow(sql, parameters),
    prepare: (write, attempt) => prepare(new Workshop(database, attempt, { ...settings, ...write.fileLimits }), write),
    prepareDrop: (names) => prepareDrop(database, names),
    apply: (step, signal) => applyStep(database, step, signal),
    attempts: async () => [...new Set((await database.list(ATTEMPT_PREFIX)).map(({ name }) => attemptOf(name)))],
    sweep: async (attemptId) => database.drop(await database.list(prefixOfAttempt(attemptId))),
    staging: new TableStaging(database, pipeline),
    close: () => server.close(),
  };
}
