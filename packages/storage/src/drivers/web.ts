import { hideSecret, PipelineError } from '@millrace/core';
import { createHash } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { unescape } from 'node:querystring';
import type { HttpCredentials } from '../credentials.js';
import { noClient } from '../failures.js';
import { compileGlob } from '../glob.js';
import { encodedPath } from '../names.js';
import { rangeHeader, StoreError, type Driver, type Entry } from '../remote/driver.js';
import { exchange, isSuccess, refusalOf, startOf, within } from '../remote/http.js';
import type { Attempt, Patience } from '../remote/requests.js';
import { remoteStore } from '../remote/store.js';
import type { Store } from '../storage.js';

const MOST_REDIRECTS = 10;
/** A shorter value, such as `csv` or `1`, is no token, and hiding it would garble messages. */
const SHORTEST_TOKEN = 12;
/** Other parameters may hold a table's name or a cursor, and a state that shows a secret is refused. */
const SECRET_PARAM = /sig|token|key|secret|pass|auth|credential/i;
const BY_CONTENT = 'sha256 ';

/** Without a size and one of the two stamps, the headers cannot tell one version from another. */
function factsOf({ statusCode, headers }: IncomingMessage): { size: number; version: string } | undefined {
  const size = Number(statusCode === 200 ? headers['content-length'] : headers['content-range']?.split('/')[1]);
  const stamp = headers.etag ?? headers['last-modified'];
  return stamp && Number.isInteger(size) ? { size, version: `${size} ${stamp}` } : undefined;
}

async function* digesting(
  response: IncomingMessage,
  onEnd: (version: string, size: number) => void,
): AsyncGenerator<Uint8Array> {
  const hash = createHash('sha256');
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    hash.update(chunk);
    size += chunk.length;
    yield chunk;
  }
  onEnd(BY_CONTENT + hash.digest('hex'), size);
}

function webDriver(
  folder: string,
  addressOf: (key: string) => URL,
  secretHeaders: Readonly<Record<string, string>>,
): Driver {
  const readOnly = (): Promise<never> =>
    Promise.reject(
      new PipelineError(
        'INVALID_OPTION',
        `${folder} can only be read. Write to a folder, s3://, gs://, az:// or sftp://.`,
      ),
    );

  async function get(key: string, range: string | undefined, attempt: Attempt): Promise<IncomingMessage> {
    const first = addressOf(key);
    for (let url = first, redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
      const headers = {
        'user-agent': 'millrace',
        'accept-encoding': 'identity',
        ...(url.origin === first.origin && secretHeaders),
        ...(range && { range }),
      };
      const response = await exchange(url, { headers }, attempt);
      if (isSuccess(response)) return response;
      const { location } = response.headers;
      if (!location || ![301, 302, 303, 307, 308].includes(response.statusCode!)) throw refusalOf(response);
      response.destroy();
      const next = new URL(location, url);
      if (next.protocol !== 'https:' && next.protocol !== url.protocol)
        throw new Error(`it redirects from ${url.protocol} to ${next.protocol}`);
      url = next;
    }
    throw new Error(`it redirects more than ${MOST_REDIRECTS} times`);
  }

  /** Not HEAD, since a signed URL is good for one method. */
  async function stat(key: string, range: string | undefined, attempt: Attempt): Promise<Entry> {
    const response = await get(key, range, attempt);
    const modifiedMs = Date.parse(response.headers['last-modified'] ?? '');
    const modifiedAt = Number.isNaN(modifiedMs) ? new Date() : new Date(modifiedMs);
    let facts = factsOf(response);
    if (facts || response.statusCode === 206) response.destroy();
    else
      for await (const _chunk of digesting(response, (version, size) => (facts = { version, size }))) attempt.touch();
    if (!facts && !range) throw new Error('the server sent part of the file when asked for all');
    return facts ? { key, modifiedAt, ...facts } : stat(key, undefined, attempt);
  }

  const driver: Driver = {
    bucket: folder,
    signInCure: 'Check the user and password in the URL, or "headers" in "credentials". A signed URL may have expired.',
    listsFlat: false,
    urlOf: (key) => folder + encodedPath(key),
    withClient: () => Promise.reject(noClient(folder)),
    troubleOf: (error) => (error instanceof StoreError ? error.trouble : 'other'),
    list: readOnly,
    // An empty file has no first byte.
    stat: (key, attempt) =>
      stat(key, 'bytes=0-0', attempt).catch((error: unknown) =>
        driver.troubleOf(error) === 'unmet' ? stat(key, undefined, attempt) : Promise.reject(error),
      ),
    async *read({ key, version, size }, range, attempt) {
      const check = (now: string | undefined): void => {
        if (now !== version) throw new StoreError('unmet', 'another version');
      };
      const isByContent = version.startsWith(BY_CONTENT);
      const response = await get(key, isByContent ? undefined : rangeHeader(range), attempt);
      try {
        if (!isByContent) {
          check(factsOf(response)?.version);
          return yield* within(response, startOf(response), range, attempt);
        }
        // Only the whole file proves the version, so the last piece waits for its end.
        let last: Uint8Array | undefined;
        let at = 0;
        for await (const chunk of digesting(response, check)) {
          attempt.touch();
          const piece = chunk.subarray(Math.max(0, range.start - at), Math.max(0, range.end - at));
          if ((at += chunk.length) > size) check(undefined);
          if (piece.length === 0) continue;
          if (last) yield last;
          last = piece;
        }
        if (last) yield last;
      } finally {
        response.destroy();
      }
    },
    write: readOnly,
    create: readOnly,
    copy: readOnly,
    delete: readOnly,
  };
  return driver;
}

