import type { ConnectOptions, StoredTable } from '@millrace/core';
import type { ReadRecords, StepwiseTables } from '@millrace/connector';
import { AttemptContext } from './attempt.js';
import type { ClickHouseDatabase } from './database.js';
import { prepareColumnDrop } from './drop-columns.js';
import {
  ATTEMPT_PREFIX,
  parseAttemptId,
  HEAD_TABLE,
  isWorkTable,
  attemptPrefix,
  PREVIOUS_PREFIX,
  toPreviousName,
} from './names.js';
import { prepare } from './prepare.js';
import { UserQueries } from './queries.js';
import { textSql } from './sql.js';
import { TableStaging } from './staging.js';
import { applyStep, prepareDrop, type ClickHouseStep } from './steps.js';
import { toColumnType, parseType } from './types.js';
import { undoStep } from './undo.js';

async function describe(
  { server, name: database }: ClickHouseDatabase,
  only?: readonly string[],
): Promise<StoredTable[]> {
  if (only?.length === 0) return [];
  const isWanted = only ? `table IN (${only.map(textSql).join(', ')})` : 'true';
  const tables = await server.select<{ table: string; columns: [position: number, name: string, type: string][] }>(
    `SELECT table, arraySort(groupArray((position, name, type))) AS columns FROM system.columns
     WHERE database = ${textSql(database)} AND ${isWanted} GROUP BY table ORDER BY table`,
  );
  return tables
    .filter(({ table }) => !isWorkTable(table))
    .map(({ table, columns }) => ({
      name: table,
      columns: columns.map(([, name, type]) => ({ name, ...toColumnType(parseType(type)) })),
    }));
}

/** The databases that have a journal. */
async function listDatasets({ server }: ClickHouseDatabase): Promise<string[]> {
  const sql = `SELECT database FROM system.tables WHERE name = '${HEAD_TABLE}' ORDER BY database`;
  const rows = await server.select<{ database: string }>(sql);
  return rows.map(({ database }) => database);
}

async function listUserTables(database: ClickHouseDatabase, only?: readonly string[]): Promise<string[]> {
  const tables = await database.list(only ?? '');
  return tables.map(({ name }) => name).filter((name) => !isWorkTable(name));
}

/** The ids of the attempts that still have tables. */
async function listAttempts(database: ClickHouseDatabase): Promise<string[]> {
  const tables = await database.list([ATTEMPT_PREFIX, PREVIOUS_PREFIX]);
  return [...new Set(tables.map(({ name }) => parseAttemptId(name)))];
}

async function sweepAttempt(database: ClickHouseDatabase, attemptId: string): Promise<void> {
  const prefix = attemptPrefix(attemptId);
  await database.drop(await database.list([prefix, toPreviousName(prefix)]));
}

export function openTables(
  database: ClickHouseDatabase,
  { pipeline, settings }: ConnectOptions,
  records: ReadRecords,
): StepwiseTables<ClickHouseStep> {
  const { server } = database;
  const queries = new UserQueries(database, records);
  return {
    years: database.holdsWideTimes ? [1, 9999] : undefined,
    names: (only) => listUserTables(database, only),
    describe: (only) => describe(database, only),
    datasets: () => listDatasets(database),
    query: (sql, parameters) => queries.rows(sql, parameters),
    queryInPages: (sql, _pageRows, take) => queries.pages(sql, take),
    queryArrow: (sql, parameters) => queries.arrow(sql, parameters),
    prepare: (write, attempt) =>
      prepare(new AttemptContext(database, attempt, { ...settings, ...write.fileLimits }), write),
    // What a view has been fed cannot be taken back, so that comes once all the load's tables have changed.
    combine: (steps) => steps.toSorted((a, b) => Number(a.action === 'feed') - Number(b.action === 'feed')),
    prepareDrop: (names) => prepareDrop(database, names),
    prepareColumnDrop: (tables, _attemptId, signal) => prepareColumnDrop(database, tables, signal),
    apply: (step, signal, fence) => applyStep(database, step, signal, fence),
    undo: (step, context) => undoStep(database, step, context),
    attempts: () => listAttempts(database),
    sweep: (attemptId) => sweepAttempt(database, attemptId),
    staging: new TableStaging(database, pipeline),
    close: () => server.close(),
  };
}
