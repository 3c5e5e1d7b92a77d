// The checks that CI relies on are able to fail.
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { attempt, CHECKOUT, foldersIn, scratchFolder } from './sandbox.js';

const MAY_IMPORT: Record<string, string[]> = {
  core: [],
  columnar: ['core'],
  streams: ['core'],
  network: ['core'],
  storage: ['core', 'network'],
  connector: ['core', 'columnar', 'streams', 'storage', 'network'],
  engine: ['core', 'columnar', 'network'],
  sdk: ['core', 'streams', 'engine'],
  sources: ['core', 'columnar', 'streams', 'storage', 'network', 'connector'],
  destinations: ['core', 'columnar', 'storage', 'network', 'connector'],
  testing: ['core', 'columnar', 'connector', 'engine', 'sdk', 'destinations'],
  temporal: ['core', 'storage', 'network', 'engine', 'sdk'],
  cli: ['core', 'columnar', 'streams', 'network', 'storage', 'engine', 'sdk', 'sources', 'destinations'],
};

const scratch = scratchFolder();

/** Lints made-up files under the project's own configuration, and gives those that break the rule. */
async function refused(name: string, rule: string, files: Record<string, string>): Promise<string[]> {
  const root = join(scratch, name);
  for (const [path, code] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), code);
  }
  cpSync(join(CHECKOUT, '.oxlintrc.json'), join(root, '.oxlintrc.json'));
  const { stdout } = await attempt(
    root,
    process.execPath,
    join(CHECKOUT, 'node_modules/oxlint/bin/oxlint'),
    '--format',
    'json',
  );
  const broken = JSON.parse(stdout).diagnostics.filter(({ code }) => code.includes(rule));
  return [...new Set<string>(broken.map(({ filename }) => filename))].sort();
}

test('the linter allows exactly the arrows between packages', async () => {
  const packages = foldersIn('packages');
  const pairs = packages.flatMap((from) =>
    packages.filter((to) => to !== from).map((to) => ({ from, to, path: `packages/${from}/src/${to}.ts` })),
  );
  const files = Object.fromEntries(
    pairs.map(({ to, path }) => [path, `import { thing } from '@millrace/${to}';\nthing();\n`]),
  );
  const forbidden = pairs.filter(({ from, to }) => !MAY_IMPORT[from].includes(to));
  expect(await refused('arrows', 'no-restricted-imports', files)).toEqual(forbidden.map(({ path }) => path).sort());
});

test('the linter refuses the ways round an arrow', async () => {
  const forbidden = {
    'packages/core/src/relative.ts': "export { thing } from '../../engine/src/index.js';",
    'packages/engine/src/load/relative.ts': "export * from '../../../core/src/errors.js';",
    'packages/engine/src/type.ts': "import type { Thing } from '@millrace/sdk';\nexport type Other = Thing;",
    'packages/engine/src/lazy.ts': "await import('@millrace/sdk');",
    'packages/engine/src/unit.test.ts': "import '@millrace/sdk';",
    'packages/sdk/src/built.ts': "export { pipeline } from 'millrace';",
    'packages/unlisted/src/index.ts': "export * from '@millrace/core';",
    'examples/private/pipeline.ts': "export * from '@millrace/core';",
  };
  const allowed = { 'packages/engine/src/load/own.ts': "export * from '../extract/index.js';" };
  expect(await refused('detours', 'no-restricted-imports', { ...forbidden, ...allowed })).toEqual(
    Object.keys(forbidden).sort(),
  );
});

test('the linter holds the Postgres destination to the public connector entry', async () => {
  const importing = (specifiers: Record<string, string>) =>
    Object.fromEntries(
      Object.entries(specifiers).map(([name, specifier]) => [
        `packages/destinations/src/postgres/${name}.ts`,
        `export * from '${specifier}';`,
      ]),
    );
  const forbidden = importing({
    core: '@millrace/core',
    columnar: '@millrace/columnar',
    subpath: '@millrace/connector/sql/records',
    neighbour: '../duckdb/client.js',
    detour: './../duckdb/client.js',
    built: 'millrace/connector',
  });
  const allowed = importing({ entry: '@millrace/connector', own: './session.js', driver: 'pg' });
  expect(await refused('postgres', 'no-restricted-imports', { ...forbidden, ...allowed })).toEqual(
    Object.keys(forbidden).sort(),
  );
});

test.each(['sql', 'mongodb'])('the linter holds the %s source to millrace/connector', async (source) => {
  const forbidden = {
    [`packages/sources/src/${source}/core.ts`]: "export * from '@millrace/core';",
    [`packages/sources/src/${source}/subpath.ts`]: "export * from '@millrace/connector/file-reader';",
    [`packages/sources/src/${source}/sibling.ts`]: "export * from '../reader-options.js';",
    [`packages/sources/src/${source}/inner/streams.ts`]: "export * from '@millrace/streams';",
    [`packages/sources/src/${source}/inner/subpath.ts`]: "await import('@millrace/connector/file-reader');",
    [`packages/sources/src/${source}/inner/sibling.ts`]: "export * from '../../csv/index.js';",
  };
  const allowed = {
    [`packages/sources/src/${source}/entry.ts`]:
      "export * from '@millrace/connector';\nexport * from './inner/entry.js';",
    [`packages/sources/src/${source}/inner/entry.ts`]:
      "export * from '@millrace/connector';\nexport * from '../session.js';",
  };
  expect(await refused(`${source}-source`, 'no-restricted-imports', { ...forbidden, ...allowed })).toEqual(
    Object.keys(forbidden).sort(),
  );
});

test('the linter refuses `any` in source but not in tests', async () => {
  const code = 'export type Loose = any;';
  expect(
    await refused('any', 'no-explicit-any', { 'packages/core/src/a.ts': code, 'packages/core/src/a.test.ts': code }),
  ).toEqual(['packages/core/src/a.ts']);
});

test('the docs check takes each block alone and names the line of a fault', async () => {
  const page = join(scratch, 'page.md');
  const good = ['```ts', "import { PipelineError } from 'millrace';", 'declare const error: PipelineError;', '```'];
  writeFileSync(
    page,
    [
      '# Title',
      ...good,
      'Text',
      ...good,
      '```sh',
      'not code',
      '```',
      '```ts',
      "import { missing } from 'millrace';",
      '```',
    ].join('\n'),
  );
  const { ok, stderr } = await attempt(CHECKOUT, 'npx', 'tsx', 'scripts/check-docs.ts', page);
  expect(ok).toBe(false);
  expect(stderr.trim().split('\n')).toEqual([expect.stringMatching(/page\.md\(15,10\).*'missing'/)]);
});
