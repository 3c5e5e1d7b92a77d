// Finds the tables whose changes are read, refuses those that the log cannot keep right, and publishes the others.
import { lostPosition, PipelineError, withDefaults, type ChangeLogContext } from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';
import { createColumnChooser } from '../columns.js';
import type { SqlDatabaseTableOptions } from '../options.js';
import { selectRelations } from '../postgres/catalog.js';
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';
import { TypeCatalog } from '../postgres/types.js';
import { noSuchTable } from '../read-table.js';
import { pickTables } from '../reflection.js';
import { tableRelation, type SqlColumn } from '../session.js';
import { readCatalog, type CatalogColumn, type CatalogTable, type Leaf } from './catalog.js';
import { checkDefaults, checkDistinct, defineTable, LEAVE_OUT, refuse, type PlannedTable } from './planned-table.js';
import {
  isPublishedWhole,
  listEntries,
  wouldBlockWrites,
  type Publication,
  type PublicationStatus,
} from './publication.js';
import type { ServerFacts } from './server.js';
import type { Entry } from './table-record.js';

export interface CapturedColumn extends SqlColumn {
  readonly catalog: CatalogColumn;
  /** Its type, or the one that its domain is based on. */
  readonly baseOid: number;
}

export interface CapturedTable extends PlannedTable {
  readonly catalog: CatalogTable;
  readonly columns: readonly CapturedColumn[];
}

export interface Capture {
  readonly tables: readonly CapturedTable[];
  readonly publicationOid: number;
  readonly isOwnPublication: boolean;
  /** By a relation's id, its entry in the publication. */
  readonly entries: ReadonlyMap<number, Entry>;
}

function checkIsLogged({ name, isInherited, leaves }: CatalogTable): void {
  if (isInherited) throw refuse(`Other tables inherit from "${name}", so its changes cannot be read. ${LEAVE_OUT}`);
  if (leaves.every(({ isLoggedTable }) => isLoggedTable)) return;
  throw refuse(`The log has no changes of "${name}": it is a view, or is unlogged or foreign. ${LEAVE_OUT}`);
}

function checkGenerated({ catalog, columns }: CapturedTable, sendsStored: boolean): void {
  const isSent = ({ generated }: CatalogColumn): boolean => generated === '' || (generated === 's' && sendsStored);
  const unsent = columns.find((column) => !isSent(column.catalog));
  if (!unsent) return;
  throw refuse(
    `The server does not send the values of the generated column "${unsent.name}" of "${catalog.name}". ` +
      'Name it in "excludeColumns".',
  );
}

function checkGrants(tables: readonly CapturedTable[], { user }: ServerFacts): void {
  const denied = tables.filter(({ columns }) => columns.some(({ catalog }) => !catalog.isGranted));
  const [first] = denied;
  if (!first) return;
  const schema = dialect.quote(first.catalog.schema);
  const names = denied.map(({ catalog }) => `${schema}.${dialect.quote(catalog.name)}`);
  throw new PipelineError(
    'ACCESS_DENIED',
    'This user may not read some of the tables. Have their owner run: ' +
      `GRANT USAGE ON SCHEMA ${schema} TO ${user}; GRANT SELECT ON ${names.join(', ')} TO ${user};`,
  );
}

/** The log must name a changed row by its key. A table without any identity would refuse the application's updates. */
function checkIdentities(tables: readonly CapturedTable[]): void {
  const statements: string[] = [];
  for (const { catalog, key } of tables) {
    const hasKey = (leaf: Leaf): boolean => leaf.hasFullIdentity || key.every((name) => leaf.identity.includes(name));
    for (const leaf of catalog.leaves.filter((each) => wouldBlockWrites(catalog, each) || !hasKey(each))) {
      const identity = catalog.key.length > 0 ? 'DEFAULT' : 'FULL';
      if (identity === 'FULL' && wouldBlockWrites(catalog, { ...leaf, hasFullIdentity: true }))
        throw refuse(`"${catalog.name}" has a virtual column and no key, so it cannot be published. ${LEAVE_OUT}`);
      statements.push(`ALTER TABLE ${leaf.sql} REPLICA IDENTITY ${identity};`);
    }
  }
  if (statements.length === 0) return;
  throw refuse(
    'Some tables lack a replica identity that tells their rows apart. ' +
      `Leave them out, or have their owner run: ${statements.join(' ')}`,
  );
}

function checkPartitions(tables: readonly CapturedTable[], { followsPartitions }: ServerFacts): void {
  const owners = new Map<number, string>();
  for (const table of tables) {
    const { name, leaves } = table.catalog;
    if (isPublishedWhole(table) && !followsPartitions)
      throw refuse(
        `"${name}" is partitioned, so keeping its deleted rows or its history needs PostgreSQL 15 or later. ${LEAVE_OUT}`,
      );
    for (const { oid } of leaves) {
      if (owners.has(oid)) throw refuse(`"${owners.get(oid)}" and "${name}" share a partition. Leave one of them out.`);
      owners.set(oid, name);
    }
  }
}

