// The slot and the publication, as `millrace status` and `millrace drop` name them.
import type { HeldObject } from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';

export interface ServerNames {
  readonly slot: string;
  readonly publication: string;
}

export const OWN_PREFIX = 'millrace_';

/** Whether Millrace chose a name. What the user once named stays the user's. */
export const isOwnName = (name: string, given: string | undefined): boolean =>
  name !== given && new RegExp(`^${OWN_PREFIX}[0-9a-f]{16}$`).test(name);

/** A publication that the user named is left out: it costs the server nothing, and may serve others. */
export function listHeld(
  { slot, publication }: ServerNames,
  given: Pick<ChangeRequest, 'slot' | 'publication' | 'address'>,
): HeldObject[] {
  const place = `in the database "${given.address.database}"`;
  const heldSlot: HeldObject = {
    description: `the replication slot "${slot}" ${place}, for which the server keeps its log`,
    removal: `SELECT pg_drop_replication_slot('${slot}');`,
    ...(!isOwnName(slot, given.slot) && { isGiven: true }),
  };
  if (!isOwnName(publication, given.publication)) return [heldSlot];
  const description = `the publication "${publication}" ${place}`;
  return [heldSlot, { description, removal: `DROP PUBLICATION ${publication};` }];
}
