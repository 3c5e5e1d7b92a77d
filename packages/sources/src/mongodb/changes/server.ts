// The commands that a change log sends. They all go to the primary.
import { PipelineError } from '@millrace/connector';
import type { Document, Timestamp } from 'mongodb';
import { hasCode, SERVER_ERRORS, type MongoConnection } from '../connection.js';

/** A moment of a replica set: seconds since 1970 in the high 32 bits, and a count of writes in the low ones. */
export type ClusterTime = bigint;

export const toSeconds = (time: ClusterTime): number => Number(time >> 32n);

export const toTimestamp = ({ driver }: MongoConnection, time: ClusterTime): Timestamp => new driver.Timestamp(time);

export interface ServerState {
  readonly replicaSet: string;
  /** It changes when the server restarts, or another takes over. */
  readonly processId: string;
  /** The time of its last write. */
  readonly time: ClusterTime;
}

/** MongoDB 6.0's number in the wire protocol. */
const MIN_WIRE_VERSION = 17;
const MAJORITY_WAIT_MS = 60_000;
/** The server's first batch would otherwise have 101 documents. No batch has more than 16 MB. */
export const BATCH_SIZE = 20_000;

function findObstacle(hello: Document): string | undefined {
  const useCursor = "use a cursor with deletes: 'remove'.";
  if (hello['msg'] === 'isdbgrid') return `is a sharded cluster. For that, ${useCursor}`;
  if (hello['maxWireVersion'] < MIN_WIRE_VERSION) return `is older. Upgrade it, or ${useCursor}`;
  if (hello['setName']) return undefined;
  return (
    'is a standalone server. One member is enough: restart it with --replSet rs0, ' +
    'and with --keyFile if it asks for passwords. Then run there: rs.initiate()'
  );
}

/** Throws if the server has no change stream that can be read. */
export async function readServerState({ db, address }: MongoConnection): Promise<ServerState> {
  const hello = await db.command({ hello: 1 });
  const obstacle = findObstacle(hello);
  if (obstacle)
    throw new PipelineError(
      'INVALID_OPTION',
      `"changes" needs a replica set of MongoDB 6.0 or later, and ${address.label} ${obstacle}`,
    );
  if (!hello['isWritablePrimary'])
    throw new PipelineError(
      'SOURCE_FAILED',
      `"changes" needs the primary, and ${address.label} is not it. Name the members in "url", without directConnection.`,
    );
  return {
    replicaSet: hello['setName'],
    processId: String(hello['topologyVersion']?.processId),
    time: BigInt.asUintN(64, (hello['lastWrite'].opTime.ts as Timestamp).toBigInt()),
  };
}

/** Gives the members of a command that reads what a majority has, once that includes a time. */
export function afterTime(connection: MongoConnection, time: ClusterTime): Document {
  return { readConcern: { level: 'majority', afterClusterTime: toTimestamp(connection, time) } };
}

/** Gives the members of a command that reads the documents as they were at a time. */
export function atTime(connection: MongoConnection, time: ClusterTime): Document {
  return { readConcern: { level: 'snapshot', atClusterTime: toTimestamp(connection, time) } };
}

/** Tells whether a command failed because the server no longer has the documents of the time that it asked for. */
export const isTooOld = (error: unknown): boolean =>
  hasCode(error, SERVER_ERRORS.snapshotTooOld, SERVER_ERRORS.snapshotUnavailable);

/** Waits until no failover can undo the writes up to a time. Only then does a change stream show them. */
export async function waitForMajority(connection: MongoConnection, time: ClusterTime): Promise<void> {
  const findNothing = { find: '_mr_nothing', limit: 1, singleBatch: true, maxTimeMS: MAJORITY_WAIT_MS };
  await connection.db.command({ ...findNothing, ...afterTime(connection, time) });
}

export interface Batch {
  readonly documents: readonly Buffer[];
  /** For a change stream, how far the server has looked. */
  readonly resumeToken: string | undefined;
}

/**
 * Runs a command that makes a cursor, and gives its batches. The driver's own cursors cannot read as of a given time,
 * nor say how far a change stream has looked.
 */
export async function* runCursor(
  { client, db, driver }: MongoConnection,
  command: Document,
  forEachMore: Document = {},
): AsyncGenerator<Batch> {
  const session = client.startSession({ causalConsistency: false });
  const options = { session, useBigInt64: true, fieldsAsRaw: { firstBatch: true, nextBatch: true } };
  let open: { id: unknown; collection: string } | undefined;
  try {
    let reply = await db.command(command, options);
    for (;;) {
      const { id, ns, firstBatch, nextBatch, postBatchResumeToken } = reply['cursor'];
      open = id === 0n ? undefined : { id: driver.Long.fromBigInt(id), collection: ns.slice(ns.indexOf('.') + 1) };
      yield { documents: firstBatch ?? nextBatch, resumeToken: postBatchResumeToken?._data };
      if (!open) return;
      reply = await db.command({ getMore: open.id, collection: open.collection, ...forEachMore }, options);
    }
  } catch (error) {
    // The server has ended the cursor, or cannot be reached.
    open = undefined;
    throw error;
  } finally {
    if (open) await db.command({ killCursors: open.collection, cursors: [open.id] }, { session }).catch(() => {});
    await session.endSession();
  }
}

export async function* findDocuments(
  connection: MongoConnection,
  command: Document,
): AsyncGenerator<readonly Buffer[]> {
  for await (const { documents } of runCursor(connection, { ...command, batchSize: BATCH_SIZE })) yield documents;
}
