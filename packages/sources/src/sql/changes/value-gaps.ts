// A snapshot mends the rows that still exist. This stops the run if a deleted row or a version would lack a value.
import { reportGap, type BatchedChange, type ReadContext } from '@millrace/connector';
import type { PlannedTable } from './planned-table.js';
import type { TableRecord } from './table-record.js';

type Reporter = Pick<ReadContext['report'], 'badRow'>;

/** Past this many rows that lack a value, any row counts as one of them. */
const MAX_KEYS = 10_000;

/** For a table that keeps its deleted rows, is gone from the source, and has changes in the log. */
export function reportDropped(reporter: Reporter, { name, hasHistory }: TableRecord): void {
  const cause = 'it was dropped before its last changes had loaded';
  reportGap(reporter, { name, writeDisposition: hasHistory && 'scd2' }, cause);
}

/** What one table's changes lack, within one reading. */
export class ValueGaps {
  /** By a row's key, why it lacks a value. */
  private readonly causes = new Map<string, string>();
  private causeForAnyRow: string | undefined;
  private mayLoseRows = false;
  private isReported = false;
  private readonly hasHistory: boolean;

  constructor(
    private readonly table: PlannedTable,
    private readonly reporter: Reporter,
  ) {
    this.hasHistory = table.definition.writeDisposition === 'scd2';
  }

  get hasAny(): boolean {
    return this.causes.size > 0 || this.causeForAnyRow !== undefined;
  }

  /** Takes each change of a table that keeps its deleted rows. `cause` says why this one lacks a value, if it does. */
  follow({ operation, row, previousKey }: BatchedChange, cause?: string): void {
    if (this.isReported || (cause === undefined && !this.hasAny)) return;
    const oldKey = this.spellKey(previousKey ?? row);
    const earlier = this.causes.get(oldKey) ?? this.causeForAnyRow;
    this.causes.delete(oldKey);
    const lasting = cause ?? (operation === 'patch' || operation === 'delete' ? earlier : undefined);
    if (lasting === undefined) return;
    if (this.hasHistory || this.mayLoseRows || operation === 'delete') this.report(lasting);
    else if (this.causes.size < MAX_KEYS) this.causes.set(this.spellKey(row), lasting);
    else this.causeForAnyRow = lasting;
  }

  noteTruncation(): void {
    const [cause = this.causeForAnyRow] = this.causes.values();
    if (cause !== undefined) this.report(cause);
  }

  /** For rows that may leave the source at any point of the reading, with no delete in the log. */
  noteLostRows(): void {
    this.mayLoseRows = true;
    this.noteTruncation();
  }

  report(cause: string): void {
    if (this.isReported) return;
    this.isReported = true;
    reportGap(this.reporter, this.table.definition, cause);
  }

  private spellKey(row: object): string {
    const values = this.table.key.map((name) => (row as Record<string, unknown>)[name]);
    return JSON.stringify(values, (_, value: unknown) => (typeof value === 'bigint' ? String(value) : value));
  }
}