function hideSecretsOf(url: URL, headers: Readonly<Record<string, string>>): void {
  if (url.password) hideSecret('bucketUrl', url.href);
  const tokens = [...url.searchParams].filter(([name]) => SECRET_PARAM.test(name)).map(([, value]) => value);
  const query = [url.search.slice(1), ...tokens].map((value) => ['query', value] as const);
  const inHeaders = Object.entries(headers).flatMap(([name, value]) =>
    [value, value.split(' ').at(-1)!].map((part) => [name, part] as const),
  );
  for (const [name, value] of [...query, ...inHeaders]) if (value.length >= SHORTEST_TOKEN) hideSecret(name, value);
}

/** One file on a web server: the one that the URL names or, below a folder's URL, the one that the glob names. */
export function webStore(bucketUrl: string, { headers = {} }: HttpCredentials, patience: Patience): Store {
  if (!URL.canParse(bucketUrl))
    throw new PipelineError(
      'INVALID_OPTION',
      '"bucketUrl" is not a valid URL. It must look like https://example.com/data/sales.csv.',
    );
  const url = new URL(bucketUrl);
  hideSecretsOf(url, headers);
  const cut = url.pathname.lastIndexOf('/') + 1;
  const ownName = unescape(url.pathname.slice(cut));
  const storeAt = (path: string, hasOwn?: boolean): Store => {
    const addressOf = (key: string): URL =>
      hasOwn && key === ownName ? url : Object.assign(new URL(url), { pathname: path + encodedPath(key) });
    return remoteStore(webDriver(url.origin + path, addressOf, headers), '', patience);
  };
  const below = storeAt(url.pathname.replace(/\/?$/, '/'));
  return {
    ...below,
    location: url.origin + url.pathname,
    async *list(pattern, signal, tally) {
      const isOwn = ownName !== '' && compileGlob(pattern).matches(ownName);
      if (!isOwn && /[*?[{]/.test(pattern)) {
        throw new PipelineError(
          'INVALID_OPTION',
          `A web server cannot be searched for "${pattern}". Give one file's URL as "bucketUrl", or its name as "fileGlob".`,
        );
      }
      const file = await (isOwn
        ? storeAt(url.pathname.slice(0, cut), true).file(ownName, signal, tally)
        : below.file(pattern, signal, tally));
      tally?.('namesListed', file ? 1 : 0);
      if (file) yield file;
    },
  };
}
