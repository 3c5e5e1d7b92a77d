// `scd2`: the current versions that the load no longer has retire, and the incoming rows that are new become versions.
import type { Write } from '@millrace/core';
import { KeyEvents, type RowHashes } from './change-history.js';
import { rootTable } from './columns.js';
import type { SqlDialect } from './dialect.js';
import { lookUpValue, STORED_ROW } from './key-comparison.js';
import { joinWithAnd, matchRows, type WriteRows } from './matching.js';
import { rowHashesSql } from './row-hashes.js';
import type { ScratchTables } from './scratch.js';
import { resolveTableRows, type TableRows } from './table-rows.js';

export interface HistoryDecision {
  /** A table with the `_mr_id` of the incoming root rows to leave out. The others are new versions. */
  readonly skipped: string;
  /**
   * The root row with the alias `STORED_ROW` retires if it meets any of these conditions. There is exactly one, unless
   * the dialect has an `anyOf` of its own.
   */
  readonly retired: readonly string[];
  /** A scalar subquery for the `_mr_valid_from` of the new versions, and the `_mr_valid_to` of those that retire. */
  readonly moment: string;
  /**
   * Under `keepsEachVersion`, the new versions have times of their own. This table has the `_mr_valid_from` and
   * `_mr_valid_to` of each, by its id in `_mr_version_id`.
   */
  readonly validity?: string;
}

/**
 * For a database that cannot hash rows unaided. It is given the rows that are about to be hashed, and gives the
 * dialect to hash them with. Since that is slow, only the versions that the load's keys match are then hashed.
 */
export type PrepareHashing = (rows: readonly TableRows[]) => Promise<SqlDialect>;

interface HistoryInputs {
  readonly write: Write;
  readonly scratch: ScratchTables;
  readonly rows: WriteRows;
  readonly prepareHashing: PrepareHashing | undefined;
}

/** When a version began, or ended if it has. */
export const LAST_CHANGE =
  'CASE WHEN _mr_valid_to IS NULL OR _mr_valid_to < _mr_valid_from THEN _mr_valid_from ELSE _mr_valid_to END';

/** The rows that meet any of the conditions. One that meets several may come more than once. */
function selectMatching(dialect: SqlDialect, rows: string, conditions: readonly string[]): string {
  const alternatives = dialect.anyOf([...new Set(conditions)]);
  const queries = alternatives.map((condition) => `SELECT * FROM ${rows} AS ${STORED_ROW} WHERE ${condition}`);
  return `(${queries.join(' UNION ALL ')})`;
}

/** Whether the row `hashed` has a value in this column that no row of the scratch table has. */
function isMissingFrom(dialect: SqlDialect, table: string, column: '_mr_id' | '_mr_hash'): string {
  return dialect.hasNoMatch(lookUpValue(`hashed.${column}`, table, column));
}

/** Some stored root rows, and their nested rows. */
function withNestedRows(roots: string, rows: WriteRows): TableRows {
  return (table) => {
    if (!table.parent) return roots;
    const rootIds = `SELECT _mr_id FROM ${roots} AS _mr_root`;
    return `(SELECT * FROM ${rows.stored(table)} AS _mr_nested WHERE _mr_root_id IN (${rootIds}))`;
  };
}

/** Skips the incoming rows that equal a current version or a later incoming row. Both tables have ids and hashes. */
async function skipUnchanged(scratch: ScratchTables, skipped: string, before: string, after: string): Promise<void> {
  const { dialect } = scratch.session;
  const place = dialect.comparable(['hashed._mr_id', 'uuid'], true);
  const newVersions = await scratch.keep(
    `SELECT ${dialect.first(place, 'desc')} AS _mr_place FROM ${after} AS hashed
     WHERE ${isMissingFrom(dialect, before, '_mr_hash')} GROUP BY _mr_hash`,
  );
  const isNoNewVersion = dialect.hasNoMatch(lookUpValue(place, newVersions, '_mr_place'));
  await scratch.add(skipped, `SELECT _mr_id FROM ${after} AS hashed WHERE ${isNoNewVersion}`);
}

