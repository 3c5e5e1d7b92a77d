import type { OpenTransactions } from '@millrace/connector';
import { parseAge, UNKNOWN_TRANSACTIONS } from '../open-transactions.js';
import { firstRow, type Relation } from '../session.js';
import { tableOid } from './catalog.js';
import type { PgConnection } from './connection.js';

/** The table's id if only it holds its rows. Otherwise null, and a transaction that writes to any table counts. */
const selectOwnStorage = (relation: Relation): string =>
  relation.table
    ? `SELECT oid FROM pg_catalog.pg_class WHERE oid = ${tableOid(relation)} AND relkind = 'r' AND NOT relhassubclass`
    : 'SELECT NULL::oid';

/**
 * Every user sees the locks of all transactions, but the start of another user's only with pg_read_all_stats.
 * Autovacuum has no user, and a prepared transaction has no process.
 */
const selectOpenTransactions = (relation: Relation): string => `
  WITH storage (oid) AS (${selectOwnStorage(relation)}),
  transactions AS (
    SELECT max(pid) AS pid, bool_or(
      mode = 'RowExclusiveLock' AND relation = coalesce((SELECT oid FROM storage), relation)) AS is_writer
    FROM pg_catalog.pg_locks
    WHERE pid IS DISTINCT FROM pg_backend_pid() AND (locktype = 'virtualxid' OR database = (
      SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))
    GROUP BY virtualtransaction),
  aged AS (
    SELECT is_writer, extract(epoch FROM clock_timestamp() - xact_start) * 1000 AS age
    FROM transactions LEFT JOIN pg_catalog.pg_stat_activity USING (pid)
    WHERE pid IS NULL OR (datname = current_database() AND usesysid IS NOT NULL AND state IS DISTINCT FROM 'idle'))
  SELECT max(coalesce(age, 0)), max(coalesce(age, 0)) FILTER (WHERE is_writer),
    pg_is_in_recovery() OR coalesce(bool_or(age IS NULL), false),
    txid_snapshot_xmin(txid_current_snapshot()) < txid_snapshot_xmax(txid_current_snapshot()),
    pg_is_in_recovery() OR coalesce(bool_or(age IS NULL AND is_writer), false)
  FROM aged`;

const MAY_ASK = `SELECT has_table_privilege('pg_catalog.pg_locks', 'SELECT')
  AND has_table_privilege('pg_catalog.pg_stat_activity', 'SELECT')`;

export interface SeenTransactions extends OpenTransactions {
  /** Whether one whose age is hidden may have written to the table. */
  readonly mayHideWriter: boolean;
}

/** A standby sees none of its primary's sessions, only that its snapshot leaves some transactions out. */
export async function findOpenTransactions(connection: PgConnection, relation: Relation): Promise<SeenTransactions> {
  if ((await connection.text(MAY_ASK)) !== 't') return { ...UNKNOWN_TRANSACTIONS, mayHideWriter: true };
  const [oldest, oldestWriter, isIncomplete, hasGaps, mayHideWriter] = firstRow(
    await connection.rows(selectOpenTransactions(relation)),
  );
  return {
    oldestMs: parseAge(oldest) ?? (hasGaps === 't' ? 0 : undefined),
    oldestWriterMs: parseAge(oldestWriter),
    isIncomplete: isIncomplete === 't',
    mayHideWriter: mayHideWriter === 't',
  };
}
