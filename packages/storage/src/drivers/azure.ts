import type * as Sdk from '@azure/storage-blob';
import { hideSecret, importPeer, PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import type { AzureCredentials } from '../credentials.js';
import { lazily, classifyStatus, type StoreDriver, type StoreErrorKind } from '../remote/driver.js';
import { abortOptions, WRITER_ID_KEY, sendParts, unquoteEtag, objectWrites } from '../remote/objects.js';

/** The most that the service copies within one request. Its other copy shows an empty blob until it is done. */
const MAX_COPY_BYTES = 256 << 20;
const COPY_PERMIT_MS = 3_600_000;

const ERROR_KINDS: Record<string, StoreErrorKind> = {
  ContainerNotFound: 'no-bucket',
  BlobAlreadyExists: 'precondition',
  // The answer broke off.
  AbortError: 'transient',
  PARSE_ERROR: 'transient',
  AggregateAuthenticationError: 'denied',
  AuthenticationError: 'denied',
  AuthenticationRequiredError: 'denied',
  CredentialUnavailableError: 'denied',
  PublicAccessNotPermitted: 'denied',
};

/** The variables of Azure's command line. They never outrank what the program gives. */
function withEnvironment(given: AzureCredentials): AzureCredentials {
  const variable = (name: string): string | undefined => process.env[`AZURE_STORAGE_${name}`] || undefined;
  const accountName = given.accountName ?? variable('ACCOUNT');
  if (given.connectionString || given.accountKey || given.sasToken || given.anonymous) return { ...given, accountName };
  if (given.accountName && given.accountName !== (variable('ACCOUNT') ?? given.accountName)) return given;
  const connectionString = given.accountName || given.endpoint ? undefined : variable('CONNECTION_STRING');
  return { ...given, accountName, connectionString, accountKey: variable('KEY'), sasToken: variable('SAS_TOKEN') };
}

async function connect(
  container: string,
  given: AzureCredentials,
  options?: Sdk.StoragePipelineOptions,
): Promise<Sdk.ContainerClient> {
  const { endpoint, accountName, accountKey, sasToken, connectionString, anonymous } = withEnvironment(given);
  if (accountKey) hideSecret('accountKey', accountKey);
  for (const [, name, value] of `${connectionString};${sasToken}`.matchAll(/\b(AccountKey|sig)=([^;&]+)/gi))
    hideSecret(name!, value!);
  const { BlobServiceClient, StorageSharedKeyCredential } = await importPeer(
    'az://',
    '@azure/storage-blob',
    () => import('@azure/storage-blob'),
  );
  if (connectionString)
    return BlobServiceClient.fromConnectionString(connectionString, options).getContainerClient(container);
  if (accountName ? !/^\w+$/.test(accountName) : accountKey || !endpoint) {
    const advice = 'Give "accountName" or "connectionString" in "credentials", or set AZURE_STORAGE_ACCOUNT.';
    throw new PipelineError('INVALID_OPTION', `az://${container} needs the name of its storage account. ${advice}`);
  }
  const url = endpoint ?? `https://${accountName}.blob.core.windows.net`;
  const at = (address: string, credential?: Sdk.ContainerClient['credential']): Sdk.ContainerClient =>
    new BlobServiceClient(address, credential, options).getContainerClient(container);
  if (accountKey) return at(url, new StorageSharedKeyCredential(accountName!, accountKey));
  if (sasToken) return at(`${url}?${sasToken.replace(/^\?/, '')}`);
  if (anonymous) return at(url);
  // The SDK sends a token over https only.
  if (!/^https:/i.test(url))
    throw new PipelineError(
      'ACCESS_DENIED',
      `az://${container} at an http:// endpoint needs "accountKey", "sasToken" or "anonymous" in "credentials".`,
    );
  const { DefaultAzureCredential } = await importPeer(
    'az:// without a key',
    '@azure/identity',
    () => import('@azure/identity'),
  );
  return at(url, new DefaultAzureCredential());
}

export function azureDriver(container: string, credentials: AzureCredentials): StoreDriver {
  const blobs = lazily(() => connect(container, credentials, { retryOptions: { maxTries: 1 } }));
  const forUsers = lazily(() => connect(container, credentials));
  const blob = async (key: string): Promise<Sdk.BlockBlobClient> => (await blobs()).getBlockBlobClient(key);
  const driver: StoreDriver = {
    bucket: `container "${container}"`,
    signInAdvice: 'Check "credentials", or the AZURE_* variables, and that they have this permission.',
    listsFlat: true,
    formatUrl: (key) => `az://${container}/${key}`,
    withClient: async (work) => work(await forUsers()),
    classifyError(error) {
      const { name, code, statusCode, details } = error as Sdk.RestError & { details?: { errorCode?: string } };
      return ERROR_KINDS[code ?? details?.errorCode ?? name] ?? classifyStatus(statusCode);
    },
    async list({ prefix, isFlat, token }, attempt) {
      const [client, options] = [await blobs(), { prefix, includeMetadata: true, ...abortOptions(attempt) }];
      const pages = (isFlat ? client.listBlobsFlat(options) : client.listBlobsByHierarchy('/', options)).byPage({
        continuationToken: token,
        maxPageSize: 1000,
      });
      const { segment, continuationToken } = (await pages.next())
        .value as Sdk.ContainerListBlobHierarchySegmentResponse;
      // An account with a hierarchical namespace lists each folder as an empty blob.
      const files = segment.blobItems.filter(({ metadata }) => metadata?.['hdi_isfolder'] !== 'true');
      return {
        files: files.map(({ name, properties }) => ({
          key: name,
          size: properties.contentLength ?? 0,
          modifiedAt: properties.lastModified,
          version: unquoteEtag(properties.etag),
        })),
        folders: segment.blobPrefixes?.map(({ name }) => name) ?? [],
        token: continuationToken || undefined,
      };
    },
    async stat(key, attempt) {
      const {
        contentLength = 0,
        lastModified,
        etag,
        metadata,
      } = await (await blob(key)).getProperties(abortOptions(attempt));
      return metadata?.['hdi_isfolder'] === 'true'
        ? undefined
        : {
            key,
            size: contentLength,
            modifiedAt: lastModified!,
            version: unquoteEtag(etag),
            writerId: metadata?.[WRITER_ID_KEY],
          };
    },
    async *read({ key, version }, { start, end }, attempt) {
      const options = { conditions: { ifMatch: `"${version}"` }, maxRetryRequests: 0, ...abortOptions(attempt) };
      const { readableStreamBody } = await (await blob(key)).download(start, end - start, options);
      yield* readableStreamBody as AsyncIterable<Uint8Array>;
    },
    ...objectWrites(() => driver, {
      async put(key, bytes, writerId, attempt) {
        await (
          await blob(key)
        ).upload(bytes, bytes.length, {
          ...abortOptions(attempt),
          ...(writerId && { conditions: { ifNoneMatch: '*' }, metadata: { [WRITER_ID_KEY]: writerId } }),
        });
      },
      // Blocks that are never committed belong to no file. No request removes them: the service does, after a week.
      async putInParts(key, upload, send) {
        const [client, writer] = [await blob(key), randomUUID()];
        const blocks = await sendParts(upload, send, async (part, index, attempt) => {
          const id = Buffer.from(writer + String(index).padStart(6, '0')).toString('base64');
          await client.stageBlock(id, part, part.length, abortOptions(attempt));
          return id;
        });
        await send((attempt) => client.commitBlockList(blocks, abortOptions(attempt)));
      },
    }),
    async copy({ key, size }, to, send) {
      if (size > MAX_COPY_BYTES) return false;
      const [source, target] = [await blob(key), await blob(to)];
      const permit = {
        permissions: 'r' as unknown as Sdk.BlobSASPermissions,
        expiresOn: new Date(Date.now() + COPY_PERMIT_MS),
      };
      // The source must carry its own permit, even within an account. Only a key can sign one.
      const url = source.url.includes('?') ? source.url : await source.generateSasUrl(permit).catch(() => undefined);
      if (!url) return false;
      // A firewall may keep the service from its own account.
      return send((attempt) => target.syncCopyFromURL(url, abortOptions(attempt)), { bytes: size / 100 }).then(
        () => true,
        () => false,
      );
    },
    async delete(key, attempt) {
      await (await blob(key)).delete({ deleteSnapshots: 'include', ...abortOptions(attempt) });
    },
  };
  return driver;
}
