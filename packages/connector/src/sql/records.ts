// Millrace's own tables in a dataset: schemas, state, seen rows and load records.
import {
  checkFormatVersion,
  PipelineError,
  rootTableName,
  type DataType,
  type ColumnDrop,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type QueryParameter,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
  type StateChange,
  type Write,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { createTableSql, RecordStatements, type Bind } from './record-statements.js';
import { RUN_COLUMNS, RunTable } from './run-table.js';
import { readSeen, readSeenInPages, saveSeen } from './seen-records.js';
import type { SqlDataset } from './session.js';

/** The version of these tables, of the schemas in them, and of the `_mr_` columns. */
const FORMAT_VERSION = 2;

export const NO_REVISION = '';

/** Each table's columns, in their order. */
export const RECORD_COLUMNS = {
  _mr_format: { version: 'bigint' },
  _mr_schemas: { table_name: 'text', schema: 'text' },
  _mr_state: { pipeline: 'text', source: 'text', resource: 'text', load_id: 'text', state: 'text' },
  _mr_seen: { pipeline: 'text', source: 'text', resource: 'text', scope: 'text', hash: 'text' },
  _mr_loads: {
    load_id: 'text',
    pipeline: 'text',
    source: 'text',
    resource: 'text',
    idempotency_key: 'text',
    committed_at: 'timestamp',
    tables: 'text',
  },
  _mr_runs: RUN_COLUMNS,
} as const satisfies Record<string, Record<string, DataType>>;

export type RecordTableName = keyof typeof RECORD_COLUMNS;

type LoadRow = Record<'load_id' | 'source' | 'resource' | 'committed_at' | 'tables', string> & {
  idempotency_key: string | null;
};

/** In a Turkish locale, `lower` alone would turn I into another letter. */
const LOWER_TABLE_NAME = "lower(replace(table_name, 'I', 'i'))";

const isAscii = (text: string): boolean => Buffer.byteLength(text) === text.length;

/** Refuses writes that grew from a schema other than the stored one. */
export function checkSchemas(writes: readonly Pick<Write, 'schema' | 'previous'>[], stored: readonly Schema[]): void {
  for (const { schema, previous } of writes) {
    if (!schema) continue;
    const root = rootTableName(schema);
    const current = stored.find((other) => rootTableName(other).toLowerCase() === root.toLowerCase());
    if (!isDeepStrictEqual(previous, current))
      throw new PipelineError('SCHEMA_CONFLICT', `Another load has just changed the schema of "${root}". Run again.`);
  }
}

/** Reads and writes one pipeline's records. Until the first commit has made the tables, every read is empty. */
export class RecordTables {
  /** The dataset's format version when it was first read. A version never falls. */
  private foundVersion: number | undefined;
  private readonly statements: RecordStatements;
  readonly runs: RunTable;

  constructor(
    private readonly dataset: SqlDataset,
    private readonly pipeline: string,
  ) {
    this.statements = new RecordStatements(dataset, pipeline);
    this.runs = new RunTable(dataset, pipeline);
  }

  /**
   * Whether the tables exist. It also refuses a dataset that a later Millrace wrote. Never call it between `create`
   * and its commit, which may roll back.
   */
  async exist(): Promise<boolean> {
    const { dataset } = this;
    if (this.foundVersion !== undefined) return true;
    if (!(await dataset.tableNames(['_mr_format'])).has(dataset.dialect.foldName('_mr_format'))) return false;
    const versions = await dataset.select<{ version: number }>(`SELECT version FROM ${this.table('_mr_format')}`);
    const version = Math.max(0, ...versions.map((row) => row.version));
    checkFormatVersion(`The dataset "${dataset.name}"`, version, FORMAT_VERSION);
    this.foundVersion = version;
    return true;
  }

  /** Makes the tables, within the commit that first needs them. */
  async create(): Promise<void> {
    const { dataset } = this;
    if (await this.exist()) return;
    const statements = Object.entries(RECORD_COLUMNS).map(([table, types]) => createTableSql(dataset, table, types));
    statements.push(`INSERT INTO ${this.table('_mr_format')} VALUES (${FORMAT_VERSION})`);
    await dataset.create();
    await dataset.run(statements.join(';\n'));
  }

  /** Leaves out a schema whose tables the user has all dropped. */
  async schemas(only?: readonly string[]): Promise<Schema[]> {
    const { dataset } = this;
    if (only?.length === 0) return [];
    // A database may not put other letters in lower case as JavaScript does.
    const roots = only?.every(isAscii) ? only : undefined;
    const rows = await this.select<{ schema: string }>(
      (bind) => `SELECT schema FROM ${this.table('_mr_schemas')}
        ${roots ? `WHERE ${this.statements.isAmongNames(LOWER_TABLE_NAME, roots, bind)}` : ''} ORDER BY table_name`,
    );
    if (rows.length === 0) return [];
    const schemas = rows.map(({ schema }) => JSON.parse(schema) as Schema);
    const existing = await dataset.tableNames(only && schemas.flatMap(({ tables }) => tables.map(({ name }) => name)));
    return schemas.filter(({ tables }) => tables.some(({ name }) => existing.has(dataset.dialect.foldName(name))));
  }

  async states(only?: readonly ResourceId[]): Promise<ResourceState[]> {
    if (only?.length === 0) return [];
    const names = only?.map(({ resource }) => resource);
    const rows = await this.select<Record<'source' | 'resource' | 'load_id' | 'state', string>>(
      (bind) => `SELECT source, resource, load_id, state FROM ${this.table('_mr_state')}
        WHERE pipeline = ${bind(this.pipeline)} ${names ? `AND ${this.statements.isAmongNames('resource', names, bind)}` : ''}
        ORDER BY source, resource`,
    );
    return rows.map(({ source, resource, load_id: loadId, state }) => ({ source, resource, loadId, state }));
  }

  async seen(id: ResourceId): Promise<SeenEntry[]> {
    return (await this.exist()) ? readSeen(this.statements, id) : [];
  }

  async seenInPages(id: ResourceId, take: (entries: readonly SeenEntry[]) => void): Promise<void> {
    if (await this.exist()) await readSeenInPages(this.statements, id, take);
  }

  async loads({ loadId, source, resource, idempotencyKey, limit }: LoadFilter): Promise<LoadRecord[]> {
    const wanted = { pipeline: this.pipeline, load_id: loadId, source, resource, idempotency_key: idempotencyKey };
    const rows = await this.select<LoadRow>((bind) => {
      const conditions = Object.entries(wanted).flatMap(([column, value]) =>
        value === undefined ? [] : `${column} = ${bind(value)}`,
      );
      return `SELECT load_id, source, resource, idempotency_key, committed_at, tables FROM ${this.table('_mr_loads')}
        WHERE ${conditions.join(' AND ')} ORDER BY committed_at DESC, load_id DESC LIMIT ${bind(limit)}`;
    });
    return rows.map((row) => ({
      loadId: row.load_id,
      source: row.source,
      resource: row.resource,
      idempotencyKey: row.idempotency_key ?? undefined,
      committedAt: new Date(row.committed_at),
      tables: JSON.parse(row.tables) as LoadRecord['tables'],
    }));
  }

  async hasLoad(loadId: string): Promise<boolean> {
    const loads = await this.loads({ loadId, limit: 1 });
    return loads.length > 0;
  }

  /**
   * Gives a text that changes whenever a load of this pipeline commits, or some of its state is dropped. It is
   * `NO_REVISION` until then. The tables must exist, if only in the caller's transaction.
   */
  async readRevision(): Promise<string> {
    const { dataset } = this;
    const summarize = (table: RecordTableName, bind: Bind): string =>
      `SELECT '${table}' AS name, count(*) AS total, min(load_id) AS oldest, max(load_id) AS newest
       FROM ${this.table(table)} WHERE pipeline = ${bind(this.pipeline)} GROUP BY pipeline`;
    const summaries = await dataset.select<Record<'name' | 'oldest' | 'newest', string> & { total: number }>(
      ...this.statements.build((bind) => `${summarize('_mr_loads', bind)} UNION ALL ${summarize('_mr_state', bind)}`),
    );
    const lines = summaries.map(({ name, total, oldest, newest }) => `${name} ${total} ${oldest} ${newest}`);
    return lines.sort().join('\n');
  }

  /** Stores everything that a load leaves besides its rows. */
  async save(load: Load, now: Date): Promise<void> {
    await this.allowDeletes();
    for (const { schema, previous } of load.writes)
      if (schema && !isDeepStrictEqual(schema, previous)) await this.saveSchema(schema);
    for (const change of load.states) {
      await this.saveState(change, load.loadId);
      await saveSeen(this.statements, change);
    }
    await this.saveLoad(load, now);
    await this.raiseFormatVersion();
  }

  /** Does the work of `DestinationClient.drop`, within the caller's transaction. */
  async drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    await this.allowDeletes();
    const schemas = (await this.schemas()).filter((schema) => roots.includes(rootTableName(schema)));
    for (const { name } of schemas.flatMap(({ tables }) => tables))
      await this.dataset.run(`DROP TABLE IF EXISTS ${this.dataset.table(name)}`);
    for (const root of roots) await this.deleteSchema(root);
    for (const resource of resources) await this.forgetResource(resource);
    await this.raiseFormatVersion();
  }

  /** Does the work of `DestinationClient.dropColumns`, within the caller's transaction. */
  async dropColumns(drop: ColumnDrop): Promise<void> {
    const { dataset } = this;
    const { dialect } = dataset;
    checkSchemas([drop], await this.schemas());
    const existing = await dataset.tableNames();
    for (const { name, columns } of drop.tables.filter((table) => existing.has(dialect.foldName(table.name)))) {
      const present = await dataset.columnTypes(name);
      for (const column of columns.filter((each) => present.has(dialect.foldName(each))))
        await dataset.run(`ALTER TABLE ${dataset.table(name)} DROP COLUMN ${dialect.quoteName(column)}`);
    }
    await this.allowDeletes();
    await this.saveSchema(drop.schema);
    await this.raiseFormatVersion();
  }

  private async allowDeletes(): Promise<void> {
    await this.dataset.allowDeletes?.(Object.keys(RECORD_COLUMNS));
  }

  private async saveSchema(schema: Schema): Promise<void> {
    const root = rootTableName(schema);
    await this.deleteSchema(root);
    await this.insert('_mr_schemas', [root, JSON.stringify(schema)]);
  }

  private deleteSchema(root: string): Promise<void> {
    return this.statements.run(
      (bind) => `DELETE FROM ${this.table('_mr_schemas')} WHERE lower(table_name) = lower(${bind(root)})`,
    );
  }

  private async saveState(change: StateChange, loadId: string): Promise<void> {
    await this.deleteResourceRows('_mr_state', change);
    await this.insert('_mr_state', [this.pipeline, change.source, change.resource, loadId, change.state]);
  }

  private async saveLoad(load: Load, now: Date): Promise<void> {
    const { dialect } = this.dataset;
    const table = this.table('_mr_loads');
    const cutoff = dialect.timeLiteral(load.pruneBefore, 'timestamp');
    await this.statements.run(
      (bind) => `DELETE FROM ${table} WHERE pipeline = ${bind(this.pipeline)} AND committed_at < ${cutoff}`,
    );
    for (const { source, resource } of [load, ...load.companions]) {
      const keys = [load.loadId, this.pipeline, source, resource, load.idempotencyKey ?? null];
      await this.statements.run((bind) => {
        const values = [...keys.map(bind), dialect.timeLiteral(now, 'timestamp'), bind(JSON.stringify(load.tables))];
        return `INSERT INTO ${table} VALUES (${values.join(', ')})`;
      });
    }
  }

  /** The resource's idempotency keys are cleared too, or a run with one of them would not bring the rows back. */
  private async forgetResource(id: ResourceId): Promise<void> {
    await this.deleteResourceRows('_mr_state', id);
    await this.deleteResourceRows('_mr_seen', id);
    await this.statements.run(
      (bind) =>
        `UPDATE ${this.table('_mr_loads')} SET idempotency_key = NULL WHERE ${this.statements.isResource(id, bind)}`,
    );
  }

  /** Keeps earlier releases out of the dataset. It comes last in a commit, since other commits wait for this row. */
  private async raiseFormatVersion(): Promise<void> {
    if (this.foundVersion === undefined || this.foundVersion === FORMAT_VERSION) return;
    await this.dataset.run(
      `UPDATE ${this.table('_mr_format')} SET version = ${FORMAT_VERSION} WHERE version < ${FORMAT_VERSION}`,
    );
  }

  private table(name: RecordTableName): string {
    return this.dataset.table(name);
  }

  private deleteResourceRows(table: RecordTableName, id: ResourceId): Promise<void> {
    return this.statements.run(
      (bind) => `DELETE FROM ${this.table(table)} WHERE ${this.statements.isResource(id, bind)}`,
    );
  }

  private insert(table: RecordTableName, values: readonly QueryParameter[]): Promise<void> {
    return this.statements.run((bind) => `INSERT INTO ${this.table(table)} VALUES (${values.map(bind).join(', ')})`);
  }

  private async select<Row>(build: (bind: Bind) => string): Promise<Row[]> {
    return (await this.exist()) ? this.dataset.select<Row>(...this.statements.build(build)) : [];
  }
}
