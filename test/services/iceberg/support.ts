import { ListObjectsV2Command, S3Client } from '@aws-sdk/client-s3';
import { iceberg, pipeline, type IcebergOptions, type PipelineOptions } from 'millrace';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';

export const seaweed = server('seaweedfs');
const { endpoint, region, ...keys } = seaweed.credentials;
export const s3 = new S3Client({ endpoint, region, credentials: keys, forcePathStyle: true });

/** A dataset of a test's own. Each `open` is as a new process on a new machine. */
export function lake(given: Partial<IcebergOptions> = {}) {
  const dataset = `test_${randomBytes(6).toString('hex')}`;
  const open = (settings: Partial<PipelineOptions> = {}, options = given) =>
    pipeline({
      name: 'test',
      dataset,
      destination: iceberg({ ...seaweed, ...options }),
      workDir: tempFolder(),
      progress: false,
      ...settings,
    });
  const url = `${seaweed.catalogUrl}/v1/namespaces/${dataset}/tables`;
  const json = async (path: string, body?: object): Promise<any> =>
    (await fetch(url + path, body && { method: 'POST', body: JSON.stringify(body) })).json();
  return {
    dataset,
    open,
    pipe: open(),
    tables: async () => (await json('')).identifiers.map(({ name }) => name),
    metadata: async (table: string) => (await json(`/${table}`)).metadata,
    update: (table: string, ...updates: object[]) => json(`/${table}`, { requirements: [], updates }),
    /** Those that clients wrote, without the catalog's own. */
    objects: async (folder: string) => {
      const { Contents = [] } = await s3.send(
        new ListObjectsV2Command({ Bucket: seaweed.warehouse, Prefix: `${dataset}/${folder}/` }),
      );
      return Contents.map(({ Key, Size }) => ({ key: Key!, bytes: Size! })).filter(
        ({ key }) => !/\.json$|\/$/.test(key),
      );
    },
  };
}

export interface Call {
  method: string;
  path: string;
  headers: IncomingHttpHeaders;
  body: string;
}

export interface Reply {
  headers?: Record<string, string>;
  status: number;
  body: string;
}

export const reply = (status: number, body: object): Reply => ({ status, body: JSON.stringify(body) });

export async function pass({ method, path, body }: Call): Promise<Reply> {
  const response = await fetch(seaweed.catalogUrl + path, { method, ...(body && { body }) });
  return { status: response.status, body: await response.text() };
}

export const isCommit = ({ method, path }: Call, table = String.raw`\w+`) =>
  method === 'POST' && new RegExp(`/tables/${table}$`).test(path);

/** A server in front of the catalog, for what SeaweedFS does not do. With no reply, it cuts the connection. */
export async function front(handle: (call: Call) => Promise<Reply | undefined>) {
  const listener = createServer((request, response) => {
    void text(request)
      .then((body) => handle({ method: request.method!, path: request.url!, headers: request.headers, body }))
      .catch((error) =>
        reply(400, { error: { message: `The front failed: ${error.stack.replaceAll('\n', ' ').slice(-400)}` } }),
      )
      .then((answer) =>
        answer ? response.writeHead(answer.status, answer.headers).end(answer.body) : response.destroy(),
      );
  }).listen(0, '127.0.0.1');
  await once(listener, 'listening');
  onTestFinished(() => listener.close().closeAllConnections());
  return { catalogUrl: `http://127.0.0.1:${(listener.address() as AddressInfo).port}` };
}

/** A front that lets something else happen just before the first commit. */
export function beforeCommit(work: () => Promise<unknown>) {
  let working: Promise<unknown> | undefined;
  return front(async (call) => {
    if (isCommit(call)) await (working ??= work());
    return pass(call);
  });
}

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);
