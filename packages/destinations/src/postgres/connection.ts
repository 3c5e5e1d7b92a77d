import { quoteName, quoteText } from '@millrace/columnar';
import { importPeer, errorMessage, systemErrorCode, type ConnectOptions } from '@millrace/core';
import { pipeline } from 'node:stream/promises';
import type { ConnectionOptions } from 'node:tls';
import type { Client, QueryArrayConfig } from 'pg';
import { ConnectionLost, isFromServer } from './errors.js';
import type { TextResult } from './values.js';

export interface Server {
  readonly id: string;
  readonly url: string;
  readonly ssl: boolean | ConnectionOptions | undefined;
}

const CONNECT_TIMEOUT_MS = 30_000;
/** Encoded rows that may wait for the server. */
const COPY_AHEAD_BYTES = 4 * 2 ** 20;

/** Whatever the server, the database or the role has set, values read and print one way. */
const SETTINGS = {
  client_encoding: 'UTF8',
  TimeZone: 'UTC',
  DateStyle: 'ISO, YMD',
  IntervalStyle: 'iso_8601',
  extra_float_digits: '3',
  bytea_output: 'hex',
  standard_conforming_strings: 'on',
};

const WRITE_SETTINGS = {
  // Each statement must see what was committed while it waited for a lock.
  default_transaction_isolation: 'read committed',
  // A load takes as long as its rows do, and the session holds the pipeline's lock while it extracts.
  statement_timeout: '0',
  transaction_timeout: '0',
  idle_in_transaction_session_timeout: '0',
  idle_session_timeout: '0',
  // Frees the lock of a machine that vanished.
  tcp_keepalives_idle: '60',
  tcp_keepalives_interval: '10',
  // Compiling an expression over hundreds of columns takes longer than running it.
  jit: 'off',
};

const loadDriver = (): Promise<[typeof import('pg'), typeof import('pg-copy-streams')]> =>
  importPeer('postgres()', 'pg pg-copy-streams', async () => [
    (await import('pg')).default as typeof import('pg'),
    await import('pg-copy-streams'),
  ]);

/** One session with the server. Once it is lost, every call fails. */
export class Connection {
  private loss: ConnectionLost | undefined;

  private constructor(
    private readonly client: Client,
    private readonly copyFrom: typeof import('pg-copy-streams').from,
  ) {
    client.on('error', (cause) => this.noteLoss(cause));
  }

  static async open(
    { url, ssl }: Server,
    schema: string,
    { access, pipeline: name }: ConnectOptions,
  ): Promise<Connection> {
    const [pg, { from }] = await loadDriver();
    const client = new pg.Client({
      connectionString: url,
      ssl,
      fallback_application_name: `millrace ${name}`,
      connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
      keepAlive: true,
      keepAliveInitialDelayMillis: 60_000,
      // Values stay text, whatever parsers the program has given the driver.
      types: { getTypeParser: () => (text: string) => text } as unknown as typeof pg.types,
    });
    const connection = new Connection(client, from);
    try {
      await client.connect().catch((error: unknown) => {
        throw !systemErrorCode(error) && /terminated|timeout/.test(errorMessage(error))
          ? connection.noteLoss(error)
          : error;
      });
      await connection.configure({
        ...SETTINGS,
        ...(access === 'write' ? WRITE_SETTINGS : { default_transaction_read_only: 'on' }),
      });
      // Apart, since the schema's name is read by the settings above.
      await connection.configure({ search_path: `${quoteName(schema)}, public` });
      // So that the server stops work for a client that is gone. One on Windows refuses it.
      if (access === 'write') await connection.configure({ client_connection_check_interval: '200' }).catch(() => {});
      return connection;
    } catch (error) {
      connection.sever();
      throw error;
    }
  }

  get isLost(): boolean {
    return this.loss !== undefined;
  }

  /** Without `values` it may be several statements, and gives the result of the last. */
  async send(text: string, values?: readonly unknown[]): Promise<TextResult> {
    const query = {
      text,
      rowMode: 'array',
      ...(values && { values: [...values], queryMode: 'extended' }),
    } as QueryArrayConfig;
    return [await this.watched(() => this.client.query(query))].flat().at(-1)!;
  }

  copy(statement: string, data: AsyncIterable<Buffer>): Promise<void> {
    return this.watched(() =>
      pipeline(data, this.client.query(this.copyFrom(statement, { highWaterMark: COPY_AHEAD_BYTES }))),
    );
  }

  /** An abort ends the session, which stops any statement and any wait. */
  async abortably<Result>(work: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
    const sever = (): void => this.sever();
    signal.throwIfAborted();
    signal.addEventListener('abort', sever);
    return work().finally(() => signal.removeEventListener('abort', sever));
  }

  /** Ends the session at once. The server rolls back what it was doing. */
  sever(): void {
    this.noteLoss(new Error('it was closed'));
    this.client.connection.stream.destroy();
  }

  async close(): Promise<void> {
    if (this.isLost) this.sever();
    else await this.client.end();
  }

  /** Leaves out the settings that this version of the server lacks. */
  private async configure(settings: Readonly<Record<string, string>>): Promise<void> {
    const rows = Object.entries(settings).map((entry) => `(${entry.map(quoteText).join(', ')})`);
    await this.send(
      `SELECT pg_catalog.set_config(name, value, false) FROM (VALUES ${rows.join(', ')}) AS wanted (name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`,
    );
  }

  private noteLoss(cause: unknown): ConnectionLost {
    return (this.loss ??= new ConnectionLost(`the connection was lost (${errorMessage(cause)})`, { cause }));
  }

  private async watched<Result>(call: () => Promise<Result>): Promise<Result> {
    if (this.loss) throw this.loss;
    try {
      return await call();
    } catch (error) {
      // The server says why it ends a session before the socket closes.
      if (isFromServer(error) && (error.severity === 'FATAL' || error.code.startsWith('57P'))) this.noteLoss(error);
      throw this.loss ?? error;
    }
  }
}
