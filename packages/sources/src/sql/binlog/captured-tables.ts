// Finds the tables whose changes are read, and refuses those that the log cannot keep right.
import { systemErrorCode, withDefaults, type ChangeLogContext } from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';
import {
  changedMeanwhile,
  checkDefaults,
  checkDistinct,
  defineTable,
  LEAVE_OUT,
  refuse,
  type ColumnFacts,
  type PlannedTable,
  type TableFacts,
} from '../changes/planned-table.js';
import { createColumnChooser } from '../columns.js';
import { dialect } from '../mysql/dialect.js';
import { dropDisplayWidth } from '../mysql/types.js';
import type { SqlDatabaseTableOptions } from '../options.js';
import { noSuchTable } from '../read-table.js';
import { pickTables } from '../reflection.js';
import { firstRow, tableRelation, type SqlColumn } from '../session.js';
import { NO_FOREIGN_KEYS, parseForeignKeys, traceCascades, type Cascade, type ForeignKeys } from './cascades.js';
import { isDenied, type Server } from './server.js';
import type { TableName } from './table-map.js';

interface CatalogColumn extends ColumnFacts {
  /** The first word of its type. */
  readonly dataType: string;
  readonly charset: string | null;
}

interface CatalogTable extends TableFacts, TableName {
  readonly type: string;
  readonly engine: string | null;
  readonly columns: readonly CatalogColumn[];
}

export interface CapturedColumn extends SqlColumn {
  readonly catalog: CatalogColumn;
}

export interface CapturedTable extends PlannedTable {
  readonly catalog: CatalogTable;
  readonly columns: readonly CapturedColumn[];
  readonly cascades: readonly Cascade[];
}

/** The catalog has no ids, and the log names a partitioned table itself. So each table is one part, with this id. */
export const WHOLE_TABLE = 0;

type ColumnRow = [table: string, name: string, type: string, dataType: string, charset: string | null];

function toCatalogColumn([, name, type, dataType, charset]: ColumnRow): CatalogColumn {
  const nativeType = dropDisplayWidth(type);
  // The log's bytes mean something else once one of these has changed.
  const version = JSON.stringify([charset, /^\w*int\b.*unsigned/.test(nativeType)]);
  return { name, number: name, nativeType, version, labels: [], dataType, charset };
}

function groupByTable<Row extends [string, ...unknown[]]>(rows: readonly Row[]): Map<string, Row[]> {
  const groups = new Map<string, Row[]>(rows.map(([table]) => [table, []]));
  for (const row of rows) groups.get(row[0])?.push(row);
  return groups;
}

export const quoteTable = ({ schema, name }: TableName): string => tableRelation(dialect, schema, name).from;

function checkIsLogged(table: CatalogTable): void {
  const { name, type, engine, columns } = table;
  if (type !== 'BASE TABLE')
    throw refuse(`The log does not have the changes of "${name}": its type is ${type.toLowerCase()}. ${LEAVE_OUT}`);
  if (engine !== 'InnoDB')
    throw refuse(
      `"${name}" has the engine ${engine}, which gives no snapshot. ${LEAVE_OUT} ` +
        `Or run: ALTER TABLE ${quoteTable(table)} ENGINE = InnoDB;`,
    );
  if (columns.some(({ nativeType }) => /\/\* (?:mariadb-5\.3|5\.5 binary format)/.test(nativeType)))
    throw refuse(`"${name}" keeps its times in an old format. Run: ALTER TABLE ${quoteTable(table)} FORCE;`);
}

export class TableFinder {
  private readonly schema: string;
  private readonly defaults: SqlDatabaseTableOptions;
  /** The tables as they were last described, and the catalog that they came from. */
  private described: { readonly catalog: string; readonly tables: readonly CapturedTable[] } | undefined;

  constructor(
    private readonly server: Server,
    private readonly request: ChangeRequest,
    private readonly context: ChangeLogContext,
  ) {
    const { onSchemaChange, defaults = {}, schema } = request.options;
    this.schema = schema ?? request.address.database;
    this.defaults = withDefaults<SqlDatabaseTableOptions>({ onSchemaChange }, defaults);
  }

  /** Makes the next `capture` look at everything again, also at what its first queries do not show. */
  forget(): void {
    this.described = undefined;
  }

  async capture(): Promise<readonly CapturedTable[]> {
    const { tables, foreignKeys } = await this.readCatalog();
    const catalog = JSON.stringify([tables, foreignKeys]);
    if (this.described?.catalog !== catalog) this.described = { catalog, tables: await this.describeAll(tables) };
    return this.described.tables;
  }

  /** Gives those of the records whose tables the schema no longer has. */
  async listGone<Stored extends { readonly from: string }>(records: readonly Stored[]): Promise<Stored[]> {
    if (records.length === 0) return [];
    const listed = await this.server.control.listTables(this.request.options.schema);
    const present = new Set(listed.map(({ name }) => quoteTable({ schema: this.schema, name })));
    return records.filter(({ from }) => !present.has(from));
  }

