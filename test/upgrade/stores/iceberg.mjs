// The catalog cannot import a table, so a dataset is saved as its objects and the requests that changed the catalog.
import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { server } from '../../services/support/servers.mjs';
import { decodeFile, encodeFile } from '../folders.mjs';

export const name = 'iceberg';
export const servers = ['seaweedfs'];

/** While requests are recorded, this holds the relay's `catalogUrl`. */
let relayOptions = {};

export const destination = (millrace) => millrace.iceberg({ ...server('seaweedfs'), ...relayOptions });

function openBucket() {
  const { endpoint, region, ...credentials } = server('seaweedfs').credentials;
  const s3 = new S3Client({ endpoint, region, credentials, forcePathStyle: true });
  return { s3, Bucket: server('seaweedfs').warehouse };
}

const recorded = [];

/** Tells by its path whether the relay refuses a POST. */
let shouldRefuse = () => false;

async function relay({ method, url }, body) {
  const isPost = method === 'POST';
  const path = url.split('?')[0];
  if (isPost && shouldRefuse(path))
    return Response.json({ error: { message: 'Interrupted between two tables.' } }, { status: 403 });
  const content = isPost && { headers: { 'content-type': 'application/json' }, body };
  const response = await fetch(server('seaweedfs').catalogUrl + url, { method, ...content });
  if (isPost && response.ok) recorded.push({ path, body });
  return response;
}

/** Puts a relay before the catalog. Call this before the release loads anything. */
export async function startRecording() {
  const listener = createServer((request, response) => {
    void text(request)
      .then((body) => relay(request, body))
      .then(async (answer) => response.writeHead(answer.status).end(await answer.text()));
  });
  await once(listener.listen(0, '127.0.0.1').unref(), 'listening');
  relayOptions = { catalogUrl: `http://127.0.0.1:${listener.address().port}` };
}

/** The catalog writes these itself, and writes them again when the requests are repeated. */
const isCatalogObject = (key) => key.endsWith('/') || key.endsWith('.metadata.json');

export async function save({ dataset }) {
  const { s3, Bucket } = openBucket();
  const { Contents } = await s3.send(new ListObjectsV2Command({ Bucket, Prefix: `${dataset}/` }));
  const objects = {};
  for (const { Key } of Contents.filter((object) => !isCatalogObject(object.Key))) {
    const { Body } = await s3.send(new GetObjectCommand({ Bucket, Key }));
    objects[Key] = encodeFile(Buffer.from(await Body.transformToByteArray()));
  }
  return { requests: recorded.splice(0), objects };
}

export async function restore(_place, { requests, objects }) {
  for (const { path, body: original } of requests) {
    // The catalog refuses a snapshot that is older than its table.
    const body = original.replaceAll(/"timestamp-ms":\d+/g, `"timestamp-ms":${Date.now()}`);
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(server('seaweedfs').catalogUrl + path, { method: 'POST', headers, body });
    if (!response.ok) throw new Error(`The catalog refused ${path}: ${await response.text()}`);
  }
  const { s3, Bucket } = openBucket();
  for (const [Key, file] of Object.entries(objects))
    await s3.send(new PutObjectCommand({ Bucket, Key, Body: decodeFile(file) }));
}

export function interruptCommit() {
  let changedTables = 0;
  shouldRefuse = (path) => /\/tables\/events\w*$/.test(path) && ++changedTables > 1;
  return () => void (shouldRefuse = () => false);
}
