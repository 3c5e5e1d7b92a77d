// Decides whether a load can be undone, and works out what that changes.
import { quoteName } from '@millrace/columnar';
import {
  PipelineError,
  rootTableName,
  type LoadEffect,
  type ResourceId,
  type ResourceState,
  type Rollback,
  type Schema,
} from '@millrace/core';
import { isSameResource } from '../catalog.js';
import { askDestination } from '../compare/reread.js';
import { queryDestination } from '../compare/stored-pages.js';
import { isIncrementalState, parseState, type StateDocument } from '../incremental/state-document.js';
import type { StoredCursorValue } from '../incremental/ordered-value.js';
import { timeOfLoad } from '../packages/load-id.js';
import { listQuarantinedLoads, type QuarantinedLoad } from '../quarantine/stored-quarantine.js';
import type { Session } from '../run/session.js';
import type { EarlierState } from './earlier-state.js';
import { adviseRepair, type Repair } from './repair-advice.js';
import { readEarlierState } from './restore-state.js';
import {
  checkNotDamaged,
  checkNothingWaits,
  readNeighbours,
  readStoredLoad,
  type Neighbours,
  type StoredLoad,
} from './stored-load.js';

export interface UndoneTable {
  readonly name: string;
  /** How many rows of the load it has. */
  readonly rows: number;
  /** Whether it goes back to its version before the load, so that changed and deleted rows return. */
  readonly isRolledBack: boolean;
}

/** A resource whose cursor, remembered files and `ctx.state` go back. */
export interface RestoredResource extends ResourceId {
  /** Whether it then starts from the beginning. */
  readonly startsAnew: boolean;
  /** The value that its own cursor goes back to. */
  readonly cursor?: { readonly path: string; readonly value: StoredCursorValue };
}

export interface UndoPlan {
  readonly loadId: string;
  readonly isLatest: boolean;
  readonly tables: readonly UndoneTable[];
  readonly quarantinedRows: number;
  readonly restored: readonly RestoredResource[];
  /** The keys under which a run may load again. */
  readonly idempotencyKeys: readonly string[];
  /** For cursors that stay: the commands that load the rows again. */
  readonly repairs: readonly Repair[];
}

export interface StateRestoration {
  readonly current: ResourceState;
  readonly earlier: EarlierState;
}

/** A plan, with what it takes to carry it out. */
export interface Undo {
  readonly plan: UndoPlan;
  readonly load: StoredLoad;
  readonly neighbours: Neighbours;
  readonly restorations: readonly StateRestoration[];
  readonly quarantined: readonly QuarantinedLoad[];
}

export const toRollback = (loadId: string): Rollback => ({ loadId, startedMs: timeOfLoad(loadId) });

export const findEffect = ({ tables }: StoredLoad, schema: Schema): LoadEffect | undefined =>
  tables[rootTableName(schema)]?.effect;

const isIncremental = (document: StateDocument): boolean =>
  isIncrementalState(document) || document.writing?.hasCursor === true;

/** Says why the rows of one root table cannot be put back as they were, if so. */
async function findTableObstacle(
  load: StoredLoad,
  schema: Schema,
  isLatest: boolean,
  session: Session,
): Promise<string | undefined> {
  const effect = findEffect(load, schema);
  if (effect === 'append') return undefined;
  if (effect === undefined)
    return 'an earlier version of Millrace loaded it, and did not record whether it only added rows';
  if (effect === 'replay') return 'it replayed rows, which cannot go back into the quarantine';
  const change = `it was no append, and may have changed or deleted rows of "${rootTableName(schema)}"`;
  const { client } = session;
  if (!client.findRollbackObstacle) return `${change}. This destination keeps no earlier version of a table`;
  if (!isLatest) return `${change}. Only a resource's latest load can be rolled back`;
  if (effect === 'rebuild')
    return `it changed the columns of "${rootTableName(schema)}", or deleted other resources' rows`;
  const names = schema.tables.map(({ name }) => name);
  return askDestination(session, async () => client.findRollbackObstacle?.(names, toRollback(load.loadId)));
}

async function cannotUndo(load: StoredLoad, reason: string, session: Session): Promise<PipelineError> {
  const lines = [`Load ${load.loadId} cannot be undone: ${reason}.`, 'To repair its rows, mend the source and run:'];
  const commands: string[] = [];
  for (const unit of load.units) commands.push((await adviseRepair(load.loadId, unit, load.schemas, session)).command);
  lines.push(...commands.map((command) => `  ${command}`));
  if (commands.some((command) => command.includes(' --from ')))
    lines.push('To also remove rows that should not be there, or to change appended ones, use --refresh instead.');
  return new PipelineError('INVALID_OPTION', lines.join('\n'));
}