export class TableFinder {
  private readonly types: TypeCatalog;
  private readonly defaults: SqlDatabaseTableOptions;
  /** The tables as they were last checked, and the catalog that they came from. */
  private checked: { readonly catalog: string; readonly tables: readonly CapturedTable[] } | undefined;

  constructor(
    private readonly control: PgConnection,
    private readonly request: ChangeRequest,
    private readonly context: ChangeLogContext,
    private readonly publication: Publication,
    private readonly server: ServerFacts,
  ) {
    const { onSchemaChange, defaults = {} } = request.options;
    this.types = new TypeCatalog(control);
    this.defaults = withDefaults<SqlDatabaseTableOptions>({ onSchemaChange }, defaults);
  }

  /** `publicationOid` is that of the publication that earlier changes came through. */
  async capture(publicationOid: number | undefined): Promise<Capture> {
    const { publication } = this;
    const catalog = await this.readTables();
    const status = await publication.readStatus();
    if (status) await publication.unblockWrites(status, catalog);
    const tables = await this.check(catalog, status, publicationOid);
    const published = await publication.publish(status, tables);
    const entries = listEntries(published, catalog);
    return { tables, publicationOid: published.oid, isOwnPublication: !publication.isGiven, entries };
  }

  /** Finds the same tables, and leaves the publication as it is. */
  async inspect(publicationOid: number | undefined): Promise<Omit<Capture, 'publicationOid'>> {
    const catalog = await this.readTables();
    const status = await this.publication.readStatus();
    const tables = await this.check(catalog, status, publicationOid);
    return { tables, isOwnPublication: !this.publication.isGiven, entries: listEntries(status, catalog) };
  }

  private async check(
    catalog: readonly CatalogTable[],
    status: PublicationStatus | undefined,
    publicationOid: number | undefined,
  ): Promise<readonly CapturedTable[]> {
    if (publicationOid !== undefined && status?.oid !== publicationOid)
      throw lostPosition(`they did not go through the publication that is now called "${this.publication.name}"`);
    const text = JSON.stringify(catalog);
    if (this.checked?.catalog !== text) {
      const sendsGenerated = status?.sendsGenerated ?? this.server.publishesGenerated;
      this.checked = { catalog: text, tables: await this.describeAll(catalog, sendsGenerated) };
    }
    return this.checked.tables;
  }

  private async readTables(): Promise<CatalogTable[]> {
    const { address, options, named } = this.request;
    const { schema } = options;
    const rows = await this.control.rows<[string, string]>(selectRelations(schema));
    const listed = rows.map(([name, isTable]) => ({ name, isTable: isTable === 't' }));
    const names = pickTables(listed, named, address, options);
    const known = new Set(listed.map(({ name }) => name));
    const unknown = names.find((name) => !known.has(name));
    if (unknown !== undefined) throw noSuchTable(unknown, listed, { address, schema });
    return readCatalog(this.control, schema, names);
  }

  private async describeAll(catalog: readonly CatalogTable[], sendsGenerated: boolean): Promise<CapturedTable[]> {
    const columns = catalog.flatMap((table) => table.columns);
    await this.types.fetch(columns);
    const tables = catalog.map((table) => this.describe(table));
    for (const table of tables) checkGenerated(table, sendsGenerated);
    checkGrants(tables, this.server);
    checkIdentities(tables);
    checkDistinct(tables, this.context);
    checkPartitions(tables, this.server);
    checkDefaults(tables, this.defaults, this.context);
    return tables;
  }

  private describe(catalog: CatalogTable): CapturedTable {
    const { types, defaults, request } = this;
    checkIsLogged(catalog);
    const own = request.named?.get(catalog.name) ?? {};
    const options = withDefaults(defaults, own);
    const relation = tableRelation(dialect, request.options.schema, catalog.name);
    const chosen = createColumnChooser(`"${catalog.name}"`, own, defaults)(catalog.columns.map(({ name }) => name));
    const columns = catalog.columns
      .filter(({ name }) => chosen.has(name))
      .map((column) => ({
        ...types.planRead(column, relation.column(column.name)),
        name: column.name,
        isNotNull: false,
        catalog: column,
        baseOid: types.findBaseOid(column.oid),
      }));

    const { key, definition } = defineTable(catalog, chosen, options, request, this.context);
    const nativeTypes = columns.flatMap(({ name, keptType }) => (keptType ? [[name, keptType] as const] : []));
    return {
      catalog,
      dialect,
      relation,
      options,
      columns,
      key,
      definition: nativeTypes.length > 0 ? { ...definition, nativeTypes: Object.fromEntries(nativeTypes) } : definition,
    };
  }
}
