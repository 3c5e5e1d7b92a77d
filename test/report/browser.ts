import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];
/** Left to itself, the browser calls its maker's servers. */
const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];

export function launchBrowser() {
  const executablePath = NAMES.flatMap((name) =>
    process.env.PATH.split(delimiter).map((folder) => join(folder, name)),
  ).find((path) => existsSync(path));
  if (!executablePath)
    throw new Error(`These tests need one of ${NAMES.join(', ')} on the PATH. On Debian: apt-get install chromium.`);
  return chromium.launch({ executablePath, args: QUIET });
}
