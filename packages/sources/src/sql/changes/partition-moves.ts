// The log names a change's partition, and not its table. For a table that keeps its deleted rows, this places the changes
// of the partitions that have come or gone since the last reading. Such a table is published as a whole, so the server
// sends a partition's changes for just as long as it is attached, unless it is published in some other way too.
import type { ChangeLogContext } from '@millrace/connector';
import type { Capture } from './captured-tables.js';
import { isEarlierTransaction, type FormerCatalog } from './former-catalog.js';
import type { RelationMessage, RowMessage } from './pgoutput.js';
import type { TablePlan } from './table-plan.js';
import { keepsDeletedRows, wasPublishedWhole, type TableRecord } from './table-record.js';
import { reportDropped } from './value-gaps.js';

export type ChangeKind = RowMessage['kind'] | 'truncate';

/** A partition that has left, or the one of a table that has made way for another. */
interface Departure {
  readonly plan: TablePlan;
  /** The transaction in which it left. It is set only if the server may have gone on sending its changes. */
  readonly xid: number | undefined;
  /** Whether changes have been taken that may be from after it left. */
  isInDoubt: boolean;
}

/** A partition that is new to its table. */
interface Arrival {
  readonly plan: TablePlan;
  /** False if it was part of another table, whose changes cannot be told from this one's. */
  readonly isRead: boolean;
  /** The rows that it has if it came empty, and the log has all that happened to it. `NaN` if that is not so. */
  expectedRows: number;
  /** Whether a change has replaced values that are to be kept. If a row came with the partition, the log lacks those. */
  hasReplacedValues: boolean;
}

const UNPLACED_CHANGE =
  'the log does not say whether a row changed before its partition or table was detached or renamed';

const listLeaves = ({ leaves }: Pick<TableRecord, 'leaves'>): number[] => leaves.map(({ oid }) => oid);

/** Tells whether the columns that the log gives for a partition can be those of a table. */
function fitsTable(relation: RelationMessage, record: TableRecord, plan: TablePlan | undefined): boolean {
  const sent = relation.columns.map(({ name }) => name);
  const before = record.columns.map(({ name }) => name);
  const now = plan?.table.catalog.columns ?? [];
  const lasting = now.filter(({ name, generated }) => generated === '' && before.includes(name));
  const isKnown = (name: string): boolean => before.includes(name) || now.some((column) => column.name === name);
  return sent.every(isKnown) && lasting.every(({ name }) => sent.includes(name));
}

export class PartitionMoves {
  private readonly departures = new Map<number, Departure>();
  private readonly arrivals = new Map<number, Arrival>();
  /** By id, the relations that need no more looking into. One with a plan has come and gone since the last reading. */
  private readonly known = new Map<number, TablePlan | undefined>();
  private readonly reportedTables = new Set<TableRecord>();

  constructor(
    private readonly plans: readonly TablePlan[],
    private readonly records: readonly TableRecord[],
    private readonly former: FormerCatalog,
    private readonly publication: Pick<Capture, 'entries' | 'isOwnPublication'>,
    private readonly report: ChangeLogContext['report'],
  ) {
    const storedLeaves = new Set(records.flatMap(listLeaves));
    for (const oid of [...storedLeaves, ...publication.entries.keys()]) this.known.set(oid, undefined);
    for (const plan of plans.filter(({ readsLog }) => readsLog)) {
      for (const oid of plan.formerLeaves)
        this.departures.set(oid, { plan, xid: former.departures.get(oid), isInDoubt: false });
      for (const oid of plan.readsNewLeaves ? plan.newLeaves : []) {
        const isRead = !storedLeaves.has(oid) || (plan.stored !== undefined && listLeaves(plan.stored).includes(oid));
        const expectedRows = storedLeaves.has(oid) ? NaN : 0;
        this.arrivals.set(oid, { plan, isRead, expectedRows, hasReplacedValues: false });
      }
    }
  }

