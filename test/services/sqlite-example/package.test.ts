// The SQLite example is a package of its own. It must work with nothing but what the tarball publishes.
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { CHECKOUT, copyCheckout, readJson, run, scratchFolder } from '../../package/sandbox.js';

const DRIVER = 'node_modules/better-sqlite3';
const BINARY = `${DRIVER}/build/Release/better_sqlite3.node`;

const scratch = scratchFolder();
const project = join(scratch, 'project');

function editManifest(folder: string, edit: (manifest: any) => void): void {
  const manifest = readJson(folder, 'package.json');
  edit(manifest);
  writeFileSync(join(folder, 'package.json'), JSON.stringify(manifest));
}

beforeAll(async () => {
  const copy = copyCheckout(join(scratch, 'copy'), 'dist');
  // The copy is built already.
  editManifest(copy, (manifest) => delete manifest.scripts.prepare);
  const tarball = join(scratch, (await run(copy, 'npm', 'pack', '--silent', '--pack-destination', scratch)).trim());
  cpSync(join(CHECKOUT, 'examples/sqlite-destination'), project, {
    recursive: true,
    filter: (path) => !['node_modules', 'package-lock.json', 'data', '.millrace'].includes(basename(path)),
  });
  // The driver is pinned to the version whose binary is compiled already.
  const { version } = readJson(CHECKOUT, DRIVER, 'package.json');
  editManifest(project, ({ dependencies }) =>
    Object.assign(dependencies, { millrace: `file:${tarball}`, 'better-sqlite3': version }),
  );
  await run(project, 'npm', 'install', '--ignore-scripts');
  cpSync(join(CHECKOUT, BINARY), join(project, BINARY));
});

test("it imports only the connector entry, the driver and Node's own modules", () => {
  const source = readdirSync(join(project, 'src')).map((name) => readFileSync(join(project, 'src', name), 'utf8'));
  const imported = [...source.join('\n').matchAll(/from '(?!\.\/|node:)([^']+)'/g)].map(([, name]) => name);
  expect(new Set(imported)).toEqual(new Set(['better-sqlite3', 'millrace/connector']));
});

test('it type-checks against the published declarations', async () => {
  expect(await run(project, 'npm', 'run', '--silent', 'typecheck')).toBe('');
});

test('its pipeline keeps history', async () => {
  expect(await run(project, 'npm', 'start')).toMatch(/Bergen\W+\d{4}-[^]*Tromsø\W+null/);
});

test('it passes destinationSuite', { timeout: 300_000 }, async () => {
  const report = await run(project, 'npm', 'test');
  expect(report).toMatch(/pass \d{3,}\n.*fail 0\n/);
  for (const name of [
    'conformance: write/scd2-nested',
    'conformance: write/merge-primary-key',
    'key sets:',
    'queries:',
  ])
    expect(report).toContain(name);
});
