import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { fromConda } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

const KEYS = { accessKeyId: 'millrace', secretAccessKey: 'minio-test-secret' };
const BUCKET = 'millrace';

export const install = () => fromConda('minio', ['minio-server']);

export async function start(folder) {
  const port = await freePort();
  const endpoint = `http://127.0.0.1:${port}`;
  // A folder there is a bucket.
  mkdirSync(join(folder, 'data', BUCKET), { recursive: true });
  const env = {
    HOME: folder,
    MINIO_ROOT_USER: KEYS.accessKeyId,
    MINIO_ROOT_PASSWORD: KEYS.secretAccessKey,
    MINIO_UPDATE: 'off',
    MINIO_BROWSER: 'off',
  };
  const isReady = async () => (await fetch(`${endpoint}/minio/health/cluster`)).ok;
  await launch(folder, join(install(), 'minio'), ['server', 'data', '--address', `127.0.0.1:${port}`], {
    env,
    isReady,
  });
  return { port, bucket: BUCKET, credentials: { endpoint, region: 'us-east-1', ...KEYS } };
}
