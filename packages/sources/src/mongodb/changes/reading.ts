// One reading of the change stream, up to a target time. A scan is of no one moment, and a lookup is of the target's.
// But a document that has changed since it was read has an event, by which it is read again. So once the events up to
// the target have been applied, every table is as the source was then, and a checkpoint may fall.
import {
  lostPosition,
  PipelineError,
  reportGap,
  type ChangeLogContext,
  type ChangePage,
  type RowChanges,
} from '@millrace/connector';
import type { Document } from 'mongodb';
import type { MongoConnection } from '../connection.js';
import { BY_ID, toPages } from '../documents.js';
import type { Row } from '../values.js';
import { ChangeBuffer } from './change-buffer.js';
import {
  enablePostImages,
  keepsDeletedRows,
  type CapturedCollection,
  type CollectionFinder,
  type TableRecord,
} from './collections.js';
import { checkCanWatch, findLastEvent, readEvents, type CollectionEvent, type DocumentEvent } from './events.js';
import { lookUp, type WantedDocuments } from './lookup.js';
import { afterTime, atTime, findDocuments, isTooOld, readServerState, toSeconds, type ClusterTime } from './server.js';
import { hasMissedChanges, isExchanged, planSnapshot, type SnapshotKind } from './snapshot-plan.js';

export interface LogPosition {
  /** The cluster time up to which the changes have loaded. */
  readonly time: string;
  /** The time of the last event that was read. A server that lacks it has another history. */
  readonly lastEventTime?: string;
  readonly replicaSet: string;
  readonly tables: readonly TableRecord[];
}

export interface LogServices {
  readonly connection: MongoConnection;
  readonly finder: CollectionFinder;
  readonly context: ChangeLogContext;
}

type Pages = AsyncGenerator<ChangePage<LogPosition>>;

const MAX_SNAPSHOT_ROUNDS = 5;
const MAX_LOOKUP_ATTEMPTS = 4;
const NO_IMAGE = 'the server has no post-image of a change';
const SLOW_SCAN = "it changed during a scan that took longer than the server's minSnapshotHistoryWindowInSeconds";

/** Gives all the documents of a collection. `moment` comes from `afterTime` or `atTime`. */
export async function* scanCollection(
  { connection, context }: LogServices,
  collection: CapturedCollection,
  moment: Document,
): AsyncGenerator<Row[]> {
  const { name, filter = {} } = collection;
  const command = { find: name, filter, ...BY_ID, ...moment };
  yield* toPages(findDocuments(connection, command), collection, context);
}

export class Reading {
  private reached: ClusterTime;
  private target: ClusterTime = 0n;
  /** When the target was asked for. */
  private targetDate = new Date();
  private lastEventTime: string | undefined;
  private records: readonly TableRecord[];
  private collections: readonly CapturedCollection[] = [];
  /** Whether the tables have shown the moment of each event so far, so that a checkpoint may fall before the target. */
  private isInStep = true;
  /** The collections that were dropped or renamed: ever in this reading, and since they were last scanned. */
  private readonly everDropped = new Set<string>();
  private readonly dropped = new Set<string>();
  /** The collections whose place another has taken since they were last scanned. No event has its documents. */
  private readonly replaced = new Set<string>();
  private readonly scanned = new Set<string>();
  /** The collections that have been given documents of a later time, so that their events' own are of no use. */
  private readonly skippedAhead = new Set<string>();
  private readonly withGaps = new Set<string>();

  constructor(
    private readonly services: LogServices,
    private readonly replicaSet: string,
    private readonly start: LogPosition | undefined,
    /** Whether the log has just been opened, so that what the context says of the destination still holds. */
    private readonly isFirst: boolean,
  ) {
    this.reached = BigInt(start?.time ?? 0);
    this.lastEventTime = start?.lastEventTime;
    this.records = start?.tables ?? [];
  }

  /** Gives the changes up to now. The position moves even without any, since the server discards its oldest oplog. */
  async *read(): Pages {
    for (let round = 0; round < MAX_SNAPSHOT_ROUNDS; round++) {
      await this.findCollections();
      if (round === 0 && !this.start) {
        await checkCanWatch(this.services.connection, this.target);
        this.reached = this.target;
      }
      while (this.reached < this.target) yield* this.applyEvents();
      const hasScanned = yield* this.takeSnapshots();
      if (hasScanned) continue;
      if (round > 0) await this.noteLastEvent();
      return yield this.checkpoint(this.targetDate);
    }
    throw new PipelineError(
      'SOURCE_FAILED',
      'Collections were made, dropped or renamed while they were being read. Run again.',
    );
  }

