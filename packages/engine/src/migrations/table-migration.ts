// Carries out the plan for one table: moves its position, and saves what it has seen.
import { rootTable, type SchemaChange, type TableDescription } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { IncrementalState } from '../incremental/incremental-state.js';
import type { Position } from '../incremental/position.js';
import { fixedTableName, type NamingContext } from '../normalize/schema/table-names.js';
import { hasWriterColumn } from '../ownership/writers.js';
import { toPipelineError } from '../run/failure.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { readRecord, writeRecord } from './catalog-record.js';
import type { FollowedTable } from './followed-table.js';
import { planMigration, type MigrationPlan } from './migration-plan.js';
import { ReshapedRows, type Reshaping, type StoredBoundary } from './reshaped-rows.js';
import { readStoredBoundary } from './stored-boundary.js';
import { StoredColumns } from './stored-columns.js';

export type MigrationDependencies = NamingContext &
  Pick<Session, 'options' | 'abilities' | 'client' | 'destination' | 'recorder' | 'signal'>;

/** A table's state, and its position in the rows of the described source. */
export interface TablePosition {
  readonly state: IncrementalState;
  readonly position: Position;
}

function toFollowedTable(
  { state, position }: TablePosition,
  description: TableDescription,
  catalog: Catalog,
  services: MigrationDependencies,
): FollowedTable {
  const { plan, savedDocument } = state;
  const { options } = plan.spec;
  const fixedName = fixedTableName(plan.spec, services);
  // A transformer's columns are its own, and a refresh gives those of a table that it empties their types anew.
  const names = (fixedName === undefined ? state.tables : [fixedName]).filter(
    (name) => !plan.parent && (!services.options.refresh || catalog.listWriters(name).length > 1),
  );
  const tables = names.flatMap((name) => catalog.findSchema(name) ?? []).map(rootTable);
  const { hasRows } = state.start;
  const savedPosition = plan.parent ? savedDocument.ancestors?.[position.owner.name] : savedDocument;
  return {
    plan,
    description,
    record: hasRows ? readRecord(state.notes) : undefined,
    stored: new StoredColumns(tables, description, options, services.settings.naming !== 'direct'),
    before: hasRows ? savedDocument.writing : undefined,
    savedCursor: savedPosition?.cursor?.path,
    isTransformed: description.isTransformed === true || options.validate !== undefined || plan.parent !== undefined,
    isBackfill: position.rules.isBackfill,
    hasNewMasks: state.start.masking?.changesRowHashes === true,
    abilities: services.abilities,
  };
}

export class TableMigration {
  private reshapedRows: ReshapedRows | undefined;

  private constructor(
    readonly target: TablePosition,
    readonly plan: MigrationPlan,
    private readonly table: FollowedTable,
    private readonly catalog: Catalog,
    private readonly services: MigrationDependencies,
  ) {}

  /** Throws where the table cannot or may not follow its source. */
  static async plan(
    target: TablePosition,
    description: TableDescription,
    catalog: Catalog,
    services: MigrationDependencies,
  ): Promise<TableMigration> {
    const { position } = target;
    const table = toFollowedTable(target, description, catalog, services);
    const { onSchemaChange } = position.owner.spec.options;
    const plan = await planMigration(table, { resumes: position.resumes, onSchemaChange });
    return new TableMigration(target, plan, table, catalog, services);
  }

  get reportedChanges(): SchemaChange[] {
    return this.table.stored.tables.flatMap(({ name }) =>
      this.plan.reported.map((change) => ({ table: name, ...change })),
    );
  }

  /** Moves the table's position as the plan says, and tells whether that calls for a new reading. */
  async reposition(): Promise<boolean> {
    const { position, state } = this.target;
    const { rereadCause, record } = this.plan;
    this.warnOfUnreadColumns();
    if (rereadCause) {
      this.services.recorder.warn(state.plan.name, `It reads its source from the beginning, since ${rereadCause}.`);
      position.restart();
      return true;
    }
    if (!record.hasOldHashes || !position.rules.appends || !position.resumes) return false;
    const reshaping = await this.prepareReshaping();
    position.recognizeRowsBy((seen, boundary) => (this.reshapedRows = new ReshapedRows(seen, boundary, reshaping)));
    return true;
  }

  /** Call it for each package, once the cursors are saved. */
  saveRecord(hasReadingEnded: boolean): void {
    const { record } = this.plan;
    const hasOldHashes = this.table.isBackfill ? record.hasOldHashes : this.reshapedRows?.awaitsRows(hasReadingEnded);
    writeRecord(this.target.state.notes, { ...record, hasOldHashes: hasOldHashes ?? false });
  }

  /** A column is often left out because its values must not be in the destination, so each run says that they are. */
  private warnOfUnreadColumns(): void {
    const { description, stored, plan, before } = this.table;
    if (!before || plan.disposition === 'replace') return;
    for (const column of (description.unreadColumns ?? []).flatMap((key) => stored.listFilled(key))) {
      this.services.recorder.warn(
        plan.name,
        `${column} is no longer read, but the rows that loaded before keep their values in it. ` +
          `Remove them with "millrace drop --column ${column}".`,
      );
    }
  }

  private async prepareReshaping(): Promise<Reshaping> {
    const { isTransformed, record, plan } = this.table;
    let cure: string | undefined;
    if (this.catalog.hasPendingPackages) cure = 'Call load() first, and run it again';
    // The workers of a distributed run have no connection to the destination.
    else if (!this.services.client.readSchemas && !plan.parent) cure = 'Run it once with run(), on one machine';
    const boundary = cure ? undefined : await this.readBoundary();
    const isReliable = boundary !== undefined && record !== undefined && !isTransformed;
    return { resource: plan.name, boundary, isReliable, isCursorStale: this.plan.isCursorStale, cure };
  }

  private async readBoundary(): Promise<StoredBoundary | undefined> {
    const { catalog, services } = this;
    const { stored, description, savedCursor = '', plan } = this.table;
    const { position, state } = this.target;
    const query = services.client.query?.bind(services.client);
    const [table] = stored.tables;
    const [cursorColumn] = stored.find(savedCursor);
    const schema = table && catalog.findSchema(table.name);
    if (!query || !table || !schema || !cursorColumn || plan.routesRows) return undefined;

    const { types, record } = this.plan;
    const isChanged = (key: string): boolean => types.has(key) || record.staleColumns.includes(key);
    const keptKeys = description.columns
      .map(({ key }) => key)
      .filter((key) => !isChanged(key) && !stored.isTypeFixed(key));
    const columns = keptKeys.flatMap((key) => stored.find(key).map((column) => [key, column] as const));
    try {
      return await readStoredBoundary({
        table: table.name,
        cursorColumn,
        expected: position.countRememberedRows(),
        area: position.area,
        columns: columns.filter(([, column]) => !column.untyped && column.name !== cursorColumn.name),
        mark: hasWriterColumn(schema) ? catalog.findWriter(table.name, state.id)?.mark : undefined,
        abilities: services.abilities,
        query: (sql, parameters) => withRetries(services, plan.name, () => query(sql, parameters)),
      });
    } catch (error) {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    }
  }
}
