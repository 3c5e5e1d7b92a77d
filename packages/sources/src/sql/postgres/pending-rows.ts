// A standby hides the age of its primary's transactions, as a primary does those of other users. But a transaction gets
// an id at its first write, ids rise, and each row has that of its writer. So older rows show where a writer began.
import { setTimeout } from 'node:timers/promises';
import type { DatabaseAddress } from '../address.js';
import { buildSelect, firstRow, withConditions, type PendingRowSearch, type Relation } from '../session.js';
import { tableOid } from './catalog.js';
import type { PgConnection } from './connection.js';

const MAX_WAIT_MS = 1000;
const POLL_MS = 20;

const OLDEST_WRITER = 'txid_snapshot_xmin(txid_current_snapshot())';
/** `age` counts back from the next id, and takes ids of 32 bits. */
const OLDEST_WRITER_AGE = `age((${OLDEST_WRITER} % 4294967296)::text::xid)`;

/** By database, the writer that the last table waited for in vain, and that the next need not wait for. */
const longWriters = new WeakMap<DatabaseAddress, bigint>();

/** Gives the lowest id of a transaction that the snapshot does not see. */
export async function findOldestWriter(connection: PgConnection): Promise<bigint> {
  return BigInt(await connection.text(`SELECT ${OLDEST_WRITER}`));
}

/** Gives the writers that are open a moment to end, as nearly all do. The result is the first id after theirs. */
export async function waitForWriters(connection: PgConnection, address: DatabaseAddress): Promise<bigint> {
  const sql = `SELECT ${OLDEST_WRITER}, ${OLDEST_WRITER} + ${OLDEST_WRITER_AGE}`;
  const [oldestText, nextText] = firstRow(await connection.rows<[string, string]>(sql));
  const nextId = BigInt(nextText ?? 0);
  const endMs = performance.now() + MAX_WAIT_MS;
  let oldest = BigInt(oldestText ?? 0);
  while (oldest < nextId && oldest !== longWriters.get(address)) {
    if (performance.now() > endMs) longWriters.set(address, oldest);
    await setTimeout(POLL_MS);
    oldest = await findOldestWriter(connection);
  }
  return nextId;
}

/** Only a table's own rows have their writer's id, and a user needs the whole table's privilege to read it. */
async function showsWriters(connection: PgConnection, relation: Relation): Promise<boolean> {
  if (!relation.table) return false;
  const sql = `SELECT relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT')
    FROM pg_catalog.pg_class WHERE oid = ${tableOid(relation)}`;
  return (await connection.text(sql)) === 't';
}

/** Gives the furthest cursor value of the rows whose writers began before all that are open, or null if none shows. */
export async function findValueBeforeOldestWriter(
  connection: PgConnection,
  { selection, cursor, isAscending }: PendingRowSearch,
): Promise<(string | null)[]> {
  const { relation } = selection;
  if (!cursor || !(await showsWriters(connection, relation))) return [null];
  const olderRows = withConditions(selection, [`age(${relation.column('xmin')}) > (SELECT ${OLDEST_WRITER_AGE})`]);
  const order = [`${cursor.sortedBy} ${isAscending ? 'DESC' : 'ASC'}`];
  const [[value = null] = []] = await connection.rows(buildSelect({ ...olderRows, order, limit: 1 }, [cursor.value]));
  return [value];
}
