import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll } from 'vitest';

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));

// What npm and vitest add to the environment would lead a child back to the checkout and its tools.
const INHERITED =
  /^(npm_(package|lifecycle)_|npm_config_local_prefix|INIT_CWD|NODE_ENV|NODE_PATH|VITEST|MILLRACE_|FORCE_COLOR|GIT_(DIR|WORK_TREE|INDEX_FILE))/;
const env = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !INHERITED.test(name))),
  PATH: process.env.PATH.split(delimiter)
    .filter((folder) => !folder.endsWith(join('node_modules', '.bin')))
    .join(delimiter),
  NO_COLOR: '1',
  DO_NOT_TRACK: '1',
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
  npm_config_fund: 'false',
  npm_config_update_notifier: 'false',
  npm_config_yes: 'false',
};

export function attempt(
  cwd: string,
  program: string,
  ...args: string[]
): Promise<{ ok: boolean; stdout: string; stderr: string }> {
  return new Promise((resolve) => {
    execFile(program, args, { cwd, env, timeout: 580_000 }, (error, stdout, stderr) =>
      resolve({ ok: !error, stdout, stderr: stderr || (error?.message ?? '') }),
    );
  });
}

/** Gives the standard output, or throws with all that the program printed. */
export async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  const { ok, stdout, stderr } = await attempt(cwd, program, ...args);
  if (!ok) throw new Error(`${program} ${args.join(' ')} failed in ${cwd}:\n${stdout}\n${stderr}`);
  return stdout;
}

/** A folder outside the checkout that lasts as long as the test file. */
export function scratchFolder(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'millrace-package-')));
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Packing and preparing happen in a copy, so that the checkout's dist/ never changes under other tests. */
export function copyCheckout(target: string, ...more: string[]): string {
  const parts = [
    'package.json',
    'package-lock.json',
    'tsconfig.json',
    'tsconfig.package.json',
    'turbo.json',
    '.gitignore',
    '.npmrc',
    'LICENSE',
    'README.md',
  ];
  for (const part of [
    ...parts,
    'conformance',
    'docs',
    'examples',
    'packages',
    'scripts',
    'src',
    'templates',
    ...more,
  ].filter((name) => existsSync(join(CHECKOUT, name)))) {
    cpSync(join(CHECKOUT, part), join(target, part), {
      recursive: true,
      filter: (path) => path === join(CHECKOUT, 'dist') || !['node_modules', 'dist', '.turbo'].includes(basename(path)),
    });
  }
  return target;
}

export function foldersIn(part: string): string[] {
  const entries = readdirSync(join(CHECKOUT, part), { withFileTypes: true });
  return entries.filter((entry) => entry.isDirectory() && !/^[._]/.test(entry.name)).map((entry) => entry.name);
}

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), 'utf8'));
