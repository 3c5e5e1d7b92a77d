import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { dependencyOn } from './origin.js';

const host = mkdtempSync(join(tmpdir(), 'millrace-origin-'));
const installation = { root: join(host, 'node_modules/millrace'), version: '1.2.3' };
mkdirSync(installation.root, { recursive: true });
afterAll(() => rmSync(host, { recursive: true }));

function installedFrom(resolved, folder = join(host, 'new')) {
  writeFileSync(
    join(host, 'node_modules/.package-lock.json'),
    JSON.stringify({ packages: { 'node_modules/millrace': { resolved } } }),
  );
  return dependencyOn(installation, folder);
}

test.each([
  ['a registry that the lockfile leaves out', undefined, '^1.2.3'],
  ['a registry', 'https://packages.example/npm/millrace/-/millrace-1.2.3.tgz', '^1.2.3'],
  ['a tarball on the web', 'https://files.example/millrace-1.2.3.tgz', 'https://files.example/millrace-1.2.3.tgz'],
  [
    'git over SSH',
    'git+ssh://git@git.example/team/millrace.git#abc123',
    'git+ssh://git@git.example/team/millrace.git#abc123',
  ],
  [
    'git with a token',
    'git+https://user:token@git.example/millrace.git#abc123',
    'git+https://git.example/millrace.git#abc123',
  ],
  ['a tarball on disk', 'file:vendor/millrace 1.tgz', `file:${join(host, 'vendor/millrace 1.tgz')}`],
])('follows an install from %s', (_kind, resolved, expected) => {
  expect(installedFrom(resolved)).toBe(expected);
});

test('keeps the path relative when the tarball is inside the new project', () => {
  expect(installedFrom('file:new/vendor/millrace.tgz')).toBe('file:vendor/millrace.tgz');
});

test('links to a checkout', () => {
  expect(dependencyOn({ root: `${join(host, 'checkout')}/`, version: '1.2.3' }, join(host, 'new'))).toBe(
    `file:${join(host, 'checkout')}`,
  );
});

test('falls back to the version when npm did not do the install', () => {
  expect(dependencyOn({ root: join(host, 'other/node_modules/millrace'), version: '1.2.3' }, host)).toBe('^1.2.3');
});
