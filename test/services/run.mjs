// npm run test:services [-- suite... [--install-only] [vitest options]]
// A suite is a folder here with a servers.json. This installs and starts its servers, runs its tests, and stops the
// servers.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { installServers, startServers } from './support/servers.mjs';

const serversFile = (suite) => new URL(`${suite}/servers.json`, import.meta.url);
const known = readdirSync(new URL('.', import.meta.url), { withFileTypes: true })
  .filter((entry) => entry.isDirectory() && existsSync(serversFile(entry.name)))
  .map(({ name }) => name);

const given = process.argv.slice(2);
const firstOption = given.findIndex((argument) => argument.startsWith('-'));
const asked = firstOption === -1 ? given : given.slice(0, firstOption);
const options = given.slice(asked.length);
// `postgres/copy` is the files of that suite whose names start so.
const filters = asked.length > 0 ? asked : known;
const suites = filters.map((filter) => filter.split('/')[0]);
const unknown = suites.find((suite) => !known.includes(suite));
if (unknown !== undefined) {
  console.error(`There is no suite "${unknown}". Choose from: ${known.join(', ')}.`);
  process.exit(2);
}

const names = [...new Set(suites.flatMap((suite) => JSON.parse(readFileSync(serversFile(suite), 'utf8'))))];
if (options.includes('--install-only')) {
  await installServers(names);
} else {
  const { stop } = await startServers(names);
  try {
    const vitest = join(dirname(createRequire(import.meta.url).resolve('vitest/package.json')), 'vitest.mjs');
    const paths = filters.map((filter) => `test/services/${filter}${filter.includes('/') ? '' : '/'}`);
    const [code] = await once(
      spawn(process.execPath, [vitest, 'run', '--project', 'services', ...paths, ...options], { stdio: 'inherit' }),
      'exit',
    );
    process.exitCode = code ?? 1;
  } finally {
    await stop();
  }
}
