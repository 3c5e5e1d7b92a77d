// Applies the log's events to the tables that they concern, and gathers the pages of all.
import { pageLimits, type ChangeBatch, type Truncation } from '@millrace/connector';
import type { BinlogPlan } from './binlog-plan.js';
import type { ParentChange } from './cascade-gaps.js';
import { isSameColumn, type Cascade } from './cascades.js';
import type { DroppedTables } from './dropped-tables.js';
import type { LogEvent } from './events.js';
import { hasLoggedCascades, RowsReader, type RowImage, type RowsFormat } from './row-events.js';
import type { Server } from './server.js';
import type { Statement } from './statements.js';
import { TableBuffer, type RowLayout } from './table-buffer.js';
import { parseTableMap, readTableId, readTableName, type TableName } from './table-map.js';

/** What a value takes in memory beside its bytes in the log, near enough. */
const VALUE_BYTES = 32;
/** A server gives a table a new id whenever it opens it again. */
const MAX_TABLE_IDS = 10_000;

/** A cascade into the plan's table, watched for in the rows of its parent. */
interface Watch {
  readonly plan: BinlogPlan;
  readonly cascade: Cascade;
}

/** A column that the map lacks has the index -1. */
interface MappedWatch extends Watch {
  /** The columns whose update sets it off. */
  readonly indexes: readonly number[];
  /** The columns that are referred to, if the plan needs their values. */
  readonly keyIndexes: readonly number[] | undefined;
}

/** How the rows that follow a table map are read. */
interface MappedRows {
  readonly reader: RowsReader;
  readonly own?: { readonly table: TableBuffer; readonly layout: RowLayout };
  readonly watches: readonly MappedWatch[];
}

function isSetOff({ cascade, indexes }: MappedWatch, row: RowImage, before?: RowImage): boolean {
  if (!before) return cascade.onUpdateOf === undefined;
  return indexes.some((index) => index === -1 || row.differsFrom(before, index));
}

function describeChange(
  { keyIndexes }: MappedWatch,
  statement: number,
  row: RowImage,
  before?: RowImage,
): ParentChange {
  if (!keyIndexes) return { statement };
  return { statement, oldKey: (before ?? row).spell(keyIndexes), newKey: before && row.spell(keyIndexes) };
}

export class ChangeBuffer {
  /** Whether the log has had a migration, of any table. */
  hasMigrated = false;
  private rows = 0;
  private bytes = 0;
  /** It changes from one statement to the next, since each begins with the maps of its tables. */
  private statement = 0;
  private readonly tables = new Map<string, TableBuffer>();
  private readonly watches = new Map<string, Watch[]>();
  /** By a table's id. One without `rows` is of no concern. */
  private readonly maps = new Map<number, { readonly body: Buffer; readonly rows?: MappedRows }>();
  private readonly changed = new Set<TableBuffer>();
  private readonly changedInTransaction = new Set<TableBuffer>();
  private readonly limits: ReturnType<typeof pageLimits>;

  constructor(
    private readonly server: Server,
    private readonly plans: readonly BinlogPlan[],
    /** Whether a crash of the server may leave its log and its tables with different transactions. */
    private readonly mayLoseCommits: boolean,
    private readonly dropped?: DroppedTables,
  ) {
    for (const plan of plans) {
      this.tables.set(this.server.identify(plan.table.catalog), new TableBuffer(plan));
      for (const cascade of plan.cascades)
        this.watches.set(this.server.identify(cascade.parent), [
          ...this.findWatches(cascade.parent),
          { plan, cascade },
        ]);
    }
    this.limits = plans[0] ? pageLimits(plans[0].context) : { rows: Infinity, bytes: Infinity };
  }

  get isFull(): boolean {
    return this.rows >= this.limits.rows || this.bytes >= this.limits.bytes;
  }

  addTableMap({ body }: LogEvent): void {
    const id = readTableId(body);
    this.statement++;
    if (this.maps.get(id)?.body.equals(body)) return;
    const own = Buffer.from(body);
    this.maps.set(id, { body: own, rows: this.prepareRows(own) });
  }

  addRows(event: LogEvent, format: RowsFormat): void {
    const map = this.maps.get(readTableId(event.body));
    if (!map) throw new Error('The log has rows of a table that it has not described');
    if (this.dropped?.hasAny) this.dropped.noteChange(readTableName(map.body));
    if (!map.rows) return;
    const { operation } = format;
    const { reader, own, watches } = map.rows;
    const mayCascadeUnseen = operation !== 'insert' && !(this.server.logsCascades && hasLoggedCascades(event));
    if (!own && !mayCascadeUnseen) return;
    const size = reader.read(event, format, (row, before) => {
      if (mayCascadeUnseen)
        for (const watch of watches)
          if (isSetOff(watch, row, before))
            watch.plan.noteCascade(watch.cascade, describeChange(watch, this.statement, row, before));
      if (!own) return;
      own.table.add(operation, own.layout, row, before);
      this.rows++;
      this.bytes += VALUE_BYTES * own.layout.cells.length;
    });
    if (!own) return;
    this.bytes += size;
    this.changed.add(own.table);
    this.changedInTransaction.add(own.table);
  }

