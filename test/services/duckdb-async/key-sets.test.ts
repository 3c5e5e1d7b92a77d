import { duckdb } from 'millrace';
import { onTestFinished } from 'vitest';
import { testCatalog, testKeySets, type Target } from '../../support/key-sets.js';
import { Database } from './target.mjs';

async function openTarget(): Promise<Target> {
  const database = await Database.create(':memory:');
  onTestFinished(() => database.close());
  return {
    destination: duckdb(database),
    dropTable: (dataset, table) => database.exec(`DROP TABLE ${dataset}.${table}`),
  };
}

testKeySets(openTarget);
testCatalog(openTarget);
