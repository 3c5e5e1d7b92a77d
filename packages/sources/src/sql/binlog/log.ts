// The change log of MySQL and MariaDB. A reading takes the binary log up to now. If some rows must come from a snapshot,
// it goes on to that snapshot's point and then takes those rows, with no checkpoint between, so that all tables show one moment.
import {
  lostPosition,
  type ChangeLag,
  type ChangeLog,
  type ChangeLogContext,
  type ChangePage,
  type CurrentRows,
  type CurrentTable,
} from '@millrace/connector';
import { setTimeout } from 'node:timers/promises';
import type { ChangeRequest } from '../change-source.js';
import { changedMeanwhile, declareColumns } from '../changes/planned-table.js';
import { markUnread } from '../changes/table-plan.js';
import { keepsDeletedRows, wasReadLast } from '../changes/table-record.js';
import { BOUNDARY } from '../changes/transactions.js';
import { wrapDriverError } from '../connect.js';
import { BinlogPlan, type BinlogRecord } from './binlog-plan.js';
import { TableFinder, type CapturedTable } from './captured-tables.js';
import { ChangeBuffer } from './change-buffer.js';
import { DroppedTables } from './dropped-tables.js';
import { EventSource } from './event-stream.js';
import { EVENT } from './events.js';
import { MigrationWatch } from './migration-watch.js';
import { isBefore, type LogPlace, type LogPoint } from './place.js';
import { connectMysql, isDenied, Server } from './server.js';
import { SnapshotStart } from './snapshot-start.js';
import { measureColumns, readFromSnapshot, readRows } from './snapshot.js';
import { TransactionReader, type PreparedTransaction } from './transactions.js';

interface BinlogPosition extends LogPlace {
  readonly serverId: string;
  readonly prepared: readonly PreparedTransaction[];
  /** Whether the server has been seen with settings by which a crash may lose commits, since it was last read to its end. */
  readonly mayLoseCommits?: true;
  /** Those that are no longer read stay, since the destination still has their rows. */
  readonly tables: readonly BinlogRecord[];
}

type Pages = AsyncGenerator<ChangePage<BinlogPosition>>;

const TRANSACTION_ENDS: readonly number[] = [EVENT.commit, EVENT.query, EVENT.compressedQuery];

const describeTable = ({ catalog, cascades }: CapturedTable): string => JSON.stringify([catalog, cascades]);

/** The settings may have been mended since the crash, so those of the last reading count too. */
const mayLoseCommits = (server: Server, position: BinlogPosition | undefined): boolean =>
  !server.survivesCrashes || position?.mayLoseCommits === true;

class BinlogChangeLog implements ChangeLog<BinlogPosition> {
  private readonly source: EventSource;
  private readonly finder: TableFinder;
  /** It is set once there is a place to read from. */
  private reader: TransactionReader | undefined;
  private records = new Map<string, BinlogRecord>();
  private mayLoseCommits = false;

  constructor(
    private readonly server: Server,
    private readonly request: ChangeRequest,
    private readonly context: ChangeLogContext,
  ) {
    this.source = new EventSource(request.address, context.signal);
    this.finder = new TableFinder(server, request, context);
  }

  /** A further call goes on from where the last one ended. */
  async *read(position: BinlogPosition | undefined): Pages {
    try {
      const [isFirst, time] = [!this.reader, new Date()];
      if (isFirst) await this.start(position);
      if (isFirst || (await this.hasNews())) yield* this.readUpToNow(isFirst);
      // The position moves even if only other tables have changed, since the server purges old files.
      yield this.checkpoint(time);
    } catch (error) {
      throw await this.explain(error);
    }
  }

  async readTables(position: BinlogPosition | undefined): Promise<CurrentTable[]> {
    try {
      const plans = this.plan(await this.finder.capture(), position?.tables ?? []);
      return plans.map((plan) => ({ table: plan.table.definition, read: () => this.readCurrentRows(plan) }));
    } catch (error) {
      throw await this.explain(error);
    }
  }

