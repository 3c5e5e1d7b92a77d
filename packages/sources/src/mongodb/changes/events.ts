// Reads a database's change stream between two times. A position is a time and not a resume token, since a token holds
// only for the list of collections that it was made with. All the events of one transaction have one time.
import { lostPosition } from '@millrace/connector';
import type { Document } from 'mongodb';
import { listElements, toDocument, type Element } from '../bson.js';
import { hasCode, SERVER_ERRORS, type MongoConnection } from '../connection.js';
import { readValue } from '../values.js';
import { BATCH_SIZE, runCursor, toTimestamp, waitForMajority, type ClusterTime } from './server.js';

/** A document was written or deleted. */
export interface DocumentEvent {
  readonly kind: 'write' | 'delete';
  readonly time: ClusterTime;
  readonly collection: string;
  /** A document with only the `_id`. */
  readonly key: Buffer;
  /** The document as the write left it, if the event has that. */
  readonly image: Buffer | undefined;
}

/** Collections were dropped or renamed. The stream has no event for each of their documents. */
export interface CollectionEvent {
  readonly kind: 'collections';
  readonly time: ClusterTime;
  readonly names: readonly string[];
  /** After a rename, the name that now has the documents. */
  readonly newName: string | undefined;
}

export type ChangeEvent = DocumentEvent | CollectionEvent;

export interface Watched {
  readonly names: readonly string[];
  /** The collections whose events are to bring their documents. */
  readonly withImages: readonly string[];
}

/** An event may be 16 KiB larger than a document. Its resume token has the key again, in hex. */
const MAX_IMAGE_AND_KEYS_BYTES = 16 * 1024 * 1024 + 8 * 1024;
const KEY_COPIES = 5;
/** How long the server waits for another event before it says that there is none. */
const AWAIT_MS = 1;

const ONLY_TIMES = [{ $project: { operationType: 1, clusterTime: 1 } }];
const ONE_SECOND: ClusterTime = 1n << 32n;

function buildPipeline({ names, withImages }: Watched): Document[] {
  const bytes = { $add: [{ $bsonSize: '$fullDocument' }, { $multiply: [KEY_COPIES, { $bsonSize: '$documentKey' }] }] };
  const hasImage = {
    $and: [{ $in: ['$ns.coll', { $literal: withImages }] }, { $lte: [bytes, MAX_IMAGE_AND_KEYS_BYTES] }],
  };
  return [
    {
      $match: { $or: [{ 'ns.coll': { $in: names } }, { 'to.coll': { $in: names } }, { operationType: 'invalidate' }] },
    },
    // The description of an update is left out, since it and the document together may not fit in an event.
    {
      $project: {
        operationType: 1,
        clusterTime: 1,
        documentKey: 1,
        collection: '$ns.coll',
        renamedTo: '$to.coll',
        fullDocument: { $cond: [hasImage, '$fullDocument', '$$REMOVE'] },
      },
    },
  ];
}

function openStream(connection: MongoConnection, from: ClusterTime, stages: Document[], batchSize: number) {
  const $changeStream = { startAtOperationTime: toTimestamp(connection, from), fullDocument: 'whenAvailable' };
  const command = { aggregate: 1, pipeline: [{ $changeStream }, ...stages], cursor: { batchSize } };
  return runCursor(connection, command, { maxTimeMS: AWAIT_MS });
}

function parseEvent(bytes: Buffer): ChangeEvent {
  const members: Partial<Record<string, Element>> = {};
  for (const element of listElements(bytes)) members[element.key] = element;
  const { operationType, clusterTime, documentKey, collection, renamedTo, fullDocument } = members;
  if (!operationType || !clusterTime) throw new Error('An event of the change stream lacks its type or its time');
  const time = bytes.readBigUInt64LE(clusterTime.start);
  const names = [collection, renamedTo].flatMap((name) => (name ? [String(readValue(name))] : []));
  const [name, newName] = names;
  if (!documentKey || name === undefined) return { kind: 'collections', time, names, newName };
  return {
    kind: readValue(operationType) === 'delete' ? 'delete' : 'write',
    time,
    collection: name,
    key: toDocument(documentKey),
    image: fullDocument?.type === 'object' ? toDocument(fullDocument) : undefined,
  };
}

