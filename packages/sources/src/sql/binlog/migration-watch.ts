// A snapshot hides later rows, but not later migrations: a table that was swapped by RENAME shows its successor's rows.
import { changedMeanwhile } from '../changes/planned-table.js';
import type { EventSource } from './event-stream.js';
import { isBefore, type LogPlace } from './place.js';
import type { Server } from './server.js';
import { readStatement, type Statement } from './statements.js';
import type { TableName } from './table-map.js';

function listMigrated(statement: Statement | undefined): readonly TableName[] {
  switch (statement?.kind) {
    case 'unknownNames':
      return listMigrated(statement.readable);
    case 'remake':
      return statement.tables;
    case 'truncate':
      return [statement.table];
    case 'alter':
      return statement.columns.length > 0 || statement.convertsText ? [statement.table] : [];
    default:
      return [];
  }
}

/** Looks through the log that follows a snapshot. */
export class MigrationWatch {
  private readonly migrated = new Set<string>();

  constructor(
    private readonly server: Server,
    private readonly source: EventSource,
    private place: LogPlace,
  ) {}

  /** Throws if the table has been migrated since the snapshot began. */
  async checkUnchanged(table: TableName): Promise<void> {
    const { server, source, migrated } = this;
    const end = await server.findLogEnd();
    for await (const events of isBefore(this.place, end) ? source.read(this.place, end) : []) {
      for (const event of events) {
        for (const name of listMigrated(readStatement(event))) migrated.add(server.identify(name));
        this.place = event.end;
      }
    }
    if (migrated.has(server.identify(table))) throw changedMeanwhile();
  }
}
