import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer, type IncomingMessage, type RequestListener, type Server } from 'node:http';
import { createServer as createTlsServer, globalAgent } from 'node:https';
import { connect, type AddressInfo, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { inspect } from 'node:util';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { followRedirects, sendRequest, type HttpRequest } from '../index.js';
import { findProxy } from './proxy-settings.js';

async function listen(server: Server): Promise<number> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return (server.address() as AddressInfo).port;
}

const serve = async (handler: RequestListener) => `http://127.0.0.1:${await listen(createServer(handler))}`;

async function fetchText(url: string, request: Partial<HttpRequest> = {}, timeoutMs = 30_000) {
  const whole = { method: 'GET', url: new URL(url), headers: {}, ...request };
  return Buffer.from((await sendRequest(whole, { timeoutMs, maxBodyBytes: 1000 })).bytes).toString();
}

const failureOf = (pending: Promise<unknown>) =>
  pending.then(
    () => expect.unreachable(),
    (error) => error,
  );

test.each([
  ['gzip', gzipSync],
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
])('a body in %s is decompressed, and may be absent', async (encoding, compress) => {
  const url = await serve((_, response) => response.setHeader('content-encoding', encoding).end(compress('café')));
  expect([await fetchText(url), await fetchText(url, { method: 'HEAD' })]).toEqual(['café', '']);
});

test('a body goes with its length, also with DELETE', async () => {
  const url = await serve((request, response) => void text(request).then((body) => response.end(body)));
  expect(await fetchText(url, { method: 'DELETE', body: 'café' })).toBe('café');
});

test('a failure tells whether the server may have acted on the request', async () => {
  const server = createServer((request) => request.socket.destroy());
  const url = `http://127.0.0.1:${await listen(server)}`;
  expect(await failureOf(fetchText(url))).toMatchObject({ isTransient: true, mayHaveArrived: true });
  await once(server.close(), 'close');
  expect(await failureOf(fetchText(url))).toMatchObject({ isTransient: true, mayHaveArrived: false });
});

test('a body with no stated length that stalls is a timeout, and no success', async () => {
  const url = await serve(({ socket }) => socket.write('HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n12'));
  expect(await failureOf(fetchText(url, {}, 200))).toMatchObject({ isTimeout: true });
});

test.each([
  ['http://api.test/', 'from https: to http:'],
  ['file:///a', 'not an HTTP URL'],
])('a redirect from HTTPS to %s is refused', async (location, words) => {
  const first = { method: 'GET', url: new URL('https://api.test/') };
  await expect(followRedirects(first, async () => ({ response: '', status: 302, location }))).rejects.toThrow(words);
});

describe('choosing a proxy', () => {
  const env = { HTTPS_PROXY: 'secure.test:3128', http_proxy: 'http://plain.test', HTTP_PROXY: 'http://upper.test' };

  test.each([
    ['https://api.test', '', 'http://secure.test:3128'],
    ['http://api.test', '', 'http://plain.test'],
    ['http://localhost:8181', '', undefined],
    ['http://127.0.0.2', '', undefined],
    ['http://[::1]', '', undefined],
    ['http://api.test', '*', undefined],
    ['http://eu.api.test', 'other.test, API.test', undefined],
    ['http://eu.api.test', '.api.test', undefined],
    ['http://myapi.test', 'api.test', 'http://plain.test'],
    ['https://api.test', 'api.test:443', undefined],
    ['http://api.test', 'api.test:443', 'http://plain.test'],
    ['http://192.0.2.7', '192.0.2.0/24', undefined],
    ['http://192.0.2.7', '192.0.2.0/30,2.7,192.0.2.0/99,192.0.2.0/', 'http://plain.test'],
    ['http://[2001:db8::1]:81', '[2001:db8::1]:81', undefined],
  ])('%s with NO_PROXY=%s goes through %s', (url, NO_PROXY, proxy) => {
    expect(findProxy(new URL(url), { ...env, NO_PROXY })?.origin).toBe(proxy);
  });

  test('a setting that is no HTTP URL is refused without showing it', () => {
    expect(() => findProxy(new URL('https://api.test'), { HTTPS_PROXY: 'socks5://me:zebra@proxy.test' })).toThrow(
      /^HTTPS_PROXY must be an http:\/\/ or https:\/\/ URL. Correct it, or add api.test to NO_PROXY.$/,
    );
  });
});