/** A resume token starts with one byte for its form, and eight for its time. */
const readTokenTime = (token: string | undefined): ClusterTime => BigInt(`0x${token?.slice(2, 18) ?? '0'}`);

async function* readBetween(
  connection: MongoConnection,
  stages: Document[],
  range: { after: ClusterTime; upTo: ClusterTime; batchSize: number },
): AsyncGenerator<ChangeEvent[]> {
  const { upTo, batchSize } = range;
  await waitForMajority(connection, upTo);
  // The server ends the stream when the database is dropped. It is then opened again, just after that.
  for (let reached = range.after; reached < upTo;) {
    for await (const { documents, resumeToken } of openStream(connection, reached + 1n, stages, batchSize)) {
      const events = documents.map(parseEvent).filter(({ time }) => time <= upTo);
      reached = events.at(-1)?.time ?? reached;
      if (events.length > 0) yield events;
      if (events.length < documents.length) return;
      if (documents.length === 0 && readTokenTime(resumeToken) >= upTo) return;
    }
  }
}

/** Gives the events after one time and up to another, in batches. */
export async function* readEvents(
  connection: MongoConnection,
  watched: Watched,
  range: { after: ClusterTime; upTo: ClusterTime; batchSize?: number },
): AsyncGenerator<ChangeEvent[]> {
  try {
    yield* readBetween(connection, buildPipeline(watched), { batchSize: BATCH_SIZE, ...range });
  } catch (error) {
    if (!hasCode(error, SERVER_ERRORS.changeStreamHistoryLost)) throw error;
    throw lostPosition(
      'the server has discarded that part of its oplog. To keep three days of it from now on, run on each member: ' +
        'db.adminCommand({ replSetResizeOplog: 1, minRetentionHours: 72 })',
    );
  }
}

/** Throws unless the user may open a change stream. */
export async function checkCanWatch(connection: MongoConnection, now: ClusterTime): Promise<void> {
  for await (const _batch of openStream(connection, now, [], 0)) return;
}

/**
 * Tells whether the server lacks an event that was read from it, as after a restore from a backup. An oplog that starts
 * later than the event is no sign of that: it began after the event had been applied.
 */
export async function lacksEvent(connection: MongoConnection, time: ClusterTime): Promise<boolean> {
  const range = { after: time - 1n, upTo: time, batchSize: 1 };
  try {
    for await (const _events of readBetween(connection, ONLY_TIMES, range)) return false;
    return true;
  } catch (error) {
    if (hasCode(error, SERVER_ERRORS.changeStreamHistoryLost)) return false;
    throw error;
  }
}

/** Gives the time of the database's last event up to a time, if the oplog still has it. */
export async function findLastEvent(connection: MongoConnection, time: ClusterTime): Promise<ClusterTime | undefined> {
  // A stream only goes forwards, so it is read in growing stretches, which shrink again at the oplog's start.
  let [upTo, span, hasMetStart] = [time, ONE_SECOND, false];
  while (span >= ONE_SECOND && span < upTo) {
    let found: ClusterTime | undefined;
    try {
      const range = { after: upTo - span, upTo, batchSize: BATCH_SIZE };
      for await (const events of readBetween(connection, ONLY_TIMES, range)) found = events.at(-1)?.time;
      if (found !== undefined) return found;
      upTo -= span;
    } catch (error) {
      if (!hasCode(error, SERVER_ERRORS.changeStreamHistoryLost)) throw error;
      hasMetStart = true;
    }
    span = hasMetStart ? span / 2n : span * 16n;
  }
  return undefined;
}
