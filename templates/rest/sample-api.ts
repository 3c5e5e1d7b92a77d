import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

const ORDERS = [
  { id: 1, updatedAt: '2025-04-01T09:30:00Z', total: 42.5, customer: { city: 'Bergen' } },
  { id: 2, updatedAt: '2025-04-02T11:00:00Z', total: 18, customer: { city: 'Porto' } },
  { id: 3, updatedAt: '2025-04-04T16:45:00Z', total: 77.25, customer: { city: 'Bergen' } },
];

const SHIPMENTS = [
  { id: 11, orderId: 1, carrier: 'post' },
  { id: 12, orderId: 1, carrier: 'post' },
  { id: 13, orderId: 1, carrier: 'courier' },
  { id: 14, orderId: 3, carrier: 'post' },
];

const TOKEN = 'sample-token';
const PAGE_SIZE = 2;

function listAt({ pathname, searchParams }: URL): object[] | undefined {
  if (pathname === '/orders') return ORDERS.filter((order) => order.updatedAt >= (searchParams.get('since') ?? ''));
  const id = /^\/orders\/(\d+)\/shipments$/.exec(pathname)?.[1];
  return id === undefined ? undefined : SHIPMENTS.filter((shipment) => shipment.orderId === Number(id));
}

/** Serves sample data on a free port. It stands in for your API. */
export async function startSampleApi(): Promise<{ url: string; token: string; stop(): void }> {
  const server = createServer((request, response) => {
    const url = new URL(request.url ?? '/', 'http://localhost');
    const list = listAt(url);
    const start = Number(url.searchParams.get('cursor'));
    const end = start + PAGE_SIZE;
    if (request.headers.authorization !== `Bearer ${TOKEN}`) response.writeHead(401).end();
    else if (!list) response.writeHead(404).end();
    else
      response
        .setHeader('content-type', 'application/json')
        .end(JSON.stringify({ data: list.slice(start, end), nextCursor: end < list.length ? String(end) : null }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  // It must not keep the program alive once the run has ended.
  server.unref().on('connection', (socket) => socket.unref());
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    token: TOKEN,
    stop: () => server.close().closeAllConnections(),
  };
}
