// Reads changed documents as they were at one time. The server's own `updateLookup` gives each as it is when its event
// is read, which would show parts of later transactions.
import type { RowChanges } from '@millrace/connector';
import type { Document } from 'mongodb';
import type { Driver, MongoConnection } from '../connection.js';
import { findKey, toPages, type DocumentContext } from '../documents.js';
import { printKey, type DocumentKey } from '../ids.js';
import type { CapturedCollection } from './collections.js';
import { atTime, findDocuments, type ClusterTime } from './server.js';

export interface WantedDocument {
  readonly key: DocumentKey;
  /** A document with only the `_id`. */
  readonly keyBytes: Buffer;
  /** Whether an event has given it values that are not known. */
  isWritten: boolean;
}

/** By the text of their keys. */
export type WantedDocuments = Map<string, WantedDocument>;

/** Gives `undefined` for the few ids that the driver cannot send as they are, such as a date beyond JavaScript's. */
function toDriverKey({ keyBytes }: WantedDocument, { BSON }: Driver): Document | undefined {
  const key = BSON.deserialize(keyBytes, { promoteValues: false, bsonRegExp: true, validation: { utf8: false } });
  return keyBytes.equals(BSON.serialize(key)) ? key : undefined;
}

/** Leaves out the documents that were not asked for, as a collation may bring, and crosses off the others. */
async function* takeWanted(
  batches: AsyncIterable<readonly Buffer[]>,
  missing: WantedDocuments,
): AsyncGenerator<Buffer[]> {
  for await (const batch of batches) {
    yield batch.filter((document) => {
      const key = findKey(document);
      return key !== undefined && missing.delete(printKey(key));
    });
  }
}

/** Gives an update for each document that passed the filter at that time. It deletes the others, and returns them. */
export async function* lookUp(
  connection: MongoConnection,
  collection: CapturedCollection,
  { wanted, time }: { wanted: WantedDocuments; time: ClusterTime },
  context: DocumentContext,
): AsyncGenerator<RowChanges, WantedDocuments> {
  const { name, filter = {}, definition: table } = collection;
  const keys = [...wanted.values()].map((document) => toDriverKey(document, connection.driver));
  const byId = keys.includes(undefined) ? {} : { _id: { $in: keys.map((key) => key?.['_id']) } };
  const batches = findDocuments(connection, {
    find: name,
    filter: { $and: [byId, filter] },
    hint: { _id: 1 },
    ...atTime(connection, time),
  });
  const missing = new Map(wanted);
  for await (const rows of toPages(takeWanted(batches, missing), collection, context))
    yield { operation: 'update', table, rows };
  if (missing.size > 0) yield { operation: 'delete', table, rows: [...missing.values()].map(({ key }) => key) };
  return missing;
}
