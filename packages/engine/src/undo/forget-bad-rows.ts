// A resource remembers its bad rows, so that none is quarantined twice. Where an undo deletes them and the state does not
// go back, the resource must forget them, or the run that repairs the load would drop them.
import type { ResourceState, StateChange } from '@millrace/core';
import { readStoredSeen } from '../catalog.js';
import { askDestination } from '../compare/reread.js';
import { SEEN_PREFIX, SeenEntries, SeenSection } from '../incremental/seen.js';
import { openStateChange, packageSeenChange, type SeenFolder } from '../packages/seen-files.js';
import { forgetBadRow } from '../quarantine/row-text.js';
import { readBadRows, type QuarantinedLoad } from '../quarantine/stored-quarantine.js';
import type { Session } from '../run/session.js';
import { SpillArea } from '../spill/spill-area.js';

async function readSeen(current: ResourceState, area: SpillArea, { client }: Session): Promise<SeenEntries> {
  const seen = new SeenEntries(area);
  await readStoredSeen(client, current, (add) => {
    area.collectGarbage();
    seen.load({ clear: [], add });
  });
  return seen;
}

/** Gives `undefined` if the resource remembers none of the rows. A large change goes into files in `target`. */
export async function forgetBadRows(
  quarantined: QuarantinedLoad,
  current: ResourceState,
  target: SeenFolder,
  session: Session,
): Promise<StateChange | undefined> {
  const { source, resource, state } = current;
  const area = new SpillArea(resource, session);
  try {
    const seen = await askDestination(session, () => readSeen(current, area, session));
    const badRows = new SeenSection(seen, SEEN_PREFIX.badRow);
    for await (const page of readBadRows(quarantined, session))
      for (const { position, row } of page) forgetBadRow(badRows, position, row);
    const packaged = seen.takeChange(false, (change) => packageSeenChange(change, target));
    if (packaged.clearSeen.length + packaged.addSeen.length === 0) return undefined;
    return openStateChange({ source, resource, state, ...packaged }, target.folder);
  } finally {
    area.release();
  }
}
