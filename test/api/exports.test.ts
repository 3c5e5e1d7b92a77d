// What is exported is promised, so a new name here must be a decision.
import { expect, test } from 'vitest';

const DESTINATIONS = ['clickhouse', 'duckdb', 'files', 'iceberg', 'postgres'];
const DECLARING = ['defineResource', 'defineSource', 'flow', 'pipeline', 'resource', 'secret', 'source', 'transformer'];
const SOURCES = [
  'copyFiles',
  'filesystem',
  'readCsv',
  'readExcel',
  'readJson',
  'readJsonl',
  'readParquet',
  'restClient',
  'sqlDatabase',
  'sqlTable',
  'storageOf',
];

test.each([
  ['millrace', () => import('millrace'), ['PipelineError', ...DESTINATIONS, ...DECLARING, ...SOURCES]],
  ['millrace/engine', () => import('millrace/engine'), ['PipelineError', 'createEngine', ...DESTINATIONS]],
  ['millrace/testing', () => import('millrace/testing'), ['destinationSuite', 'testPipeline', 'testRun']],
])('%s exports these values and no others', async (_entry, load, names) => {
  expect(Object.keys(await load()).sort()).toEqual(names.sort());
});
