// The slot, the publication and its event trigger, as `millrace status` and `millrace drop` name them.
import type { HeldObject } from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';

export interface ServerNames {
  readonly slot: string;
  readonly publication: string;
  /** Whether the database has the event trigger of `write-guard.ts`, and the pipeline's user may drop it. */
  readonly ownsGuard?: true;
}

export const OWN_PREFIX = 'millrace_';
export const OWN_NAME_PATTERN = `^${OWN_PREFIX}[0-9a-f]{16}$`;

/** The name of the event trigger, and of the schema that holds its function. */
export const GUARD_NAME = 'millrace_guard';
export const DROP_GUARD =
  `DROP EVENT TRIGGER IF EXISTS ${GUARD_NAME}; DROP FUNCTION IF EXISTS ${GUARD_NAME}.unpublish(); ` +
  `DROP SCHEMA IF EXISTS ${GUARD_NAME};`;

/** Whether Millrace chose a name. What the user once named stays the user's. */
export const isOwnName = (name: string, given: string | undefined): boolean =>
  name !== given && new RegExp(OWN_NAME_PATTERN).test(name);

/** A publication that the user named is left out: it costs the server nothing, and may serve others. */
export function listHeld(
  { slot, publication, ownsGuard }: ServerNames,
  given: Pick<ChangeRequest, 'slot' | 'publication' | 'address'>,
): HeldObject[] {
  const place = `in the database "${given.address.database}"`;
  const heldSlot: HeldObject = {
    description: `the replication slot "${slot}" ${place}, for which the server keeps its log`,
    removal: `SELECT pg_drop_replication_slot('${slot}');`,
    ...(!isOwnName(slot, given.slot) && { isGiven: true }),
  };
  if (!isOwnName(publication, given.publication)) return [heldSlot];
  const heldPublication = {
    description: `the publication "${publication}" ${place}`,
    removal: `DROP PUBLICATION ${publication};`,
  };
  const heldGuard = {
    description: `the event trigger "${GUARD_NAME}" ${place}, unless another pipeline reads that database`,
    removal: DROP_GUARD,
  };
  return ownsGuard ? [heldSlot, heldPublication, heldGuard] : [heldSlot, heldPublication];
}
