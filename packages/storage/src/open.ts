import { errorMessage, PipelineError } from '@millrace/core';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { checkedCredentials, type Credentials } from './credentials.js';
import { azureDriver } from './drivers/azure.js';
import { gcsDriver } from './drivers/gcs.js';
import { s3Driver } from './drivers/s3.js';
import { sftpAddress } from './drivers/sftp-address.js';
import { sftpDriver } from './drivers/sftp.js';
import { webStore } from './drivers/web.js';
import { localStore } from './local.js';
import { checkedFolder } from './names.js';
import { PATIENCE, type Patience } from './remote/requests.js';
import { remoteStore } from './remote/store.js';
import type { Storage, Store } from './storage.js';

function pathOfUrl(url: string): string {
  try {
    // A folder's name may hold these two, and a file URL has no use for a query or a fragment.
    return fileURLToPath(url.replace(/[#?]/g, encodeURIComponent));
  } catch (error) {
    throw new PipelineError(
      'INVALID_OPTION',
      `"bucketUrl" is not a valid file URL (${errorMessage(error)}). Write file:///absolute/path, or give a plain path.`,
    );
  }
}

/** The path is taken literally, as the clouds' own tools take it: `%20` is three characters. */
function bucketAndRoot(bucketUrl: string, scheme: string): [bucket: string, root: string] {
  const [, bucket, path = ''] = /^\w+:\/\/([\w$][\w.-]*)(?:\/(.*))?$/s.exec(bucketUrl) ?? [];
  if (bucket) return [bucket, checkedFolder(path)];
  throw new PipelineError(
    'INVALID_OPTION',
    `"bucketUrl" must look like ${scheme}://bucket/folder. Keys and endpoints go in "credentials".`,
  );
}

/** The store at a path or URL. A relative path starts from the working directory. Nothing is read or imported yet. */
export function openStore(bucketUrl: string, credentials: Credentials = {}, patience: Patience = PATIENCE): Store {
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(bucketUrl)?.[1]?.toLowerCase();
  // A folder ignores credentials, so that one program can run on either.
  if (scheme === undefined) return localStore(resolve(bucketUrl));
  if (scheme === 'file') return localStore(resolve(pathOfUrl(bucketUrl)));
  if (scheme === 'https' || scheme === 'http')
    return webStore(bucketUrl, checkedCredentials('https', credentials), patience);
  if (scheme === 'sftp') {
    const { server, root } = sftpAddress(bucketUrl, checkedCredentials(scheme, credentials));
    return remoteStore(sftpDriver(server), root, patience);
  }
  if (scheme === 's3' || scheme === 'gs' || scheme === 'az') {
    const [bucket, root] = bucketAndRoot(bucketUrl, scheme);
    if (scheme === 's3') return remoteStore(s3Driver(bucket, checkedCredentials(scheme, credentials)), root, patience);
    if (scheme === 'gs')
      return remoteStore(gcsDriver(bucket, checkedCredentials(scheme, credentials), patience), root, patience);
    return remoteStore(azureDriver(bucket, checkedCredentials(scheme, credentials)), root, patience);
  }
  // Only the scheme is shown, since the rest may hold credentials.
  const cure =
    'Give a local path, or a URL that starts with file://, s3://, gs://, az://, sftp://, https:// or http://.';
  throw new PipelineError(
    'INVALID_OPTION',
    `"bucketUrl" starts with ${scheme}://, which Millrace cannot read. ${cure}`,
  );
}

/** For reading only. */
export function openStorage(bucketUrl: string, credentials?: Credentials): Storage {
  return openStore(bucketUrl, credentials);
}
