import { restClient, type RestAuth } from 'millrace';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { afterEach, expect, test, vi } from 'vitest';
import { memoryProject } from '../support/project.js';
import { failureOf, ids, rowsOf, serve } from './support.js';

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

const base64 = (text: string) => Buffer.from(text).toString('base64');
const OAUTH = { type: 'oauth2', tokenUrl: '/token', clientId: 'my id', clientSecret: 'client/zebra+1' } as const;

const SIGN_INS: [RestAuth, string][] = [
  [{ type: 'bearer', token: 'bearer/zebra+1' }, '"authorization":"Bearer bearer/zebra+1"'],
  [{ type: 'bearer', token: async () => 'fetched-zebra' }, '"authorization":"Bearer fetched-zebra"'],
  [{ type: 'basic', username: 'ann', password: 'pâss:zebra' }, `"authorization":"Basic ${base64('ann:pâss:zebra')}"`],
  [{ type: 'basic', username: 'user-zebra', password: '' }, `"authorization":"Basic ${base64('user-zebra:')}"`],
  [{ type: 'api-key', key: 'header-zebra' }, '"x-api-key":"header-zebra"'],
  [{ type: 'api-key', key: 'query zebra&', name: 'k', in: 'query' }, 'k=query%20zebra%26'],
  [OAUTH, '"authorization":"Bearer granted-zebra"'],
];

test.each(SIGN_INS)('%j goes to its own origin, and by no link or redirect to another', async (auth, sent) => {
  const other = await serve(() => ({ data: ids(3) }));
  const api = await serve(({ path, url }, response) => {
    if (path === '/token') return { access_token: 'granted-zebra' };
    // As APIs do, the links repeat the query that they were called with.
    const query = url.slice(path.length);
    if (path === '/moved') return response.writeHead(302, { location: `${other.url}/moved${query}` }).end();
    if (path === '/first') return response.writeHead(301, { location: '/second' }).end();
    return path === '/second' ? { data: ids(1), next: '/last' } : { data: ids(2), next: `${other.url}/more${query}` };
  });
  const client = api.client({ auth, headers: { 'x-tenant': 'tenant' } });
  const headers = { 'x-own': 'own' };
  expect(await rowsOf(client.paginate('/first', { select: 'data', headers, paginator: { type: 'next-url' } }))).toEqual(
    ids(1, 2, 3),
  );
  await client.get('/moved', { headers });
  await client.get(`${other.url}/whole`, { headers });
  for (const request of api.seen.filter(({ path }) => path !== '/token')) {
    expect(JSON.stringify(request)).toContain(sent);
    expect(request.headers).toMatchObject({ 'x-tenant': 'tenant', 'x-own': 'own' });
  }
  expect(other.urls()).toEqual(['/more', '/moved', '/whole']);
  expect(JSON.stringify(other.seen)).not.toMatch(/zebra|authorization|x-/);
});

test('a body is not redirected to another origin, and redirects end', async () => {
  const other = await serve((_, response) => response.writeHead(401).end());
  const api = await serve(({ path }, response) =>
    response.writeHead(307, { location: path === '/loop' ? '/loop' : other.url }).end(),
  );
  expect((await failureOf(api.client({ auth: { ...OAUTH, in: 'body' } }).get('/'))).message).toContain('was not sent');
  expect(other.seen).toEqual([]);
  expect((await failureOf(api.client().get('/'))).message).toContain(
    `It was sent no credentials: they go only to ${api.url}`,
  );
  expect((await failureOf(api.client().get('/loop'))).message).toContain('more than 10 times');
});

async function oauthServer(grant: object = {}) {
  const state = { granted: 0, valid: '' };
  const api = await serve(({ path, query, headers }, response) => {
    if (path === '/token') return { access_token: (state.valid = `token-${++state.granted}`), ...grant };
    if (headers.authorization !== `Bearer ${state.valid}`) return response.writeHead(401).end();
    if (query.page === '2') state.valid = '';
    return Number(query.page) <= 3 ? ids(Number(query.page)) : [];
  });
  return { ...api, state };
}

test('a token that expires mid-run is renewed, with no row lost or repeated', async () => {
  const api = await oauthServer();
  expect(
    await rowsOf(
      api.client({ auth: { ...OAUTH, scope: 'a b' }, retry: false }).paginate('/', { paginator: { type: 'page' } }),
    ),
  ).toEqual(ids(1, 2, 3));
  expect(api.state.granted).toBe(2);
  expect(api.seen[0]).toMatchObject({
    method: 'POST',
    body: 'grant_type=client_credentials&scope=a+b',
    headers: {
      authorization: `Basic ${base64('my%20id:client%2Fzebra%2B1')}`,
      'content-type': 'application/x-www-form-urlencoded',
    },
  });
});

