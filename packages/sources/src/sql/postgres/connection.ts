import { importPeer } from '@millrace/core';
import type { Client, QueryArrayResult } from 'pg';
import { addAbortSignal } from 'node:stream';
import type { Address } from '../address.js';
import { CONNECT_TIMEOUT_MS } from '../session.js';
import { CopyOut } from './copy-out.js';

/** As text, whatever parsers the program has given to pg. */
const AS_TEXT = { getTypeParser: () => (text: string) => text };

/** One connection. It is cut when the signal aborts. */
export class Connection {
  private readonly cut = (): void => void this.client.connection.stream.destroy();

  private constructor(
    private readonly client: Client,
    private readonly signal: AbortSignal,
  ) {
    // Whatever is under way hears of a failure too, and so does the next query.
    client.on('error', () => {});
    signal.addEventListener('abort', this.cut);
  }

  static async open({ owner, location }: Address, signal: AbortSignal): Promise<Connection> {
    const { default: pg } = await importPeer(owner, 'pg', () => import('pg'));
    signal.throwIfAborted();
    const client = new pg.Client({
      connectionString: location,
      connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
      keepAlive: true,
      fallback_application_name: 'millrace',
    });
    const connection = new Connection(client, signal);
    try {
      await client.connect();
      return connection;
    } catch (error) {
      signal.removeEventListener('abort', connection.cut);
      connection.cut();
      throw error;
    }
  }

  /** The result of the last statement. */
  async run(text: string): Promise<QueryArrayResult<(string | null)[]>> {
    return [await this.client.query({ text, rowMode: 'array', types: AS_TEXT })].flat().at(-1)!;
  }

  async rows(text: string): Promise<(string | null)[][]> {
    return (await this.run(text)).rows;
  }

  /** The rows of a SELECT, as the messages of a binary COPY. The server waits while they are not read. */
  copy(select: string, signal: AbortSignal): AsyncIterable<Buffer> {
    const stream = this.client.query(new CopyOut(`COPY (${select}) TO STDOUT (FORMAT binary)`));
    return addAbortSignal(
      signal,
      stream.on('error', () => {}),
    );
  }

  /** pg cuts the connection if a query is under way. */
  async close(): Promise<void> {
    await this.client.end();
    this.signal.removeEventListener('abort', this.cut);
  }
}
