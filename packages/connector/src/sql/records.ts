// Millrace's own tables in a dataset: schemas, state, boundary rows and load records.
import {
  checkFormatVersion,
  PipelineError,
  rootTableName,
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
import type { SqlDataset } from './session.js';

/** Of these tables, the schemas in them, and the `_mr_` columns. */
const FORMAT_VERSION = 2;

/** In types that every dialect knows. */
export const RECORD_DDL = {
  _mr_format: 'version BIGINT',
  _mr_schemas: 'table_name TEXT, schema TEXT',
  _mr_state: 'pipeline TEXT, source TEXT, resource TEXT, load_id TEXT, state TEXT',
  _mr_seen: 'pipeline TEXT, source TEXT, resource TEXT, scope TEXT, hash TEXT',
  _mr_loads:
    'load_id TEXT, pipeline TEXT, source TEXT, resource TEXT, idempotency_key TEXT, committed_at TIMESTAMPTZ, tables TEXT',
};

const OF_RESOURCE = 'pipeline = $1 AND source = $2 AND resource = $3';
const FILTER_COLUMNS = {
  loadId: 'load_id',
  source: 'source',
  resource: 'resource',
  idempotencyKey: 'idempotency_key',
} as const;

/** Refuses writes that grew from a schema other than the stored one. */
export function checkSchemas(writes: readonly Write[], stored: readonly Schema[]): void {
  for (const { schema, previous } of writes) {
    const root = schema && rootTableName(schema);
    if (
      root &&
      !isDeepStrictEqual(
        previous,
        stored.find((other) => rootTableName(other).toLowerCase() === root.toLowerCase()),
      )
    ) {
      throw new PipelineError('SCHEMA_CONFLICT', `Another load has just changed the schema of "${root}". Run again.`);
    }
  }
}

export class RecordTables {
  /** As it was first read. A version never falls. */
  private foundVersion: number | undefined;

  constructor(
    private readonly dataset: SqlDataset,
    private readonly pipeline: string,
  ) {}

  /** Makes the tables, within the commit that first needs them. */
  async create(): Promise<void> {
    const { dataset } = this;
    if (await this.exist()) return;
    const creates = Object.entries(RECORD_DDL).map(
      ([name, columns]) => `CREATE TABLE IF NOT EXISTS ${dataset.table(name)} (${columns})`,
    );
    await dataset.create();
    await dataset.run(
      [...creates, `INSERT INTO ${dataset.table('_mr_format')} VALUES (${FORMAT_VERSION})`].join(';\n'),
    );
  }

  /** A schema whose tables the user has all dropped is forgotten. */
  async schemas(): Promise<Schema[]> {
    const rows = await this.select<{ schema: string }>('schema', '_mr_schemas', 'true ORDER BY table_name', []);
    const present = rows.length > 0 ? await this.dataset.tableNames() : undefined;
    return rows
      .map(({ schema }) => JSON.parse(schema) as Schema)
      .filter(({ tables }) => tables.some(({ name }) => present!.has(this.dataset.dialect.foldName(name))));
  }

  states(): Promise<ResourceState[]> {
    return this.select(
      'source, resource, load_id AS "loadId", state',
      '_mr_state',
      'pipeline = $1 ORDER BY source, resource',
      [this.pipeline],
    );
  }

  async seen(id: ResourceId): Promise<SeenEntry[]> {
    const rows = await this.select<{ scope: string; hash: string }>(
      'scope, hash',
      '_mr_seen',
      OF_RESOURCE,
      this.keyOf(id),
    );
    return rows.map(({ scope, hash }) => [scope, hash]);
  }

  async loads(filter: LoadFilter): Promise<LoadRecord[]> {
    const given = (Object.keys(FILTER_COLUMNS) as (keyof typeof FILTER_COLUMNS)[]).filter(
      (name) => filter[name] !== undefined,
    );
    const where = ['pipeline = $1', ...given.map((name, index) => `${FILTER_COLUMNS[name]} = $${index + 3}`)].join(
      ' AND ',
    );
    const rows = await this.select<ResourceId & { loadId: string; key: string | null; at: string; tables: string }>(
      'load_id AS "loadId", source, resource, idempotency_key AS key, committed_at AS "at", tables',
      '_mr_loads',
      `${where} ORDER BY committed_at DESC, load_id DESC LIMIT $2`,
      [this.pipeline, filter.limit, ...given.map((name) => filter[name]!)],
    );
    return rows.map(({ key, at, tables, ...rest }) => ({
      ...rest,
      idempotencyKey: key ?? undefined,
      committedAt: new Date(at),
      tables: JSON.parse(tables) as LoadRecord['tables'],
    }));
  }

  /** All that a load leaves besides its rows. */
  async save(load: Load, now: Date): Promise<void> {
    for (const { schema, previous } of load.writes)
      if (schema && !isDeepStrictEqual(schema, previous)) await this.saveSchema(schema);
    for (const state of load.states) await this.saveState(state, load.loadId);
    await this.saveLoad(load, now);
    await this.raiseFormatVersion();
  }

  /** `DestinationClient.drop`, within the caller's transaction. */
  async drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    const schemas = (await this.schemas()).filter((schema) => roots.includes(rootTableName(schema)));
    for (const { name } of schemas.flatMap(({ tables }) => tables))
      await this.dataset.run(`DROP TABLE IF EXISTS ${this.dataset.table(name)}`);
    for (const root of roots) await this.dropSchema(root);
    for (const resource of resources) await this.dropResource(resource);
    await this.raiseFormatVersion();
  }

  private async saveSchema(schema: Schema): Promise<void> {
    await this.dropSchema(rootTableName(schema));
    await this.dataset.run(`INSERT INTO ${this.dataset.table('_mr_schemas')} VALUES ($1, $2)`, [
      rootTableName(schema),
      JSON.stringify(schema),
    ]);
  }

  private dropSchema(root: string): Promise<void> {
    return this.dataset.run(`DELETE FROM ${this.dataset.table('_mr_schemas')} WHERE lower(table_name) = lower($1)`, [
      root,
    ]);
  }

  private async saveState(change: StateChange, loadId: string): Promise<void> {
    const { dataset } = this;
    const { state, clearSeen, addSeen } = change;
    const key = this.keyOf(change);
    const seen = dataset.table('_mr_seen');
    const listAt = (position: number): string => dataset.dialect.listItems(`$${position}`);
    await dataset.run(`DELETE FROM ${dataset.table('_mr_state')} WHERE ${OF_RESOURCE}`, key);
    await dataset.run(`INSERT INTO ${dataset.table('_mr_state')} VALUES ($1, $2, $3, $4, $5)`, [...key, loadId, state]);
    if (clearSeen === 'all') await dataset.run(`DELETE FROM ${seen} WHERE ${OF_RESOURCE}`, key);
    else if (clearSeen.length > 0)
      await dataset.run(`DELETE FROM ${seen} WHERE ${OF_RESOURCE} AND scope IN (SELECT ${listAt(4)})`, [
        ...key,
        JSON.stringify(clearSeen),
      ]);
    if (addSeen.length === 0) return;
    const lists = [0, 1].map((part) => JSON.stringify(addSeen.map((entry) => entry[part])));
    await dataset.run(`INSERT INTO ${seen} SELECT $1, $2, $3, ${listAt(4)}, ${listAt(5)}`, [...key, ...lists]);
  }

  /** Its idempotency keys go too, or a run with one of them would not bring the rows back. */
  private async dropResource(id: ResourceId): Promise<void> {
    const { dataset } = this;
    for (const table of ['_mr_state', '_mr_seen'])
      await dataset.run(`DELETE FROM ${dataset.table(table)} WHERE ${OF_RESOURCE}`, this.keyOf(id));
    await dataset.run(
      `UPDATE ${dataset.table('_mr_loads')} SET idempotency_key = NULL WHERE ${OF_RESOURCE}`,
      this.keyOf(id),
    );
  }

  private async saveLoad(load: Load, now: Date): Promise<void> {
    const loads = this.dataset.table('_mr_loads');
    await this.dataset.run(`DELETE FROM ${loads} WHERE pipeline = $1 AND committed_at < CAST($2 AS TIMESTAMPTZ)`, [
      this.pipeline,
      load.pruneBefore.toISOString(),
    ]);
    for (const id of [load, ...load.companions]) {
      const values = [
        load.loadId,
        ...this.keyOf(id),
        load.idempotencyKey ?? null,
        now.toISOString(),
        JSON.stringify(load.tables),
      ];
      await this.dataset.run(`INSERT INTO ${loads} VALUES ($1, $2, $3, $4, $5, $6, $7)`, values);
    }
  }

  /** Also refuses a dataset that a later Millrace wrote. Never call it between `create` and its commit, which may roll back. */
  async exist(): Promise<boolean> {
    if (this.foundVersion !== undefined) return true;
    if (!(await this.dataset.tableNames()).has('_mr_format')) return false;
    const [format] = await this.dataset.select<{ version: number }>(
      `SELECT max(version) AS version FROM ${this.dataset.table('_mr_format')}`,
    );
    checkFormatVersion(`The dataset "${this.dataset.name}"`, format!.version, FORMAT_VERSION);
    this.foundVersion = format!.version;
    return true;
  }

  /** Keeps earlier releases out of the dataset. It comes last in a commit, since other commits wait for this row. */
  private async raiseFormatVersion(): Promise<void> {
    if (this.foundVersion === undefined || this.foundVersion === FORMAT_VERSION) return;
    await this.dataset.run(
      `UPDATE ${this.dataset.table('_mr_format')} SET version = ${FORMAT_VERSION} WHERE version < ${FORMAT_VERSION}`,
    );
  }

  private keyOf({ source, resource }: ResourceId): string[] {
    return [this.pipeline, source, resource];
  }

  private async select<Row>(
    columns: string,
    table: keyof typeof RECORD_DDL,
    where: string,
    parameters: readonly QueryParameter[],
  ): Promise<Row[]> {
    return (await this.exist())
      ? this.dataset.select<Row>(`SELECT ${columns} FROM ${this.dataset.table(table)} WHERE ${where}`, parameters)
      : [];
  }
}
