// What `verify`, `status` and `drop` ask of PostgreSQL's log. None of it moves the pipeline's position.
import {
  lostPosition,
  PipelineError,
  type ChangeBatch,
  type ChangeLag,
  type ChangeLogContext,
  type CurrentRows,
  type CurrentTable,
  type Truncation,
} from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';
import { wrapDriverError } from '../connect.js';
import type { PgConnection } from '../postgres/connection.js';
import type { Capture } from './captured-tables.js';
import { ChangeBuffer } from './change-buffer.js';
import { openReplication } from './connections.js';
import { readFormerCatalog } from './former-catalog.js';
import { isOwnName } from './held-objects.js';
import { PartitionMoves } from './partition-moves.js';
import { parseLsn } from './pgoutput.js';
import { dropPublication } from './publication.js';
import { ReplicationStream } from './replication-stream.js';
import { findLogEnd, flushLog, readSystemId } from './server.js';
import { chooseNames, prepareSetup, type LogPosition } from './setup.js';
import { Slot } from './slot.js';
import { readCurrentRows } from './snapshot.js';
import { TablePlan } from './table-plan.js';
import { BOUNDARY, TransactionReader } from './transactions.js';
import { dropGuardIfUnused } from './write-guard.js';

/** A temporary copy of the pipeline's slot. It goes with its connection. */
interface SlotCopy {
  readonly connection: PgConnection;
  readonly name: string;
}

export class LogInspector {
  private plans: readonly TablePlan[] = [];
  private published: Pick<Capture, 'entries' | 'isOwnPublication'> = { entries: new Map(), isOwnPublication: false };
  private copy: SlotCopy | undefined;

  constructor(
    private readonly control: PgConnection,
    private readonly request: ChangeRequest,
    private readonly context: ChangeLogContext,
  ) {}

  readTables(position: LogPosition | undefined): Promise<CurrentTable[]> {
    return this.attempt('Cannot list the tables of', async () => {
      const { finder } = await prepareSetup(this.control, this.request, this.context, position);
      const { tables, ...published } = await finder.inspect(position?.publicationOid);
      this.published = published;
      this.plans = tables.map((table) => {
        const record = position?.tables.find(({ name }) => name === table.definition.name);
        return new TablePlan(table, record, published.entries, this.context);
      });
      return this.plans.map((plan) => ({ table: plan.table.definition, read: () => this.readRows(plan, position) }));
    });
  }

  /** It reads a copy of the slot, since a run may be reading the slot itself. */
  async *peek(position: LogPosition): AsyncGenerator<ChangeBatch | Truncation> {
    const { control, plans, published } = this;
    const { connection, name } = await this.ensureCopy(position);
    this.copy = undefined;
    const start = parseLsn(position.lsn);
    const stream = new ReplicationStream(connection, { slot: name, publication: position.publication }, start);
    try {
      await flushLog(control);
      const end = await findLogEnd(control);
      const former = await readFormerCatalog(control, plans, published.entries);
      const moves = new PartitionMoves(plans, position.tables, former, published, this.context.report);
      const buffer = new ChangeBuffer(control, plans, former, moves);
      for await (const page of new TransactionReader(stream, start).readUntil(end, buffer))
        if (page !== BOUNDARY) yield page;
    } catch (error) {
      throw this.wrap('Cannot read the changes of', error);
    } finally {
      await stream.close();
    }
    for (const { needsSnapshot, table, snapshotCause } of plans)
      if (needsSnapshot) yield { operation: 'truncate', table: table.definition, reason: snapshotCause };
  }

  readLag(position: LogPosition): Promise<ChangeLag> {
    return this.attempt('Cannot read the slot of', async () => {
      await this.checkIsSameServer(position);
      const keptFrom = await new Slot(this.control, position.slot, this.context.signal).findLogStart();
      const end = await findLogEnd(this.control);
      return { bytes: Math.max(0, Number(end - parseLsn(position.lsn))), keptBytes: Number(end - keptFrom) };
    });
  }

  release(position: LogPosition | undefined): Promise<void> {
    const { control, request, context } = this;
    return this.attempt('Cannot remove the slot and the publication from', async () => {
      if (position) await this.checkIsSameServer(position);
      const { slot, publication } = position ?? chooseNames(request, context);
      if (isOwnName(slot, request.slot)) await new Slot(control, slot, context.signal).drop();
      if (!isOwnName(publication, request.publication)) return;
      await dropPublication(control, publication);
      await dropGuardIfUnused(control);
    });
  }

  async close(): Promise<void> {
    await this.copy?.connection.close();
  }

  /** The slot is copied first. A run may then move it on, and the copy still has the changes that are wanted. */
  private async *readRows(plan: TablePlan, position: LogPosition | undefined): AsyncGenerator<CurrentRows> {
    if (position) await this.ensureCopy(position);
    yield* readCurrentRows(this.request.address, plan);
  }

  private ensureCopy(position: LogPosition): Promise<SlotCopy> {
    return this.attempt('Cannot read the changes of', async () => {
      if (this.copy) return this.copy;
      const slot = new Slot(this.control, position.slot, this.context.signal);
      await slot.findLogStart();
      await slot.checkRoom(1);
      const connection = await openReplication(this.request.address, this.context.signal);
      try {
        if ((await readSystemId(connection)) !== position.systemId)
          throw lostPosition('they were made on another server');
        this.copy = { connection, name: await slot.copyTemporarily(connection) };
        return this.copy;
      } catch (error) {
        await connection.close();
        throw error;
      }
    });
  }

  private async checkIsSameServer({ systemId }: LogPosition): Promise<void> {
    const { address } = this.request;
    const connection = await openReplication(address, this.context.signal);
    if ((await readSystemId(connection).finally(() => connection.close())) === systemId) return;
    throw new PipelineError('INVALID_OPTION', `${address.label} is not the server that the pipeline has read.`);
  }

  private attempt<Result>(action: string, work: () => Promise<Result>): Promise<Result> {
    return work().catch((error: unknown) => Promise.reject(this.wrap(action, error)));
  }

  private wrap(action: string, error: unknown): unknown {
    this.context.signal.throwIfAborted();
    return wrapDriverError(this.request.address, action, error);
  }
}