  addStatement(statement: Statement): void {
    const { plans, server } = this;
    switch (statement.kind) {
      case 'rollback':
      case 'partialRollback':
        // The log has a rollback only if its transaction also changed a table that cannot be rolled back.
        for (const { plan } of this.changedInTransaction) plan.noteRollback();
        return;
      case 'unknownRows':
        return this.reloadAll("a session logged its changes as statements. Give every session binlog_format = 'ROW'");
      case 'unknownNames':
        for (const plan of plans)
          if (/[^\0-\x7f]/.test(JSON.stringify([plan.table.catalog, plan.cascades])))
            plan.reload('a migration in another character set may have named it');
        return this.addStatement(statement.readable);
      case 'dropSchema':
        for (const plan of plans)
          if (server.foldName(plan.table.catalog.schema) === server.foldName(statement.schema))
            plan.noteRemake('its database was dropped');
        return;
      case 'truncate': {
        const table = this.findTable(statement.table);
        if (!table) return;
        table.truncate();
        this.changed.add(table);
        this.rows++;
        return;
      }
      case 'remake':
        this.hasMigrated = true;
        if (statement.alteration) this.addStatement(statement.alteration);
        for (const name of statement.tables) {
          if (!statement.alteration || statement.tables.length > 1) this.findTable(name)?.plan.noteSuccessor();
          this.findTable(name)?.plan.noteRemake('it was replaced, or a migration may have changed which rows it has');
          for (const { plan } of this.findWatches(name))
            plan.reload(`"${name.name}", which cascades into it, was replaced`);
        }
        for (const name of statement.filled ?? []) this.findTable(name)?.plan.cascadeGaps?.noteSwappedRows();
        return;
      case 'alter':
        this.hasMigrated = true;
        this.findTable(statement.table)?.plan.noteAlteration(statement);
        return this.checkNewParents(statement.table, statement.parents);
      default:
    }
  }

  /** For changes that the log does not have, of any table. */
  reloadAll(cause: string): void {
    this.dropped?.noteUnloggedRows();
    for (const plan of this.plans) plan.noteUnloggedRows(cause);
  }

  noteCrash(): void {
    if (!this.mayLoseCommits) return;
    this.reloadAll(
      'the server has crashed, and its log may differ from its tables. ' +
        'Set its sync_binlog and innodb_flush_log_at_trx_commit to 1',
    );
  }

  endTransaction(): void {
    if (this.changedInTransaction.size > 0) this.changedInTransaction.clear();
    if (this.maps.size > MAX_TABLE_IDS) this.maps.clear();
  }

  async *take(): AsyncGenerator<ChangeBatch | Truncation> {
    for (const table of this.changed) yield* await table.take(this.server.control);
    this.changed.clear();
    this.rows = 0;
    this.bytes = 0;
  }

  private findTable(name: TableName): TableBuffer | undefined {
    return this.tables.get(this.server.identify(name));
  }

  private findWatches(parent: TableName): readonly Watch[] {
    return this.watches.get(this.server.identify(parent)) ?? [];
  }

  /** A foreign key that has come and gone between two readings is in neither one's catalog. */
  private checkNewParents(child: TableName, parents: readonly TableName[]): void {
    if (this.server.logsCascades) return;
    const reached = [this.findTable(child), ...this.findWatches(child)].flatMap((each) => each?.plan ?? []);
    for (const parent of parents)
      for (const plan of reached)
        if (!this.findWatches(parent).some((watch) => watch.plan === plan))
          plan.noteUnloggedRows(`changes of "${parent.name}" may have cascaded into it for a time`);
  }

  private prepareRows(body: Buffer): MappedRows | undefined {
    const name = readTableName(body);
    const found = this.findTable(name);
    const table = found?.plan.skipsLog ? undefined : found;
    const watches = this.findWatches(name).filter(({ plan }) => !plan.skipsLog);
    if (!table && watches.length === 0) return undefined;

    const map = parseTableMap(body);
    if (!map || map.names.length === 0) {
      const cause = map
        ? "binlog_row_metadata was not 'FULL' for a time"
        : `"${name.name}" had a type that cannot be read`;
      for (const { plan } of table ? [table, ...watches] : watches) plan.noteUnloggedRows(cause);
      return undefined;
    }
    const findIndex = (column: string): number => map.names.findIndex((each) => isSameColumn(each, column));
    return {
      reader: new RowsReader(map.columns),
      own: table && { table, layout: table.layOut(map) },
      watches: watches.map((watch) => ({
        ...watch,
        indexes: watch.cascade.onUpdateOf?.map(findIndex) ?? [],
        keyIndexes: watch.plan.cascadeGaps && watch.cascade.refersTo?.map(findIndex),
      })),
    };
  }
}
