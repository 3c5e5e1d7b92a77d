// The server refuses to update a published table that has no replica identity. So a migration that drops a primary key
// would stop the application's writes. This event trigger takes such a table out of Millrace's own publications, within
// the migration's transaction. It alters no table, and one serves all the pipelines of a database.
import { systemErrorCode } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import { DROP_GUARD, GUARD_NAME, OWN_NAME_PATTERN } from './held-objects.js';
import { INSUFFICIENT_PRIVILEGE } from './server.js';

/** The commands that may take away a key or an identity, some of them by CASCADE. */
const TAGS = `
  'ALTER TABLE', 'DROP INDEX', 'DROP TYPE', 'DROP DOMAIN', 'DROP COLLATION', 'DROP FUNCTION', 'DROP ROUTINE',
  'DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED'`;

/**
 * It asks what `wouldBlockWrites` does. A partitioned table needs a primary key, which its future partitions inherit.
 * An unlogged partition blocks no write, but the pipeline must learn that it has missed some.
 * `pg_partition_tree` is not used, since it locks each partition.
 */
const SELECT_BLOCKED = `
  WITH RECURSIVE tree (pubname, listed, oid) AS (
    SELECT pubname, prrelid, prrelid FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
    WHERE pubname ~ '${OWN_NAME_PATTERN}'
    UNION SELECT pubname, listed, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
    JOIN pg_class child ON child.oid = inhrelid AND relispartition)
  SELECT DISTINCT pubname, listed::regclass FROM tree JOIN pg_class c USING (oid)
  WHERE relpersistence = 'u' OR CASE WHEN relkind = 'r' AND relreplident = 'f'
    THEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)
    ELSE NOT EXISTS (
      SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND CASE
        WHEN relkind = 'p' THEN indisprimary
        WHEN relreplident = 'd' THEN indisprimary AND indisvalid
        WHEN relreplident = 'i' THEN indisreplident AND indisvalid END) END`;

/** The function has its maker's rights, since a table's owner may not own the publication. It fails no migration. */
const CREATE_GUARD = `
  CREATE SCHEMA ${GUARD_NAME};
  CREATE FUNCTION ${GUARD_NAME}.unpublish() RETURNS event_trigger LANGUAGE plpgsql
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
  DECLARE blocked record;
  BEGIN
    FOR blocked IN ${SELECT_BLOCKED} LOOP
      BEGIN
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', blocked.pubname, blocked.listed);
      EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'Cannot take % out of the publication %: %', blocked.listed, blocked.pubname, SQLERRM;
      END;
    END LOOP;
  END $$;
  CREATE EVENT TRIGGER ${GUARD_NAME} ON ddl_command_end WHEN TAG IN (${TAGS}) EXECUTE FUNCTION ${GUARD_NAME}.unpublish();
  ALTER EVENT TRIGGER ${GUARD_NAME} ENABLE ALWAYS;`
  .replace(/\s+/g, ' ')
  .trim();

export const UNGUARDED_WARNING =
  "If a migration drops a published table's primary key, the server refuses its updates and deletes until this " +
  'pipeline runs again. This user may not make the event trigger that prevents that. ' +
  `Have a superuser run this once in the database: ${CREATE_GUARD}`;

export interface GuardStatus {
  /** Whether this user may drop the trigger. */
  readonly isOwn: boolean;
  readonly isEnabled: boolean;
}

/** Gives `undefined` if the database has no such trigger. */
export async function readGuardStatus(control: PgConnection): Promise<GuardStatus | undefined> {
  const [row] = await control.rows<[string, string]>(`
    SELECT pg_has_role(evtowner, 'USAGE'), evtenabled <> 'D'
    FROM pg_catalog.pg_event_trigger WHERE evtname = '${GUARD_NAME}'`);
  return row && { isOwn: row[0] === 't', isEnabled: row[1] === 't' };
}

/** Pipelines that share the database take turns. What this user may not do is left undone. */
async function alterGuard(control: PgConnection, alter: () => Promise<unknown>): Promise<void> {
  await control.run(
    `BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SELECT pg_advisory_xact_lock(hashtext('${GUARD_NAME}'))`,
  );
  try {
    await alter();
    await control.run('COMMIT');
  } catch (error) {
    if (systemErrorCode(error) !== INSUFFICIENT_PRIVILEGE) throw error;
    await control.run('ROLLBACK');
  }
}

/** A schema or a function that has the name already is never used, since its owner could change what it does. */
export function createGuard(control: PgConnection): Promise<void> {
  return alterGuard(control, async () => {
    if (!(await readGuardStatus(control))) await control.run(`${DROP_GUARD} ${CREATE_GUARD}`);
  });
}

export function dropGuardIfUnused(control: PgConnection): Promise<void> {
  return alterGuard(control, async () => {
    const users = await control.rows(`SELECT FROM pg_catalog.pg_publication WHERE pubname ~ '${OWN_NAME_PATTERN}'`);
    if (users.length === 0) await control.run(DROP_GUARD);
  });
}
