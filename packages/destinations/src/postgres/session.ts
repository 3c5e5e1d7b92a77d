import {
  errorMessage,
  importPeer,
  quoteName,
  systemErrorCode,
  type ConnectOptions,
  type TextResult,
} from '@millrace/connector';
import { pipeline } from 'node:stream/promises';
import type { ConnectionOptions } from 'node:tls';
import type { Client, QueryArrayConfig, QueryArrayResult } from 'pg';
import { ConnectionLost, isServerError } from './errors.js';
import { describeField } from './result-columns.js';

export interface ServerAddress {
  readonly url: string;
  readonly ssl: boolean | ConnectionOptions | undefined;
}

type TextRow = (string | null)[];

const CONNECT_TIMEOUT_MS = 30_000;
/** How many bytes of encoded rows may wait for the server. */
const COPY_AHEAD_BYTES = 4 * 2 ** 20;

/** With these, values are parsed and printed one way, whatever the server, the database or the role has set. */
const VALUE_SETTINGS = {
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

const READ_SETTINGS = { default_transaction_read_only: 'on' };

const loadDriver = (): Promise<[typeof import('pg'), typeof import('pg-copy-streams')]> =>
  importPeer('postgres()', 'pg pg-copy-streams', async () => [
    (await import('pg')).default as typeof import('pg'),
    await import('pg-copy-streams'),
  ]);

/** One session with the server. Once it is lost, every call fails. */
export class PostgresSession {
  private loss: ConnectionLost | undefined;

  private constructor(
    private readonly client: Client,
    private readonly copyFrom: typeof import('pg-copy-streams').from,
  ) {
    client.on('error', (cause) => this.noteLoss(cause));
  }

  static async open({ url, ssl }: ServerAddress, schema: string, options: ConnectOptions): Promise<PostgresSession> {
    const [pg, copyStreams] = await loadDriver();
    const client = new pg.Client({
      connectionString: url,
      ssl,
      fallback_application_name: `millrace ${options.pipeline}`,
      connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
      keepAlive: true,
      keepAliveInitialDelayMillis: 60_000,
      // Values stay text, whatever parsers the program has given the driver.
      types: { getTypeParser: () => (text: string) => text } as unknown as typeof pg.types,
    });
    const session = new PostgresSession(client, copyStreams.from);
    try {
      await session.connect();
      await session.configure(schema, options);
      return session;
    } catch (error) {
      session.destroy();
      throw error;
    }
  }

  get isLost(): boolean {
    return this.loss !== undefined;
  }

  /** Without `values`, `text` may be several statements, and the result is that of the last. */
  async send(text: string, values?: readonly unknown[]): Promise<TextResult> {
    const query = {
      text,
      rowMode: 'array',
      ...(values && { values: [...values], queryMode: 'extended' }),
    } as QueryArrayConfig;
    // For several statements, the driver gives a list of results.
    const results: QueryArrayResult<TextRow> | QueryArrayResult<TextRow>[] = await this.detectingLoss(() =>
      this.client.query<TextRow>(query),
    );
    const { fields = [], rows = [] } = [results].flat().at(-1) ?? {};
    return { columns: fields.map(describeField), rows };
  }

  copy(statement: string, data: AsyncIterable<Buffer>): Promise<void> {
    return this.detectingLoss(() =>
      pipeline(data, this.client.query(this.copyFrom(statement, { highWaterMark: COPY_AHEAD_BYTES }))),
    );
  }

  /** An abort ends the session, which stops any statement and any wait. */
  async abortably<Result>(work: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
    const destroy = (): void => this.destroy();
    signal.throwIfAborted();
    signal.addEventListener('abort', destroy);
    return work().finally(() => signal.removeEventListener('abort', destroy));
  }

  /** Ends the session at once. The server rolls back what it was doing. */
  destroy(): void {
    this.noteLoss(new Error('it was closed'));
    this.client.connection.stream.destroy();
  }

  async close(): Promise<void> {
    if (this.isLost) this.destroy();
    else await this.client.end();
  }

  private async connect(): Promise<void> {
    try {
      await this.client.connect();
    } catch (error) {
      // The driver gives no code when the server hangs up or does not answer.
      const isCutOff = !systemErrorCode(error) && /terminated|timeout/.test(errorMessage(error));
      throw isCutOff ? this.noteLoss(error) : error;
    }
  }

  private async configure(schema: string, { access }: ConnectOptions): Promise<void> {
    await this.set({ ...VALUE_SETTINGS, ...(access === 'write' ? WRITE_SETTINGS : READ_SETTINGS) });
    // This comes second, since the server reads the schema's name in the encoding that was just set.
    await this.set({ search_path: `${quoteName(schema)}, public` });
    // This makes the server stop work for a client that is gone. A server on Windows refuses it.
    if (access === 'write') await this.set({ client_connection_check_interval: '200' }).catch(() => {});
  }

  /** Skips the settings that this version of the server lacks. */
  private async set(settings: Readonly<Record<string, string>>): Promise<void> {
    await this.send(
      `SELECT pg_catalog.set_config(key, value, false) FROM pg_catalog.json_each_text($1)
       WHERE pg_catalog.current_setting(key, true) IS NOT NULL`,
      [JSON.stringify(settings)],
    );
  }

  /** Keeps the first cause, and gives the error that every call fails with from now on. */
  private noteLoss(cause: unknown): ConnectionLost {
    this.loss ??= new ConnectionLost(`the connection was lost (${errorMessage(cause)})`, { cause });
    return this.loss;
  }

  private async detectingLoss<Result>(call: () => Promise<Result>): Promise<Result> {
    if (this.loss) throw this.loss;
    try {
      return await call();
    } catch (error) {
      // The server says why it ends a session before the socket closes.
      if (isServerError(error) && (error.severity === 'FATAL' || error.code.startsWith('57P'))) this.noteLoss(error);
      throw this.loss ?? error;
    }
  }
}