  private checkpoint(time: Date): ChangePage<LogPosition> {
    const { reached, lastEventTime, replicaSet, records } = this;
    const position = { time: String(reached), ...(lastEventTime && { lastEventTime }), replicaSet, tables: records };
    return { operation: 'checkpoint', position, time };
  }

  /** A scan loads writes whose events were never read. A server that is restored from before them must be noticed too. */
  private async noteLastEvent(): Promise<void> {
    const time = await findLastEvent(this.services.connection, this.reached);
    if (time !== undefined) this.lastEventTime = String(time);
  }

  private async moveTarget(): Promise<void> {
    this.targetDate = new Date();
    this.target = (await readServerState(this.services.connection)).time;
  }

  private findRecord({ record }: CapturedCollection): TableRecord | undefined {
    return this.records.find(({ table }) => this.services.finder.isSameTable(table, record.table));
  }

  private async findCollections(): Promise<void> {
    const { finder } = this.services;
    const earlier = new Map(this.collections.map(({ name, definition }) => [name, definition]));
    // A table has one definition within a commit.
    this.collections = (await finder.find(this.records)).map((collection) => ({
      ...collection,
      definition: earlier.get(collection.name) ?? collection.definition,
    }));
    // The time is read second, so that the events up to it explain all that the list shows.
    await this.moveTarget();
    const followed = new Set(this.collections.map((collection) => this.findRecord(collection)));
    this.records = this.records.map((record) => (followed.has(record) ? record : { ...record, isUnread: true }));
    const isCurrent = (collection: CapturedCollection): boolean =>
      JSON.stringify(this.findRecord(collection)) === JSON.stringify(collection.record);
    // Each collection is asked about, since `follow()` watches only those for a column that is dropped later.
    const lackingColumns = this.collections.filter((collection) => this.lacksColumn(collection));
    this.isInStep &&= lackingColumns.length === 0 && this.collections.every(isCurrent);
  }

  /** Tells whether a column was dropped from the destination, and has yet to be filled again. */
  private lacksColumn({ name, definition }: CapturedCollection): boolean {
    return this.services.context.hasDroppedColumn(definition.name) && this.isFirst && !this.scanned.has(name);
  }

  private noteGap({ name, definition }: CapturedCollection, cause: string): void {
    if (this.withGaps.has(name)) return;
    this.withGaps.add(name);
    reportGap(this.services.context.report, definition, cause);
  }

  /** Tells whether the table has the collection's documents so far, so that its events apply. */
  private isFollowed(collection: CapturedCollection): boolean {
    const stored = this.findRecord(collection);
    if (!stored || stored.isUnread || stored.collection !== collection.name) return false;
    // A scan of a collection that is back will not have the documents that have been deleted from it.
    return stored.uuid !== null || keepsDeletedRows(collection.record);
  }

  /** Only the server can apply a filter. An event's own document may be older than one that has been given. */
  private takesImages({ name, filter }: CapturedCollection): boolean {
    return filter === undefined && !this.skippedAhead.has(name);
  }

  private async *applyEvents(): Pages {
    const followed = this.collections.filter((collection) => this.isFollowed(collection));
    const byName = new Map(followed.map((collection) => [collection.name, collection]));
    const withImages = followed.filter((collection) => this.takesImages(collection)).map(({ name }) => name);
    const watched = { names: [...byName.keys()], withImages };
    const range = { after: this.reached, upTo: this.target };
    const buffer = new ChangeBuffer(this.services.context);
    let isCheckpointDue = false;
    for await (const events of readEvents(this.services.connection, watched, range)) {
      for (const event of events) {
        if (isCheckpointDue && this.isInStep && event.time > this.reached) {
          yield* this.flush(buffer);
          yield this.checkpoint(new Date(toSeconds(this.reached) * 1000));
          isCheckpointDue = false;
        }
        this.reached = event.time;
        this.lastEventTime = String(event.time);
        if (event.kind === 'collections') this.noteDropped(event, byName);
        else this.gather(event, byName.get(event.collection), buffer);
        if (!buffer.isFull) continue;
        yield* this.flush(buffer);
        isCheckpointDue = true;
      }
    }
    yield* this.flush(buffer);
    this.reached = range.upTo;
  }

  private noteDropped({ names, newName }: CollectionEvent, followed: ReadonlyMap<string, CapturedCollection>): void {
    this.isInStep = false;
    for (const name of names) {
      this.checkIsNotReplaced(followed.get(name));
      this.everDropped.add(name);
      this.dropped.add(name);
    }
    if (newName !== undefined) this.replaced.add(newName);
  }

