import { openStore } from '@millrace/storage';
import { filesystem, readCsv, storageOf } from 'millrace';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import { inspect } from 'node:util';
import { gzipSync } from 'node:zlib';
import { describe, expect, it, onTestFinished } from 'vitest';
import { all, digestOf, HASTY, LARGE, MIB } from '../../storage/suite.js';
import { project, tempFolder } from '../../support/project.js';
import { rowsIn } from '../../support/tables.js';
import { startProxy } from '../support/proxy.mjs';
import { failureOf, readInProgram } from './remote.js';

const MODIFIED = new Date('2025-03-01T10:00:00Z');
const data = LARGE.subarray(0, MIB);

async function serve(handler, tls?) {
  const server = (tls ? createSecureServer(tls, handler) : createServer(handler)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address() as { port: number };
  return { port, url: `${tls ? 'https' : 'http'}://127.0.0.1:${port}` };
}

/** The ways in which servers give a file. */
const SERVERS = {
  'ranges and an ETag': (body, request, response) => {
    const [, start, end] = /(\d+)-(\d+)/.exec(request.headers.range ?? '')?.map(Number) ?? [];
    const etag = `W/"${digestOf(body)}"`;
    if (start === undefined) return response.writeHead(200, { etag, 'content-length': body.length }).end(body);
    if (start >= body.length) return response.writeHead(416).end();
    response
      .writeHead(206, { etag, 'content-range': `bytes ${start}-${end}/${body.length}` })
      .end(body.subarray(start, end + 1));
  },
  'a time but no ranges': (body, _request, response) =>
    response.writeHead(200, { 'last-modified': MODIFIED.toUTCString(), 'content-length': body.length }).end(body),
  'neither a length nor a time': (body, _request, response) =>
    response.writeHead(200, { 'transfer-encoding': 'chunked' }).end(body),
};

const fileAt = async (url, glob = '*', credentials = {}) =>
  (await all(openStore(url, credentials, HASTY).list(glob)))[0];

describe.each(Object.entries(SERVERS))('a server with %s', (_kind, answer) => {
  it('gives the file and ranges of it, also over a connection that is cut', async () => {
    const proxy = await startProxy((await serve((request, response) => answer(data, request, response))).port);
    onTestFinished(() => proxy.close());
    const file = await fileAt(`${proxy.url}/files/caf%C3%A9%20%231.bin`);
    expect({ ...file }).toMatchObject({
      url: `${proxy.url}/files/caf%C3%A9%20%231.bin`,
      name: 'café #1.bin',
      size: MIB,
    });
    expect(await buffer(file.open({ start: 70_000, end: 70_010 }))).toEqual(data.subarray(70_000, 70_010));
    await expect.poll(() => proxy.open()).toBeLessThan(2);
    proxy.cutAfter(MIB / 2);
    expect([digestOf(await file.readBytes()), proxy.counts.faults]).toEqual([digestOf(data), 1]);
  });

  it('reads an empty file, and notices a change', async () => {
    let body = Buffer.alloc(0);
    const { url } = await serve((request, response) => answer(body, request, response));
    expect(await text((await fileAt(`${url}/a`)).open())).toBe('');
    body = Buffer.from('first');
    const file = await fileAt(`${url}/a`);
    body = Buffer.from('second');
    await expect(file.readBytes()).rejects.toMatchObject({ code: 'FILE_CHANGED' });
  });

  it('is loaded once by an incremental resource', async () => {
    const { url } = await serve((request, response) => answer(Buffer.from('n\n1\n'), request, response));
    const { pipe } = project();
    for (const signature of ['first', 'second'])
      await pipe.run(filesystem({ bucketUrl: `${url}/a.csv?sig=${signature}`, incremental: true }).pipe(readCsv()), {
        table: 'numbers',
      });
    expect(await rowsIn(pipe, 'numbers')).toEqual([{ n: 1 }]);
  });
});

const plain = SERVERS['a time but no ranges'];

it('keeps a signed query and a password out of the URL and of errors', async () => {
  const authorization = `Basic ${btoa('me:pass/word')}`;
  const { url } = await serve((request, response) => {
    const isAllowed =
      request.url === '/a.csv?sig=abc%2Bdef0123456789&v=1' && request.headers.authorization === authorization;
    return isAllowed ? plain(Buffer.from('a'), request, response) : response.writeHead(403).end(request.url);
  });
  const signed = `${url.replace('//', '//me:pass%2Fword@')}/a.csv?sig=abc%2Bdef0123456789&v=1`;
  expect({ ...(await fileAt(signed)) }).toEqual({ url: `${url}/a.csv`, name: 'a.csv', size: 1, modifiedAt: MODIFIED });
  const error = await failureOf(fileAt(`${signed}0`));
  expect([error.code, /def0123|pass(\/|%2F)word/.test(inspect(error))]).toEqual(['ACCESS_DENIED', false]);
});

it('goes by the ETag where the time is always new, and takes no plain parameter for a secret', async () => {
  let [body, seconds] = ['n\n1\n', 0];
  const { url } = await serve((request, response) => {
    response.setHeader('last-modified', new Date(seconds++ * 1000).toUTCString());
    SERVERS['ranges and an ETag'](Buffer.from(body), request, response);
  });
  const { pipe } = project();
  for (body of ['n\n1\n', 'n\n1\n', 'n\n2\n']) {
    await pipe.run(
      filesystem({ bucketUrl: `${url}/a.csv?report=customer_orders`, incremental: true, onChange: 'append' }).pipe(
        readCsv(),
      ),
      { table: 'customer_orders' },
    );
  }
  expect(await rowsIn(pipe, 'customer_orders')).toEqual([{ n: 1 }, { n: 2 }]);
});

it("gives a file's neighbour through storageOf()", async () => {
  const { url } = await serve((request, response) => plain(Buffer.from(request.url), request, response));
  const [files] = await all(filesystem({ bucketUrl: `${url}/data/a.csv` }));
  expect(String(await (await storageOf(files).file('b.csv'))!.readBytes())).toBe('/data/b.csv');
});

it('follows redirects, without taking headers to another origin', async () => {
  const seen: unknown[] = [];
  const other = await serve(
    (request, response) => (seen.push(request.headers['x-key']), plain(Buffer.from('far'), request, response)),
  );
  const { url } = await serve(
    (request, response) => (
      seen.push(request.headers['x-key']),
      response.writeHead(302, { location: request.url === '/a' ? other.url : '/round' }).end()
    ),
  );
  expect(await text((await fileAt(`${url}/a`, '*', { headers: { 'x-key': 'mine' } })).open())).toBe('far');
  expect(seen).toEqual(['mine', undefined, 'mine', undefined]);
  await expect(fileAt(`${url}/round`)).rejects.toThrow('redirected more than');
});

it('tries a busy server again, gives encoded bytes as they are, and says what it cannot find', async () => {
  const zipped = gzipSync('a,b\n');
  let refusals = 2;
  const { url } = await serve((request, response) => {
    if (request.url !== '/data/a.csv') return response.writeHead(404).end();
    return refusals-- > 0
      ? response.writeHead(503).end()
      : plain(zipped, request, response.setHeader('content-encoding', 'gzip'));
  });
  for (const folder of ['data', 'data/'])
    expect(await (await fileAt(`${url}/${folder}`, 'a.csv')).readBytes()).toEqual(zipped);
  await expect(all(filesystem({ bucketUrl: `${url}/b.csv` }))).rejects.toMatchObject({
    code: 'NO_FILES',
    message: expect.stringContaining(`${url}/b.csv`),
  });
  await expect(fileAt(`${url}/data/`, '*.csv')).rejects.toThrow('cannot be searched');
});

it('waits as long as Retry-After says, and gives up at once if that is too long', async () => {
  const times: number[] = [];
  const { url } = await serve((request, response) => {
    if (times.push(performance.now()) === 2) return plain(Buffer.from('a'), request, response);
    response.writeHead(429, { 'retry-after': request.url.slice(1) }).end();
  });
  await fileAt(`${url}/0.3`);
  expect(times[1] - times[0]).toBeGreaterThan(290);
  await expect(fileAt(`${url}/3600`)).rejects.toThrow('asks for a wait of 3600 s');
  expect(times).toHaveLength(3);
});

it('reads over TLS only from a server that it can trust', async () => {
  const [key, cert] = ['key.pem', 'cert.pem'].map((name) => join(tempFolder(), name));
  const subject = ['-subj', '/CN=test', '-addext', 'subjectAltName=IP:127.0.0.1'];
  execFileSync('openssl', ['req', '-x509', '-newkey', 'ed25519', '-nodes', '-keyout', key, '-out', cert, ...subject], {
    stdio: 'ignore',
  });
  const { url } = await serve((request, response) => plain(Buffer.from('found'), request, response), {
    key: readFileSync(key),
    cert: readFileSync(cert),
  });
  expect(await readInProgram({ bucketUrl: `${url}/a` }, { NODE_EXTRA_CA_CERTS: cert })).toBe('found');
  await expect(fileAt(`${url}/a`)).rejects.toThrow('self-signed certificate');
});
