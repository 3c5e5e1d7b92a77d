// Has a release write the fixtures of one destination. The tests do not use this.
// Usage: node test/upgrade/write-fixtures.mjs RELEASE/dist/index.js STORE [FIXTURE]
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { startServers } from '../services/support/servers.mjs';
import { writeFixture } from './fixtures.mjs';
import { bank, datasetOf, desk, openPipeline, shop, shopWithPlainTransformer, writeVisits } from './scenario.mjs';

const [releaseEntry, storeName, cursorsFixture] = process.argv.slice(2);
const release = await import(pathToFileURL(releaseEntry).href);
const store = await import(`./stores/${storeName}.mjs`);

async function writeWaiting(pipe, place) {
  writeVisits(place.folder, 1);
  await pipe.run(shop(release, place, 1));
  writeVisits(place.folder, 2);
  // Some packages wait as normalized, and the others as extracted.
  await pipe.extract(shop(release, place, 2), { resources: ['events', 'notes'] });
  await pipe.normalize();
  const others = place.canMerge ? ['visits', 'orders', 'lines', 'customers'] : ['visits'];
  await pipe.extract(shop(release, place, 2), { resources: others });
}

async function writeIntent(pipe, place) {
  await pipe.run(shop(release, place, 1), { resources: ['events'] });
  const undo = store.interruptCommit(place, createRequire(pathToFileURL(releaseEntry)));
  await assert.rejects(pipe.run(shop(release, place, 2), { resources: ['events'] }), /recorded/);
  undo();
}

async function writeCursors(pipe, place) {
  writeVisits(place.folder, 1);
  await pipe.run(bank(release, place, 1));
  writeVisits(place.folder, 2);
  await pipe.extract(bank(release, place, 2));
}

const writeTransformer = (pipe) => pipe.run(shopWithPlainTransformer(release, 1));

const writeTenants = (pipe) => pipe.run([desk(release, 'north', [1, 2]), desk(release, 'south', [1, 2])]);

async function write(fixture, load) {
  const folder = mkdtempSync(join(tmpdir(), 'millrace-fixture-'));
  const place = { folder, dataset: datasetOf(fixture) };
  const destination = store.destination(release, place);
  place.canMerge = destination.abilities.dispositions.includes('merge');
  if (fixture !== 'transformer' || place.canMerge) {
    await load(openPipeline(release, destination, place), place);
    writeFixture(storeName, fixture, destination, place, await store.save(place));
  }
  rmSync(folder, { recursive: true });
}

const servers = await startServers(store.servers);
try {
  await store.startRecording?.();
  if (cursorsFixture) await write(cursorsFixture, writeCursors);
  else {
    await write('waiting', writeWaiting);
    if (store.interruptCommit) await write('intent', writeIntent);
    await write('transformer', writeTransformer);
    await write('tenants', writeTenants);
  }
} finally {
  await servers.stop();
}