  /** Gives the plan of the table that a change belongs to, if it is wanted. It is not for a partition that has stayed. */
  place(oid: number, kind: ChangeKind, xid: number): TablePlan | undefined {
    const arrivedIn = this.followArrival(oid, kind);
    const departedFrom = this.followDeparture(oid, kind, xid);
    const plan = arrivedIn ?? departedFrom ?? this.known.get(oid);
    if (!plan && kind !== 'truncate') this.checkIsNotDropped(this.former.droppedTables.get(oid));
    return plan;
  }

  /** Finds the table of a partition that no reading has seen in the catalog. Call it before `place`. */
  identify(relation: RelationMessage): void {
    if (!this.known.has(relation.oid)) this.known.set(relation.oid, this.findPassedThrough(relation));
  }

  /** From this point of the log on, these relations are published for another table's sake, or for their own. */
  notePublished(oids: readonly number[]): void {
    for (const oid of oids) {
      this.known.set(oid, undefined);
      this.departures.delete(oid);
      const arrival = this.arrivals.get(oid);
      if (arrival) arrival.expectedRows = NaN;
    }
  }

  /** Call it once the log has been read up to a snapshot. */
  checkDepartures(): void {
    for (const { plan, isInDoubt } of this.departures.values()) if (isInDoubt) plan.gaps.report(UNPLACED_CHANGE);
  }

  /** Gives the number of rows that some new partitions must have in the snapshot, or else the table has a gap. */
  listExpectedRows(plan: TablePlan): Map<number, number> {
    const wasKeeping = plan.stored !== undefined && keepsDeletedRows(plan.stored);
    const own = [...this.arrivals].filter(([, each]) => wasKeeping && each.plan === plan && each.hasReplacedValues);
    return new Map(own.map(([oid, { expectedRows }]) => [oid, expectedRows]));
  }

  private followArrival(oid: number, kind: ChangeKind): TablePlan | undefined {
    const arrival = this.arrivals.get(oid);
    if (!arrival) return undefined;
    const { plan, isRead } = arrival;
    arrival.expectedRows += { insert: 1, update: 0, delete: -1, truncate: NaN }[kind];
    arrival.hasReplacedValues ||=
      kind === 'delete' || (kind === 'update' && plan.hasHistory) || (kind === 'truncate' && !isRead);
    return isRead ? plan : undefined;
  }

  /** A transaction's id does not say when it wrote, so only `notePublished` can clear a doubt. */
  private followDeparture(oid: number, kind: ChangeKind, xid: number): TablePlan | undefined {
    const departure = this.departures.get(oid);
    if (departure?.xid === undefined) return departure?.plan;
    // The rows of such a partition end anyway, so a delete makes no difference.
    const isWrite = kind === 'insert' || kind === 'update';
    departure.isInDoubt ||= isWrite;
    if (isEarlierTransaction(xid, departure.xid)) return departure.plan;
    if (isWrite) departure.plan.gaps.report(UNPLACED_CHANGE);
    return undefined;
  }

  /** Only its columns say whose it was. A publication that the user named may also have tables that are not read. */
  private findPassedThrough(relation: RelationMessage): TablePlan | undefined {
    const { isOwnPublication } = this.publication;
    const candidates = this.records
      .filter(wasPublishedWhole)
      .map((record) => ({ record, plan: this.plans.find(({ stored }) => stored === record) }));
    const fitting = candidates.filter(({ record, plan }) => fitsTable(relation, record, plan));
    const [{ plan: only } = { plan: undefined }] = isOwnPublication && fitting.length === 1 ? fitting : [];
    if (only?.readsNewLeaves) {
      only.noteLostRows('one of its partitions was dropped or detached');
      return only;
    }
    for (const { record, plan } of isOwnPublication && fitting.length === 0 ? candidates : fitting) {
      if (plan?.keepsDeletedRows) plan.gaps.report('a partition that has come and gone may have been one of its own');
      this.checkIsNotDropped(this.former.droppedTables.get(record.oid));
    }
    return undefined;
  }

  private checkIsNotDropped(record: TableRecord | undefined): void {
    if (!record || this.reportedTables.has(record)) return;
    this.reportedTables.add(record);
    reportDropped(this.report, record);
  }
}
