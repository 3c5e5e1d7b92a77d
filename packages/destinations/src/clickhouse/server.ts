import type { ClickHouseClient, ClickHouseSettings } from '@clickhouse/client';
import { importPeer } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { addAbortSignal, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { CODES, failureOf, hasCode } from './failures.js';
import { INSERT_SETTINGS, OWN_SETTINGS, roomFor, type ServerSettings } from './settings.js';
import { textSql } from './sql.js';
import { pagesOf, type Row } from './values.js';

/** A statement says nothing until it has ended, and may rewrite a large table. */
const SILENCE_MS = 3_600_000;
const KILL_MS = 2000;

export interface Address {
  readonly origin: string;
  readonly username: string;
  readonly password: string;
  readonly settings: ServerSettings;
}

export interface Call {
  readonly signal?: AbortSignal;
  /** In place of the settings for Millrace's own statements. */
  readonly base?: ServerSettings;
  readonly settings?: ServerSettings;
  /** Statements with one lock take turns, whoever sends them, since the server refuses a query id that is in use. */
  readonly lock?: string;
  readonly body?: AsyncIterable<Uint8Array | string>;
  readonly headers?: Record<string, string>;
}

/** Statements over HTTP. None is repeated here after a failure, since it may have taken effect. */
export class Server {
  private constructor(
    private readonly client: ClickHouseClient,
    private readonly address: Address,
  ) {}

  static async open(address: Address, connections: number): Promise<Server> {
    const { createClient, ClickHouseLogLevel } = await importPeer(
      'clickhouse()',
      '@clickhouse/client',
      () => import('@clickhouse/client'),
    );
    const { origin: url, username, password } = address;
    const client = createClient({
      url,
      username,
      password,
      application: 'millrace',
      request_timeout: SILENCE_MS,
      max_open_connections: connections,
      keep_alive: { enabled: true, eagerly_destroy_stale_sockets: true },
      log: { level: ClickHouseLogLevel.OFF },
    });
    return new Server(client, address);
  }

  /** The bytes of the answer. */
  async *send(sql: string, call: Call = {}): AsyncGenerator<Buffer> {
    const { signal, lock, body, headers } = call;
    const id = `millrace-${lock ?? randomUUID()}`;
    const settings = {
      ...this.address.settings,
      ...(call.base ?? OWN_SETTINGS),
      ...roomFor(sql),
      ...call.settings,
    } as ClickHouseSettings;
    signal?.throwIfAborted();
    try {
      const request = {
        query: sql,
        query_id: id,
        clickhouse_settings: settings,
        abort_signal: signal,
        http_headers: headers,
      };
      const { stream } = await this.client.exec(
        body ? { ...request, values: Readable.from(body, { objectMode: false }) } : request,
      );
      yield* (signal ? addAbortSignal(signal, stream) : stream) as AsyncIterable<Buffer>;
    } catch (error) {
      if (!signal?.aborted) throw failureOf(error, this.address.origin, this.address.username);
      // A closed connection does not stop a statement. One under a lock is part of a commit, and is left to finish.
      if (!lock)
        await this.client
          .command({
            query: `KILL QUERY WHERE query_id = ${textSql(id)} ASYNC`,
            abort_signal: AbortSignal.timeout(KILL_MS),
          })
          .catch(() => {});
      throw signal.reason;
    }
  }

  async select<Result = Row>(sql: string, call: Call = {}): Promise<Result[]> {
    for (let waitMs = 2; ; waitMs = Math.min(waitMs * 2, 500)) {
      try {
        const pages: Row[][] = [];
        for await (const page of pagesOf(this.send(sql, call))) pages.push(page);
        return pages.flat() as Result[];
      } catch (error) {
        if (!call.lock || !hasCode(error, CODES.sameQueryId)) throw error;
        await setTimeout(waitMs, undefined, { signal: call.signal });
      }
    }
  }

  async run(sql: string, call: Call = {}): Promise<void> {
    await this.select(sql, call);
  }

  /** `target` is what follows INSERT INTO, up to the format's name. It goes in the body, since a URL cannot hold thousands of columns. */
  async insert(
    target: string,
    data: AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>,
    signal?: AbortSignal,
  ): Promise<void> {
    async function* body(): AsyncGenerator<Uint8Array | string> {
      yield `${target}\n`;
      yield* data;
    }
    await buffer(
      this.send('INSERT INTO', { signal, body: body(), settings: { ...INSERT_SETTINGS, ...roomFor(target) } }),
    );
  }

  /** The server's parallel parser would refuse a very long row. */
  insertRow(table: string, values: readonly (string | number)[]): Promise<void> {
    return this.insert(`${table} SETTINGS input_format_parallel_parsing = 0 FORMAT JSONCompactEachRow`, [
      JSON.stringify(values),
    ]);
  }

  close(): Promise<void> {
    return this.client.close();
  }
}
