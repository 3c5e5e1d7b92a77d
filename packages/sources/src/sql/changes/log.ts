// PostgreSQL's change log. A reading takes the log up to now. If some rows must come from a snapshot, it takes the log
// up to that snapshot's place and then those rows, with no checkpoint between, so that all tables show one moment.
import { lostPosition, type ChangeLog, type ChangeLogContext, type ChangePage } from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';
import { wrapDriverError } from '../connect.js';
import type { PgConnection } from '../postgres/connection.js';
import type { Capture } from './captured-tables.js';
import { ChangeBuffer } from './change-buffer.js';
import { openControl, openReplication } from './connections.js';
import { readFormerCatalog } from './former-catalog.js';
import { LogInspector } from './inspection.js';
import { PartitionMoves } from './partition-moves.js';
import { formatLsn, parseLsn, type Lsn } from './pgoutput.js';
import { changedMeanwhile, declareColumns } from './planned-table.js';
import { ReplicationStream } from './replication-stream.js';
import { findLogEnd, flushLog, readSystemId } from './server.js';
import { prepareSetup, type LogPosition, type Setup } from './setup.js';
import { Snapshot } from './snapshot.js';
import { markUnread, TablePlan, type TableRecord } from './table-plan.js';
import { wasReadLast } from './table-record.js';
import { BOUNDARY, TransactionReader } from './transactions.js';
import { createGuard, readGuardStatus, UNGUARDED_WARNING, type GuardStatus } from './write-guard.js';

type Pages = AsyncGenerator<ChangePage<LogPosition>>;

/** A new file alone means nothing, since a TRUNCATE makes one, and the log has that. */
function describeCapture({ tables, entries }: Capture): string {
  const leaves = tables.flatMap(({ catalog }) =>
    [catalog, ...catalog.leaves].map(({ oid }) => [oid, entries.get(oid)]),
  );
  return JSON.stringify([leaves, tables.map(({ catalog }) => ({ ...catalog, leaves: undefined }))]);
}

class PostgresChangeLog implements ChangeLog<LogPosition> {
  private setup: Setup | undefined;
  private stream: ReplicationStream | undefined;
  /** Set once the slot is ours, and is known to have all the changes that are wanted. */
  private reader: TransactionReader | undefined;
  private snapshot: Snapshot | undefined;
  private acknowledged: Lsn | undefined;
  private systemId = '';
  private publicationOid: number | undefined;
  private guard: GuardStatus | undefined;
  /** Whether the event trigger was at work at the last reading. One that has been made since says nothing of that time. */
  private wasGuarded = false;
  private readonly records = new Map<string, TableRecord>();

  constructor(
    private readonly control: PgConnection,
    private readonly request: ChangeRequest,
    private readonly context: ChangeLogContext,
  ) {}

  /** A further call goes on from where the last one ended. */
  async *read(position: LogPosition | undefined): Pages {
    try {
      const isFirst = !this.setup;
      this.setup ??= await this.start(position);
      yield* this.readUpToNow(this.setup, isFirst);
    } catch (error) {
      this.context.signal.throwIfAborted();
      throw wrapDriverError(this.request.address, 'Cannot read the changes of', error);
    }
  }

  acknowledge({ lsn }: LogPosition): void {
    this.acknowledged = parseLsn(lsn);
    if (this.reader) this.stream?.confirm(this.acknowledged);
  }

  async close(): Promise<void> {
    await Promise.all([this.stream?.close(), this.snapshot?.close(), this.control.close()]);
  }

  private async start(position: LogPosition | undefined): Promise<Setup> {
    const { control, request, context } = this;
    const setup = await prepareSetup(control, request, context, position);
    const { slot } = setup;
    if (!position) return setup;

    if (position.slot !== slot.name) throw lostPosition(`they are in the slot "${position.slot}", not "${slot.name}"`);
    const lsn = parseLsn(position.lsn);
    await slot.checkUsable();
    if (lsn > (await findLogEnd(control))) throw lostPosition("the server's log ends before the stored position");
    this.systemId = position.systemId;
    this.wasGuarded = position.isGuarded === true;
    this.publicationOid = position.publicationOid;
    for (const record of position.tables) this.records.set(record.name, record);
    // The stream would fail for a publication that is gone, in words that name no cure.
    await setup.finder.capture(this.publicationOid);
    await this.openStream(setup, lsn);
    await flushLog(control);
    return setup;
  }

  private async openStream({ slot, publication }: Setup, lsn: Lsn): Promise<void> {
    const connection = await openReplication(this.request.address, this.context.signal);
    try {
      const systemId = await readSystemId(connection);
      this.systemId ||= systemId;
      if (systemId !== this.systemId) throw lostPosition('they were made on another server');
    } catch (error) {
      await connection.close();
      throw error;
    }
    this.stream = new ReplicationStream(connection, { slot: slot.name, publication: publication.name }, lsn);
    await this.stream.waitForStart();
    await slot.checkNotPast(lsn);
    this.reader = new TransactionReader(this.stream, lsn);
    if (this.acknowledged !== undefined) this.stream.confirm(this.acknowledged);
  }