  /** For an event that takes away values which only a scan could have given. */
  private checkIsNotReplaced(collection: CapturedCollection | undefined): void {
    if (collection && this.replaced.has(collection.name) && keepsDeletedRows(collection.record))
      this.noteGap(collection, 'another collection took its place, and changed before this run could read it');
  }

  private gather(event: DocumentEvent, collection: CapturedCollection | undefined, buffer: ChangeBuffer): void {
    if (!collection) return;
    if (event.kind === 'delete' || collection.record.hasHistory) this.checkIsNotReplaced(collection);
    const isComplete = this.takesImages(collection) && (event.kind === 'delete' || event.image !== undefined);
    if (isComplete) return buffer.add(collection, event);
    const { name, record } = collection;
    if (record.hasHistory && event.kind === 'write') {
      this.noteGap(collection, this.skippedAhead.has(name) ? SLOW_SCAN : NO_IMAGE);
      this.skippedAhead.add(name);
    }
    this.isInStep = false;
    buffer.addLookup(collection, event);
  }

  private async *flush(buffer: ChangeBuffer): AsyncGenerator<RowChanges> {
    const { pages, lookups } = buffer.take();
    yield* pages;
    for (const [collection, wanted] of lookups) {
      const gone = yield* this.lookUpAtTarget(collection, wanted);
      if (!keepsDeletedRows(collection.record) || ![...gone.values()].some(({ isWritten }) => isWritten)) continue;
      const command = enablePostImages(collection.name, this.services.connection.address);
      this.noteGap(collection, `${NO_IMAGE}. To have it keep them from now on, have an administrator run: ${command}`);
    }
  }

  /** The server keeps old versions for five minutes by default. A reading that takes longer moves its target. */
  private async *lookUpAtTarget(
    collection: CapturedCollection,
    wanted: WantedDocuments,
  ): AsyncGenerator<RowChanges, WantedDocuments> {
    const { connection, context } = this.services;
    for (let attempt = 0; attempt < MAX_LOOKUP_ATTEMPTS; attempt++) {
      try {
        return yield* lookUp(connection, collection, { wanted, time: this.target }, context);
      } catch (error) {
        if (!isTooOld(error)) throw error;
        await this.moveTarget();
      }
    }
    throw new PipelineError(
      'SOURCE_FAILED',
      `The server discards the old versions of "${collection.name}" before they can be read. Run on each member: ` +
        'db.adminCommand({ setParameter: 1, minSnapshotHistoryWindowInSeconds: 600 })',
    );
  }

  private planSnapshot(collection: CapturedCollection): SnapshotKind | undefined {
    const { name, record } = collection;
    const stored = this.findRecord(collection);
    if (isExchanged(stored, record) && !this.everDropped.has(name) && !this.scanned.has(name))
      throw lostPosition(`"${name}" is not the collection that was followed, as on another server`);
    if (hasMissedChanges(stored, record)) this.noteGap(collection, `"${name}" was not read for a time`);
    return planSnapshot(stored, record, this.dropped.has(name)) ?? (this.lacksColumn(collection) ? 'merge' : undefined);
  }

  /** Scans the collections that need it, and tells whether any did. */
  private async *takeSnapshots(): AsyncGenerator<ChangePage<LogPosition>, boolean> {
    const plans = this.collections.map((collection) => ({ collection, kind: this.planSnapshot(collection) }));
    for (const { collection, kind } of plans) {
      const { name, definition: table, record } = collection;
      const stored = this.findRecord(collection);
      this.records = stored ? this.records.map((each) => (each === stored ? record : each)) : [...this.records, record];
      if (!kind) continue;
      this.isInStep = false;
      this.dropped.delete(name);
      this.replaced.delete(name);
      this.scanned.add(name);
      if (kind === 'replace') yield { operation: 'truncate', table };
      if (record.uuid === null) {
        this.services.context.report.warn(
          `The collection "${name}" was dropped or renamed, so all its documents count as deleted.`,
        );
        continue;
      }
      for await (const rows of this.scan(collection)) yield { operation: 'insert', table, rows };
    }
    return plans.some(({ kind }) => kind !== undefined);
  }

  /** A history is scanned at one moment if the server keeps that for long enough, so that its events can follow. */
  private async *scan(collection: CapturedCollection): AsyncGenerator<Row[]> {
    const { services, reached } = this;
    const { name, record } = collection;
    try {
      if (record.hasHistory) return yield* scanCollection(services, collection, atTime(services.connection, reached));
    } catch (error) {
      if (!isTooOld(error)) throw error;
    }
    // A row that is marked or kept needs its last event's document, and older ones before that do it no harm.
    if (record.hasHistory || !keepsDeletedRows(record)) this.skippedAhead.add(name);
    yield* scanCollection(services, collection, afterTime(services.connection, reached));
  }
}
