import { DuckDBInstance } from '@duckdb/node-api';
import { duckdb, files } from 'millrace';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, onTestFinished } from 'vitest';
import { testCatalog, testKeySets, type Target } from '../support/key-sets.js';
import { tempFolder } from '../support/project.js';
import { quickOrFull } from '../support/sweeps.js';

describe.each(quickOrFull(['this copy'], ['this copy', 'another copy']))('DuckDB from %s of the library', (copy) => {
  async function openTarget(): Promise<Target> {
    const instance = await DuckDBInstance.create(':memory:');
    const connection = await instance.connect();
    onTestFinished(() => [connection, instance].forEach((each) => each.closeSync()));
    // An instance from another copy has the same methods and another class.
    const foreign = { connect: () => instance.connect(), closeSync: () => instance.closeSync() };
    return {
      destination: duckdb(copy === 'this copy' ? instance : foreign),
      dropTable: (dataset, table) => connection.run(`DROP TABLE ${dataset}.${table}`),
    };
  }
  testKeySets(openTarget);
  testCatalog(openTarget);
});

describe.each(['parquet', 'jsonl', 'csv'] as const)('files as %s', (format) => {
  testCatalog(() => {
    const bucketUrl = tempFolder();
    return {
      destination: files({ bucketUrl, format }),
      dropTable: (dataset, table) => rmSync(join(bucketUrl, dataset, table), { recursive: true }),
    };
  });
});
