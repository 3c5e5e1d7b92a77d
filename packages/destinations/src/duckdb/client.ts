import type { DuckDBConnection } from '@duckdb/node-api';
import { connectInUtc, queryArrow, queryRows } from '@millrace/columnar';
import {
  messageOf, PipelineError, rootNameOf,
  type ConnectOptions, type DestinationClient, type Load, type LoadFilter, type LoadRecord, type QueryParameter, type ResourceId, type ResourceState, type Schema,
  type SeenEntry, type Write,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { isDeepStrictEqual } from 'node:util';
import type { Database } from './database.js';
import { Dataset } from './dataset.js';
import { migrateTable } from './ddl.js';
import { keepHistory } from './history.js';
import { Incoming } from './incoming.js';
import { merge } from './merge.js';
import { Records } from './records.js';

export class DuckDBClient implements DestinationClient {
  private readonly records: Records;

  private constructor(
    private readonly database: Database,
    private readonly dataset: Dataset,
    pipeline: string,
    private readonly release: () => void,
  ) {
    this.records = new Records(dataset, pipeline);
  }

  /** Takes over the caller's hold on the database, also when it fails. */
  static async connect(database: Database, options: ConnectOptions): Promise<DuckDBClient> {
    const { pipeline, dataset = 'main', access } = options;
    let unlock: (() => void) | undefined;
    let connection: DuckDBConnection | undefined;
    const release = (): void => {
      connection?.closeSync();
      unlock?.();
      database.release();
    };
    try {
      if (access === 'write') unlock = database.lock(options);
      connection = await connectInUtc(database.instance);
      const [current] = await queryRows<{ catalog: string }>(connection, 'SELECT current_database() AS catalog');
      const client = new DuckDBClient(database, new Dataset(connection, current!.catalog, dataset), pipeline, release);
      // So that users' queries can leave the dataset out of names.
      if ((await client.records.exist()) && access === 'read') await connection.run(`USE ${client.dataset.qualifiedName}`);
      return client;
    } catch (error) {
      release();
      throw error;
    }
  }

  readSchemas(): Promise<Schema[]> {
    return this.records.schemas();
  }

  readStates(): Promise<ResourceState[]> {
    return this.records.states();
  }

  readSeen(resource: ResourceId): Promise<SeenEntry[]> {
    return this.records.seen(resource);
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.records.loads(filter);
  }

  commit(load: Load, signal: AbortSignal): Promise<void> {
    return this.database.inTurn(async () => {
      if ((await this.records.loads({ loadId: load.loadId, limit: 1 })).length > 0) return;
      await this.checkSchemas(load.writes);
      const interrupt = (): void => this.dataset.connection.interrupt();
      signal.addEventListener('abort', interrupt);
      await this.dataset.inTransaction(async () => {
        try {
          await this.publish(load, signal);
        } finally {
          // Neither the commit nor the rollback may be interrupted.
          signal.removeEventListener('abort', interrupt);
        }
      });
    });
  }

  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    return this.database.inTurn(async () => {
      if (!(await this.records.exist())) return;
      const schemas = (await this.records.schemas()).filter((schema) => roots.includes(rootNameOf(schema)));
      await this.dataset.inTransaction(async () => {
        for (const { name } of schemas.flatMap(({ tables }) => tables)) await this.dataset.run(`DROP TABLE IF EXISTS ${this.dataset.table(name)}`);
        for (const root of roots) await this.records.dropSchema(root);
        for (const resource of resources) await this.records.dropResource(resource);
      });
    });
  }

  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return queryRows(this.dataset.connection, sql, parameters);
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return queryArrow(this.dataset.connection, sql, parameters);
  }

  async close(): Promise<void> {
    this.release();
  }

  private async checkSchemas(writes: readonly Write[]): Promise<void> {
    const stored = await this.records.schemas();
    for (const { schema, previous } of writes) {
      const root = schema && rootNameOf(schema);
      if (root && !isDeepStrictEqual(previous, stored.find((other) => rootNameOf(other).toLowerCase() === root.toLowerCase()))) {
        throw new PipelineError('SCHEMA_CONFLICT', `Another load has just changed the schema of "${root}". Run again.`);
      }
    }
  }

  private async publish(load: Load, signal: AbortSignal): Promise<void> {
    const now = new Date();
    await this.records.create();
    const existing = await this.dataset.tableNames();
    for (const write of load.writes) {
      signal.throwIfAborted();
      try {
        await this.write(write, existing, now);
      } catch (error) {
        if (error instanceof PipelineError) throw error;
        throw new PipelineError('DESTINATION_FAILED', `Cannot load the table "${write.tables[0]!.name}": ${messageOf(error).split('\n')[0]!.replace(/\.?$/, '.')}`, { cause: error });
      }
    }
    for (const state of load.states) await this.records.saveState(state, load.loadId);
    await this.records.saveLoad(load, now);
    await load.verify();
    signal.throwIfAborted();
  }

  private async write(write: Write, existing: ReadonlySet<string>, now: Date): Promise<void> {
    const { dataset } = this;
    const incoming = new Incoming(dataset);
    // DuckDB cannot alter a table after changing its rows in the same transaction.
    for (const table of write.tables) await migrateTable(dataset, write, table, existing);
    if (write.truncate) for (const { name } of write.tables) await dataset.run(`DELETE FROM ${dataset.table(name)}`);
    if (write.disposition === 'merge') await merge(write, incoming);
    else if (write.disposition === 'scd2') await keepHistory(write, incoming, now);
    else for (const table of write.tables) await incoming.insert(table);
    await incoming.dropScratch();
    if (write.schema && !isDeepStrictEqual(write.schema, write.previous)) await this.records.saveSchema(write.schema);
  }
}