  async *peek(position: BinlogPosition): Pages {
    const { server } = this;
    try {
      const reader = await this.openReader(position);
      const plans = this.plan(await this.finder.capture(), position.tables);
      const buffer = new ChangeBuffer(server, plans, mayLoseCommits(server, position));
      for await (const page of reader.readUntil(await server.findLogEnd(), buffer)) if (page !== BOUNDARY) yield page;
      for (const { needsSnapshot, table, snapshotCause } of plans)
        if (needsSnapshot) yield { operation: 'truncate', table: table.definition, reason: snapshotCause };
    } catch (error) {
      throw await this.explain(error);
    }
  }

  async readLag(position: BinlogPosition): Promise<ChangeLag> {
    try {
      const { place } = await this.openReader(position);
      const bytes = await this.server.measureLogAfter(place);
      for await (const events of this.source.read(place, await this.server.findLogEnd())) {
        const oldest = events.find(({ type }) => TRANSACTION_ENDS.includes(type) || type === EVENT.tableMap);
        if (oldest) return { bytes, seconds: Math.max(0, Math.floor(Date.now() / 1000) - oldest.time) };
      }
      return { bytes, seconds: 0 };
    } catch (error) {
      throw await this.explain(error);
    }
  }

  close(): Promise<void> {
    return this.server.control.close();
  }

  /** The server's own refusal does not say what to grant. */
  private async explain(error: unknown): Promise<Error> {
    this.context.signal.throwIfAborted();
    if (isDenied(error)) await this.checkGrants(false);
    return wrapDriverError(this.request.address, 'Cannot read the changes of', error);
  }

  private checkGrants(needsLock: boolean): Promise<void> {
    return this.server.checkGrants(() => this.source.locate({ file: '', offset: 0 }), needsLock);
  }

  private async start(position: BinlogPosition | undefined): Promise<void> {
    const { server } = this;
    if (position) this.checkIsSameServer(position);
    server.checkSettings();
    if (position) this.reader = await this.openReader(position);
    else await this.checkGrants(!server.isMariadb);
    this.records = new Map(position?.tables.map((record) => [record.name, record]));
    this.mayLoseCommits = mayLoseCommits(server, position);
    await server.checkIsComplete();
  }

  private checkIsSameServer({ serverId }: BinlogPosition): void {
    if (serverId !== this.server.id) throw lostPosition('they were made on another server');
  }

  private async openReader(position: BinlogPosition): Promise<TransactionReader> {
    const { file, offset, startedAt, prepared } = position;
    this.checkIsSameServer(position);
    await this.server.measureLogAfter({ file, offset });
    return new TransactionReader(this.source, { file, offset, startedAt }, prepared);
  }

  private async hasNews(): Promise<boolean> {
    const { server, reader } = this;
    const end = await server.findLogEnd();
    if (reader && isBefore(end, reader.place)) throw lostPosition("the server's log has been reset");
    return !reader || isBefore(reader.place, end);
  }

  /** A reset shows in the second at which a file began. So no place in a file is taken until that second is over. */
  private async findLastingEnd(): Promise<LogPoint> {
    const { server, source, reader } = this;
    for (;;) {
      const now = await server.readClock();
      const end = await server.findLogEnd();
      if (end.file === reader?.place.file || (await source.locate(end)).startedAt !== Math.floor(now)) return end;
      await setTimeout((1 - (now % 1)) * 1000, undefined, { signal: this.context.signal });
    }
  }

  private plan(tables: readonly CapturedTable[], records: Iterable<BinlogRecord>): BinlogPlan[] {
    const byName = new Map([...records].map((record) => [record.name, record]));
    return tables.map((table) => new BinlogPlan(table, byName.get(table.definition.name), this.context));
  }

  private async findDroppedTables(plans: readonly BinlogPlan[]): Promise<DroppedTables> {
    const isWatched = (record: BinlogRecord): boolean =>
      keepsDeletedRows(record) && wasReadLast(record) && !plans.some(({ stored }) => stored === record);
    const gone = await this.finder.listGone([...this.records.values()].filter(isWatched));
    return new DroppedTables(this.server, gone, this.context.report);
  }

