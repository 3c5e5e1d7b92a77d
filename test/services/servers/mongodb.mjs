// A replica set of one member, which asks for a password.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fromConda } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

const PASSWORD = 'mongodb-test-password';
const LIGHT = ['--wiredTigerCacheSizeGB=1', '--setParameter=diagnosticDataCollectionEnabled=false'];

export const install = () => fromConda('mongodb', ['mongodb=8.0']);

export const start = (folder) => startWith(['--oplogSize=990'], folder);

const toUrl = (port, signIn = '') => `mongodb://${signIn}127.0.0.1:${port}/?directConnection=true`;

/** Needs no password for `hello`, nor for anything on a server that has no user yet. */
async function command(port, words) {
  const { MongoClient } = await import('mongodb');
  const client = new MongoClient(toUrl(port), { serverSelectionTimeoutMS: 500 });
  try {
    return await client.db('admin').command(words);
  } finally {
    await client.close();
  }
}

const isPrimary = async (port) => (await command(port, { hello: 1 })).isWritablePrimary;

function launchOn(folder, port, settings, isReady = () => isPrimary(port)) {
  const data = join(folder, 'data');
  mkdirSync(data, { recursive: true });
  const address = ['--bind_ip=127.0.0.1', `--port=${port}`, '--nounixsocket'];
  return launch(folder, join(install(), 'mongod'), [`--dbpath=${data}`, ...address, ...LIGHT, ...settings], {
    isReady,
  });
}

const asMember = (folder, settings) => ['--replSet=rs', `--keyFile=${join(folder, 'key')}`, ...settings];

export async function startWith(settings, folder) {
  const port = await freePort();
  writeFileSync(join(folder, 'key'), 'sharedByTheMembers', { mode: 0o600 });
  let isInitiated = false;
  const isReady = async () => (await isPrimary(port)) || !isInitiated;
  const { logFile } = await launchOn(folder, port, asMember(folder, settings), isReady);
  await command(port, { replSetInitiate: { _id: 'rs', members: [{ _id: 0, host: `127.0.0.1:${port}` }] } });
  isInitiated = true;
  while (!(await isPrimary(port))) await setTimeout(50);
  await command(port, { createUser: 'millrace', pwd: PASSWORD, roles: ['root'] });
  return { url: toUrl(port, `millrace:${PASSWORD}@`), password: PASSWORD, port, logFile };
}

/** Starts a member that has been stopped, on whatever data its folder has now. */
export const startAgain = (settings, folder, port) => launchOn(folder, port, asMember(folder, settings));

/** Starts a server that is in no replica set, and asks for no password. */
export async function startStandalone(folder) {
  const port = await freePort();
  await launchOn(folder, port, []);
  return { url: toUrl(port) };
}
