// What the server must allow for its log to be read, and how far that log goes.
import { PipelineError } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import { parseLsn, type Lsn } from './pgoutput.js';

export const INSUFFICIENT_PRIVILEGE = '42501';

export interface ServerFacts {
  /** Quoted, for a statement. */
  readonly user: string;
  readonly isSuperuser: boolean;
  /** Before version 15, an open stream does not notice that a partition has been attached or detached. */
  readonly followsPartitions: boolean;
  /** From version 18 a publication can have stored generated columns. */
  readonly publishesGenerated: boolean;
  /** Whether a slot that nobody reads may fill the disk. */
  readonly keepsUnlimitedLog: boolean;
}

interface ServerSettings {
  readonly version: number;
  readonly walLevel: string;
  readonly isStandby: boolean;
  readonly standbyNames: string;
  readonly keepSize: string;
  readonly user: string;
  readonly isSuperuser: boolean;
  readonly mayReplicate: boolean;
}

/** Amazon RDS gives the right to replicate through a role. */
const SELECT_SETTINGS = `
  SELECT json_build_object(
    'version', current_setting('server_version_num')::int, 'walLevel', current_setting('wal_level'),
    'isStandby', pg_is_in_recovery(), 'standbyNames', current_setting('synchronous_standby_names'),
    'keepSize', current_setting('max_slot_wal_keep_size'), 'user', quote_ident(rolname),
    'isSuperuser', rolsuper, 'mayReplicate', rolsuper OR rolreplication
      OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false))
  FROM pg_catalog.pg_roles WHERE rolname = current_user`;

export async function checkServer(control: PgConnection, label: string): Promise<ServerFacts> {
  const settings = JSON.parse(await control.text(SELECT_SETTINGS)) as ServerSettings;
  const refuse = (problem: string): PipelineError =>
    new PipelineError('INVALID_OPTION', `Cannot read the changes of ${label}: ${problem}`);
  if (settings.isStandby) throw refuse('it is a standby. Give the "url" of its primary.');
  if (settings.walLevel !== 'logical')
    throw refuse(
      `its wal_level is "${settings.walLevel}". Run this, and restart the server: ALTER SYSTEM SET wal_level = logical;`,
    );
  if (settings.standbyNames.includes('*'))
    throw refuse(
      'its synchronous_standby_names has "*", so its commits could wait for this pipeline. Name the standbys there.',
    );
  if (!settings.mayReplicate)
    throw new PipelineError(
      'ACCESS_DENIED',
      `This user may not read the changes of ${label}. Have a superuser run: ALTER ROLE ${settings.user} REPLICATION;`,
    );
  return {
    user: settings.user,
    isSuperuser: settings.isSuperuser,
    followsPartitions: settings.version >= 150_000,
    publishesGenerated: settings.version >= 180_000,
    keepsUnlimitedLog: settings.keepSize === '-1',
  };
}

/** The id tells this cluster from any other, whose places in the log would mean something else. */
export function readSystemId(replication: PgConnection): Promise<string> {
  return replication.text('IDENTIFY_SYSTEM');
}

/** The server sends only what is on its disk. This puts there the commits that did not wait for it. */
export async function flushLog(control: PgConnection): Promise<void> {
  await control.run(`
    BEGIN READ WRITE; SET LOCAL synchronous_commit = local;
    SELECT pg_logical_emit_message(true, 'millrace', '') WHERE pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn();
    COMMIT`);
}

export async function findLogEnd(control: PgConnection): Promise<Lsn> {
  return parseLsn(await control.text('SELECT pg_current_wal_flush_lsn()'));
}