  private async *readUpToNow(setup: Setup, isFirst: boolean): Pages {
    const endTime = new Date();
    // The catalog is read second, so that it shows every migration before this end.
    const end = await findLogEnd(this.control);
    const capture = await setup.finder.capture(this.publicationOid);
    this.publicationOid = capture.publicationOid;
    if (isFirst && capture.isOwnPublication) await this.guardWrites(setup);
    const plans = capture.tables.map(
      (table) => new TablePlan(table, this.records.get(table.definition.name), capture.entries, this.context),
    );
    if (!this.wasGuarded || !this.guard?.isEnabled) for (const plan of plans) plan.checkStayedLogged();
    this.wasGuarded = this.guard?.isEnabled === true;
    if (isFirst) for (const plan of plans) plan.restoreDroppedColumns(this.context);
    // The commit that is being gathered may have changes under the old key.
    if (!isFirst && plans.some(({ hasNewKey }) => hasNewKey)) throw changedMeanwhile();
    const alterations = plans.filter(({ readsLog }) => readsLog).flatMap((plan) => plan.takeAlteration());
    yield* alterations;
    const records = [...this.records.values()];
    const unread = records.filter((record) => wasReadLast(record) && !plans.some(({ stored }) => stored === record));
    const former = await readFormerCatalog(this.control, plans, capture.entries, unread);
    const moves = new PartitionMoves(plans, records, former, capture, this.context.report);
    const openBuffer = (): ChangeBuffer => new ChangeBuffer(this.control, plans, former, moves);
    // Only a snapshot's place is sure to come after the last change of a table, a leaf or a column that has left.
    const hasLeft =
      former.droppedTables.size > 0 ||
      plans.some(({ formerLeaves, droppedColumns }) => formerLeaves.length + droppedColumns.length > 0);
    const needsSnapshot = (): boolean => !this.reader || hasLeft || plans.some((plan) => plan.needsSnapshot);

    if (this.reader && !needsSnapshot()) {
      for await (const page of this.reader.readUntil(end, openBuffer())) {
        if (page !== BOUNDARY) yield page;
        else if (!needsSnapshot()) yield this.checkpoint(setup, plans, new Date(this.reader.commitTimeMs));
      }
    }
    if (needsSnapshot()) yield* this.readSnapshot(setup, capture, plans, openBuffer);
    if (isFirst) yield* plans.filter(({ table }) => table.options.mask).map(declareColumns);
    // The position moves even if only other tables have changed, so that the server can discard their log.
    yield this.checkpoint(setup, plans, endTime);
  }

  private async *readSnapshot(
    setup: Setup,
    capture: Capture,
    plans: readonly TablePlan[],
    openBuffer: () => ChangeBuffer,
  ): Pages {
    const { slot, finder } = setup;
    const hasSlot = this.reader !== undefined || (await slot.keepIfUsable());
    await slot.checkRoom(hasSlot ? 1 : 2);
    const snapshot = await Snapshot.take(this.request.address, this.context.signal);
    this.snapshot = snapshot;
    const current = await finder.capture(this.publicationOid);
    if (describeCapture(current) !== describeCapture(capture)) throw changedMeanwhile();

    for (const plan of plans)
      if (plan.readsLog && plan.columns.some(({ openType }) => openType)) yield* snapshot.settleTypes(plan);
    const buffer = openBuffer();
    for await (const page of this.reader?.readUntil(snapshot.lsn, buffer) ?? []) if (page !== BOUNDARY) yield page;
    buffer.moves.checkDepartures();
    for (const plan of plans) if (plan.needsSnapshot) yield* snapshot.read(plan, buffer.moves.listExpectedRows(plan));
    if (!hasSlot) await this.createSlot(setup, snapshot);
    await snapshot.close();
    this.snapshot = undefined;
    if (!this.reader) await this.openStream(setup, snapshot.lsn);
  }

  /** Hosted servers let some users make event triggers who are no superusers. Only a first load tries that. */
  private async guardWrites({ server }: Setup): Promise<void> {
    const { control } = this;
    const isFirstLoad = this.reader === undefined;
    this.guard = await readGuardStatus(control);
    if (this.guard || !(server.isSuperuser || isFirstLoad)) return;
    await createGuard(control);
    this.guard = await readGuardStatus(control);
    if (!this.guard) this.context.report.warn(UNGUARDED_WARNING);
  }

  private async createSlot({ slot, server }: Setup, snapshot: Snapshot): Promise<void> {
    await slot.copyFrom(snapshot.slot);
    if (!server.keepsUnlimitedLog) return;
    this.context.report.warn(
      `The server now keeps its log for the slot "${slot.name}", with no limit, until this pipeline reads it. ` +
        'Set max_slot_wal_keep_size there. Retire the pipeline with "millrace drop --all --source MODULE".',
    );
  }

  private checkpoint({ slot, publication }: Setup, plans: readonly TablePlan[], time: Date): ChangePage<LogPosition> {
    const { reader, systemId, publicationOid, records } = this;
    if (!reader || publicationOid === undefined) throw new Error('A checkpoint came before the log was open');
    for (const record of records.values()) records.set(record.name, markUnread(record));
    for (const record of plans.map((plan) => plan.toRecord())) records.set(record.name, record);
    const names = {
      slot: slot.name,
      publication: publication.name,
      ...(this.guard?.isOwn && { ownsGuard: true as const }),
      ...(this.wasGuarded && { isGuarded: true as const }),
    };
    const position = { lsn: formatLsn(reader.lsn), systemId, ...names, publicationOid, tables: [...records.values()] };
    return { operation: 'checkpoint', position, time };
  }
}

export async function openChangeLog(request: ChangeRequest, context: ChangeLogContext): Promise<ChangeLog> {
  const control = await openControl(request.address, context.signal);
  const log = new PostgresChangeLog(control, request, context);
  const inspector = new LogInspector(control, request, context);
  const opened: ChangeLog<LogPosition> = {
    read: (position) => log.read(position),
    acknowledge: (position) => log.acknowledge(position),
    readTables: (position) => inspector.readTables(position),
    peek: (position) => inspector.peek(position),
    readLag: (position) => inspector.readLag(position),
    release: (position) => inspector.release(position),
    close: () => inspector.close().finally(() => log.close()),
  };
  return opened;
}
