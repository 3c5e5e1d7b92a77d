import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { followSteps, ROOT } from './reader.js';
import { matchesStated, readSteps } from './steps.js';

/** The port of the pages' sample APIs. */
const SAMPLE_PORT = '4010';

const guides = readdirSync(join(ROOT, 'docs/guides')).map((name) => `docs/guides/${name}`);

async function freePort(): Promise<string> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return String(port);
}

test.each(['docs/tutorial.md', ...guides])('%s does what it says', { timeout: 600_000 }, async (page) => {
  const markdown = readFileSync(join(ROOT, page), 'utf8');
  const steps = readSteps(markdown.replaceAll(SAMPLE_PORT, await freePort()));

  expect(steps.some((step) => step.kind === 'command' && step.output.trim() !== '')).toBe(true);
  await followSteps(page, steps);
});

test.each([
  ['id  total\n──  ─────\n 1   9.50\n', 'id total\n─ ─\n1 9.50', true],
  ['Loaded 3 rows in 1.2 s\nAdvice\n', 'Loaded 3 rows in …\n…', true],
  ['1 9.50\n1 9.50\n', '1 9.50', false],
  ['1 9950\n', '1 9.50', false],
  ['Loaded 13 rows\n', '…\n3 rows', false],
])('the output %j against the stated %j is %s', (actual, stated, matches) => {
  expect(matchesStated(actual, stated)).toBe(matches);
});