  private async *readUpToNow(isFirst: boolean): Pages {
    const { server, finder, reader } = this;
    // The catalog is read first, so that the log has every migration that it shows.
    const plans = this.plan(await finder.capture(), this.records.values());
    const dropped = await this.findDroppedTables(plans);
    const end = await this.findLastingEnd();
    if (isFirst) for (const plan of plans) plan.restoreDroppedColumns(this.context);
    // The commit that is being gathered may have changes under the old key.
    if (!isFirst && plans.some(({ hasNewKey }) => hasNewKey)) throw changedMeanwhile();
    // No snapshot has the values of a deleted row, so those in the log need their types now.
    for (const plan of plans.filter(({ former, skipsLog }) => former && !skipsLog))
      plan.settleTypes(await measureColumns(plan, server.control));
    yield* plans.filter(({ readsLog }) => readsLog).flatMap((plan) => plan.takeAlteration());
    const needsSnapshot = (): boolean => !reader || plans.some((plan) => plan.needsSnapshot);
    // A checkpoint's records no longer have the tables and columns that have gone, whose last changes may be to come.
    const hasLeft = dropped.hasAny || plans.some(({ droppedColumns }) => droppedColumns.length > 0);

    const buffer = new ChangeBuffer(server, plans, this.mayLoseCommits, dropped);
    for await (const page of reader?.readUntil(end, buffer) ?? []) {
      if (page !== BOUNDARY) yield page;
      else if (reader && !hasLeft && !needsSnapshot()) {
        this.record(plans, false);
        yield this.checkpoint(new Date(reader.commitTime * 1000));
      }
    }
    if (needsSnapshot()) yield* this.readSnapshot(plans, buffer);
    if (buffer.hasMigrated) finder.forget();
    if (isFirst) yield* plans.filter(({ table }) => table.options.mask).map(declareColumns);
    this.record(plans, true);
    this.mayLoseCommits = !server.survivesCrashes;
  }

  private async *readSnapshot(plans: readonly BinlogPlan[], buffer: ChangeBuffer): Pages {
    const { server, source, finder } = this;
    const { address } = this.request;
    const { signal } = this.context;
    const session = await connectMysql(address, signal);
    try {
      const point = await new SnapshotStart(session, server, signal, () => this.checkGrants(true)).begin();
      const place = await source.locate(point);
      if (buffer.hasMigrated) finder.forget();
      const current = new Set((await finder.capture()).map(describeTable));
      if (!plans.every(({ table }) => current.has(describeTable(table)))) throw changedMeanwhile();

      for await (const page of this.reader?.readUntil(point, buffer) ?? []) if (page !== BOUNDARY) yield page;
      const watch = new MigrationWatch(server, source, place);
      for (const plan of plans.filter(({ needsSnapshot }) => needsSnapshot))
        yield* readFromSnapshot(plan, session, address, () => watch.checkUnchanged(plan.table.catalog));
      this.reader ??= new TransactionReader(source, place, []);
    } finally {
      await session.close();
    }
  }

  private async *readCurrentRows(plan: BinlogPlan): AsyncGenerator<CurrentRows> {
    const session = await connectMysql(this.request.address, this.context.signal);
    try {
      await session.begin(plan.table.relation);
      yield* readRows(plan, await measureColumns(plan, session), session);
    } catch (error) {
      throw await this.explain(error);
    } finally {
      await session.close();
    }
  }

  private record(plans: readonly BinlogPlan[], hasEnded: boolean): void {
    const { records } = this;
    for (const record of records.values()) records.set(record.name, { ...record, ...markUnread(record) });
    for (const record of plans.map((plan) => plan.toBinlogRecord(hasEnded))) records.set(record.name, record);
  }

  private checkpoint(time: Date): ChangePage<BinlogPosition> {
    const { reader, server } = this;
    if (!reader) throw new Error('A checkpoint came before the log had a place');
    const tables = [...this.records.values()];
    const risk = this.mayLoseCommits && { mayLoseCommits: true as const };
    const position = { serverId: server.id, ...reader.place, prepared: reader.listPrepared(), ...risk, tables };
    return { operation: 'checkpoint', position, time };
  }
}

export async function openChangeLog(request: ChangeRequest, context: ChangeLogContext): Promise<ChangeLog> {
  const control = await connectMysql(request.address, context.signal);
  try {
    return new BinlogChangeLog(await Server.describe(control, request.address), request, context);
  } catch (error) {
    await control.close();
    throw wrapDriverError(request.address, 'Cannot read the settings of', error);
  }
}
