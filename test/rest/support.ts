import { restClient, type RestClientOptions } from 'millrace';
import { createServer, type IncomingHttpHeaders, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished } from 'vitest';

export interface Seen {
  method: string;
  url: string;
  path: string;
  query: Record<string, string>;
  headers: IncomingHttpHeaders;
  body: string;
  at: number;
}

/** An HTTP server until the test ends. What `handle` gives is the body: text as it is, and undefined when it answers by itself or never. */
export async function serve(handle: (request: Seen, response: ServerResponse, count: number) => unknown) {
  const seen: Seen[] = [];
  const server = createServer((incoming, response) => {
    void (async () => {
      const { pathname, searchParams } = new URL(incoming.url!, 'http://local');
      const { method, url, headers } = incoming;
      const request = {
        method: method!,
        url: url!,
        path: pathname,
        query: Object.fromEntries(searchParams),
        headers,
        at: performance.now(),
        body: await text(incoming),
      };
      const body = await handle(request, response, seen.push(request));
      if (body !== undefined && body !== response)
        response.end(typeof body === 'string' || body instanceof Buffer ? body : JSON.stringify(body));
    })();
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const close = () => new Promise<void>((resolve) => server.close(() => resolve()).closeAllConnections());
  onTestFinished(close);
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const client = (options: Partial<RestClientOptions> = {}) =>
    restClient({ baseUrl: url, retry: { delay: 1 }, ...options });
  return { url, seen, client, close, urls: () => seen.map((request) => request.url) };
}

export async function rowsOf<Row>(pages: AsyncIterable<Row[]>) {
  const rows: Row[] = [];
  for await (const page of pages) rows.push(...page);
  return rows;
}

export const failureOf = (pending: Promise<unknown>) =>
  pending.then(
    () => expect.unreachable(),
    (error) => error,
  );

export const ids = (...numbers: number[]) => numbers.map((id) => ({ id }));