test('many requests share one token, and one renewal', async () => {
  const api = await oauthServer();
  const client = api.client({ auth: { ...OAUTH, in: 'body', params: { audience: 'shop' } } });
  for (const granted of [1, 2]) {
    await Promise.all(Array.from({ length: 12 }, () => client.get('/')));
    expect(api.state.granted).toBe(granted);
    api.state.valid = '';
  }
  expect(api.seen[0].body).toBe(
    'grant_type=client_credentials&audience=shop&client_id=my+id&client_secret=client%2Fzebra%2B1',
  );
});

test('a token is renewed before its time is up, and one abort leaves it to the others', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  const api = await oauthServer({ expires_in: '3600' });
  const client = api.client({ auth: OAUTH });
  const controller = new AbortController();
  const [first, second] = [failureOf(client.get('/', { signal: controller.signal })), client.get('/')];
  controller.abort('enough');
  expect([await first, await second]).toEqual(['enough', []]);
  vi.setSystemTime(Date.now() + 3590_000);
  await client.get('/');
  expect(api.urls()).toEqual(['/token', '/', '/token', '/']);
});

test('wrong credentials fail, and do not loop', async () => {
  const api = await serve(({ path }, response) => {
    if (path === '/form') return 'access_token=form-zebra';
    return path === '/token' ? { access_token: 'useless' } : response.writeHead(401).end('{"error":"invalid_client"}');
  });
  const failure = (tokenUrl: string) => failureOf(api.client({ auth: { ...OAUTH, tokenUrl } }).get('/'));
  expect(await failure('/strict')).toMatchObject({
    code: 'ACCESS_DENIED',
    message: expect.stringMatching(/POST .*strict gave 401.*clientSecret.*invalid_client/),
  });
  expect(inspect(await failure('/form'))).not.toContain('zebra');
  expect((await failure('/token')).code).toBe('ACCESS_DENIED');
  expect(api.urls().filter((url) => url === '/token')).toHaveLength(4);
});

test.each(SIGN_INS)('%j appears in no error, log or trace, though the API repeats it', async (auth) => {
  const written = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  const api = await serve(({ path, url, headers }, response) => {
    if (path === '/token') return { access_token: 'granted-zebra' };
    const { authorization = '', 'x-api-key': key, 'x-auth-token': own } = headers;
    const decoded = authorization.startsWith('Basic') && Buffer.from(authorization.slice(6), 'base64').toString();
    const echo = JSON.stringify([url, authorization, key, own, decoded]).replaceAll('/', '\\/');
    if (path === '/cut') return void response.destroy();
    return response.writeHead(path === '/garbled' ? 200 : 500).end(`Refused ${echo}`);
  });
  const client = api.client({ auth, headers: { 'X-Auth-Token': 'custom-zebra' }, retry: false });
  const params = { access_token: 'param-zebra' };
  const { pipe, workDir } = memoryProject({ progress: 'json' });
  const errors = await Promise.all(
    ['/fails', '/garbled', '/cut'].map((path) => failureOf(client.get(path, { params }))),
  );
  errors.push(await failureOf(pipe.run(client.paginate('/fails', { params }), { table: 't' })));
  const paths = readdirSync(workDir, { recursive: true, encoding: 'utf8' }).map((name) => join(workDir, name));
  const files = paths.filter((path) => statSync(path).isFile()).map((path) => readFileSync(path, 'utf8'));
  expect(files.join()).toContain('Refused');
  const shown = inspect([errors, errors.at(-1).report, pipe.lastTrace, client, written.mock.calls, files], {
    depth: 10,
    showHidden: true,
    maxStringLength: null,
  });
  for (const form of ['zebra', base64('ann:pâss:zebra'), base64('user-zebra:')]) expect(shown).not.toContain(form);
});

test.each([
  { auth: 'lone-zebra' },
  { auth: { type: 'bearer', token: 'two\nzebra' } },
  { baseUrl: 'http://ann:url-zebra@127.0.0.1' },
])('%j is refused without showing it', (options) => {
  let error: unknown;
  try {
    restClient({ baseUrl: 'http://127.0.0.1', ...(options as object) });
  } catch (thrown) {
    error = thrown;
  }
  expect(error).toMatchObject({ code: 'INVALID_OPTION' });
  expect(inspect(error)).not.toContain('zebra');
});

test('when no token can be had, every request fails, whenever it began to wait', async () => {
  const client = (await serve(() => [])).client({
    auth: { type: 'bearer', token: () => Promise.reject(new Error('The vault is sealed')) },
  });
  const failures: Promise<Error>[] = [];
  while (failures.push(failureOf(client.get('/'))) < 30) await Promise.resolve();
  for (const failure of failures) expect((await failure).message).toBe('The vault is sealed');
});
