// A table that keeps its deleted rows may be dropped before its last changes have loaded. Without the table, nothing says
// how to read them.
import type { ChangeLogContext } from '@millrace/connector';
import { reportDropped } from '../changes/value-gaps.js';
import type { BinlogRecord } from './binlog-plan.js';
import { quoteTable } from './captured-tables.js';
import type { Server } from './server.js';
import type { TableName } from './table-map.js';

export class DroppedTables {
  /** By the source's table, as `BinlogRecord.from` has it. */
  private readonly unreported: Map<string, BinlogRecord>;
  readonly hasAny: boolean;

  constructor(
    private readonly server: Server,
    gone: readonly BinlogRecord[],
    private readonly report: ChangeLogContext['report'],
  ) {
    this.unreported = new Map(gone.map((record) => [server.foldName(record.from), record]));
    this.hasAny = gone.length > 0;
  }

  noteChange(table: TableName): void {
    const from = this.server.foldName(quoteTable(table));
    const record = this.unreported.get(from);
    this.unreported.delete(from);
    if (record) reportDropped(this.report, record);
  }

  noteUnloggedRows(): void {
    for (const record of this.unreported.values()) reportDropped(this.report, record);
    this.unreported.clear();
  }
}
