import type * as Sdk from '@google-cloud/storage';
import { importPeer, isRecord, errorMessage, PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { finished } from 'node:stream/promises';
import type { GcsCredentials } from '../credentials.js';
import {
  lazily,
  rangeHeader,
  StoreError,
  troubleOfStatus,
  unlessAbsent,
  type Driver,
  type Entry,
  type Trouble,
} from '../remote/driver.js';
import { exchange, isSuccess, refusalOf, startOf, within } from '../remote/http.js';
import { MARK, writingObjects } from '../remote/objects.js';
import { isNetworkFailure, type Attempt, type Patience } from '../remote/requests.js';

/** The SDK signs in unless the endpoint differs from its default, which this does by the last slash. */
const UNSIGNED_ENDPOINT = 'https://storage.googleapis.com/';

/** The SDK has no option for a bare token. This makes a client that is then given the token in place of these. */
const TOKEN_HOLDER = { type: 'authorized_user', client_id: '-', client_secret: '-', refresh_token: '-' };

function parseKey(key: string): object {
  try {
    return JSON.parse(key) as object;
  } catch {
    // The parser's message would quote the key.
    throw new PipelineError(
      'INVALID_OPTION',
      '"credentials" for gs://: "key" must be the text of a JSON key file. Give a path as "keyFilename".',
    );
  }
}

const entryOf = ({ name, size, updated, generation, metadata }: Sdk.FileMetadata): Entry => ({
  key: name!,
  size: Number(size),
  modifiedAt: new Date(updated!),
  version: String(generation),
  mark: metadata?.[MARK]?.toString(),
});

function troubleOf(error: unknown): Trouble {
  if (!isRecord(error)) return 'other';
  if (error instanceof StoreError) return error.trouble;
  if (/^(?:request|body)-timeout$/.test(String(error['type']))) return 'transient';
  return troubleOfStatus(Number(error['code']));
}

/**
 * The SDK signs in, lists, copies and deletes. Bodies go over its JSON API directly: the SDK's streams cannot be
 * cancelled, and wait for ever on a connection that drops.
 */
export function gcsDriver(
  bucketName: string,
  { endpoint, projectId, keyFilename, key: jsonKey, accessToken, anonymous }: GcsCredentials,
  { stallMs }: Patience,
): Driver {
  const address = endpoint ?? process.env['STORAGE_EMULATOR_HOST'];
  const isAnonymous = anonymous ?? (/^http:/i.test(address ?? '') && !keyFilename && !jsonKey && !accessToken);
  const apiEndpoint = endpoint ?? (isAnonymous && !address ? UNSIGNED_ENDPOINT : undefined);
  const credentials = accessToken ? TOKEN_HOLDER : jsonKey && parseKey(jsonKey);

  async function connect(more?: Sdk.StorageOptions): Promise<Sdk.Storage> {
    const { Storage } = await importPeer('gs://', '@google-cloud/storage', () => import('@google-cloud/storage'));
    const client = new Storage({
      apiEndpoint,
      projectId,
      keyFilename,
      ...(credentials && { credentials }),
      useAuthWithCustomEndpoint: !isAnonymous,
      ...more,
    });
    if (accessToken) (await client.authClient.getClient()).setCredentials({ access_token: accessToken });
    return client;
  }

  const storage = lazily(() => connect({ retryOptions: { autoRetry: false }, timeout: stallMs }));
  const forUsers = lazily(connect);

  /** The SDK keeps the token, and renews it in time. */
  async function signIn(): Promise<Record<string, string>> {
    if (isAnonymous) return {};
    const { authClient } = await storage();
    try {
      return Object.fromEntries(new Headers(await authClient.getRequestHeaders()));
    } catch (error) {
      const isPassing =
        troubleOfStatus((error as { status?: number }).status) === 'transient' || isNetworkFailure(error);
      // A key file that does not parse would be quoted.
      throw new StoreError(
        isPassing ? 'transient' : 'denied',
        `signing in failed: ${error instanceof SyntaxError ? 'the key file is not JSON' : errorMessage(error)}`,
      );
    }
  }

  async function bucket(): Promise<Sdk.Bucket> {
    await signIn();
    return (await storage()).bucket(bucketName);
  }

  async function call(
    path: string,
    attempt: Attempt,
    headers: Record<string, string>,
    body?: AsyncIterable<Uint8Array | string>,
  ): Promise<IncomingMessage> {
    const url = new URL((await storage()).apiEndpoint + path);
    const response = await exchange(
      url,
      { method: body ? 'POST' : 'GET', headers: { ...headers, ...(await signIn()) }, body },
      attempt,
    );
    if (isSuccess(response)) return response;
    throw refusalOf(response);
  }

  /** A listing or an upload names no object, so what is missing is the bucket. */
  function ofBucket(error: unknown): never {
    throw troubleOf(error) === 'absent' ? new StoreError('no-bucket', errorMessage(error)) : error;
  }

  /** One streamed request. The object appears only once the closing boundary has arrived. */
  async function upload(
    name: string,
    chunks: AsyncIterable<Uint8Array> | Uint8Array[],
    mark: string | undefined,
    attempt: Attempt,
  ): Promise<void> {
    const boundary = randomUUID();
    async function* body(): AsyncGenerator<Uint8Array | string> {
      yield `--${boundary}\r\nContent-Type: application/json\r\n\r\n${JSON.stringify({ name, ...(mark && { metadata: { [MARK]: mark } }) })}\r\n`;
      yield `--${boundary}\r\nContent-Type: application/octet-stream\r\n\r\n`;
      yield* chunks;
      yield `\r\n--${boundary}--`;
    }
    const path = `/upload/storage/v1/b/${bucketName}/o?uploadType=multipart&name=${encodeURIComponent(name)}${mark ? '&ifGenerationMatch=0' : ''}`;
    const response = await call(
      path,
      attempt,
      { 'content-type': `multipart/related; boundary=${boundary}` },
      body(),
    ).catch(ofBucket);
    await finished(response.resume());
  }

  const driver: Driver = {
    bucket: `bucket "${bucketName}"`,
    signInCure:
      'Check "credentials", or the Application Default Credentials, and that they have this permission. For a public bucket, set "anonymous".',
    listsFlat: true,
    urlOf: (key) => `gs://${bucketName}/${key}`,
    withClient: async (work) => work(await forUsers()),
    troubleOf,
    async list({ prefix, isFlat, token }) {
      const query = {
        prefix,
        autoPaginate: false,
        maxResults: 1000,
        ...(!isFlat && { delimiter: '/' }),
        ...(token && { pageToken: token }),
      };
      const [, , answer] = await (await bucket()).getFiles(query).catch(ofBucket);
      const {
        items = [],
        prefixes = [],
        nextPageToken,
      } = answer as { items?: Sdk.FileMetadata[]; prefixes?: string[]; nextPageToken?: string };
      return { files: items.map(entryOf), folders: prefixes, token: nextPageToken };
    },
    stat: async (key) => entryOf((await (await bucket()).file(key).getMetadata())[0]),
    async *read({ key, version }, range, attempt) {
      const path = `/storage/v1/b/${bucketName}/o/${encodeURIComponent(key)}?alt=media&ifGenerationMatch=${version}`;
      // Unless gzip is accepted, the server unzips an object that is stored with that Content-Encoding.
      const response = await call(path, attempt, { range: rangeHeader(range), 'accept-encoding': 'gzip' });
      try {
        if ((response.headers['x-goog-generation'] ?? version) !== version)
          throw new StoreError('unmet', 'another generation');
        yield* within(response, startOf(response), range, attempt);
      } finally {
        response.destroy();
      }
    },
    ...writingObjects(() => driver, {
      async put(key, bytes, mark, attempt) {
        // Google's emulator ignores the condition, and would overwrite.
        if (mark && address && (await driver.stat(key, attempt).catch(unlessAbsent(troubleOf))))
          throw new StoreError('unmet', 'the file exists');
        await upload(key, [bytes], mark, attempt);
      },
      putInParts: (key, content, send) => send((attempt) => upload(key, content.chunks(), undefined, attempt)),
    }),
    async copy({ key, size }, to, send) {
      const copy = async (objects: Sdk.Bucket): Promise<boolean> =>
        Boolean(await objects.file(key).copy(objects.file(to)));
      // The emulator answers "not implemented".
      return send(async () => copy(await bucket()), { bytes: size / 100 }).catch((error: unknown) =>
        isRecord(error) && error['code'] === 501 ? false : Promise.reject(error),
      );
    },
    async delete(key) {
      await (await bucket()).file(key).delete();
    },
  };
  return driver;
}
