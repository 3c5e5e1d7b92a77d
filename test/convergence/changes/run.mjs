// Kills a pipeline that reads a change log, and prints what happened and each history that failed. Build first.
import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { parseArgs } from 'node:util';
import { startServers } from '../../services/support/servers.mjs';
import { TARGETS } from '../targets.mjs';
import { playHistory } from './history.mjs';
import { loadDriver } from './job.mjs';

const KILLS_PER_HISTORY = 10;
const DRIVER_NAMES = readdirSync(new URL('drivers', import.meta.url)).map((file) => basename(file, '.mjs'));
const TARGET_NAMES = ['duckdb', 'postgres', 'clickhouse', 'iceberg'];
const USAGE = `Usage: node test/convergence/changes/run.mjs DRIVER KILLS [FIRST_SEED] [--into TARGET]
Drivers: ${DRIVER_NAMES.join(', ')}
Targets: ${TARGET_NAMES.join(', ')}`;

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: { into: { type: 'string', default: 'duckdb' } },
});
const [driverName] = positionals;
const targetName = values.into;
const wantedKills = Number(positionals[1]);
const firstSeed = Number(positionals[2] ?? 1);

const hasValidNumbers = [wantedKills, firstSeed].every((number) => Number.isInteger(number) && number > 0);
if (!DRIVER_NAMES.includes(driverName) || !TARGET_NAMES.includes(targetName) || !hasValidNumbers) {
  console.error(USAGE);
  process.exit(2);
}

const counts = {};
const count = (what, number = 1) => void (counts[what] = (counts[what] ?? 0) + number);
let failures = 0;
// A script that is interrupted still says how far it came.
process.once('exit', () => {
  for (const what of Object.keys(counts).sort()) console.log(`${String(counts[what]).padStart(8)} ${what}`);
});

// The servers are always this script's own, since it restarts one.
const driver = await loadDriver(driverName);
const servers = await startServers([...driver.servers, ...TARGETS[targetName].servers]);
try {
  for (let played = 0; played * KILLS_PER_HISTORY < wantedKills; played++) {
    const kills = Math.min(KILLS_PER_HISTORY, wantedKills - played * KILLS_PER_HISTORY);
    const failure = await playHistory({ driverName, targetName, seed: firstSeed + played, kills }, count);
    if (failure) console.log(`${failure}\n`);
    if (failure) failures++;
    console.log(`${played + 1} histories from ${driverName} into ${targetName}, of which ${failures} failed.`);
  }
} finally {
  await servers.stop();
}

process.exitCode = failures === 0 ? 0 : 1;
