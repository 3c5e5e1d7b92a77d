import {
  PipelineError,
  createMutex,
  type ConnectOptions,
  type DestinationClient,
  type FileStaging,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type QueryParameter,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
  type StoredTable,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { checkReadOnly } from '@millrace/connector/sql/read-only';
import { RecordTables } from '@millrace/connector/sql/records';
import { runKey } from '@millrace/connector/sql/runs';
import { arrowOf } from './arrow.js';
import { commitLoad, type Link } from './commit.js';
import { Connection, type Server } from './connection.js';
import { Dataset } from './dataset.js';
import { MAX_NAME_BYTES } from './dialect.js';
import { failureTo } from './errors.js';
import { RunLock } from './run-lock.js';
import { Staging, STAGING_PREFIX } from './staging.js';
import { rowsOf, type TextResult } from './values.js';

export class PostgresClient implements DestinationClient {
  readonly staging: FileStaging = {
    put: (loadId, path, signal) => this.use('stage a file', ({ staging }) => staging.put(loadId, path, signal)),
    // Within a commit, whose turn it is.
    get: (name, path, signal) => this.link.staging.get(name, path, signal),
    clear: (keep) => this.use('clear staged files', ({ staging }) => staging.keep('only', keep)),
  };
  private link!: Link;
  private readonly lock: RunLock | undefined;
  /** There is one connection, and a read must not land in another call's transaction. */
  private readonly takeTurn = createMutex();

  private constructor(
    private readonly server: Server,
    private readonly schema: string,
    private readonly options: ConnectOptions,
  ) {
    this.lock = options.access === 'write' ? new RunLock(options) : undefined;
  }

  static async connect(server: Server, options: ConnectOptions): Promise<PostgresClient> {
    const { dataset = 'public' } = options;
    if (Buffer.byteLength(dataset) > MAX_NAME_BYTES) {
      throw new PipelineError(
        'INVALID_OPTION',
        `The dataset "${dataset}" has a name of more than ${MAX_NAME_BYTES} bytes, which Postgres would cut short. Choose a shorter one.`,
      );
    }
    const client = new PostgresClient(server, dataset, options);
    await client.open();
    return client;
  }

  readSchemas(): Promise<Schema[]> {
    return this.use('read the schemas', ({ records }) => records.schemas());
  }

  readStates(): Promise<ResourceState[]> {
    return this.use('read the state', ({ records }) => records.states());
  }

  readSeen(resource: ResourceId): Promise<SeenEntry[]> {
    return this.use('read the state', ({ records }) => records.seen(resource));
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.use('read the load records', ({ records }) => records.loads(filter));
  }

  commit(load: Load, signal: AbortSignal): Promise<void> {
    this.lock?.noteLoad(load.loadId);
    return this.use('commit the load', (link) => commitLoad(load, link, this.options.settings, signal));
  }

  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    return this.use('drop the tables', async ({ dataset, records }) => {
      if (await records.exist())
        await dataset.inTransaction(() => dataset.lock('table', roots).then(() => records.drop(roots, resources)));
    });
  }

  describe(only?: readonly string[]): Promise<StoredTable[]> {
    return this.use('list the tables', async ({ dataset }) =>
      (await dataset.describe(only)).filter(({ name }) => !name.startsWith(STAGING_PREFIX)),
    );
  }

  datasets(): Promise<string[]> {
    const sql =
      "SELECT schemaname FROM pg_tables WHERE tablename = '_mr_format' AND has_schema_privilege(schemaname, 'USAGE') ORDER BY 1";
    return this.use('list the datasets', async ({ dataset }) =>
      (await dataset.select<{ schemaname: string }>(sql)).map(({ schemaname }) => schemaname),
    );
  }

  async query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return rowsOf(await this.ask(sql, parameters));
  }

  async queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return arrowOf(await this.ask(sql, parameters), this.options.settings);
  }

  close(): Promise<void> {
    return this.takeTurn(() => this.link.dataset.connection.close());
  }

  /** The server's own words say most about a user's SQL. */
  private ask(sql: string, parameters: readonly QueryParameter[]): Promise<TextResult> {
    checkReadOnly(sql);
    return this.takeTurn(async () => (await this.liveLink()).dataset.connection.send(sql, parameters));
  }

  private use<Result>(action: string, work: (link: Link) => Promise<Result>): Promise<Result> {
    return this.takeTurn(async () => work(await this.liveLink())).catch((error: unknown) =>
      Promise.reject(failureTo(action, error)),
    );
  }

  private async liveLink(): Promise<Link> {
    if (this.link.dataset.connection.isLost) {
      this.link.dataset.connection.sever();
      await this.open();
    }
    return this.link;
  }

  private async open(): Promise<void> {
    const { server, schema, options } = this;
    let connection: Connection | undefined;
    try {
      connection = await Connection.open(server, schema, options);
      const dataset = new Dataset(connection, schema);
      const records = new RecordTables(dataset, options.pipeline);
      await (this.lock ? this.lock.take(dataset, records) : records.exist());
      this.link = { dataset, records, staging: new Staging(dataset, runKey({ ...options, dataset: schema })) };
    } catch (error) {
      await connection?.close();
      throw failureTo(`connect to ${server.id}`, error);
    }
  }
}
