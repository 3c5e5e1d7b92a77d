// EXCHANGE and ATTACH would act again if repeated. So whoever applies a step first renames its draft to a name of their
// own, and sends one such statement under that name. Whoever comes later takes the draft the same way, which makes the
// earlier name useless, and only then looks whether the step has been done. A process that slept can thus do nothing.
import { PipelineError } from '@millrace/core';
import { setTimeout } from 'node:timers/promises';
import { foreignTableError } from '@millrace/connector/sql/ddl';
import type { Database } from './database.js';
import { CODES, hasCode } from './failures.js';
import { DROP_PREFIX, newToken } from './names.js';
import type { Call } from './server.js';
import { DROP_SETTINGS } from './settings.js';
import { textSql } from './sql.js';

/** Makes a draft a new table, swaps it for the table, or adds its parts to the table. `uuid` is the draft's. */
export interface Publication {
  readonly action: 'create' | 'exchange' | 'attach';
  readonly table: string;
  readonly draft: string;
  readonly uuid: string;
}

/** `uuid` tells the table from a later one of that name. */
interface Removal {
  readonly action: 'drop';
  readonly table: string;
  readonly uuid: string;
}

export type Step = Publication | Removal;

const uuidOf = async (database: Database, table: string, call: Call): Promise<string | undefined> =>
  (await database.list(table, call)).find(({ name }) => name === table)?.uuid;

/** A rename uses its draft up, so it needs no claim. */
async function create(database: Database, { table, draft }: Publication, call: Call): Promise<void> {
  try {
    await database.server.run(`RENAME TABLE ${database.table(draft)} TO ${database.table(table)}`, call);
  } catch (error) {
    if (!hasCode(error, CODES.unknownTable, CODES.tableExists)) throw error;
    if (await uuidOf(database, draft, call)) throw foreignTableError(table);
  }
}

/** The parts are added all at once, so a few ids tell. Some are taken from each partition, since a TTL may have emptied others. */
async function isAttached({ server }: Database, draft: string, target: string, call: Call): Promise<boolean> {
  return (
    (
      await server.select(
        `SELECT 1 FROM ${target} WHERE _mr_id IN (SELECT _mr_id FROM ${draft} LIMIT 1000 BY _partition_id) LIMIT 1`,
        call,
      )
    ).length > 0
  );
}

async function publishClaimed(
  database: Database,
  step: Publication,
  claimed: string,
  isFirstTry: boolean,
  call: Call,
): Promise<void> {
  const { server } = database;
  const [draft, target] = [database.table(claimed), database.table(step.table)];
  // After an exchange, the draft's name holds the old table.
  if (!isFirstTry && (await uuidOf(database, claimed, call)) !== step.uuid)
    return server.run(`DROP TABLE ${draft}`, { ...call, settings: DROP_SETTINGS });
  // Someone has dropped the table meanwhile.
  if (!isFirstTry && !(await uuidOf(database, step.table, call)))
    return server.run(`RENAME TABLE ${draft} TO ${target}`, call);
  if (step.action === 'exchange') return server.run(`EXCHANGE TABLES ${draft} AND ${target}`, call);
  if (isFirstTry || !(await isAttached(database, draft, target, call)))
    await server.run(`ALTER TABLE ${target} ATTACH PARTITION ALL FROM ${draft}`, call);
  // Within the step: once a later load has removed these rows, nothing would show that they had been added.
  await server.run(`DROP TABLE ${draft}`, { ...call, settings: DROP_SETTINGS });
}

async function publish(database: Database, step: Publication, call: Call): Promise<void> {
  let held: string | undefined = step.draft;
  for (let tries = 0; held !== undefined; tries++) {
    const claimed = `${step.draft}_${newToken()}`;
    try {
      await database.server.run(`RENAME TABLE ${database.table(held)} TO ${database.table(claimed)}`, call);
      return await publishClaimed(database, step, claimed, tries === 0, call);
    } catch (error) {
      if (!hasCode(error, CODES.unknownTable)) throw error;
    }
    // Uneven, so that two who keep taking the draft from each other fall out of step.
    await setTimeout(Math.random() * Math.min(tries * 200, 2000), undefined, { signal: call.signal });
    held = (await database.list(step.draft, call))[0]?.name;
  }
}

/** The drop stops at a ticket that is gone, and whoever finishes the step takes all tickets away. */
async function remove(database: Database, { table, uuid }: Removal, call: Call): Promise<void> {
  const prefix = `${DROP_PREFIX}${uuid.replaceAll('-', '')}_`;
  const ticket = database.table(`${prefix}${newToken()}`);
  await database.server.run(`CREATE TABLE ${ticket} (ticket UInt8) ENGINE = Null`, call);
  try {
    if ((await uuidOf(database, table, call)) === uuid)
      await database.server.run(`DROP TABLE ${ticket}, ${database.table(table)}`, { ...call, settings: DROP_SETTINGS });
  } catch (error) {
    if (!hasCode(error, CODES.unknownTable)) throw error;
  }
  await database.drop(await database.list(prefix, call), call);
}

export function applyStep(database: Database, step: Step, signal: AbortSignal): Promise<void> {
  // So that nobody looks or takes over while a statement of this step is still running.
  const call = { signal, lock: step.uuid };
  if (step.action === 'drop') return remove(database, step, call);
  return step.action === 'create' ? create(database, step, call) : publish(database, step, call);
}

export async function prepareDrop(database: Database, names: readonly string[]): Promise<Step[]> {
  if (names.length === 0) return [];
  const where = `database = ${textSql(database.name)} AND name IN (${names.map(textSql).join(', ')})`;
  const tables = await database.server.select<{ name: string; uuid: string; users: string[] }>(
    `SELECT name, uuid, loading_dependent_table AS users FROM system.tables WHERE ${where}`,
  );
  const used = tables.find(({ users }) => users.length > 0);
  if (used)
    throw new PipelineError(
      'DESTINATION_FAILED',
      `Cannot drop "${used.name}", since "${used.users[0]}" depends on it. Drop that first.`,
    );
  return tables.map(({ name, uuid }) => ({ action: 'drop', table: name, uuid }));
}