/** Gives `HistoryDecision.moment`. It is after every stored time, even if this machine's clock is behind. */
async function chooseMoment(scratch: ScratchTables, versions: string, now: Date): Promise<string> {
  const { dialect } = scratch.session;
  const clock = dialect.timeLiteral(now, 'timestamp');
  const moment = `CASE WHEN _mr_latest >= ${clock} THEN ${dialect.addMicroseconds('_mr_latest', '1')} ELSE ${clock} END`;
  const latest = `SELECT max(${LAST_CHANGE}) AS _mr_latest FROM ${versions} AS _mr_row`;
  const table = await scratch.keep(`SELECT ${moment} AS _mr_moment FROM (${latest}) AS times`);
  return `(SELECT _mr_moment FROM ${table})`;
}

/** `compared` is the stored root rows to hash. The incoming rows in the table `skipped` get no hash. */
async function hashRows(
  { write, scratch, rows, prepareHashing }: HistoryInputs,
  compared: string,
  skipped?: string,
): Promise<RowHashes> {
  const { dialect } = scratch.session;
  const storedRows = withNestedRows(compared, rows);
  const incomingRows = await resolveTableRows(write.tables, (table) => rows.incoming(table));
  const hashing = (await prepareHashing?.([incomingRows, storedRows])) ?? dialect;
  const before = await scratch.keep(rowHashesSql(hashing, write, storedRows));
  const filter = skipped ? ` WHERE ${isMissingFrom(dialect, skipped, '_mr_id')}` : '';
  const after = await scratch.keep(`SELECT * FROM (${rowHashesSql(hashing, write, incomingRows)}) AS hashed${filter}`);
  return { before, after };
}

async function decideEachVersion(inputs: HistoryInputs, current: string, moment: string): Promise<HistoryDecision> {
  const { write, scratch, rows } = inputs;
  const events = await KeyEvents.collect(write, scratch, rows);
  const hashes = await hashRows(inputs, selectMatching(scratch.session.dialect, current, [events.hasEvent]));
  const skipped = await events.findUnchanged(hashes);
  const { validity, retires } = await events.planVersions(skipped, moment);
  return { skipped, retired: [retires], moment, validity };
}

export async function decideHistory(
  write: Write,
  scratch: ScratchTables,
  rows: WriteRows,
  now: Date,
  prepareHashing?: PrepareHashing,
): Promise<HistoryDecision> {
  const { dialect } = scratch.session;
  const versions = rows.stored(rootTable(write));
  const current = `(SELECT * FROM ${versions} AS _mr_version WHERE _mr_valid_to IS NULL)`;
  const inputs = { write, scratch, rows, prepareHashing };
  const moment = await chooseMoment(scratch, versions, now);
  if (write.keepsEachVersion) return decideEachVersion(inputs, current, moment);

  const { skipped, matches, isReplaceable, spared } = await matchRows(write, scratch, rows, current);
  // Without a merge key, the load stands for the whole table, so any version may retire.
  const hasMergeKey = write.mergeKey.length > 0;

  // A version with the content of an incoming row has its keys too, so a version that no key matches needs no hash.
  const comparesOnlyMatches = hasMergeKey && (prepareHashing !== undefined || dialect.indexing !== undefined);
  const compared = comparesOnlyMatches ? selectMatching(dialect, current, matches) : current;
  const { before, after } = await hashRows(inputs, compared, skipped);
  await skipUnchanged(scratch, skipped, before, after);

  const isOutdated = joinWithAnd(
    isMissingFrom(dialect, after, '_mr_hash'),
    spared && isMissingFrom(dialect, spared, '_mr_id'),
  );
  const isGone = `${STORED_ROW}._mr_id IN (SELECT _mr_id FROM ${before} AS hashed WHERE ${isOutdated})`;
  const retired = hasMergeKey
    ? dialect.anyOf(matches).map((isMatched) => joinWithAnd(isGone, isMatched, isReplaceable))
    : [joinWithAnd(isGone, isReplaceable)];
  return { skipped, retired, moment };
}