async function checkMayUndo(load: StoredLoad, { isLatest }: Neighbours, session: Session): Promise<void> {
  if (load.states.some((state) => parseState(state).writing?.isChangeLog)) {
    throw new PipelineError(
      'INVALID_OPTION',
      `Load ${load.loadId} cannot be undone: it came from a change log, which was told that those changes are stored ` +
        'and does not give them again. To make the tables match the source, run "millrace verify --repair".',
    );
  }
  if (!session.abilities.matchesKeySets)
    throw await cannotUndo(load, 'this destination cannot delete single rows of what it has published', session);
  for (const schema of load.schemas) {
    const obstacle = await findTableObstacle(load, schema, isLatest, session);
    if (obstacle) throw await cannotUndo(load, obstacle, session);
  }
}

/** Finds the earlier state of each resource whose state the load wrote. */
async function planRestorations(
  load: StoredLoad,
  { previousLoadIds }: Neighbours,
  session: Session,
): Promise<StateRestoration[]> {
  const restorations: StateRestoration[] = [];
  for (const current of load.states.filter(({ loadId }) => loadId === load.loadId)) {
    const earlier = await readEarlierState(current, session);
    const mayBeOutdated = earlier?.isUnchecked && previousLoadIds.some((id) => id > (earlier.basedOn ?? ''));
    if (!earlier || (mayBeOutdated && isIncremental(parseState(current))))
      throw await cannotUndo(load, `the state that "${current.resource}" had before it is not known`, session);
    restorations.push({ current, earlier });
  }
  return restorations;
}

function describeRestoration({ current, earlier }: StateRestoration): RestoredResource[] {
  const { source, resource } = current;
  const before = parseState(earlier.basedOn === null ? undefined : { resource, state: earlier.state });
  if (earlier.isBackfill) return [];
  if (!isIncremental(before) && !isIncremental(parseState(current))) return [];
  const value = before.cursor?.values[''];
  const cursor = before.cursor && value !== undefined && { cursor: { path: before.cursor.path, value } };
  return [{ source, resource, startsAnew: !isIncrementalState(before), ...cursor }];
}

async function countLoadedRows(load: StoredLoad, schema: Schema, session: Session): Promise<UndoneTable[]> {
  const isRolledBack = findEffect(load, schema) !== 'append';
  const rootRows = `FROM ${quoteName(rootTableName(schema))} WHERE _mr_load_id = $1`;
  const tables: UndoneTable[] = [];
  for (const { name, parent } of schema.tables) {
    const from = parent ? `FROM ${quoteName(name)} WHERE _mr_root_id IN (SELECT _mr_id ${rootRows})` : rootRows;
    const [counted] = await queryDestination(session, `SELECT count(*) AS total ${from}`, [load.loadId]);
    const rows = Number(counted?.['total']);
    if (rows > 0 || isRolledBack) tables.push({ name, rows, isRolledBack });
  }
  return tables;
}

/** Throws if the load cannot be undone, and says what repairs it instead. */
export async function planUndo(loadId: string, session: Session): Promise<Undo> {
  const load = await readStoredLoad(loadId, session);
  await checkNothingWaits(load, session);
  await checkNotDamaged(load, session);
  const neighbours = await readNeighbours(load, session);
  await checkMayUndo(load, neighbours, session);
  const { isLatest } = neighbours;
  const restorations = isLatest ? await planRestorations(load, neighbours, session) : [];

  const tables: UndoneTable[] = [];
  for (const schema of load.schemas) tables.push(...(await countLoadedRows(load, schema, session)));
  const quarantined = (await listQuarantinedLoads(session)).filter((each) => each.loadId === loadId);
  const quarantinedRows = quarantined.reduce((sum, { rows }) => sum + rows, 0);
  if (tables.length + quarantinedRows + restorations.length === 0)
    throw new PipelineError('INVALID_OPTION', `There is nothing to undo: no table has rows from load ${loadId}.`);

  const restored = restorations.flatMap(describeRestoration);
  const repairs: Repair[] = [];
  for (const unit of load.units) {
    const goesBack = unit.resources.some((resource) => restored.some((other) => isSameResource(other, resource)));
    if (goesBack || !unit.resources.some(isIncremental)) continue;
    const repair = await adviseRepair(loadId, unit, load.schemas, session);
    // A later backfill would take the parent's rows as a sign of which rows the transformers have.
    const mayMisleadBackfill = unit.resources.length > 1 && unit.resources.some(({ cursor }) => cursor);
    if (mayMisleadBackfill && repair.command.endsWith(' --refresh'))
      throw await cannotUndo(load, "no backfill could restore its transformers' rows", session);
    repairs.push(repair);
  }
  const idempotencyKeys = [
    ...new Set([load, ...neighbours.laterKeyLoads].flatMap((each) => each.idempotencyKey ?? [])),
  ];
  const plan = { loadId, isLatest, tables, quarantinedRows, restored, idempotencyKeys, repairs };
  return { plan, load, neighbours, restorations, quarantined };
}
