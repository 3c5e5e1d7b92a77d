import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { CHECKOUT, copyCheckout, foldersIn, readJson, run, scratchFolder } from './sandbox.js';

/** Something that each program can print only by reading its loaded tables back. */
const PRINTS: Record<string, RegExp> = {
  bucket: /Bergen\W+3\W+62\.5/,
  'custom-reader': /sluice\.log\W+2\W.*2950/,
  files: /Stoneware mug\W+5\W+61\.25/,
  generator: /Export times out\W+data\W+2/,
  github: /Crash on empty input\W+3/,
  orders: /Tromsø\W+160\W+236/,
  'own-destination': /rush\W+1/,
  rest: /Bergen\W+2\W+4/,
  sensors: /2025-06-03\W+2880\W+86\.75\W+3\.7/,
};

const printedBy = (name: string) => PRINTS[name] ?? expect.unreachable(`Add what "${name}" prints to PRINTS.`);

const scratch = scratchFolder();
const host = join(scratch, 'host');
/** The one scaffold that is really installed. The other projects borrow its node_modules. */
const installed = join(scratch, 'installed');
let tarball: string;

async function scaffold(template: string, name: string): Promise<string> {
  await run(host, 'npx', 'millrace', 'init', template, join(scratch, name));
  return join(scratch, name);
}

async function readyProject(template: string, name: string): Promise<string> {
  const project = await scaffold(template, name);
  const needs = (folder: string) => ({
    ...readJson(folder, 'package.json').dependencies,
    ...readJson(folder, 'package.json').devDependencies,
  });
  expect(needs(project)).toEqual(needs(installed));
  symlinkSync(join(installed, 'node_modules'), join(project, 'node_modules'), 'junction');
  return project;
}

function editJson(path: string, edit: (json: any) => void): void {
  const json = readJson(path);
  edit(json);
  writeFileSync(path, JSON.stringify(json));
}

beforeAll(async () => {
  const copy = copyCheckout(join(scratch, 'copy'), 'dist');
  // The copy is built already, and npm 10 would run `prepare` even under --ignore-scripts. The test from git covers it.
  editJson(join(copy, 'package.json'), (manifest) => delete manifest.scripts.prepare);
  tarball = join(scratch, (await run(copy, 'npm', 'pack', '--silent', '--pack-destination', scratch)).trim());
  mkdirSync(host);
  writeFileSync(join(host, 'package.json'), '{}');
  await run(host, 'npm', 'install', tarball);
  await run(await scaffold('files', 'installed'), 'npm', 'install', '--strict-allow-scripts');
});

