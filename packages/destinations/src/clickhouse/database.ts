import { PipelineError } from '@millrace/core';
import type { Call, Server } from './server.js';
import { DROP_SETTINGS } from './settings.js';
import { nameSql, textSql } from './sql.js';

const OLDEST = [25, 8] as const;

export interface CatalogColumn {
  readonly name: string;
  readonly type: string;
  readonly isKey: boolean;
  /** Whether the server works out its values, so that it takes none. */
  readonly isComputed: boolean;
}

export interface CatalogTable {
  readonly name: string;
  readonly engine: string;
  /** All that follows `ENGINE =`. */
  readonly engineFull: string;
  readonly partitionKey: string;
  readonly sortingKey: string;
  readonly hasProjections: boolean;
  readonly isEmpty: boolean;
  readonly columns: readonly CatalogColumn[];
}

export interface Listed {
  readonly name: string;
  readonly uuid: string;
}

/** A dataset. It reads only those system tables that need no grant. */
export class Database {
  private constructor(
    readonly server: Server,
    readonly name: string,
    private isKnownToExist: boolean,
  ) {}

  /** Refuses to write where swapping tables and the journal's claims would not be atomic. */
  static async open(server: Server, name: string, access: 'read' | 'write'): Promise<Database> {
    const engineSql = `(SELECT any(engine) FROM system.databases WHERE name = ${textSql(name)})`;
    // With none of Millrace's settings, which an old server would not know.
    const [found] = await server.select<{ version: string; isCloud: string; engine: string | null }>(
      `SELECT version() AS version, toString(getSetting('cloud_mode')) AS isCloud, ${engineSql} AS engine FORMAT JSONCompactEachRowWithNamesAndTypes`,
      { base: { offset: 0, extremes: 0, use_query_cache: 0, empty_result_for_aggregation_by_empty_set: 0 } },
    );
    const { version, isCloud, engine } = found!;
    const refuse = (problem: string): PipelineError => new PipelineError('DESTINATION_FAILED', problem);
    const [year = 0, month = 0] = version.split('.').map(Number);
    if ((year - OLDEST[0] || month - OLDEST[1]) < 0)
      throw refuse(
        `This ClickHouse is version ${version}, and Millrace needs ${OLDEST.join('.')} or later. Upgrade the server.`,
      );
    if (access === 'write' && isCloud === 'true')
      throw refuse(
        'Millrace cannot yet commit safely to ClickHouse Cloud, whose tables are shared by several servers. Use a single server.',
      );
    if (access === 'write' && engine && engine !== 'Atomic') {
      throw refuse(
        `The database "${name}" has the engine ${engine}, and Millrace commits safely only to an Atomic one, on a single server. Choose another "dataset".`,
      );
    }
    return new Database(server, name, Boolean(engine));
  }

  table(name: string): string {
    return `${nameSql(this.name)}.${nameSql(name)}`;
  }

  async exists(): Promise<boolean> {
    return (this.isKnownToExist ||=
      (await this.server.select(`SELECT 1 FROM system.databases WHERE name = ${textSql(this.name)}`)).length > 0);
  }

  /** Only if it is missing, since even IF NOT EXISTS needs the grant. */
  async create(): Promise<void> {
    if (!this.isKnownToExist)
      await this.server.run(`CREATE DATABASE IF NOT EXISTS ${nameSql(this.name)} ENGINE = Atomic`);
    this.isKnownToExist = true;
  }

  /** The tables and views whose names start so. */
  list(prefix: string, call?: Call): Promise<Listed[]> {
    return this.server.select(
      `SELECT name, uuid FROM system.tables WHERE database = ${textSql(this.name)} AND startsWith(name, ${textSql(prefix)}) ORDER BY name`,
      call,
    );
  }

  /** Those of these tables that exist. */
  async catalog(names: readonly string[], signal: AbortSignal): Promise<CatalogTable[]> {
    const among = (column: string): string =>
      `database = ${textSql(this.name)} AND ${column} IN (${names.map(textSql).join(', ')})`;
    const [tables, columns] = await Promise.all([
      this.server.select<Omit<CatalogTable, 'columns'>>(
        `SELECT name, engine, engine_full AS engineFull, if(partition_key = 'tuple()', '', partition_key) AS partitionKey, sorting_key AS sortingKey,
          toBool(ifNull(total_rows = 0, 0)) AS isEmpty, toBool(position(create_table_query, ', PROJECTION ') > 0) AS hasProjections FROM system.tables WHERE ${among('name')}`,
        { signal },
      ),
      this.server.select<CatalogColumn & { table: string }>(
        `SELECT table, name, type, toBool(is_in_partition_key OR is_in_sorting_key) AS isKey, toBool(default_kind NOT IN ('', 'DEFAULT')) AS isComputed
          FROM system.columns WHERE ${among('table')} ORDER BY position`,
        { signal },
      ),
    ]);
    return tables.map((table) => ({ ...table, columns: columns.filter((column) => column.table === table.name) }));
  }

  async drop(tables: readonly { readonly name: string }[], call?: Call): Promise<void> {
    if (tables.length > 0)
      await this.server.run(`DROP TABLE IF EXISTS ${tables.map(({ name }) => this.table(name)).join(', ')}`, {
        ...call,
        settings: DROP_SETTINGS,
      });
  }
}
