// The destinations that are put behind a gateway.
//   servers        what must be running
//   dispositions   what it can load
//   open(decide)   starts the gateways, and gives:
//     destination, direct     the destination through them, and past them
//     removeStaged(dataset)   deletes what `pick` chooses of what has been staged and not published
//   isIntent       whether a request records an intent, or commits
//   publishes      whether a request is the step that changes this table
//   lastTable      of a root table and its nested one, that whose step comes last
import { clickhouse, files, iceberg, postgres } from 'millrace';
import { createHash } from 'node:crypto';
import { server } from '../services/support/servers.mjs';
import { startHttpGateway } from './http-gateway.mjs';
import { startPostgresGateway } from './postgres-gateway.mjs';

const ALL_DISPOSITIONS = ['append', 'replace', 'merge', 'scd2'];
const S3_CODES = { 401: 'AccessDenied', 404: 'NoSuchKey', 409: 'OperationAborted', 429: 'SlowDown' };

const s3Error = (status) => `<Error><Code>${S3_CODES[status] ?? 'InternalError'}</Code><Message>No</Message></Error>`;

function catalogError(code) {
  const type = code === 404 ? 'NoSuchTableException' : 'RESTException';
  return JSON.stringify({ error: { message: 'Refused by the test', type, code } });
}

