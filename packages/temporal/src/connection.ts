import { importPeer, errorMessage, PipelineError, redactDeep } from '@millrace/core';
import type { Client, TLSConfig } from '@temporalio/client';
import { readFileSync } from 'node:fs';
import { fromEnvironment, type DistributedConfig } from './options.js';

const PACKAGES = '@temporalio/activity @temporalio/client @temporalio/worker @temporalio/workflow';

export const importTemporal = <Module>(load: () => Promise<Module>): Promise<Module> =>
  importPeer('millrace/temporal', PACKAGES, load);

/** A certificate or a key, which a variable gives as text or by its path. */
function readPem(name: string): Buffer | undefined {
  const data = fromEnvironment(`TEMPORAL_TLS_${name}_DATA`);
  if (data) return Buffer.from(data);
  const path = fromEnvironment(`TEMPORAL_TLS_${name}_PATH`);
  return path ? readFileSync(path) : undefined;
}

/** Reads the variables that Temporal's own tools read. */
function resolveTls({ apiKey }: DistributedConfig): TLSConfig | boolean {
  const setting = fromEnvironment('TEMPORAL_TLS')?.toLowerCase();
  if (setting === 'false' || setting === '0') return false;
  const crt = readPem('CLIENT_CERT');
  const key = readPem('CLIENT_KEY');
  const serverRootCACertificate = readPem('SERVER_CA_CERT');
  const serverNameOverride = fromEnvironment('TEMPORAL_TLS_SERVER_NAME');
  if (Boolean(crt) !== Boolean(key))
    throw new PipelineError(
      'INVALID_OPTION',
      'A client certificate needs its key. Set both TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH.',
    );
  const wantsTls = [setting, apiKey, crt, serverRootCACertificate, serverNameOverride].some(Boolean);
  if (!wantsTls) return false;
  return { serverRootCACertificate, serverNameOverride, clientCertPair: crt && key && { crt, key } };
}

export function temporalFailure({ address }: DistributedConfig, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  const cause = error instanceof Error ? error.cause : undefined;
  const reason = [error, cause].filter(Boolean).map(errorMessage).join(': ').replace(/\.?$/, '.');
  const failure = new PipelineError(
    'TEMPORAL_FAILED',
    `Temporal at ${address}: ${reason} Check that the server runs, and its address, namespace and key.`,
    { cause: error },
  );
  redactDeep(failure);
  return failure;
}

export const connectionOptions = (
  config: DistributedConfig,
): { address: string; apiKey?: string; tls: TLSConfig | boolean } => ({
  address: config.address,
  apiKey: config.apiKey,
  tls: resolveTls(config),
});

/** Holds a connection only for as long as the work takes. */
export async function withClient<Result>(
  config: DistributedConfig,
  work: (client: Client, sdk: typeof import('@temporalio/client')) => Promise<Result>,
): Promise<Result> {
  const sdk = await importTemporal(() => import('@temporalio/client'));
  try {
    const connection = await sdk.Connection.connect(connectionOptions(config));
    const client = new sdk.Client({ connection, namespace: config.namespace });
    return await work(client, sdk).finally(() => connection.close());
  } catch (error) {
    throw temporalFailure(config, error);
  }
}
