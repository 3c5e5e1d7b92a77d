// SQLite has no server, but its driver needs a binary, and `npm ci` runs no install script of a peer. This compiles one, once.
import { copyFileSync, cpSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { cached, fromDebian, run } from '../support/install.mjs';

const BINARY = 'build/Release/better_sqlite3.node';

function compile(driver, folder) {
  fromDebian(['g++', 'make', 'python3'], () =>
    ['g++', 'make', 'python3'].every((program) => existsSync(`/usr/bin/${program}`)),
  );
  const sources = join(folder, 'sources');
  cpSync(driver, sources, { recursive: true });
  // Through npm, which brings node-gyp and knows where Node's headers are. Unoptimized, it takes a fraction of the time.
  run('npm', ['run', 'build-release'], {
    cwd: sources,
    env: { ...process.env, CFLAGS: '-O0', CXXFLAGS: '-O0', JOBS: 'max' },
  });
  renameSync(join(sources, BINARY), join(folder, 'driver.node'));
  rmSync(sources, { recursive: true });
}

export function install() {
  const manifest = createRequire(import.meta.url).resolve('better-sqlite3/package.json');
  const target = join(dirname(manifest), BINARY);
  if (existsSync(target)) return;
  const recipe = [JSON.parse(readFileSync(manifest, 'utf8')).version, process.versions.modules, process.arch];
  const folder = cached('better-sqlite3', recipe, (path) => compile(dirname(manifest), path));
  mkdirSync(dirname(target), { recursive: true });
  copyFileSync(join(folder, 'driver.node'), target);
}

export const start = () => ({});
