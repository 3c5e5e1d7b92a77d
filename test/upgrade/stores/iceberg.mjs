// The catalog cannot import a table, so a dataset is saved as its objects and the requests that changed the catalog.
import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { server } from '../../services/support/servers.mjs';
import { decodeFile, encodeFile } from '../folders.mjs';

export const name = 'iceberg';
export const servers = ['seaweedfs'];

export const destination = (millrace) => millrace.iceberg(server('seaweedfs'));

function openBucket() {
  const { endpoint, region, ...credentials } = server('seaweedfs').credentials;
  const s3 = new S3Client({ endpoint, region, credentials, forcePathStyle: true });
  return { s3, Bucket: server('seaweedfs').warehouse };
}

const recorded = [];

/** Call this before the release loads anything. */
export function startRecording() {
  const { fetch } = globalThis;
  globalThis.fetch = async (url, init) => {
    const response = await fetch(url, init);
    if (init?.method === 'POST' && response.ok) recorded.push({ path: new URL(url).pathname, body: init.body });
    return response;
  };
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
  const { fetch } = globalThis;
  let changedTables = 0;
  globalThis.fetch = (url, init) => {
    const changesTable = init?.method === 'POST' && /\/tables\/events\w*$/.test(url);
    if (!changesTable || ++changedTables === 1) return fetch(url, init);
    return Promise.resolve(Response.json({ error: { message: 'Interrupted between two tables.' } }, { status: 403 }));
  };
  return () => void (globalThis.fetch = fetch);
}
