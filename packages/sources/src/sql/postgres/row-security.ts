import { PipelineError } from '@millrace/connector';
import type { PgConnection } from './connection.js';

/**
 * Fails if row-level security may hide rows of a table, as `pg_dump` does. `oid` is SQL for the table's id.
 * Nothing is hidden from a user who has a permissive `USING (true)` policy, and no restrictive one with a condition.
 */
export async function checkRowSecurity(connection: PgConnection, name: string, oid: string): Promise<void> {
  const hidden = await connection.rows(`
    WITH policies AS (
      SELECT polpermissive AS is_permissive, pg_get_expr(polqual, polrelid) = 'true' AS is_open
      FROM pg_catalog.pg_policy
      WHERE polrelid = ${oid} AND polcmd IN ('r', '*') AND polqual IS NOT NULL AND EXISTS (
        SELECT FROM unnest(polroles) AS id WHERE CASE WHEN id = 0 THEN true ELSE pg_has_role(id, 'USAGE') END))
    SELECT WHERE row_security_active(${oid}) AND (
      NOT EXISTS (SELECT FROM policies WHERE is_permissive AND is_open)
      OR EXISTS (SELECT FROM policies WHERE NOT is_permissive AND NOT is_open))`);
  if (hidden.length === 0) return;
  throw new PipelineError(
    'ACCESS_DENIED',
    `Row-level security may hide rows of "${name}" from this user. ` +
      'Give the user BYPASSRLS, or a policy with USING (true). ' +
      'To load only the rows that the user sees, read them with sqlTable() and a "query".',
  );
}
