// CI may skip only repeats on a further destination, and only while the code behind that destination is unchanged.
import { execFileSync } from 'node:child_process';
import { appendFileSync, mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { CHECKOUT, scratchFolder } from './sandbox.js';

const DESTINATIONS = ['clickhouse', 'duckdb-async', 'files', 'iceberg'];
const IMPORTS = { core: [], engine: ['core'], destinations: ['core'], temporal: ['engine'] };

const scratch = scratchFolder();

/** A repository whose first commit is at hour 0. */
function repository() {
  const cwd = mkdtempSync(join(scratch, 'repository-'));
  const run = (program: string, args: string[], env = {}) =>
    execFileSync(program, args, { cwd, env: { PATH: process.env.PATH, ...env }, encoding: 'utf8', stdio: 'pipe' });
  function touch(path: string) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    appendFileSync(join(cwd, path), '\n');
  }
  function commit(hour: number, ...paths: string[]) {
    paths.forEach(touch);
    run('git', ['add', '.']);
    const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com'];
    run('git', [...author, 'commit', '--message', 'Change'], { GIT_COMMITTER_DATE: `${1e9 + hour * 3600} +0000` });
  }
  function unchanged(env = {}) {
    const printed = run(process.execPath, [join(CHECKOUT, 'scripts/unchanged-suites.mjs')], env);
    return printed.trim().split(',').filter(Boolean);
  }
  run('git', ['init']);
  for (const [name, imports] of Object.entries(IMPORTS)) {
    const dependencies = Object.fromEntries(imports.map((each) => [`@millrace/${each}`, '*']));
    mkdirSync(join(cwd, 'packages', name), { recursive: true });
    writeFileSync(join(cwd, 'packages', name, 'package.json'), JSON.stringify({ dependencies }));
  }
  commit(0);
  return { touch, commit, unchanged };
}

test.each([
  ['packages/cli/src/a.ts', [...DESTINATIONS, 'temporal']],
  ['packages/engine/src/a.ts', DESTINATIONS],
  ['packages/destinations/src/a.ts', ['temporal']],
  ['packages/core/src/a.ts', []],
  ['test/services/iceberg/a.ts', ['clickhouse', 'duckdb-async', 'files', 'temporal']],
  ['test/lifetime/a.ts', []],
  ['a-new-kind-of-file', []],
])('after a change to %s, several commits back, these may rotate: %j', (path, expected) => {
  const { commit, unchanged } = repository();
  commit(30, path);
  commit(40, 'docs/a.md');
  commit(50, 'README.md');
  expect(unchanged()).toEqual(expected);
});

test('a change counts for a day, or since CI_BASE, and so does one that is not committed', () => {
  const { touch, commit, unchanged } = repository();
  commit(30, 'packages/core/src/a.ts');
  commit(60, 'README.md');
  expect(unchanged()).toEqual([...DESTINATIONS, 'temporal']);
  expect(unchanged({ CI_BASE: 'HEAD~2' })).toEqual([]);
  touch('packages/temporal/src/a.ts');
  expect(unchanged()).toEqual(DESTINATIONS);
});

test('nothing rotates when the history cannot tell', () => {
  const { commit, unchanged } = repository();
  commit(1, 'README.md');
  expect(unchanged()).toEqual([]);
  expect(unchanged({ CI_BASE: 'no-such-commit' })).toEqual([]);
});
