import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { tempFolder } from '../../support/project.js';

const CHECKOUT = fileURLToPath(new URL('../../../', import.meta.url));

test('the sql template type-checks, runs and passes its own test as it is scaffolded', async () => {
  const project = tempFolder();
  const run = async (command: string, ...args: string[]) =>
    (await promisify(execFile)(command, args, { cwd: project, env: { ...process.env, NO_COLOR: '1' } })).stdout;
  await run(process.execPath, join(CHECKOUT, 'dist/cli.js'), 'init', 'sql', project);
  const manifest = JSON.parse(readFileSync(join(project, 'package.json'), 'utf8'));
  expect(manifest).toMatchObject({
    dependencies: { 'better-sqlite3': expect.stringMatching(/^\^12/) },
    allowScripts: { 'better-sqlite3': true },
  });

  // In place of an install, which would compile the driver again.
  mkdirSync(join(project, 'node_modules'));
  symlinkSync(CHECKOUT, join(project, 'node_modules/millrace'));
  for (const name of readdirSync(join(CHECKOUT, 'node_modules')).filter((each) => each !== 'millrace'))
    symlinkSync(join(CHECKOUT, 'node_modules', name), join(project, 'node_modules', name));

  await run('npm', 'run', 'typecheck');
  expect(await run('npm', 'start')).toMatch(/Hill Bakery.*1.*120\.00/);
  expect(await run('npm', 'test')).toMatch(/Tests +1 passed/);
});
