import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { delimiter, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { tempFolder } from '../support/project.js';
import { matchesStated, readSteps } from './steps.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** The services run this page, since only they build the driver. */
export const SQLITE_GUIDE = 'docs/guides/mirror-database.md';

/** The port of the pages' sample APIs. */
const SAMPLE_PORT = '4010';

const PACKAGES = ['better-sqlite3', 'tsx', 'vite', 'vitest'];

/** A project in which links to the built package and its tools take the place of `npm install`. */
function createProject(): string {
  const folder = tempFolder();
  const modules = join(folder, 'node_modules');
  mkdirSync(join(modules, '.bin'), { recursive: true });
  symlinkSync(ROOT, join(modules, 'millrace'));
  for (const name of PACKAGES) symlinkSync(join(ROOT, 'node_modules', name), join(modules, name));

  const addProgram = (name: string, script: string) =>
    writeFileSync(join(modules, '.bin', name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  addProgram('millrace', 'exec node "$(dirname "$0")/../millrace/dist/cli.js" "$@"');
  // The real npx only finds the program, and would take a third of the test's time.
  addProgram('npx', 'exec "$@"');

  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  copyFileSync(join(ROOT, 'templates/_base/tsconfig.json'), join(folder, 'tsconfig.json'));
  return folder;
}

async function freePort(): Promise<string> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return String(port);
}

/** Does a page's steps in a new project, as its reader would. It lists the commands that did not end as stated. */
export async function followPage(page: string): Promise<string[]> {
  const markdown = readFileSync(join(ROOT, page), 'utf8');
  const steps = readSteps(markdown.replaceAll(SAMPLE_PORT, await freePort()));
  const statesOutput = steps.some((step) => step.kind === 'command' && step.output.trim() !== '');
  const surprises = statesOutput ? [] : [`${page} states no output.`];

  const project = createProject();
  const programs = [project, ROOT].map((folder) => join(folder, 'node_modules/.bin'));
  const env = { PATH: [...programs, process.env.PATH].join(delimiter), HOME: project, NO_COLOR: '1' };
  let cwd = project;

  const start = (command: string) => spawn('sh', ['-c', `exec 2>&1\n${command}`], { cwd, env, stdio: 'pipe' });

  /** A server is ready once it has printed something. */
  async function startServer(command: string): Promise<string> {
    const server = start(`exec ${command}`);
    onTestFinished(() => void server.kill());
    const [greeting] = await once(server.stdout, 'data');
    return String(greeting);
  }

  async function run(command: string): Promise<{ output: string; failed: boolean }> {
    if (command.endsWith(' &')) return { output: await startServer(command.slice(0, -2)), failed: false };
    const child = start(command);
    child.stdin.end();
    const [chunks, [status]] = await Promise.all([child.stdout.toArray(), once(child, 'close')]);
    return { output: Buffer.concat(chunks).toString(), failed: status !== 0 };
  }

  for (const step of steps) {
    const place = `${page}:${step.line}`;
    if (step.kind === 'write') {
      const path = join(cwd, step.file);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, step.text);
    } else if (step.kind === 'edit') {
      const path = join(cwd, step.file);
      const parts = readFileSync(path, 'utf8').split(step.before);
      expect(parts, `${place}: the diff must fit ${step.file} in one place`).toHaveLength(2);
      writeFileSync(path, parts.join(step.after));
    } else if (step.command.startsWith('cd ')) {
      cwd = resolve(cwd, step.command.slice('cd '.length));
    } else if (!step.command.startsWith('npm install')) {
      const { output, failed } = await run(step.command);
      const isAsStated = step.output.trim() === '' || matchesStated(output, step.output);
      const outcome = `${place}: "${step.command}" ${failed ? 'failed' : 'succeeded'}, and printed:\n${output}`;
      if (failed !== step.fails || !isAsStated) surprises.push(outcome);
    }
  }
  return surprises;
}
