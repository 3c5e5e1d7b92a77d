import * as millrace from 'millrace';
import * as engine from 'millrace/engine';
import * as temporal from 'millrace/temporal';
import * as testing from 'millrace/testing';
import { expect, test } from 'vitest';
import { CHECKOUT, run } from './sandbox.js';

test('the entries share one PipelineError', () => {
  expect(new engine.PipelineError('ABORTED', 'Stopped')).toBeInstanceOf(millrace.PipelineError);
});

test('the main entry exports these values and no others', () => {
  expect(Object.keys(millrace).sort()).toEqual([
    'PipelineError',
    'clickhouse',
    'copyFiles',
    'defineResource',
    'defineSource',
    'duckdb',
    'files',
    'filesystem',
    'flow',
    'iceberg',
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
  ]);
});

test('so do the testing and temporal entries', () => {
  expect(Object.keys(temporal)).toEqual(['distributedPipeline']);
  expect(Object.keys(testing).sort()).toEqual(['destinationSuite', 'testPipeline', 'testRun']);
});

test('importing the main entry leaves Arrow and the display libraries unloaded, and spares Node the search for CommonJS exports', async () => {
  const hook = `export function resolve(name, context, next) {
    if (name.startsWith('apache-arrow') || ['rxjs', '@duckdb/node-api', 'log-update', 'cli-truncate', '@opentelemetry/api'].includes(name)) throw new Error(name + ' is imported at start-up');
    return next(name, context);
  }`;
  const program = `
    import { createRequire, register } from 'node:module';
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
    const { pipeline } = await import('millrace');
    console.log(typeof pipeline, Object.keys(createRequire(import.meta.url).cache).some((path) => path.includes('apache-arrow')));`;
  expect(await run(CHECKOUT, process.execPath, '--input-type=module', '--eval', program)).toBe('function false\n');
});
