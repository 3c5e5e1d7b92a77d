import { build } from 'esbuild';
import * as millrace from 'millrace';
import * as engine from 'millrace/engine';
import * as temporal from 'millrace/temporal';
import * as testing from 'millrace/testing';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { SourceMap } from 'node:module';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CHECKOUT, readJson, run, scratchFolder } from './sandbox.js';

const scratch = scratchFolder();

test('the entries share one PipelineError', () => {
  expect(new engine.PipelineError('ABORTED', 'Stopped')).toBeInstanceOf(millrace.PipelineError);
});

test('the main entry exports these values and no others', () => {
  expect(Object.keys(millrace).sort()).toEqual([
    'PipelineError',
    'clickhouse',
    'copyFiles',
    'defineConfig',
    'defineResource',
    'defineSource',
    'duckdb',
    'exitWithError',
    'files',
    'filesystem',
    'flow',
    'hashed',
    'iceberg',
    'mongodb',
    'pipeline',
    'postgres',
    'readCsv',
    'readExcel',
    'readJson',
    'readJsonl',
    'readParquet',
    'resource',
    'restClient',
    'secret',
    'source',
    'sqlDatabase',
    'sqlTable',
    'storageOf',
    'transformer',
    'versioned',
  ]);
});

test('so do the testing and temporal entries', () => {
  expect(Object.keys(temporal)).toEqual(['distributedPipeline']);
  expect(Object.keys(testing).sort()).toEqual(['destinationSuite', 'testPipeline', 'testRun']);
});

test('importing the main entry leaves Arrow and the display libraries unloaded, and spares Node the search for CommonJS exports', async () => {
  const hook = `export function resolve(name, context, next) {
    if (name.startsWith('apache-arrow') || ['rxjs', '#libraries/rxjs', '@duckdb/node-api', 'log-update', 'cli-truncate', '@opentelemetry/api', '@readme/openapi-parser'].includes(name)) throw new Error(name + ' is imported at start-up');
    return next(name, context);
  }`;
  const program = `
    import { createRequire, register } from 'node:module';
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
    const { pipeline } = await import('millrace');
    console.log(typeof pipeline, Object.keys(createRequire(import.meta.url).cache).some((path) => path.includes('apache-arrow')));`;
  expect(await run(CHECKOUT, process.execPath, '--input-type=module', '--eval', program)).toBe('function false\n');
});

test('under tsx in CommonJS, the entries and the parts that load late share one copy of each class', async () => {
  const program = `
    const { filesystem, PipelineError, readExcel } = require('millrace');
    console.log(require('millrace/engine').PipelineError === PipelineError);
    const notAWorkbook = filesystem({ bucketUrl: '.', fileGlob: 'LICENSE' }).pipe(readExcel());
    notAWorkbook[Symbol.asyncIterator]().next().catch((error) => console.log(error instanceof PipelineError));`;
  expect(await run(CHECKOUT, process.execPath, '--require', 'tsx/cjs', '--eval', program)).toBe('true\ntrue\n');
});

test('a bundler finds every library, and its one file runs beside the native ones alone', async () => {
  const program = `
    import { duckdb, filesystem, pipeline, readCsv } from 'millrace';
    const pipe = pipeline({ name: 'bundled', destination: duckdb(':memory:'), progress: false });
    const rows = filesystem({ bucketUrl: '.', fileGlob: '*.csv' }).pipe(readCsv()).map((row) => row);
    console.log((await pipe.run(rows, { table: 'users' })).tables.users.rows);`;
  const native = ['@duckdb', 'snappy'];
  mkdirSync(join(scratch, 'node_modules'));
  for (const name of native) symlinkSync(join(CHECKOUT, 'node_modules', name), join(scratch, 'node_modules', name));
  writeFileSync(join(scratch, 'users.csv'), 'id\n1\n2\n');
  await build({
    stdin: { contents: program, resolveDir: CHECKOUT },
    outfile: join(scratch, 'bundled.mjs'),
    bundle: true,
    platform: 'node',
    format: 'esm',
    external: ['@duckdb/*', 'snappy', ...Object.keys(readJson(CHECKOUT, 'package.json').peerDependencies)],
  });
  expect(await run(scratch, process.execPath, 'bundled.mjs')).toBe('2\n');
});

test('source maps lead from what follows a lazy import back to its source', () => {
  const dist = join(CHECKOUT, 'dist');
  const maps = readdirSync(dist, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.js.map'));
  let checked = 0;
  for (const name of maps) {
    const payload = readJson(dist, name);
    const lines = readFileSync(join(dist, name.replace(/\.map$/, '')), 'utf8').split('\n');
    for (const [line, text] of lines.entries()) {
      const member = /(?<=\bimport\("\.[^"]+"\)\)\.)\w+/.exec(text);
      if (!member) continue;
      const { originalSource, originalLine, originalColumn } = new SourceMap(payload).findEntry(line, member.index);
      const source = payload.sourcesContent[payload.sources.indexOf(originalSource)].split('\n')[originalLine];
      expect(source.slice(originalColumn, originalColumn + member[0].length), text).toBe(member[0]);
      checked++;
    }
  }
  expect(checked).toBeGreaterThan(0);
});
