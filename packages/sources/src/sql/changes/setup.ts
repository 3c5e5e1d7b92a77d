// What a pipeline has on the server, and the position that names it.
import type { ChangeLogContext } from '@millrace/connector';
import { createHash } from 'node:crypto';
import type { ChangeRequest } from '../change-source.js';
import type { PgConnection } from '../postgres/connection.js';
import { TableFinder } from './captured-tables.js';
import { isOwnName, OWN_PREFIX, type ServerNames } from './held-objects.js';
import { Publication } from './publication.js';
import { checkServer, type ServerFacts } from './server.js';
import { Slot } from './slot.js';
import type { TableRecord } from './table-plan.js';

export interface LogPosition extends ServerNames {
  readonly lsn: string;
  readonly systemId: string;
  readonly publicationOid: number;
  /** Whether the event trigger of `write-guard.ts` was at work for the publication. */
  readonly isGuarded?: true;
  /** Those that are no longer read stay, since the destination still has their rows. */
  readonly tables: readonly TableRecord[];
}

export interface Setup {
  readonly server: ServerFacts;
  readonly slot: Slot;
  readonly publication: Publication;
  readonly finder: TableFinder;
}

/** Gives the names of a pipeline that has no position yet. */
export function chooseNames(
  { address, slot, publication }: ChangeRequest,
  { readerId }: ChangeLogContext,
): ServerNames {
  const hash = createHash('sha256').update(JSON.stringify([readerId, address.database]));
  const ownName = OWN_PREFIX + hash.digest('hex').slice(0, 16);
  return { slot: slot ?? ownName, publication: publication ?? ownName };
}

/** Checks the server, and changes nothing there. */
export async function prepareSetup(
  control: PgConnection,
  request: ChangeRequest,
  context: ChangeLogContext,
  position: LogPosition | undefined,
): Promise<Setup> {
  const server = await checkServer(control, request.address.label);
  const names = position ?? chooseNames(request, context);
  const slot = new Slot(control, request.slot ?? names.slot, context.signal);
  const publicationName = request.publication ?? names.publication;
  const publication = new Publication(
    control,
    publicationName,
    !isOwnName(publicationName, request.publication),
    server,
  );
  return { server, slot, publication, finder: new TableFinder(control, request, context, publication, server) };
}
