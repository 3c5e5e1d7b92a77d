import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { failureOf, ids, rowsOf, serve } from './support.js';

const PAGED = { paginator: { type: 'page' } } as const;
const pageOf = (page: string) => (Number(page) <= 3 ? ids(Number(page)) : []);

// The server's clock is years behind, so a wait shows that it counts from the response's date.
const DATE = 'Sun, 06 Nov 1994 08:49:37 GMT';

test('429 with Retry-After, as seconds or as a date, and 403 with a reset time: it waits, and no row is lost or repeated', async () => {
  const refusals = [
    [429, { 'retry-after': '1' }],
    [429, { 'retry-after': 'Sun, 06 Nov 1994 08:49:38 GMT', date: DATE }],
    [503, { 'retry-after': 'Sun Nov  6 08:49:38 1994', date: DATE }],
    [403, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '1700000001', date: new Date(1.7e12).toUTCString() }],
  ] as const;
  await Promise.all(
    refusals.map(async ([status, headers]) => {
      const api = await serve(({ query }, response, count) =>
        count === 2 ? response.writeHead(status, headers).end() : pageOf(query.page),
      );
      expect(await rowsOf(api.client().paginate('/', PAGED))).toEqual(ids(1, 2, 3));
      expect(api.seen[2].at - api.seen[1].at).toBeGreaterThan(990);
    }),
  );
});

test('a Retry-After past maxWait fails at once', async () => {
  const api = await serve((_, response) => response.writeHead(429, { 'retry-after': '86400' }).end());
  expect((await failureOf(api.client().get('/'))).message).toMatch(/gave 429.*wait of 86400 s.*maxWait/);
});

test('a body that stalls, a cut connection and a 500 are tried again, with no row lost or repeated', async () => {
  const api = await serve(({ query }, response, count) => {
    if (count === 2) response.write('[{"id":2}');
    else if (count === 4) response.write('[{"id":3}', () => response.destroy());
    else return count === 5 ? response.writeHead(500).end() : pageOf(query.page);
  });
  expect(await rowsOf(api.client({ timeout: 300 }).paginate('/', PAGED))).toEqual(ids(1, 2, 3));
});

test('the last failure says the method, the URL, the status and the start of the body', async () => {
  const api = await serve(({ path }, response) =>
    path === '/silent' ? undefined : response.writeHead(Number(path.slice(1))).end(`out of\n order ${'x'.repeat(1e5)}`),
  );
  const client = api.client({ retry: { attempts: 3, delay: 1 } });
  const { message } = await failureOf(client.get('/502', { params: { a: 1 } }));
  expect(message).toContain(
    `GET ${api.url}/502?a=1 gave 502 Bad Gateway on the last of 3 tries. The response: out of order x`,
  );
  expect(message.length).toBeLessThan(500);
  expect((await failureOf(client.get('/403'))).code).toBe('ACCESS_DENIED');
  expect((await failureOf(client.get('/404'))).code).toBe('SOURCE_FAILED');
  expect(api.seen).toHaveLength(5);
  expect((await failureOf(api.client({ timeout: 20, retry: false }).get('/silent'))).message).toContain(
    'no whole answer within the "timeout" of 0.02 s',
  );
  await api.close();
  expect((await failureOf(client.get('/'))).message).toMatch(/ECONNREFUSED.*last of 3 tries/);
});

test('a POST is repeated only when it was turned away, or is said to be harmless', async () => {
  const api = await serve(({ path }, response, count) =>
    count === 1 ? response.writeHead(Number(path.slice(1))).end() : [],
  );
  const triesOf = async (pending: Promise<unknown>) => [
    await pending.then(
      () => 'done',
      (error) => error.message,
    ),
    api.seen.splice(0).length,
  ];
  expect(await triesOf(api.client().request('/500', { body: {} }))).toEqual([
    expect.stringContaining('idempotent: true'),
    1,
  ]);
  expect(await triesOf(api.client().request('/429', { body: {} }))).toEqual(['done', 2]);
  expect(await triesOf(api.client().request('/500', { body: {}, idempotent: true }))).toEqual(['done', 2]);
  expect(await triesOf(rowsOf(api.client().paginate('/500', { body: {} })))).toEqual(['done', 2]);
});

test('a POST that was accepted and redirected is not repeated when its result is throttled', async () => {
  const api = await serve(({ method }, response) =>
    response.writeHead(method === 'POST' ? 303 : 429, { location: '/orders/1' }).end(),
  );
  expect((await failureOf(api.client().request('/orders', { body: {} }))).message).toContain('It was not repeated');
  expect(api.urls()).toEqual(['/orders', '/orders/1']);
});

test('the size limit counts decompressed bytes', async () => {
  const api = await serve((_, response) =>
    response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync(`[${' '.repeat(2 << 20)}]`)),
  );
  expect(await failureOf(api.client({ maxBodyBytes: '1Mi' }).get('/'))).toMatchObject({
    code: 'LIMIT_EXCEEDED',
    message: expect.stringContaining('maxBodyBytes'),
  });
  expect(api.seen).toHaveLength(1);
  expect(await api.client().get('/')).toEqual([]);
});

test('one rate limit holds for all endpoints, as the server sees it', async () => {
  const api = await serve((_, response, count) => (count === 2 ? response.writeHead(500).end() : []));
  const client = api.client({ rateLimit: { requests: 3, per: 80 } });
  await Promise.all([1, 2, 3, 4, 5].flatMap((id) => [client.get(`/a/${id}`), rowsOf(client.paginate(`/b/${id}`))]));
  const times = api.seen.map(({ at }) => at).sort((a, b) => a - b);
  expect(times).toHaveLength(11);
  for (let at = 3; at < times.length; at++) expect(times[at] - times[at - 3]).toBeGreaterThanOrEqual(80);
});

test.each(['a response', 'Retry-After', 'the rate limit', 'a token'])('an abort ends the wait for %s', async (wait) => {
  const controller = new AbortController();
  let closed: Promise<unknown> | undefined;
  const api = await serve((_, response) => {
    closed = new Promise((resolve) => response.on('close', resolve));
    setTimeout(() => controller.abort(), 30);
    if (wait === 'Retry-After') return response.writeHead(429, { 'retry-after': '3000' }).end();
    return wait === 'the rate limit' ? ids(1) : undefined;
  });
  const auth =
    wait === 'a token'
      ? ({ type: 'oauth2', tokenUrl: '/token', clientId: 'id', clientSecret: 'abort-secret' } as const)
      : undefined;
  const pages = api.client({ auth, timeout: '1h', rateLimit: { requests: 1, per: '1h' } }).paginate('/', PAGED);
  expect((await failureOf(memoryProject().pipe.run(pages, { table: 't', signal: controller.signal }))).code).toBe(
    'ABORTED',
  );
  await closed;
  expect(api.seen).toHaveLength(1);
});

test('a signal stops a single request, and a flow that is read by hand', async () => {
  const controller = new AbortController();
  const api = await serve((_, __, count) => (count === 2 ? controller.abort('enough') : undefined));
  const { signal } = controller;
  expect(
    await Promise.all(
      [api.client().get('/', { signal }), rowsOf(api.client().paginate('/', { signal }))].map(failureOf),
    ),
  ).toEqual(['enough', 'enough']);
});
