import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';

const CHECKOUT = fileURLToPath(new URL('../../../', import.meta.url));
const CLI = join(CHECKOUT, 'dist/cli.js');

test('the temporal template type-checks, runs on a worker and passes its own test as it is scaffolded', async () => {
  const project = tempFolder();
  const options = {
    cwd: project,
    env: { ...process.env, NO_COLOR: '1', TEMPORAL_ADDRESS: server('temporal').address },
  };
  const run = async (command: string, ...args: string[]) => (await promisify(execFile)(command, args, options)).stdout;
  await run(process.execPath, CLI, 'init', 'temporal', project);
  const manifest = JSON.parse(readFileSync(join(project, 'package.json'), 'utf8'));
  expect(manifest).toMatchObject({
    dependencies: { '@temporalio/worker': expect.stringMatching(/^\^1\./) },
    allowScripts: { '@swc/core': false },
  });

  // In place of an install, which would fetch 200 MB.
  mkdirSync(join(project, 'node_modules'));
  symlinkSync(CHECKOUT, join(project, 'node_modules/millrace'));
  for (const name of readdirSync(join(CHECKOUT, 'node_modules')).filter((each) => each !== 'millrace'))
    symlinkSync(join(CHECKOUT, 'node_modules', name), join(project, 'node_modules', name));

  const worker = spawn(process.execPath, [CLI, 'worker', 'pipeline.ts'], { ...options, stdio: 'ignore' });
  onTestFinished(() => void worker.kill('SIGKILL'));
  await run('npm', 'run', 'typecheck');
  expect(await run('npm', 'start')).toMatch(/Loaded 6 new rows.*Bergen\W+3\W+62\.5.*Oslo\W+1\W+20\.25/s);
  worker.kill('SIGINT');
  expect(await once(worker, 'exit')).toEqual([0, null]);
  expect(await run('npm', 'test')).toMatch(/Tests +1 passed/);
});