describe('the tarball', () => {
  test('is what a scaffold depends on and runs with', async () => {
    expect(readJson(installed, 'package.json').dependencies).toEqual({ millrace: `file:${tarball}` });
    expect(await run(installed, 'npx', 'tsx', 'pipeline.ts')).toMatch(PRINTS.files);
  });

  test('has the command', async () => {
    expect(await run(host, 'npx', 'millrace', '--version')).toBe(`${readJson(CHECKOUT, 'package.json').version}\n`);
    const listed = JSON.parse(await run(host, 'npx', 'millrace', 'init', '--list', '--json'));
    expect(listed.map(({ name }) => name)).toEqual(foldersIn('templates'));
  });

  test('runs without OpenTelemetry, also beside an agent that has a copy of its own', async () => {
    expect(existsSync(join(host, 'node_modules/@opentelemetry'))).toBe(false);
    const program = `
      import { duckdb, pipeline } from 'millrace';
      globalThis[Symbol.for('opentelemetry.js.api.1')] = { version: '1.9.0', trace: {} };
      console.log((await pipeline({ name: 'plain', destination: duckdb(':memory:') }).run([{ id: 1 }], { table: 'users' })).tables.users.rows);`;
    expect(await run(host, process.execPath, '--input-type=module', '--eval', program)).toBe('1\n');
    expect(await run(host, 'npx', 'millrace', 'trace')).toContain('Suggested pod');
    expect(await run(host, 'npx', 'millrace', 'report', '--output', '-')).toContain('<h1>plain</h1>');
  });

  test('names the driver that is missing, and has the cases of the destination suite', async () => {
    const program = `
      import { pipeline, postgres } from 'millrace';
      import { destinationSuite } from 'millrace/testing';
      const destination = postgres('postgres://127.0.0.1:1/absent');
      const failure = await pipeline({ name: 'bare', destination, workDir: 'bare', progress: false }).run([{ id: 1 }], { table: 't' }).catch((error) => error);
      console.log(failure.code, failure.message, destinationSuite({ destination }).some(({ name }) => name.startsWith('conformance')));`;
    expect(await run(host, process.execPath, '--input-type=module', '--eval', program)).toMatch(
      /^MISSING_PACKAGE .*Run: npm install pg pg-copy-streams true\n$/,
    );
  });

  test('imports no private workspace', () => {
    const dist = join(host, 'node_modules/millrace/dist');
    const files = readdirSync(dist, { recursive: true, encoding: 'utf8' }).filter((name) => /\.(js|d\.ts)$/.test(name));
    expect(files).toEqual(
      expect.arrayContaining([
        'index.js',
        'index.d.ts',
        'engine.js',
        'engine.d.ts',
        'testing.js',
        'testing.d.ts',
        'temporal.js',
        'temporal.d.ts',
        'temporal-workflows.js',
      ]),
    );
    expect(files.filter((name) => /['"]@millrace\//.test(readFileSync(join(dist, name), 'utf8')))).toEqual([]);
  });

  test('has declarations that all resolve', async () => {
    const project = await readyProject('generator', 'declarations');
    const entries = Object.keys(readJson(CHECKOUT, 'package.json').exports).filter((entry) => !entry.endsWith('.json'));
    writeFileSync(
      join(project, 'entries.ts'),
      entries.map((entry, at) => `export * as entry${at} from 'millrace${entry.slice(1)}';\n`).join(''),
    );
    writeFileSync(
      join(project, 'strict.json'),
      JSON.stringify({ extends: './tsconfig.json', files: ['entries.ts'], compilerOptions: { skipLibCheck: false } }),
    );
    expect(await run(project, 'npx', 'tsc', '-p', 'strict.json')).toBe('');
  });
});

describe('a scaffold', () => {
  // The sql template needs a compiled driver and the temporal one a server, as the openapi and mongodb ones do, so
  // test/services runs them.
  const templates = foldersIn('templates').filter(
    (name) => !['changes', 'sql', 'temporal', 'openapi', 'mongodb'].includes(name),
  );
  test.each(templates)('of %s type-checks, runs and passes its own test', async (template) => {
    const project = await readyProject(template, `template-${template}`);
    expect(existsSync(join(project, '.gitignore'))).toBe(true);
    await run(project, 'npm', 'run', 'typecheck');
    expect(await run(project, 'npm', 'start')).toMatch(printedBy(template));
    expect(JSON.parse(await run(project, 'npx', 'millrace', 'run', '--json')).warnings).toEqual([]);
    expect(await run(project, 'npm', 'test')).toMatch(/Tests +\d+ passed/);
  });

  test('works with legacy decorators', async () => {
    const project = await readyProject('generator', 'legacy');
    editJson(join(project, 'tsconfig.json'), (config) => (config.compilerOptions.experimentalDecorators = true));
    await run(project, 'npm', 'run', 'typecheck');
    expect(await run(project, 'npx', 'tsx', 'pipeline.ts')).toMatch(PRINTS.generator);
  });

  test('works as CommonJS, once its top-level awaits are in a function', async () => {
    const project = await readyProject('files', 'commonjs');
    editJson(join(project, 'package.json'), (manifest) => delete manifest.type);
    const [imports, ...body] = readFileSync(join(project, 'pipeline.ts'), 'utf8').split('\n\n');
    writeFileSync(
      join(project, 'pipeline.ts'),
      `${imports}\nasync function main() {\n${body.join('\n')}}\nvoid main();\n`,
    );
    await run(project, 'npm', 'run', 'typecheck');
    expect(await run(project, 'npx', 'tsx', 'pipeline.ts')).toMatch(PRINTS.files);
  });
});

describe('in other projects', () => {
  const other = join(scratch, 'other');
  const load = `
    const pipe = pipeline({ name: 'other', destination: duckdb(':memory:'), progress: false });
    const rows = filesystem({ bucketUrl: '.', fileGlob: '*.csv' }).pipe(readCsv()).map((row) => row);
    console.log((await pipe.run(rows, { table: 'users' })).tables.users.rows);`;

  beforeAll(async () => {
    mkdirSync(other);
    writeFileSync(join(other, 'package.json'), '{ "allowScripts": { "bun": true } }');
    writeFileSync(join(other, 'users.csv'), 'id\n1\n2\n');
    writeFileSync(join(other, 'load.mjs'), `import { duckdb, filesystem, pipeline, readCsv } from 'millrace';${load}`);
    await run(other, 'npm', 'install', tarball, '@vercel/nft@1.11', 'bun@1.5', 'jest@30');
  });

  test('a load runs in a copy of the files that @vercel/nft finds', async () => {
    const copy = join(scratch, 'traced');
    const trace = `
      const { fileList } = await require('@vercel/nft').nodeFileTrace(['load.mjs']);
      for (const path of [...fileList, 'users.csv']) require('node:fs').cpSync(path, ${JSON.stringify(copy)} + '/' + path, { recursive: true });`;
    await run(other, process.execPath, '--eval', `(async () => {${trace}})()`);
    expect(await run(copy, process.execPath, 'load.mjs')).toBe('2\n');
  });

  test('a load runs under Bun', async () => {
    expect(await run(other, 'npx', 'bun', 'load.mjs')).toBe('2\n');
  });

  test('a source with state is tested under Jest', async () => {
    const program = `
      const { defineResource, filesystem, readCsv } = require('millrace');
      const { testPipeline } = require('millrace/testing');
      test('loads once', async () => {
        const users = defineResource({ name: 'users', incremental: { cursor: 'id' } }, ({ state }) => {
          state.seen = { yes: true };
          return filesystem({ bucketUrl: '.', fileGlob: '*.csv' }).pipe(readCsv());
        });
        const pipe = testPipeline();
        await pipe.run(users);
        expect((await pipe.run(users)).tables.users).toEqual([{ id: 1 }, { id: 2 }]);
      }, 120_000);`;
    writeFileSync(join(other, 'users.test.js'), program);
    const jest = ['--experimental-vm-modules', 'node_modules/jest/bin/jest.js', '--json'];
    expect(JSON.parse(await run(other, process.execPath, ...jest))).toMatchObject({ numPassedTests: 1 });
  });

  test('CommonJS has the types under moduleResolution node16', async () => {
    const project = await readyProject('generator', 'node16');
    writeFileSync(join(project, 'one.cts'), "import { duckdb } from 'millrace';\nduckdb('a.duckdb');\n");
    const options = ['--ignoreConfig', '--noEmit', '--strict', '--module', 'node16', '--types', 'node'];
    expect(await run(project, 'npx', 'tsc', ...options, 'one.cts')).toBe('');
  });
});

// The SQLite destination is a package of its own with a compiled driver, so test/services runs it.
const EXAMPLES = foldersIn('examples').filter((name) => name !== 'sqlite-destination');

test.each(EXAMPLES)('the example %s type-checks and runs', async (example) => {
  const project = join(scratch, `example-${example}`);
  cpSync(join(CHECKOUT, 'examples', example), project, { recursive: true });
  cpSync(join(CHECKOUT, 'examples/tsconfig.json'), join(project, 'tsconfig.json'));
  cpSync(join(installed, 'package.json'), join(project, 'package.json'));
  symlinkSync(join(installed, 'node_modules'), join(project, 'node_modules'), 'junction');
  await run(project, 'npx', 'tsc');
  expect(await run(project, 'npx', 'tsx', 'pipeline.ts')).toMatch(printedBy(example));
});
