// The API server and its etcd alone: it validates and admits objects, and no pod ever runs.
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { request } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fromConda } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

// Both programs are static, and their dependencies would add the node's and the client's programs.
export const install = () => fromConda('kubernetes', ['--no-deps', 'kubernetes-server=1.34', 'etcd=3.4']);

/** Sends YAML or JSON text to the server that `start` gave. */
export async function callApi({ url, token, caFile }, method, path, body) {
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/yaml' };
  const [response] = await once(
    request(url + path, { method, headers, ca: readFileSync(caFile) }).end(body),
    'response',
  );
  return { status: response.statusCode, warnings: response.headersDistinct.warning ?? [], body: await text(response) };
}

const flagsOf = (flags) => Object.entries(flags).map(([name, value]) => `--${name}=${value}`);

async function startEtcd(folder) {
  const [client, peer] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`];
  const flags = {
    'data-dir': 'data',
    'listen-client-urls': client,
    'advertise-client-urls': client,
    'listen-peer-urls': peer,
    'initial-advertise-peer-urls': peer,
    'initial-cluster': `default=${peer}`,
  };
  mkdirSync(folder);
  await launch(folder, join(install(), 'etcd'), flagsOf(flags), {
    env: {},
    isReady: async () => (await fetch(`${client}/health`)).ok,
  });
  return client;
}

export async function start(folder) {
  const port = await freePort();
  const api = { url: `https://127.0.0.1:${port}`, token: randomUUID(), caFile: join(folder, 'certs/apiserver.crt') };
  writeFileSync(join(folder, 'tokens.csv'), `${api.token},tester,1,system:masters\n`);
  writeFileSync(
    join(folder, 'accounts.key'),
    generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey.export({ type: 'sec1', format: 'pem' }),
  );
  const flags = {
    'etcd-servers': await startEtcd(join(folder, 'etcd')),
    'bind-address': '127.0.0.1',
    'secure-port': port,
    'advertise-address': '127.0.0.1',
    // Any other refuses a loopback address.
    'endpoint-reconciler-type': 'none',
    'cert-dir': 'certs',
    'token-auth-file': 'tokens.csv',
    'authorization-mode': 'AlwaysAllow',
    'anonymous-auth': false,
    'service-account-issuer': api.url,
    'service-account-key-file': 'accounts.key',
    'service-account-signing-key-file': 'accounts.key',
    'service-cluster-ip-range': '10.0.0.0/24',
  };
  await launch(folder, join(install(), 'kube-apiserver'), flagsOf(flags), {
    env: {},
    isReady: async () => (await callApi(api, 'GET', '/readyz')).status === 200,
  });
  return api;
}
