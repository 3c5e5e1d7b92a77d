// MongoDB's change log. The server keeps nothing for a pipeline, so there is nothing to acknowledge or release.
import {
  lostPosition,
  type ChangeLag,
  type ChangeLog,
  type ChangeLogContext,
  type ChangePage,
  type CurrentTable,
} from '@millrace/connector';
import { isDeepStrictEqual } from 'node:util';
import { MongoConnection } from '../connection.js';
import { readEventKey } from './change-buffer.js';
import { CollectionFinder, type CapturedCollection, type ChangeRequest } from './collections.js';
import { lacksEvent, readEvents, type ChangeEvent } from './events.js';
import { Reading, scanCollection, type LogPosition, type LogServices } from './reading.js';
import { afterTime, readServerState, toSeconds, type ClusterTime, type ServerState } from './server.js';

const OTHER_HISTORY = 'It is another one, or was restored from a backup';

class MongoChangeLog implements ChangeLog<LogPosition> {
  /** The server's process whose history is known to have the position. The driver reconnects without a word. */
  private checkedProcessId: string | undefined;
  private hasRead = false;

  constructor(private readonly services: LogServices) {}

  async *read(position: LogPosition | undefined): AsyncGenerator<ChangePage<LogPosition>> {
    try {
      const { replicaSet } = await this.checkServer(position);
      yield* new Reading(this.services, replicaSet, position, !this.hasRead).read();
      this.hasRead = true;
    } catch (error) {
      throw await this.explain(error);
    }
  }

  async readTables(position: LogPosition | undefined): Promise<CurrentTable[]> {
    try {
      const { time } = await readServerState(this.services.connection);
      const collections = await this.services.finder.find(position?.tables ?? []);
      return collections.map((collection) => ({
        table: collection.definition,
        read: () => this.readCurrentRows(collection, time),
      }));
    } catch (error) {
      throw await this.explain(error);
    }
  }

  async *peek(position: LogPosition): AsyncGenerator<ChangePage<LogPosition>> {
    try {
      const collections = await this.services.finder.find(position.tables);
      const { time } = await this.checkServer(position);
      for (const { record, definition: table } of collections) {
        if (!position.tables.some((stored) => isDeepStrictEqual(stored, record)))
          yield { operation: 'truncate', table, reason: 'it is new, or it or its options have changed' };
        else if (this.services.context.hasDroppedColumn(table.name))
          yield { operation: 'truncate', table, reason: 'one of its columns was dropped' };
      }

      const watched = { names: collections.map(({ name }) => name), withImages: [] };
      const range = { after: BigInt(position.time), upTo: time };
      for await (const events of readEvents(this.services.connection, watched, range))
        for (const collection of collections) yield* toChangedKeys(events, collection);
    } catch (error) {
      throw await this.explain(error);
    }
  }

  async readLag(position: LogPosition): Promise<ChangeLag> {
    try {
      const { time } = await this.checkServer(position);
      const names = position.tables.filter(({ isUnread }) => !isUnread).map(({ collection }) => collection);
      const range = { after: BigInt(position.time), upTo: time, batchSize: 1 };
      for await (const [oldest] of readEvents(this.services.connection, { names, withImages: [] }, range))
        if (oldest) return { seconds: Math.max(0, Math.floor(Date.now() / 1000) - toSeconds(oldest.time)) };
      return { seconds: 0 };
    } catch (error) {
      throw await this.explain(error);
    }
  }

  close(): Promise<void> {
    return this.services.connection.close();
  }

  private explain(error: unknown): Promise<unknown> {
    return this.services.connection.explain('Cannot read the changes of', error);
  }

  private async *readCurrentRows(
    collection: CapturedCollection,
    time: ClusterTime,
  ): AsyncGenerator<{ rows: object[] }> {
    const { connection } = this.services;
    try {
      for await (const rows of scanCollection(this.services, collection, afterTime(connection, time))) yield { rows };
    } catch (error) {
      throw await this.explain(error);
    }
  }

  /** Throws unless the server's history is the one that the position is in. */
  private async checkServer(position: LogPosition | undefined): Promise<ServerState> {
    const { connection } = this.services;
    const server = await readServerState(connection);
    if (position && server.processId !== this.checkedProcessId) {
      const { replicaSet, time, lastEventTime } = position;
      if (server.replicaSet !== replicaSet) throw lostPosition('they were made on another server');
      if (server.time < BigInt(time))
        throw lostPosition(`the server's oplog ends before the stored position. ${OTHER_HISTORY}`);
      if (lastEventTime !== undefined && (await lacksEvent(connection, BigInt(lastEventTime))))
        throw lostPosition(`the server lacks a change that has loaded. ${OTHER_HISTORY}`);
    }
    this.checkedProcessId = server.processId;
    return server;
  }
}

function* toChangedKeys(
  events: readonly ChangeEvent[],
  collection: CapturedCollection,
): Generator<ChangePage<LogPosition>> {
  const { name, definition: table } = collection;
  const rows: object[] = [];
  for (const event of events) {
    if (event.kind !== 'collections') {
      if (event.collection === name) rows.push(readEventKey(event));
    } else if (event.names.includes(name)) yield { operation: 'truncate', table, reason: 'it was dropped or renamed' };
  }
  if (rows.length > 0) yield { operation: 'delete', table, rows };
}

export async function openChangeLog(request: ChangeRequest, context: ChangeLogContext): Promise<ChangeLog> {
  const connection = await MongoConnection.open(request.address, context.signal);
  return new MongoChangeLog({ connection, context, finder: new CollectionFinder(connection, request, context) });
}
