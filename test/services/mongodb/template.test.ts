import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { database } from './support.js';

const CHECKOUT = fileURLToPath(new URL('../../../', import.meta.url));

test('the mongodb template says what server it needs, and runs once it has one', async () => {
  const project = tempFolder();
  const env = { ...process.env, NO_COLOR: '1', MONGODB_URL: '' };
  const run = async (command: string, ...args: string[]) =>
    (await promisify(execFile)(command, args, { cwd: project, env })).stdout;
  await run(process.execPath, join(CHECKOUT, 'dist/cli.js'), 'init', 'mongodb', project);
  expect(JSON.parse(readFileSync(join(project, 'package.json'), 'utf8')).dependencies.mongodb).toMatch(/^\^7/);

  // In place of an install.
  mkdirSync(join(project, 'node_modules'));
  symlinkSync(CHECKOUT, join(project, 'node_modules/millrace'));
  for (const name of readdirSync(join(CHECKOUT, 'node_modules')).filter((each) => each !== 'millrace'))
    symlinkSync(join(CHECKOUT, 'node_modules', name), join(project, 'node_modules', name));

  await run('npm', 'run', 'typecheck');
  await expect(run('npm', '--silent', 'start')).rejects.toMatchObject({
    stderr: expect.stringMatching(/^error: This pipeline needs MongoDB .*replica set.*MONGODB_URL=.*\n$/),
  });
  const { url, name, things } = database();
  await things.insertOne({ name: 'Hill Bakery' });
  writeFileSync(join(project, '.env'), `MONGODB_URL=${url.replace('/?', `/${name}?authSource=admin&`)}\n`);
  expect(await run('npm', 'start')).toMatch(/Hill Bakery/);
  expect(await run('npm', 'test')).toMatch(/Tests +1 passed/);
});