// Only the proxy knows the name `api.test`, and takes it to a server on this machine.
describe.each(['http', 'https'])('through an %s proxy', (scheme) => {
  let certificate: { key: Buffer; cert: Buffer };

  beforeAll(() => {
    const folder = mkdtempSync(join(tmpdir(), 'millrace-tls-'));
    const [key, cert] = ['key.pem', 'cert.pem'].map((name) => join(folder, name));
    const names = ['-subj', '/CN=test', '-addext', 'subjectAltName=DNS:api.test,IP:127.0.0.1'];
    const files = ['-keyout', key, '-out', cert];
    execFileSync('openssl', ['req', '-x509', '-newkey', 'ed25519', '-nodes', ...files, ...names], { stdio: 'ignore' });
    certificate = { key: readFileSync(key), cert: readFileSync(cert) };
    rmSync(folder, { recursive: true });
    globalAgent.options.ca = certificate.cert;
    return () => {
      delete globalAgent.options.ca;
    };
  });
  beforeEach(() => {
    for (const name of ['no_proxy', 'NO_PROXY']) vi.stubEnv(name, '');
  });
  afterEach(() => void vi.unstubAllEnvs());

  /** The proxy answers plain requests itself. */
  async function startProxy(onTunnel: (socket: Socket) => void = () => {}) {
    const seen: IncomingMessage[] = [];
    const server = (scheme === 'https' ? createTlsServer(certificate) : createServer())
      .on('request', (request, response) => response.end(`proxied ${seen.push(request)}`))
      .on('connect', (request: IncomingMessage, socket: Socket) => {
        seen.push(request);
        onTestFinished(() => void socket.destroy());
        onTunnel(socket.on('error', () => {}));
      });
    const address = `${scheme}://me:proxy%2Fzebra@127.0.0.1:${await listen(server)}`;
    for (const name of ['http_proxy', 'https_proxy']) vi.stubEnv(name, address);
    return seen;
  }

  async function startProxyAndApi() {
    const echo: RequestListener = ({ url, headers }, response) =>
      response.end(`${headers.host}${url} ${headers.authorization} ${headers['proxy-authorization']}`);
    const port = await listen(createTlsServer(certificate, echo));
    return startProxy((socket) => {
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(connect(port, '127.0.0.1').on('error', () => {})).pipe(socket);
    });
  }

  const proxyAuthorization = `Basic ${btoa('me:proxy/zebra')}`;

  test('a plain request is passed on, unless it is for this machine', async () => {
    const seen = await startProxy();
    expect(await fetchText('http://other.test:81/a?b=1')).toBe('proxied 1');
    expect(await fetchText(await serve((_, response) => response.end('direct')))).toBe('direct');
    expect(seen.map(({ url, headers }) => [url, headers.host, headers['proxy-authorization']])).toEqual([
      ['http://other.test:81/a?b=1', 'other.test:81', proxyAuthorization],
    ]);
  });

  test("encrypted requests share a tunnel, and neither side sees the other's credentials", async () => {
    const seen = await startProxyAndApi();
    for (const path of ['/a', '/b']) {
      const answer = await fetchText(`https://api.test${path}`, { headers: { authorization: 'mine' } });
      expect(answer).toBe(`api.test${path} mine undefined`);
    }
    expect(seen.map(({ url, headers }) => [url, headers.authorization, headers['proxy-authorization']])).toEqual([
      ['api.test:443', undefined, proxyAuthorization],
    ]);
  });

  test("the server's certificate is checked through the tunnel", async () => {
    await startProxyAndApi();
    await expect(fetchText('https://other.test')).rejects.toThrow("does not match certificate's altnames");
  });

  test.each([
    [407, false],
    [503, true],
  ])('a refusal with %i names the proxy, but not its password', async (status, isTransient) => {
    await startProxy((socket) => socket.end(`HTTP/1.1 ${status} No\r\n\r\n`));
    const error = await failureOf(fetchText('https://api.test'));
    expect(error).toMatchObject({ isTransient, mayHaveArrived: false });
    expect(error.message).toMatch(new RegExp(`^the proxy at .* gave ${status} when asked to connect to api.test:443`));
    expect(inspect(error)).not.toContain('zebra');
  });

  test('a timeout closes the connection to a silent proxy', async () => {
    let closed: Promise<unknown> | undefined;
    await startProxy((socket) => {
      closed = once(socket.resume(), 'end');
    });
    const error = await failureOf(fetchText('https://api.test', {}, 1000));
    expect(error).toMatchObject({ isTimeout: true, mayHaveArrived: false });
    await expect(closed).resolves.toEqual([]);
  });
});