const isJournalWrite = ({ method, path, text }) =>
  method === 'PUT' && path.includes('/journal/entries/') && !/"done":|"run":\{/.test(text);

async function openBucket({ endpoint, region, ...credentials }, Bucket) {
  const { S3 } = await import('@aws-sdk/client-s3');
  const s3 = new S3({ endpoint, region, credentials, forcePathStyle: true });
  return {
    list: async (Prefix) => ((await s3.listObjectsV2({ Bucket, Prefix })).Contents ?? []).map(({ Key }) => Key),
    delete: (keys) => Promise.all(keys.map((Key) => s3.deleteObject({ Bucket, Key }))),
    close: () => s3.destroy(),
  };
}

/** Runs a statement past Millrace, and gives the lines of its answer. */
export async function askClickHouse(sql) {
  const { url, username, password } = server('clickhouse');
  const headers = { 'x-clickhouse-user': username, 'x-clickhouse-key': password };
  const response = await fetch(url, { method: 'POST', headers, body: sql });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text.split('\n').filter(Boolean);
}

async function openClickHouse(decide) {
  const address = server('clickhouse');
  const gateway = await startHttpGateway(address.url, decide);
  return {
    destination: clickhouse({ ...address, url: gateway.url }),
    direct: clickhouse(address),
    async removeStaged(dataset, pick, kinds = 'attempt') {
      const isStaged = `database = '${dataset}' AND match(name, '^_mr_(${kinds})_')`;
      const names = pick(await askClickHouse(`SELECT name FROM system.tables WHERE ${isStaged} ORDER BY name`));
      for (const name of names) await askClickHouse(`DROP TABLE ${dataset}.${name} SYNC`);
      return names.length;
    },
    // Its tables would keep the server busy with merges.
    discard: (dataset) => askClickHouse(`DROP DATABASE IF EXISTS ${dataset} SYNC`),
    close: () => gateway.close(),
  };
}

/** Lists the files that attempts have written and no snapshot uses, as a clean-up of orphans would. */
async function listIcebergOrphans(bucket, dataset) {
  const keys = (await bucket.list(`${dataset}/`)).filter((key) => !key.endsWith('/'));
  const attemptIds = new Set(keys.flatMap((key) => /\/attempts\/(\w+)\//.exec(key)?.[1] ?? []));
  const tables = new Set(keys.map((key) => key.split('/')[1]));
  const orphans = keys.filter((key) => /\/attempts\/\w+\/rows-/.test(key));
  for (const table of tables) {
    const url = `${server('seaweedfs').catalogUrl}/v1/namespaces/${dataset}/tables/${table}`;
    const { snapshots = [] } = (await (await fetch(url)).json()).metadata ?? {};
    for (const id of attemptIds) {
      const manifestMark = createHash('sha256').update(id).digest('hex').slice(0, 8);
      if (snapshots.some((snapshot) => snapshot['manifest-list'].includes(manifestMark))) continue;
      const isOrphan = (key) => key.includes(`/data/${id}/`) || (key.endsWith('.avro') && key.includes(manifestMark));
      orphans.push(...keys.filter((key) => key.startsWith(`${dataset}/${table}/`) && isOrphan(key)));
    }
  }
  return orphans;
}

async function openIceberg(decide) {
  const address = server('seaweedfs');
  const catalog = await startHttpGateway(address.catalogUrl, decide, catalogError);
  const store = await startHttpGateway(address.credentials.endpoint, decide, s3Error);
  const bucket = await openBucket(address.credentials, address.warehouse);
  const credentials = { ...address.credentials, endpoint: store.url };
  return {
    destination: iceberg({ ...address, catalogUrl: catalog.url, credentials }),
    direct: iceberg(address),
    async removeStaged(dataset, pick) {
      return (await bucket.delete(pick(await listIcebergOrphans(bucket, dataset)))).length;
    },
    close: () => [catalog, store, bucket].forEach((each) => each.close()),
  };
}

async function openFiles(decide) {
  const { bucket: name, credentials } = server('minio');
  const gateway = await startHttpGateway(credentials.endpoint, decide, s3Error);
  const bucket = await openBucket(credentials, name);
  const bucketUrl = `s3://${name}/outages`;
  return {
    destination: files({ bucketUrl, credentials: { ...credentials, endpoint: gateway.url } }),
    direct: files({ bucketUrl, credentials }),
    async removeStaged(dataset, pick) {
      return (await bucket.delete(pick(await bucket.list(`outages/${dataset}/_mr_work/attempts/`)))).length;
    },
    /** The ids of the loads whose files a reader of the table's folder finds. */
    async listLoadsIn(dataset, table) {
      const keys = await bucket.list(`outages/${dataset}/${table}/`);
      return [...new Set(keys.flatMap((key) => /\/\d+-(\w+-\w+)-\d+\.parquet$/.exec(key)?.[1] ?? []))];
    },
    close: () => [gateway, bucket].forEach((each) => each.close()),
  };
}

async function openPostgres(decide) {
  const { url } = server('postgres');
  const gateway = await startPostgresGateway(url, decide);
  // A load is staged in its own transaction, so nothing of it is left between runs.
  return { destination: postgres(gateway.url), direct: postgres(url), close: () => gateway.close() };
}

export const TARGETS = {
  postgres: {
    servers: ['postgres'],
    dispositions: ALL_DISPOSITIONS,
    open: openPostgres,
    isIntent: ({ text }) => /INSERT INTO \S+_mr_loads/.test(text),
  },
  clickhouse: {
    servers: ['clickhouse'],
    dispositions: ALL_DISPOSITIONS,
    open: openClickHouse,
    isIntent: ({ text }) => text.includes('\\"intent\\"'),
    publishes: ({ text }, table) =>
      new RegExp(`^(EXCHANGE .*|RENAME TABLE \\S+ TO |ALTER TABLE )\\S+\\.\`${table}\`( ATTACH|\\s*$|\\s+FORMAT)`).test(
        text,
      ),
    lastTable: (root) => root,
  },
  iceberg: {
    servers: ['seaweedfs'],
    dispositions: ALL_DISPOSITIONS,
    open: openIceberg,
    isIntent: isJournalWrite,
    publishes: ({ method, path }, table) => method === 'POST' && path.endsWith(`/tables/${table}`),
    lastTable: (root) => `${root}__tags`,
  },
  files: {
    servers: ['minio'],
    dispositions: ['append', 'replace'],
    open: openFiles,
    isIntent: isJournalWrite,
    publishes: ({ method, path }, table) => method === 'PUT' && path.includes(`/${table}/_mr_table/`),
    lastTable: (root) => `${root}__tags`,
  },
};
