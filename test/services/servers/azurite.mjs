import { BlobServiceClient, StorageSharedKeyCredential } from '@azure/storage-blob';
import { join } from 'node:path';
import { fromNpm } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

const KEYS = { accountName: 'millrace', accountKey: Buffer.from('azurite-test-secret').toString('base64') };
const CONTAINER = 'millrace';

export const install = () => fromNpm('azurite', ['azurite@3.35']);

export async function start(folder) {
  const port = await freePort();
  const endpoint = `http://127.0.0.1:${port}/${KEYS.accountName}`;
  const service = new BlobServiceClient(endpoint, new StorageSharedKeyCredential(KEYS.accountName, KEYS.accountKey), {
    retryOptions: { maxTries: 1 },
  });
  const program = join(install(), 'node_modules/azurite/dist/src/blob/main.js');
  const options = [
    '--blobHost',
    '127.0.0.1',
    '--blobPort',
    String(port),
    '--inMemoryPersistence',
    '--disableTelemetry',
    '--skipApiVersionCheck',
    '--silent',
  ];
  const env = { AZURITE_ACCOUNTS: `${KEYS.accountName}:${KEYS.accountKey}` };
  await launch(folder, process.execPath, [program, ...options], {
    env,
    isReady: () => service.getContainerClient(CONTAINER).createIfNotExists(),
  });
  return { port, bucket: CONTAINER, credentials: { endpoint, ...KEYS } };
}
