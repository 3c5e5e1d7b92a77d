import { importPeer, errorMessage, PipelineError, redactDeep } from '@millrace/core';
import type { Client, TLSConfig } from '@temporalio/client';
import { readFileSync } from 'node:fs';
import { fromEnvironment, type Fleet } from './options.js';

const PACKAGES = '@temporalio/activity @temporalio/client @temporalio/worker @temporalio/workflow';

export const importTemporal = <Module>(load: () => Promise<Module>): Promise<Module> =>
  importPeer('millrace/temporal', PACKAGES, load);

/** By the variables that Temporal's own tools read. */
function tlsOf({ apiKey }: Fleet): TLSConfig | boolean {
  const pem = (name: string): Buffer | undefined => {
    const [data, path] = [fromEnvironment(`TEMPORAL_TLS_${name}_DATA`), fromEnvironment(`TEMPORAL_TLS_${name}_PATH`)];
    return data ? Buffer.from(data) : path ? readFileSync(path) : undefined;
  };
  const asked = fromEnvironment('TEMPORAL_TLS')?.toLowerCase();
  if (asked === 'false' || asked === '0') return false;
  const [crt, key, serverRootCACertificate, serverNameOverride] = [
    pem('CLIENT_CERT'),
    pem('CLIENT_KEY'),
    pem('SERVER_CA_CERT'),
    fromEnvironment('TEMPORAL_TLS_SERVER_NAME'),
  ];
  if (!crt !== !key)
    throw new PipelineError(
      'INVALID_OPTION',
      'A client certificate needs its key. Set both TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH.',
    );
  if (!(asked ?? apiKey ?? crt ?? serverRootCACertificate ?? serverNameOverride)) return false;
  return { serverRootCACertificate, serverNameOverride, clientCertPair: crt && key && { crt, key } };
}

export function temporalFailure({ address }: Fleet, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  const reason = [error, (error as Error | undefined)?.cause]
    .filter(Boolean)
    .map(errorMessage)
    .join(': ')
    .replace(/\.?$/, '.');
  const failure = new PipelineError(
    'TEMPORAL_FAILED',
    `Temporal at ${address}: ${reason} Check that the server runs, and its address, namespace and key.`,
    { cause: error },
  );
  redactDeep(failure);
  return failure;
}

export const connectionOptions = (fleet: Fleet): { address: string; apiKey?: string; tls: TLSConfig | boolean } => ({
  address: fleet.address,
  apiKey: fleet.apiKey,
  tls: tlsOf(fleet),
});

/** Holds a connection only for as long as the work takes. */
export async function withClient<Result>(
  fleet: Fleet,
  work: (client: Client, sdk: typeof import('@temporalio/client')) => Promise<Result>,
): Promise<Result> {
  const sdk = await importTemporal(() => import('@temporalio/client'));
  try {
    const connection = await sdk.Connection.connect(connectionOptions(fleet));
    return await work(new sdk.Client({ connection, namespace: fleet.namespace }), sdk).finally(() =>
      connection.close(),
    );
  } catch (error) {
    throw temporalFailure(fleet, error);
  }
}
