// S3 with an Iceberg REST catalog.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromConda, run } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

const KEYS = { accessKeyId: 'millrace', secretAccessKey: 'seaweed-test-secret' };
/** The catalog knows no other by default. */
const WAREHOUSE = 'warehouse';

export const install = () => fromConda('seaweedfs', ['seaweedfs=4.18']);

export async function start(folder) {
  const weed = join(install(), 'weed');
  const ports = { 's3.port.iceberg': await freePort() };
  for (const part of ['master', 'volume', 'filer', 's3'])
    Object.assign(ports, { [`${part}.port`]: await freePort(), [`${part}.port.grpc`]: await freePort() });
  const identity = {
    name: 'admin',
    credentials: [{ accessKey: KEYS.accessKeyId, secretKey: KEYS.secretAccessKey }],
    actions: ['Admin', 'Read', 'Write', 'List', 'Tagging'],
  };
  writeFileSync(join(folder, 's3.json'), JSON.stringify({ identities: [identity] }));
  const flags = {
    ...ports,
    dir: folder,
    ip: '127.0.0.1',
    'ip.bind': '127.0.0.1',
    'master.telemetry': false,
    'master.volumeSizeLimitMB': 1024,
    'volume.max': 100,
    'volume.minFreeSpace': '100MiB',
    'filer.localSocket': join(folder, 'filer.sock'),
    s3: true,
    's3.config': 's3.json',
    's3.localSocket': join(folder, 's3.sock'),
  };
  const catalogUrl = `http://127.0.0.1:${ports['s3.port.iceberg']}`;
  const env = { HOME: folder };
  const isReady = async () => (await fetch(`${catalogUrl}/v1/config`)).ok;
  await launch(folder, weed, ['server', ...Object.entries(flags).map(([name, value]) => `-${name}=${value}`)], {
    env,
    isReady,
  });
  const master = `127.0.0.1:${ports['master.port']}.${ports['master.port.grpc']}`;
  run(weed, ['shell', `-master=${master}`], {
    cwd: folder,
    env,
    input: `s3tables.bucket -create -name ${WAREHOUSE} -account admin\n`,
    timeout: 60_000,
  });
  return {
    catalogUrl,
    warehouse: WAREHOUSE,
    credentials: { endpoint: `http://127.0.0.1:${ports['s3.port']}`, region: 'us-east-1', ...KEYS },
  };
}
