import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { tempFolder } from '../../support/project.js';

const CHECKOUT = fileURLToPath(new URL('../../../', import.meta.url));

/** Makes a project from a template. `run` gives what a command prints in it. */
export async function scaffold(template: string) {
  const project = tempFolder();
  const run = async (command: string, ...args: string[]) =>
    (await promisify(execFile)(command, args, { cwd: project, env: { ...process.env, NO_COLOR: '1' } })).stdout;
  await run(process.execPath, join(CHECKOUT, 'dist/cli.js'), 'init', template, project);

  // In place of an install, which might compile a driver again.
  mkdirSync(join(project, 'node_modules'));
  symlinkSync(CHECKOUT, join(project, 'node_modules/millrace'));
  for (const name of readdirSync(join(CHECKOUT, 'node_modules')).filter((each) => each !== 'millrace'))
    symlinkSync(join(CHECKOUT, 'node_modules', name), join(project, 'node_modules', name));
  return { project, run, manifest: JSON.parse(readFileSync(join(project, 'package.json'), 'utf8')) };
}
