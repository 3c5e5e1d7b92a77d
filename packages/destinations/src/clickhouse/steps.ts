// EXCHANGE and ATTACH would act again if repeated. So whoever applies a step first renames its draft to a name of their
// own, and sends one such statement under that name. Whoever comes later takes the draft the same way, which makes the
// earlier name useless, and only then looks whether the step has been done. So a process that stalled can do nothing.
import { PipelineError } from '@millrace/core';
import { retryDelayMs, sleep } from '@millrace/network';
import { foreignTableError } from '@millrace/connector/sql/ddl';
import type { ClickHouseDatabase } from './database.js';
import { CODES, hasCode } from './failures.js';
import { DROP_PREFIX, newToken } from './names.js';
import type { StatementOptions } from './server.js';
import { DROP_SETTINGS } from './settings.js';
import { textSql } from './sql.js';

/** Makes a draft a new table, swaps it for the table, or adds its parts to the table. `uuid` is the draft's. */
export interface PublishStep {
  readonly action: 'create' | 'exchange' | 'attach';
  readonly table: string;
  readonly draft: string;
  readonly uuid: string;
}

/** `uuid` tells the table from a later one of that name. */
interface DropTableStep {
  readonly action: 'drop';
  readonly table: string;
  readonly uuid: string;
}

export type ClickHouseStep = PublishStep | DropTableStep;

async function findUuid(
  database: ClickHouseDatabase,
  table: string,
  options: StatementOptions,
): Promise<string | undefined> {
  const tables = await database.list(table, options);
  return tables.find(({ name }) => name === table)?.uuid;
}

/** A rename uses its draft up, so it needs no claim. */
async function create(
  database: ClickHouseDatabase,
  { table, draft }: PublishStep,
  options: StatementOptions,
): Promise<void> {
  try {
    await database.server.run(`RENAME TABLE ${database.table(draft)} TO ${database.table(table)}`, options);
  } catch (error) {
    if (!hasCode(error, CODES.unknownTable, CODES.tableExists)) throw error;
    if (await findUuid(database, draft, options)) throw foreignTableError(table);
  }
}

/**
 * Whether the draft's parts have been added to the target. They are added all at once, so a few ids tell. Some ids are
 * taken from each partition, since a TTL may have emptied others.
 */
async function isAttached(
  { server }: ClickHouseDatabase,
  draft: string,
  target: string,
  options: StatementOptions,
): Promise<boolean> {
  const sample = `SELECT _mr_id FROM ${draft} LIMIT 1000 BY _partition_id`;
  const rows = await server.select(`SELECT 1 FROM ${target} WHERE _mr_id IN (${sample}) LIMIT 1`, options);
  return rows.length > 0;
}

/** `claimed` is the draft's name now. On the first try it had its original name, so nobody has begun the step. */
async function publishClaimed(
  database: ClickHouseDatabase,
  step: PublishStep,
  claimed: string,
  isFirstTry: boolean,
  options: StatementOptions,
): Promise<void> {
  const { server } = database;
  const draft = database.table(claimed);
  const target = database.table(step.table);
  const dropDraft = (): Promise<void> => server.run(`DROP TABLE ${draft}`, { ...options, settings: DROP_SETTINGS });
  if (!isFirstTry) {
    // After an exchange, the draft's name holds the old table.
    const isExchanged = (await findUuid(database, claimed, options)) !== step.uuid;
    if (isExchanged) return dropDraft();
    const isTargetDropped = (await findUuid(database, step.table, options)) === undefined;
    if (isTargetDropped) return server.run(`RENAME TABLE ${draft} TO ${target}`, options);
  }
  if (step.action === 'exchange') return server.run(`EXCHANGE TABLES ${draft} AND ${target}`, options);
  if (isFirstTry || !(await isAttached(database, draft, target, options)))
    await server.run(`ALTER TABLE ${target} ATTACH PARTITION ALL FROM ${draft}`, options);
  // The draft must go within the step. Once a later load has removed these rows, nothing would show they were added.
  await dropDraft();
}

async function publish(database: ClickHouseDatabase, step: PublishStep, options: StatementOptions): Promise<void> {
  let currentName: string | undefined = step.draft;
  for (let tries = 0; currentName !== undefined; tries++) {
    const claimed = `${step.draft}_${newToken()}`;
    try {
      await database.server.run(`RENAME TABLE ${database.table(currentName)} TO ${database.table(claimed)}`, options);
      return await publishClaimed(database, step, claimed, tries === 0, options);
    } catch (error) {
      if (!hasCode(error, CODES.unknownTable)) throw error;
    }
    // The wait is random, so that two processes do not keep taking the draft from each other.
    await sleep(retryDelayMs({ firstDelayMs: 50, maxDelayMs: 2000 }, tries + 1), options.signal);
    const [renamed] = await database.list(step.draft, options);
    currentName = renamed?.name;
  }
}

/**
 * Each try makes an empty table, its ticket, and names that first in its DROP, which stops at a table that is missing.
 * Whoever finishes the step drops all tickets, so a process that stalled cannot drop a later table of the same name.
 */
async function remove(
  database: ClickHouseDatabase,
  { table, uuid }: DropTableStep,
  options: StatementOptions,
): Promise<void> {
  const prefix = `${DROP_PREFIX}${uuid.replaceAll('-', '')}_`;
  const ticket = database.table(`${prefix}${newToken()}`);
  await database.server.run(`CREATE TABLE ${ticket} (ticket UInt8) ENGINE = Null`, options);
  try {
    if ((await findUuid(database, table, options)) === uuid)
      await database.server.run(`DROP TABLE ${ticket}, ${database.table(table)}`, {
        ...options,
        settings: DROP_SETTINGS,
      });
  } catch (error) {
    if (!hasCode(error, CODES.unknownTable)) throw error;
  }
  await database.drop(await database.list(prefix, options), options);
}

export function applyStep(database: ClickHouseDatabase, step: ClickHouseStep, signal: AbortSignal): Promise<void> {
  // The lock keeps others from looking or taking over while a statement of this step is still running.
  const options = { signal, lock: step.uuid };
  if (step.action === 'drop') return remove(database, step, options);
  return step.action === 'create' ? create(database, step, options) : publish(database, step, options);
}

export async function prepareDrop(database: ClickHouseDatabase, names: readonly string[]): Promise<ClickHouseStep[]> {
  if (names.length === 0) return [];
  const where = `database = ${textSql(database.name)} AND name IN (${names.map(textSql).join(', ')})`;
  const tables = await database.server.select<{ name: string; uuid: string; dependents: string[] }>(
    `SELECT name, uuid, loading_dependent_table AS dependents FROM system.tables WHERE ${where}`,
  );
  const used = tables.find(({ dependents }) => dependents.length > 0);
  if (used)
    throw new PipelineError(
      'DESTINATION_FAILED',
      `Cannot drop "${used.name}", since "${used.dependents[0]}" depends on it. Drop that first.`,
    );
  return tables.map(({ name, uuid }) => ({ action: 'drop', table: name, uuid }));
}
