// What a change log's server keeps for the pipeline. The state lists it, for commands that cannot reach the server.
import { redact, type HeldObject } from '@millrace/core';
import type { StateDocument } from '../incremental/state-document.js';

const NOTE = 'held on the server';

export function saveHeldObjects(notes: Map<string, string>, held: readonly HeldObject[] = []): void {
  // A database may be called the same as its password.
  const shown = held.map((each) => ({ ...each, description: redact(each.description), removal: redact(each.removal) }));
  if (held.length > 0) notes.set(NOTE, JSON.stringify(shown));
  else notes.delete(NOTE);
}

export const readHeldObjects = ({ notes }: StateDocument): HeldObject[] =>
  JSON.parse(notes?.[NOTE] ?? '[]') as HeldObject[];
