// Gathers the log's changes into pages. Each table's keep their order.
import { pageLimits, reportGap, type ChangeBatch, type ChangeLogContext, type Truncation } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import { isEarlierTransaction, type FormerCatalog } from './former-catalog.js';
import type { RelationMessage, RowMessage } from './pgoutput.js';
import { TableBuffer } from './table-buffer.js';
import type { TablePlan } from './table-plan.js';

/** What a value takes in memory beside its text, near enough. */
const VALUE_BYTES = 16;
const UNPLACED_CHANGE =
  'the log does not say whether a row changed before its partition or table was detached or renamed';

export class ChangeBuffer {
  private rows = 0;
  private bytes = 0;
  /** The transaction whose changes are coming. */
  private xid = 0;
  private readonly reportedTables = new Set<string>();
  /** By a leaf's id. The changes of any other relation are not wanted, or are in the snapshot. */
  private readonly tables = new Map<number, TableBuffer>();
  private changed = new Set<TableBuffer>();
  private changedBefore = new Set<TableBuffer>();
  private readonly limits: ReturnType<typeof pageLimits>;

  constructor(
    private readonly control: PgConnection,
    plans: readonly TablePlan[],
    private readonly former: FormerCatalog,
    private readonly report: ChangeLogContext['report'],
  ) {
    for (const plan of plans.filter(({ readsLog }) => readsLog)) {
      const table = new TableBuffer(plan, former);
      for (const oid of plan.formerLeaves) this.tables.set(oid, table);
      for (const { oid } of plan.table.catalog.leaves) if (!plan.newLeaves.has(oid)) this.tables.set(oid, table);
    }
    this.limits = plans[0] ? pageLimits(plans[0].context) : { rows: Infinity, bytes: Infinity };
  }

  get isFull(): boolean {
    return this.rows >= this.limits.rows || this.bytes >= this.limits.bytes;
  }

  begin(xid: number): void {
    this.xid = xid;
  }

  add(message: RowMessage, relation: RelationMessage): void {
    const table = this.tables.get(message.oid);
    if (!table) return this.checkIsNotDropped(message.oid);
    if (this.mayHaveLeft(message.oid)) {
      // The rows of such a leaf end anyway, so a delete makes no difference.
      if (message.kind !== 'delete') table.plan.gaps.report(UNPLACED_CHANGE);
      return;
    }
    table.add(message, relation);
    this.changed.add(table);
    this.rows++;
    this.bytes += message.byteLength + VALUE_BYTES * relation.columns.length;
  }

  truncate(oids: readonly number[]): void {
    const own = oids.filter((oid) => !this.mayHaveLeft(oid));
    for (const table of new Set(own.flatMap((oid) => this.tables.get(oid) ?? []))) {
      table.truncate(oids);
      this.changed.add(table);
      this.rows++;
    }
  }

  async *take(): AsyncGenerator<ChangeBatch | Truncation> {
    for (const table of this.changed) yield* await table.take(this.control);
    // Only the last page's tables keep their guesses, so that all the room made in advance is about one page's.
    for (const table of this.changedBefore) if (!this.changed.has(table)) table.lastBatchRows = 0;
    this.changedBefore = this.changed;
    this.changed = new Set();
    this.rows = 0;
    this.bytes = 0;
  }

  /** A leaf stays in the publication until the next run, also once it is no part of its table. */
  private mayHaveLeft(oid: number): boolean {
    const departure = this.former.departures.get(oid);
    return departure !== undefined && !isEarlierTransaction(this.xid, departure);
  }

  private checkIsNotDropped(oid: number): void {
    const record = this.former.droppedTables.get(oid);
    if (!record || this.reportedTables.has(record.name)) return;
    this.reportedTables.add(record.name);
    reportGap(
      this.report,
      { name: record.name, writeDisposition: record.hasHistory && 'scd2' },
      'it was dropped before its last changes had loaded',
    );
  }
}
