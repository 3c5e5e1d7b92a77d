// An undone load keeps its record, so that a copy of its package cannot load again. A second record says that it is undone.
import type { DestinationClient, ResourceId } from '@millrace/core';
import { OWN_SOURCE } from '../packages/load-id.js';

type LoadReader = Pick<DestinationClient, 'readLoads'>;

/** The source and resource of the record which says that this load is undone. */
export const toUndoId = (loadId: string): ResourceId => ({ source: OWN_SOURCE, resource: `undo ${loadId}` });

export async function isUndone(client: LoadReader, loadId: string): Promise<boolean> {
  const records = await client.readLoads({ ...toUndoId(loadId), limit: 1 });
  return records.length > 0;
}

/** Whether a resource has committed under an idempotency key. Undoing that load frees the key. */
export async function isKeyUsed(client: LoadReader, id: ResourceId, idempotencyKey: string): Promise<boolean> {
  const [latest] = await client.readLoads({ ...id, idempotencyKey, limit: 1 });
  return latest !== undefined && !(await isUndone(client, latest.loadId));
}