  /** A few queries serve all the tables, since this runs at each reading. */
  private async readCatalog(): Promise<{ tables: CatalogTable[]; foreignKeys: unknown[] }> {
    const { schema, server } = this;
    const { address, options, named } = this.request;
    const listed = await server.control.listTables(options.schema);
    const names = pickTables(listed, named, address, options);
    const select = <Row extends [string, ...(string | null)[]]>(
      columns: string,
      view: string,
      rest: string = '',
    ): Promise<Row[]> =>
      server.control.query<Row>(
        `SELECT table_name, ${columns} FROM information_schema.${view} WHERE table_schema = ${dialect.literal(schema)} ${rest}`,
      );

    const kinds = groupByTable(await select<[string, string, string | null]>('table_type, engine', 'tables'));
    const columns = groupByTable(
      await select<ColumnRow>(
        'column_name, column_type, data_type, character_set_name',
        'columns',
        'ORDER BY ordinal_position',
      ),
    );
    const keys = groupByTable(
      await select<[string, string]>('column_name', 'statistics', "AND index_name = 'PRIMARY' ORDER BY seq_in_index"),
    );
    const foreignKeys = await select(
      'constraint_name',
      'key_column_usage',
      'AND referenced_table_name IS NOT NULL ORDER BY 1, 2',
    );
    const tables = names.map((name) => {
      const [kind] = kinds.get(name) ?? [];
      if (!kind) throw noSuchTable(name, listed, { address, schema: options.schema });
      const [, type, engine] = kind;
      const key = (keys.get(name) ?? []).map(([, column]) => column);
      const parts = { oid: WHOLE_TABLE, leaves: [{ oid: WHOLE_TABLE, file: 0 }] };
      return { schema, name, type, engine, key, columns: (columns.get(name) ?? []).map(toCatalogColumn), ...parts };
    });
    return { tables, foreignKeys };
  }

  private async describeAll(catalog: readonly CatalogTable[]): Promise<CapturedTable[]> {
    const { server, context } = this;
    const denied = new Set<string>();
    const noteDenied = (table: TableName, error: unknown): ForeignKeys => {
      if (!isDenied(error)) throw error;
      denied.add(`SELECT ON ${quoteTable(table)}`);
      return NO_FOREIGN_KEYS;
    };
    const knownKeys = new Map<string, ForeignKeys>();
    const readKeys = async (table: TableName): Promise<ForeignKeys> => {
      const known = knownKeys.get(quoteTable(table));
      const own = known ?? (await this.readForeignKeys(table).catch((error: unknown) => noteDenied(table, error)));
      knownKeys.set(quoteTable(table), own);
      return own;
    };

    const tables: CapturedTable[] = [];
    for (const table of catalog) {
      checkIsLogged(table);
      const cascades = await traceCascades(table, readKeys);
      await this.describe(table, cascades).then(
        (described) => tables.push(described),
        (error: unknown) => noteDenied(table, error),
      );
    }
    if (denied.size > 0) throw await server.deny([...denied]);
    checkDistinct(tables, context);
    checkDefaults(tables, this.defaults, context);
    return tables;
  }

  /** MariaDB's information_schema hides the actions of foreign keys from a user who may only read. */
  private async readForeignKeys(table: TableName): Promise<ForeignKeys> {
    try {
      const [, definition = ''] = firstRow(
        await this.server.control.query<string[]>(`SHOW CREATE TABLE ${quoteTable(table)}`),
      );
      return parseForeignKeys(definition, table.schema);
    } catch (error) {
      // A foreign key may outlive its parent.
      if (['ER_NO_SUCH_TABLE', 'ER_BAD_DB_ERROR'].includes(systemErrorCode(error) ?? '')) return NO_FOREIGN_KEYS;
      throw error;
    }
  }

  private async describe(catalog: CatalogTable, cascades: readonly Cascade[]): Promise<CapturedTable> {
    const { defaults, request, context } = this;
    const own = request.named?.get(catalog.name) ?? {};
    const options = withDefaults(defaults, own);
    const relation = tableRelation(dialect, this.schema, catalog.name);
    const choose = createColumnChooser(`"${catalog.name}"`, own, defaults);
    const described = await this.server.control.describe(relation, choose, false);
    if (!described) throw changedMeanwhile();
    const columns = described.map((column) => {
      const facts = catalog.columns.find(({ name }) => name === column.name);
      if (!facts) throw changedMeanwhile();
      return { ...column, catalog: facts };
    });
    const chosen = new Set(columns.map(({ name }) => name));
    const definition = defineTable(catalog, chosen, options, request, context);
    return { catalog, dialect, relation, options, columns, cascades, ...definition };
  }
}
