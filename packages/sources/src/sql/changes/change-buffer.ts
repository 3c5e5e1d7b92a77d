// Gathers the log's changes into pages. Each table's keep their order.
import { pageLimits, type ChangeBatch, type Truncation } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import type { FormerCatalog } from './former-catalog.js';
import type { ChangeKind, PartitionMoves } from './partition-moves.js';
import type { RelationMessage, RowMessage } from './pgoutput.js';
import { TableBuffer } from './table-buffer.js';
import type { TablePlan } from './table-plan.js';

/** What a value takes in memory beside its text, near enough. */
const VALUE_BYTES = 16;

export class ChangeBuffer {
  private rows = 0;
  private bytes = 0;
  /** The transaction whose changes are coming. */
  private xid = 0;
  private readonly byPlan = new Map<TablePlan, TableBuffer>();
  /** By id, the leaves that have stayed in their tables since the last reading. `moves` places the others' changes. */
  private readonly byLeaf = new Map<number, TableBuffer>();
  private changed = new Set<TableBuffer>();
  private changedBefore = new Set<TableBuffer>();
  private readonly limits: ReturnType<typeof pageLimits>;

  constructor(
    private readonly control: PgConnection,
    plans: readonly TablePlan[],
    former: FormerCatalog,
    readonly moves: PartitionMoves,
  ) {
    for (const plan of plans.filter(({ readsLog }) => readsLog)) {
      const table = new TableBuffer(plan, former);
      this.byPlan.set(plan, table);
      for (const { oid } of plan.table.catalog.leaves) if (!plan.newLeaves.has(oid)) this.byLeaf.set(oid, table);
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
    const { oid, kind } = message;
    if (!this.byLeaf.has(oid)) this.moves.identify(relation);
    const table = this.findTable(oid, kind);
    if (!table) return;
    table.add(message, relation);
    this.changed.add(table);
    this.rows++;
    this.bytes += message.byteLength + VALUE_BYTES * relation.columns.length;
  }

  truncate(oids: readonly number[]): void {
    for (const table of new Set(oids.flatMap((oid) => this.findTable(oid, 'truncate') ?? []))) {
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

  private findTable(oid: number, kind: ChangeKind): TableBuffer | undefined {
    const table = this.byLeaf.get(oid);
    if (table) return table;
    const plan = this.moves.place(oid, kind, this.xid);
    return plan && this.byPlan.get(plan);
  }
}
